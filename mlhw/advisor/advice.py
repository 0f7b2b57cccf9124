"""The whole answer to one question, put together from records alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlhw import money
from mlhw.advisor import builds, free
from mlhw.advisor.answers import CpuAnswer, GpuAnswer, answer_for, lower_bound_for, predictable_gpus
from mlhw.advisor.assumptions import assumed, precision_title
from mlhw.advisor.builds import BuildPlan, Check
from mlhw.advisor.decision import Decision, decide
from mlhw.advisor.language_records import FineTuneAdvice, RunningAdvice
from mlhw.advisor.offers import SET_UP_S, Offer, cpu_offers, own_offers, purchase_offers, rental_offers, with_article
from mlhw.advisor.price_ages import age_text
from mlhw.advisor.prices import Prices
from mlhw.advisor.question import HOURS_IN_A_WEEK, Question, Workload
from mlhw.advisor.reasons import SET_UP_TEXT, takes, unspent_budget
from mlhw.advisor.remedies import Remedy, remedies_for
from mlhw.advisor.rentals import weekly_rental
from mlhw.advisor.tutorial.guide import guide, rule_of_thumb
from mlhw.advisor.tutorial.rating import Rating
from mlhw.predictor.calibration import HOST_BOUNDS, Observation
from mlhw.predictor.capacity import FIT_TEXT
from mlhw.predictor.catalog import GpuSpec, find_gpu
from mlhw.predictor.host import Host, usual_host
from mlhw.predictor.prediction import predict
from mlhw.predictor.profiles import ModelProfile
from mlhw.spec import Record
from mlhw.units import counted, duration, figure, memory

WORTH_A_TIP = 1.3
NOTICEABLE_WAIT, COSTLY_WAIT = 0.05, 0.3  # shares of a GPU's time
SHORT_JOB_S = 60
CPU_SLOWDOWN = 100  # allowed for a CPU that has not been timed
TINY_JOB_S = SET_UP_S / CPU_SLOWDOWN  # on a GPU: such a CPU still ends before a rental is set up
# Photographs are decoded as they are read, and at this rate that takes several cores.
PHOTO_PX, BUSY_LOADER_PER_S = 128, 500


class Advice(Record):
    """The advisor's answer. Every time and size is predicted, unless its `provenance` says measured."""

    recommendation: str
    summary: str  # the job that was answered
    assumptions: tuple[str, ...]
    notes: tuple[str, ...] = ()
    decision: Decision
    work: Workload
    parameters: int | None = None
    focus: GpuAnswer | None = None  # the GPU asked about, or else the one recommended
    remedies: tuple[Remedy, ...] = ()  # where the job does not simply fit `focus`
    cheapest_card: Offer | None = None  # on sale, that holds the job unchanged
    cpu: CpuAnswer | None = None
    gpus: tuple[GpuAnswer, ...] = ()
    offers: tuple[Offer, ...] = ()
    builds: tuple[BuildPlan, ...] = ()
    rule_of_thumb: str = ""
    machine: tuple[Rating, ...] = ()
    observations: tuple[Observation, ...] = ()
    fine_tune: FineTuneAdvice | None = None  # for a language model, one of these two
    running: RunningAdvice | None = None


@dataclass(frozen=True)
class Situation:
    """What the asker has: prices, hardware and earlier runs."""

    prices: Prices
    cpu: CpuAnswer | None = None
    tuned_cpu: CpuAnswer | None = None  # where the work is in another loop than mlhw's tuned one
    own_gpus: Sequence[GpuSpec] = ()
    host: Host | None = None  # of `own_gpus`
    observations: Sequence[Observation] = ()
    ratings: Sequence[Rating] = ()
    notes: Sequence[str] = ()


class Choice(NamedTuple):
    """Every priced way to do the work, and the decision among them."""

    offers: list[Offer]
    decision: Decision


