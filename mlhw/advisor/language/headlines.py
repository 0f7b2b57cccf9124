"""The first sentence of the advice on a fine-tune: whether it fits, in what time, and what renting would change."""

from collections.abc import Sequence

from mlhw import money
from mlhw.advisor import free
from mlhw.advisor.advice import Choice
from mlhw.advisor.decision import PREDICTED, Decision
from mlhw.advisor.language.plans import Planner, timing_of
from mlhw.advisor.language_records import Plan
from mlhw.advisor.offers import IN_HAND, Offer, is_free, several, with_article
from mlhw.advisor.question import METHOD_TITLES, in_a_sentence
from mlhw.advisor.reasons import takes
from mlhw.predictor.catalog import find_gpu
from mlhw.predictor.language.finetune.prediction import FineTunePrediction
from mlhw.units import and_joined, duration, memory

_MOST_CHANGES_NAMED = 2
_EXPERTS_CONDITION = "QLoRA here needs a stack that quantises experts, and transformers 5 does not."


def led_by_the_fit(
    choice: Choice, planner: Planner, asked: FineTunePrediction, remedy: Plan | None, *, is_named: bool
) -> Decision:
    """The decision, with a headline that says what fits. `is_named` is whether the asker chose the GPU in focus."""
    decision = choice.decision
    if not choice.offers:
        headline = _on_the_card(planner, asked, remedy)
        reason = "No GPU that can be rented or bought holds the job as asked"
        reason += "." if planner.question.n_gpus else ", even sharded over eight of them."
        if remedy is None:
            reason += " Shorten its sequences, or choose a smaller model."
        decision = decision.but(headline=f"{headline}.", reason=f"{reason} {PREDICTED}")
    elif is_named:
        headline = _on_the_card(planner, asked, remedy) + _beside_another(_rival(decision), asked, remedy)
        decision = decision.but(headline=f"{headline}.", reason=f"{decision.headline} {decision.reason}")
    elif decision.choice:
        size = remedy.micro_batch if remedy else asked.job.part_size
        fitting = f"{in_a_sentence(asked.job.method)} fits at batch {size:,}"
        decision = decision.but(headline=f"{decision.headline.removesuffix('.')}: {fitting}.")
    if _needs_quantised_experts(asked, remedy):
        decision = decision.but(headline=f"{decision.headline} {_EXPERTS_CONDITION}")
    if asked.model.typical:
        decision = decision.but(reason=f"{decision.reason} This is for a typical model of that size.")
    return decision


def free_by_another_way(decision: Decision, grid: Sequence[Plan], planner: Planner) -> str | None:
    """A sentence for where the advice is to pay, and a free GPU would do by another method or with more changes."""
    if decision.action in IN_HAND or planner.question.hours_per_week or is_free(decision.choice):
        return None
    plan = free.free_plan(grid, planner.search.job.method)
    if plan is None:
        return None
    fits = f"{in_a_sentence(plan.method)} fits one session of a free {find_gpu(plan.gpu).title}"
    if plan.method == planner.search.job.method and plan.changes:
        fits += f", with {and_joined(plan.changes)}"
    return f"You need not pay: {fits}, in about {duration(plan.job_s, 2)}."


def _rival(decision: Decision) -> Offer | None:
    """The free GPU or the card to buy if that is advised, and else the best rental."""
    return decision.choice if is_free(decision.choice) or decision.action == "buy" else decision.rent


def _needs_quantised_experts(asked: FineTunePrediction, remedy: Plan | None) -> bool:
    """Whether the fit rests on bitsandbytes packing the experts, which the printed settings do not make it do."""
    if asked.model.experts is None or (remedy is None and asked.fit == "no"):
        return False
    stored = asked.model.quantised
    is_packed_already = stored is not None and stored.scheme in ("gptq", "awq")
    return (remedy.method if remedy else asked.job.method) == "qlora" and not is_packed_already


def _on_the_card(planner: Planner, asked: FineTunePrediction, remedy: Plan | None) -> str:
    job, gpu = asked.job, asked.gpu
    method, title = METHOD_TITLES[job.method], several(gpu.title, job.n_gpus)
    card = f"your {title}" if planner.is_owned(gpu) else with_article(title)
    if gpu.torch_support == "no":
        return f"PyTorch no longer runs on {card}"
    if remedy is None and asked.fit == "no":
        return f"{method} does not fit {card}"
    if remedy is None:
        time = timing_of(asked, planner.work)
        offer = planner.offer(gpu, time)
        verdict = "fits" if asked.fit == "yes" else "may just fit"
        is_rented = offer is not None and offer.kind == "rent"
        is_unpaid = is_rented and bool(free.hosts_for(gpu.name, time, planner.question, planner.here.prices))
        outcome = _outcome(time.job_s, offer.run_usd if offer and is_rented else None, is_unpaid=is_unpaid)
        return f"{method} {verdict} {card} at batch {job.part_size:,}, {outcome}"
    if remedy.method == job.method:
        text, changes = f"{method} fits {card}", remedy.changes
    else:
        verdict = "does not fit" if asked.fit == "no" else "may not fit"
        text, changes = f"{method} {verdict} {card}, but {METHOD_TITLES[remedy.method]} does", remedy.changes[1:]
    text += f" at batch {remedy.micro_batch:,}"
    if changes:
        text += f", with {and_joined(changes) if len(changes) <= _MOST_CHANGES_NAMED else f'{len(changes)} changes'}"
    if remedy.host_mib:
        text += f", using {memory(remedy.host_mib)} of RAM"
    return f"{text}, {_outcome(remedy.job_s, None if remedy.owned else remedy.run_usd, is_unpaid=remedy.free)}"


def _outcome(job_s: float | None, rented_usd: float | None, *, is_unpaid: bool) -> str:
    if is_unpaid:
        return f"in about {duration(job_s, 2)} (free, in a notebook)"
    return f"in about {duration(job_s, 2)}" + (f" ({money.about_price(rented_usd)}, rented)" if rented_usd else "")


def _beside_another(other: Offer | None, asked: FineTunePrediction, remedy: Plan | None) -> str:
    """The free GPU, the rental or the card to buy, which does the same work by the method asked about."""
    is_same_method = remedy.method == asked.job.method if remedy else asked.fit != "no"
    if other is None or (is_same_method and (other.gpu, other.time.n_gpus) == (asked.gpu.name, asked.job.n_gpus)):
        return ""
    by_method = f"{in_a_sentence(asked.job.method)} on "
    if is_free(other):
        return f"; {by_method}{free.title_of(other)} takes {takes(other)}"
    names_method = remedy is not None and not is_same_method
    if other.kind == "buy":
        card = f"{by_method if names_method else ''}{with_article(other.title)}"
        return f"; {card}, which is worth buying, takes {takes(other)}"
    rented = f"a rented {other.title}" if other.time.n_gpus == 1 else f"renting {other.title}"
    if names_method:
        rented = f"{by_method}{'a rented' if other.time.n_gpus == 1 else 'rented'} {other.title}"
    return f"; {rented} takes {takes(other)}, for {money.about_price(other.run_usd)}"
