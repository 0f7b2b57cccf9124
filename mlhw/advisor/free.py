"""The free GPUs of Colab and Kaggle: whether a job fits a session, and the decision that puts one before paying."""

from collections.abc import Iterable, Mapping, Sequence

from mlhw import money
from mlhw.advisor.answers import GpuAnswer, Timing
from mlhw.advisor.decision import CPU_ONCE_S, OWN_ONCE_S, PREDICTED, WORTHWHILE_SPEEDUP, Decision, chosen
from mlhw.advisor.language_records import Plan
from mlhw.advisor.offers import IN_HAND, SET_UP_S, Offer, is_free, runs_on, same_work_h, with_article
from mlhw.advisor.price_ages import age_text
from mlhw.advisor.prices import FreeGpu, Prices
from mlhw.advisor.question import Question, Workload
from mlhw.advisor.reasons import hours_text, takes
from mlhw.advisor.rentals import weekly_rental
from mlhw.predictor.catalog import find_gpu
from mlhw.predictor.language.jobs import Method
from mlhw.units import duration

# Our judgement of how long a session lasts where the provider publishes no quota, and so promises nothing.
UNPROMISED_S = 4 * 3600


def hosts_for(gpu: str, time: Timing, question: Question, prices: Prices) -> list[FreeGpu]:
    """The providers of this GPU whose session outlasts the job, even at the top of its range. The best is first."""
    if not question.free or time.n_gpus > 1 or time.host_mib:  # a notebook has little RAM to offload to
        return []
    needed_s = time.job_high_s + SET_UP_S
    hosts = [host for host in prices.free if host.gpu == gpu and needed_s <= 3600 * host.longest_h]
    return sorted(hosts, key=lambda host: host.weekly_h is None and needed_s > UNPROMISED_S)


def free_offers(
    answers: Mapping[str, GpuAnswer], work: Workload, question: Question, prices: Prices, paid: Sequence[Offer]
) -> list[Offer]:
    """The free ways to do the work, the best first. Weekly use, counted on one of `paid`, must stay within a quota."""
    offers, rented = [], weekly_rental(paid)
    for answer, time in _times_on_free_gpus(answers, work, prices):
        for host in hosts_for(answer.name, time, question, prices):
            offer = _offer(host, answer, time)
            weekly_h = same_work_h(question.hours_per_week or 0, rented or offer, offer)
            if weekly_h <= (host.weekly_h or 0):
                offers.append(offer)
    return sorted(offers, key=lambda offer: offer.time.job_s)


def free_first(decision: Decision, offers: Sequence[Offer], question: Question, prices: Prices) -> Decision:
    """The decision for the best free offer, unless there is none or the hardware in hand will do as well."""
    free = next((offer for offer in offers if is_free(offer)), None)
    if free is None or _is_settled_at_home(decision):
        return decision
    in_hand = (offer for offer in offers if offer.kind in IN_HAND)
    if any(mine.time.job_s < WORTHWHILE_SPEEDUP * (free.time.job_s + SET_UP_S) for mine in in_hand):
        return decision
    host = next(host for host in prices.free if host.provider == free.provider)
    work = "Inference" if question.inference else "Training"
    reason = f"{work} takes {takes(free)}, within one session of {hours_text(host.longest_h, exact=True)}"
    if question.hours_per_week and host.weekly_h:
        reason += f", and your weekly work within its {hours_text(host.weekly_h, exact=True)} a week"
    return chosen(
        decision, free, f"Use {title_of(free)}", f"{reason}.{_if_paid(decision, free, question)}", _caveats(host, free)
    )


def free_plan(grid: Sequence[Plan], method: Method) -> Plan | None:
    """A way to do a fine-tune on a free GPU, by the method asked about if there is one."""
    plans = [plan for plan in grid if plan.free and plan.fit == "yes"]
    return min(plans, key=lambda plan: plan.method != method, default=None)


def title_of(free: Offer) -> str:
    return f"{free.provider}'s free {free.title}"


def longer_than_a_session(
    decision: Decision, answers: Mapping[str, GpuAnswer], work: Workload, question: Question, prices: Prices
) -> list[str]:
    """A tip for a single run that outlasts a free session, but not a week's quota."""
    if decision.action in IN_HAND or is_free(decision.choice) or not question.free or question.hours_per_week:
        return []
    for answer, time in _times_on_free_gpus(answers, work, prices):
        for host in prices.free:
            in_a_week = host.gpu == answer.name and host.session_h and time.job_s <= 3600 * (host.weekly_h or 0)
            if in_a_week and not time.host_mib and not hosts_for(answer.name, time, question, prices):
                return [
                    f"{title_of(_offer(host, answer, time))} would take about {duration(time.job_s, 2)} (up to "
                    f"{duration(time.job_high_s, 2)}), which may outlast its session of "
                    f"{hours_text(host.longest_h, exact=True)}. It would do if you resume from checkpoints."
                ]
    return []


def _times_on_free_gpus(
    answers: Mapping[str, GpuAnswer], work: Workload, prices: Prices
) -> Iterable[tuple[GpuAnswer, Timing]]:
    for name in dict.fromkeys(host.gpu for host in prices.free):
        answer = answers.get(name)
        if answer and runs_on(answer, work) and answer.workable[0].n_gpus == 1:
            yield answer, answer.workable[0]


def _offer(host: FreeGpu, answer: GpuAnswer, time: Timing) -> Offer:
    return Offer(
        kind="rent",
        title=find_gpu(host.gpu).title,
        gpu=host.gpu,
        time=time,
        split=answer.fit != "yes",
        run_usd=0,
        usd_per_hour=0,
        provider=host.provider,
        terms="free",
        price_note=f"its limits are {age_text(host.as_of)}",
    )


def _is_settled_at_home(decision: Decision) -> bool:
    """Whether the decision is for hardware in hand, and the job short enough to wait for there."""
    if decision.action not in IN_HAND:
        return False
    patience_s = CPU_ONCE_S if decision.action == "cpu" else OWN_ONCE_S
    return decision.choice is None or decision.choice.time.job_s <= patience_s


def _if_paid(decision: Decision, free: Offer, question: Question) -> str:
    """The best paid choice: in full for someone who came with a budget, and else in brief."""
    if question.budget and decision.action in ("rent", "buy"):
        return f" If you would rather pay: {decision.headline} {decision.reason.removesuffix(f' {PREDICTED}')}"
    rent = decision.rent
    if rent is None or not rent.within_budget or rent.time.job_s >= free.time.job_s:
        return ""
    cost = money.about_price(rent.run_usd)
    return f" If you would rather pay, renting {with_article(rent.title)} takes {takes(rent)}, for {cost}."


def _caveats(host: FreeGpu, free: Offer) -> list[str]:
    caveats = []
    if host.weekly_h is None:
        ends = "often ends a session early" if free.time.job_high_s > UNPROMISED_S else "may end a session early"
        caveats.append(f"{host.provider} does not promise a GPU, and {ends}: save checkpoints.")
    caveats.append(
        "A free notebook has a few slow cores, so loading data can take longer than training on it. Its provider "
        "holds your data, and may bar commercial use."
    )
    return caveats