def advice_for(
    question: Question, work: Workload, profile: ModelProfile, here: Situation, smaller: Mapping[str, ModelProfile]
) -> Advice:
    """Predict the work on every GPU, price each way to get it done, and decide. `smaller` is for the remedies."""
    gpus = gpus_to_answer(question, here)
    work = work.model_copy(update={"precision_title": precision_title(profile, work.job)})
    hosts = {gpu.name: here.host or usual_host() for gpu in here.own_gpus}
    predictions = {gpu.name: predict(profile, work.job, gpu, 1, here.observations, hosts.get(gpu.name)) for gpu in gpus}
    answers = {name: answer_for(prediction, work) for name, prediction in predictions.items()}
    offers, decision = choose(question, work, answers, here)
    if here.cpu is None:
        decision = _unless_tiny(decision, profile.parameters, question)
    offers, decision = with_free(Choice(offers, decision), answers, question, work, here.prices)
    focus = answers[gpu_in_focus(question, decision).name]
    notes = [*_input_wait(focus, work), *free.longer_than_a_session(decision, answers, work, question, here.prices)]
    notes += [
        *decision.caveats,
        *host_tip(decision, question, here.prices),
        *_tips(profile, work, decision),
        *profile.notes,
    ]
    return assembled(question, work, answers, Choice(offers, decision), here, notes).but(
        summary=(work.with_job(seq_len=profile.input_shape[0]) if profile.takes_tokens else work).summary,
        assumptions=assumed(question, work, _sample(profile)),
        parameters=profile.parameters,
        focus=focus,
        remedies=() if focus.fit == "yes" else remedies_for(predictions[focus.name], work, smaller),
        rule_of_thumb=rule_of_thumb(profile.parameters, work.samples),
    )


def choose(question: Question, work: Workload, answers: Mapping[str, GpuAnswer], here: Situation) -> Choice:
    """Price each way to get the work done, and decide among them. `answers` are by the GPU's name."""
    running = here.prices.running
    offers = cpu_offers(here.cpu, here.tuned_cpu, running)
    in_hand = own_offers([answers[gpu.name] for gpu in here.own_gpus], running)
    offers += [offer for offer in in_hand if offer.time.n_gpus == (question.n_gpus or 1)]
    offers += rental_offers(list(answers.values()), work, question, here.prices)
    return choose_with_purchases(offers, list(answers.values()), question, work, here.prices)


def choose_with_purchases(
    unbought: Sequence[Offer], answers: Sequence[GpuAnswer], question: Question, work: Workload, prices: Prices
) -> Choice:
    """Add the cards that could be bought to the ways that need no purchase, and decide among them all."""
    offers = [*unbought, *purchase_offers(answers, work, question, prices, weekly_rental(unbought))]
    launch_priced = {name for name, price in prices.cards.items() if price.kind == "launch"}
    return Choice(offers, decide(offers, question, prices.running.years, launch_priced))


def with_free(
    paid: Choice, answers: Mapping[str, GpuAnswer], question: Question, work: Workload, prices: Prices
) -> Choice:
    """Add the free ways to do the work, and put the best of them before any that is paid for."""
    offers = [*free.free_offers(answers, work, question, prices, paid.offers), *paid.offers]
    return Choice(offers, free.free_first(paid.decision, offers, question, prices))


def assembled(
    question: Question,
    work: Workload,
    answers: Mapping[str, GpuAnswer],
    choice: Choice,
    here: Situation,
    notes: Sequence[str],
) -> Advice:
    """The parts of an advice that are the same for any kind of job. The caller adds the focus and the assumptions."""
    offers, decision = choice
    cards = [offer for offer in offers if offer.kind == "buy" and not offer.split]
    plans = () if (question.n_gpus or 1) > 1 else _builds(question, work, here.prices, decision)
    dropped = [f"PyTorch no longer runs on your {own.title}." for own in here.own_gpus if own.torch_support == "no"]
    unspent = unspent_budget(offers, decision.break_even, question) if decision.action == "own" else []
    return Advice(
        recommendation=f"{decision.headline} {decision.reason}",
        summary=work.summary,
        assumptions=(),
        notes=(*unspent, *notes, *here.notes, *dropped, *(_rate_note() if offers else ())),
        decision=decision,
        work=work,
        cheapest_card=min(cards, key=lambda offer: offer.upfront_usd, default=None),
        cpu=here.cpu,
        gpus=tuple(answers.values()),
        offers=tuple(offers),
        builds=tuple(_checked_for_job(plan, answers[plan.gpu], question) for plan in plans),
        machine=tuple(here.ratings),
        observations=tuple(here.observations),
    )


def lower_bound_advice(question: Question, work: Workload, parameters: int, here: Situation) -> Advice:
    """The answer for a model known only by its size: which cards are ruled out, and nothing more."""
    answers = {gpu.name: lower_bound_for(parameters, work, gpu) for gpu in gpus_to_answer(question, here)}
    usable = sorted((gpu for gpu in predictable_gpus() if gpu.supported), key=lambda gpu: gpu.usable_mib)
    smallest = next((gpu for gpu in usable if answers[gpu.name].fit != "no"), None)
    shown = smallest or usable[-1]
    held = "weights, gradients and optimizer state" if work.job.training else "weights"
    left = f"The smallest GPU to hold that has {smallest.vram_gb:g} GB" if smallest else "No single GPU holds that"
    decision = Decision(
        action="none",
        headline=f"It needs at least {memory(answers[shown.name].peak_mib)}.",
        reason=f"{left}. This is a lower bound from its {held} alone: activations come on top, and no time can be "
        "given without the model's layers. Name its configuration for a full answer.",
    )
    focus = answers[find_gpu(question.gpu).name if question.gpu else shown.name]
    return _plain(question, work, decision, here).but(parameters=parameters, focus=focus, gpus=tuple(answers.values()))


def classical_advice(question: Question, title: str, work: Workload, here: Situation) -> Advice:
    reason = f"{title} is a scikit-learn model, which runs on the CPU alone: a GPU would sit idle."
    decision = Decision(action="cpu", headline="Your CPU is enough.", reason=reason)
    return _plain(question, work, decision, here).but(summary=title, assumptions=())


def gpus_to_answer(question: Question, here: Situation) -> list[GpuSpec]:
    """Every GPU to answer for. A slice in this machine comes last, to replace a namesake: its memory is known."""
    named = [find_gpu(question.gpu)] if question.gpu else []
    return predictable_gpus(*named, *here.own_gpus)


def _rate_note() -> list[str]:
    own = money.currency()
    if own.code == money.US_DOLLAR.code:
        return []
    return [f"Prices are in {own.code}, at your rate of {own.rate:,.10g} to the US dollar ({age_text(own.as_of)})."]


def _plain(question: Question, work: Workload, decision: Decision, here: Situation) -> Advice:
    return Advice(
        recommendation=f"{decision.headline} {decision.reason}",
        summary=work.summary,
        assumptions=assumed(question, work, None),
        decision=decision,
        work=work,
        machine=tuple(here.ratings),
    )


def gpu_in_focus(question: Question, decision: Decision) -> GpuSpec:
    """The GPU asked about, else the one chosen, else the best on offer, else the largest there is."""
    if question.gpu:
        return find_gpu(question.gpu)
    for offer in (decision.choice, decision.rent, decision.buy):
        if offer and offer.gpu:
            return find_gpu(offer.gpu)
    return max((gpu for gpu in predictable_gpus() if gpu.supported), key=lambda gpu: gpu.usable_mib)


def _sample(profile: ModelProfile) -> str:
    if profile.takes_tokens:
        return f"{profile.input_shape[0]:,} tokens"
    return f"inputs of {'×'.join(map(str, profile.input_shape))}"


def _unless_tiny(decision: Decision, parameters: int, question: Question) -> Decision:
    """With this CPU not yet timed, do not advise paying for a job that the guide's rule or its length shows is tiny."""
    paid = decision.choice
    if paid is None or paid.kind not in ("rent", "buy"):
        return decision
    is_small = parameters < guide().rules.cpu_below_parameters and paid.time.bound in HOST_BOUNDS
    if is_small and paid.time.job_s <= SHORT_JOB_S:
        why = f"a model of {parameters:,} parameters is too small to keep a GPU busy"
    elif paid.time.job_s <= TINY_JOB_S and CPU_SLOWDOWN * (question.hours_per_week or 0) <= HOURS_IN_A_WEEK:
        why = f"the job is predicted to take {takes(paid)} on a GPU, and a rented one takes {SET_UP_TEXT} to set up"
    else:
        return decision
    reason = f"It has not been timed, but {why}."
    return decision.but(action="cpu", headline="Your CPU is probably enough.", reason=reason, choice=None, caveats=())


def host_tip(decision: Decision, question: Question, prices: Prices) -> list[str]:
    """What the rest of a computer adds to a card that is advised alone."""
    choice = decision.choice
    if choice is None or choice.gpu is None or choice.kind != "buy" or question.whole_computer:
        return []
    rest_usd = builds.host_usd(builds.host_for(prices.builds, find_gpu(choice.gpu)))
    turns = decision.break_even is not None and decision.break_even.saving_usd < rest_usd
    text = f"That is the card alone. With no desktop for it, add about {money.price(rest_usd)}"
    return [f"{text}, and renting is then cheaper." if turns else f"{text}."]


def _tips(profile: ModelProfile, work: Workload, decision: Decision) -> list[str]:
    choice = decision.choice
    tips: list[str] = []
    if choice is None or choice.gpu is None or choice.time.job_s <= SHORT_JOB_S:
        return tips  # there is no time worth saving
    if work.job.precision == "fp32" and (profile.script is None or profile.script.other_precision):
        as_run = predict(profile, work.job.but(accumulation=choice.time.accumulation), find_gpu(choice.gpu))
        gain = as_run.step.step_ms / as_run.with_job(precision="amp").step.step_ms
        if gain >= WORTH_A_TIP:
            tips.append(f"Mixed precision would be about {gain:.1f}× as fast on that GPU.")
    if work.job.input_sample_s is not None:
        return tips
    images_per_s = work.samples / choice.time.epoch_s
    if len(profile.input_shape) == 3 and profile.input_shape[-1] >= PHOTO_PX and images_per_s >= BUSY_LOADER_PER_S:
        tips.append(f"The loader must supply {figure(images_per_s, 2)} images a second, or it sets the pace instead.")
    return tips


def _input_wait(answer: GpuAnswer, work: Workload) -> list[str]:
    """What a script's measured input costs on one GPU."""
    job, wait = work.job, answer.time.input_wait if answer.time else None
    if job.input_sample_s is None or wait is None:
        return []
    card = with_article(find_gpu(answer.name).title)
    loaded = f"with {counted(job.loader_workers, 'worker')}" if job.loader_workers else "with no workers"
    measured = f"{duration(job.input_sample_s * job.batch_size, 2)} a step, measured {loaded}"
    if wait < NOTICEABLE_WAIT:
        return [f"Your loader would keep up with {card}: it takes {measured}."]
    text = f"A{card[1:]} would wait for your loader {min(wait, 0.99):.0%} of the time."
    text += f" The loader takes {measured}, and the times and costs include the wait."
    return [f"{text} Speed it up before you pay for a faster GPU." if wait >= COSTLY_WAIT else text]


def _checked_for_job(plan: BuildPlan, answer: GpuAnswer, question: Question) -> BuildPlan:
    """The plan, checked against this job and this budget too."""
    text = f"It {FIT_TEXT[answer.fit]}: {memory(answer.peak_mib)} of {memory(answer.usable_mib)} usable"
    if answer.time and answer.fit != "no":
        text += f", in about {duration(answer.time.job_s, 2)} on one card"
    checks = [
        Check(part="Job", passed={"yes": True, "tight": None, "no": False}[answer.fit], text=f"{text}."),
        *plan.checks,
    ]
    if question.budget_usd is not None and plan.total_usd is not None and plan.total_usd > question.budget_usd:
        checks.append(
            Check(part="Budget", passed=False, text=f"{money.price(plan.total_usd - question.budget_usd)} over.")
        )
    return plan.but(checks=checks)


def _builds(question: Question, work: Workload, prices: Prices, decision: Decision) -> tuple[BuildPlan, ...]:
    """The guide's best build for the budget, and a computer round the card asked about, or else the best to buy."""
    plans = []
    best = None if question.budget_usd is None else builds.best_build(prices.builds, question.budget_usd)
    if best:
        plans.append(builds.as_listed(best, find_gpu(best.gpu), work.dataset_gb))
    advised = find_gpu(decision.buy.gpu) if decision.buy and decision.buy.gpu else None
    card = find_gpu(question.gpu) if question.gpu and find_gpu(question.gpu).buyable else advised
    if card and not (best and best.gpu == card.name):
        # The advised card keeps the build that it was priced in, whether or not it was also asked about.
        base = best if best and card != advised else builds.cheapest_host(prices.builds)
        plans.append(builds.built_round(card, base, prices, work.dataset_gb))
    return tuple(plans)
