"""Advice as table rows and sentences, for the terminal and the dashboard alike."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from mlhw import money
from mlhw.advisor import free
from mlhw.advisor.advice import Advice
from mlhw.advisor.answers import GPU_COUNTS, CpuAnswer, GpuAnswer, Timing, is_worth_sharing
from mlhw.advisor.builds import BuildPlan
from mlhw.advisor.offers import IN_HAND, BreakEven, Offer, can_pay_off, is_free, needs, same_work_h, with_article
from mlhw.advisor.prices import Prices
from mlhw.advisor.reasons import hours_text
from mlhw.advisor.remedies import COMBINATION
from mlhw.advisor.tutorial.rating import Rating
from mlhw.predictor.calibration import Observation
from mlhw.predictor.capacity import MemoryFit
from mlhw.predictor.catalog import MARKET_TEXT, TORCH_TEXT, find_gpu
from mlhw.spec import MAX_BATCH_SIZE
from mlhw.units import MISSING, counted, duration, figure, memory, times

Rows = list[dict[str, str]]

FIT_TEXT: dict[MemoryFit, str] = {"yes": "Fits", "tight": "Tight", "no": "Does not fit"}
MEMORY_PARTS = {
    "weights_mib": "Weights",
    "gradients_mib": "Gradients",
    "optimizer_mib": "Optimizer state",
    "activations_mib": "Activations",
    "reserve_mib": "Allocator's reserve",
    "context_mib": "CUDA context",
}
BOUND_TEXT = {
    "compute": "arithmetic",
    "bandwidth": "memory bandwidth",
    "launch": "launching kernels",
    "input": "loading data",
    "communication": "exchanging gradients",
}
NOTICEABLY_BETTER = 0.9
KIND_TEXT = {"cpu": "Use", "own": "Use your", "rent": "Rent", "buy": "Buy"}
_TIME_UNITS = (("days", 86_400), ("h", 3600), ("min", 60))


def fit_text(answer: GpuAnswer) -> str:
    return "Not ruled out" if answer.time is None and answer.fit != "no" else FIT_TEXT[answer.fit]


def range_text(time: Timing) -> str:
    return f"{duration(time.job_low_s, 2)} to {duration(time.job_high_s, 2)}"


def fit_sentence(answer: GpuAnswer) -> str:
    """Whether the job fits one card, and what it would take there."""
    card = with_article(find_gpu(answer.name).title)
    size = f"{memory(answer.peak_mib)} of {memory(answer.usable_mib)} usable"
    if answer.time is None:
        verdict = "does not fit" if answer.fit == "no" else "is not ruled out on"
        return f"It {verdict} {card}: at least {size}."
    verdict = {"yes": "fits", "tight": "may or may not fit", "no": "does not fit"}[answer.fit]
    text = f"It {verdict} {card}: {size}"
    if answer.fit != "no":
        text += f", in about {duration(answer.time.job_s, 2)} ({range_text(answer.time)})"
    largest = answer.largest_batch
    if largest is None:
        return f"{text}."
    if largest == MAX_BATCH_SIZE:
        return f"{text}. Any batch fits."
    return f"{text}. The largest batch that fits is {largest:,}." if largest else f"{text}. No batch is sure to fit."


def cheapest_card_sentence(advice: Advice) -> str:
    card = advice.cheapest_card
    if card is None:
        return "No desktop card on sale holds the job unchanged."
    return f"The cheapest card on sale that holds it is the {card.title}, at {price_text(card)}."


def price_text(offer: Offer) -> str:
    if offer.kind == "buy":
        return f"{money.price(offer.upfront_usd)} ({offer.price_note})"
    if is_free(offer):
        return f"free at {offer.provider} ({offer.price_note})"
    if offer.kind == "rent":
        return f"{money.price(offer.usd_per_hour)} an hour at {offer.provider} ({offer.price_note})"
    return "electricity only"


def offer_title(offer: Offer) -> str:
    title = "this CPU" if offer.kind == "cpu" else offer.title
    if is_free(offer):
        title = free.title_of(offer)
    if offer.retuned:
        title += ", with a tuned loop"
    if offer.split:
        title += f", with {needs(offer)}" if offer.time.changes else f", in {offer.time.accumulation} parts"
    return f"{'Use' if offer.terms == 'free' else KIND_TEXT[offer.kind]} {title}"


def shortlist(advice: Advice) -> list[tuple[str, Offer]]:
    """The few offers worth a look, each with the reason why it is listed."""
    decision = advice.decision
    whole = [offer for offer in advice.offers if offer.within_budget and not offer.split and offer.time.n_gpus == 1]
    if decision.action in IN_HAND:
        whole = []  # no need to shop around
    rentals = [offer for offer in whole if offer.kind == "rent" and not is_free(offer)]
    cards = [offer for offer in whole if offer.kind == "buy"]
    named = [("Recommended", decision.choice), ("Best to rent", decision.rent), ("Best to buy", decision.buy)]
    for why, pool, best, by in (
        ("Cheapest run", rentals, decision.rent, attrgetter("run_usd")),
        ("Fastest to rent", rentals, decision.rent, attrgetter("time.job_s")),
        ("Fastest to buy", cards, decision.buy, attrgetter("time.job_s")),
    ):
        extreme = min(pool, key=by, default=None)
        if extreme and best and by(extreme) < NOTICEABLY_BETTER * by(best):
            named.append((why, extreme))
    if any(offer for _, offer in named):  # with nothing to choose, what is in hand is no choice either
        named += [("In hand", offer) for offer in advice.offers if offer.kind in ("own", "cpu")]
    found: dict[Offer, str] = {}
    for why, offer in named:
        if offer:
            found.setdefault(offer, why)
    return [(why, offer) for offer, why in found.items()]


def shortlist_rows(advice: Advice) -> Rows:
    return [
        {
            "Why": why,
            "Choice": offer_title(offer),
            "Time": duration(offer.time.job_s, 2) + (" (measured)" if offer.time.provenance == "measured" else ""),
            "Range": range_text(offer.time),
            "One run": "free" if is_free(offer) else money.price(offer.run_usd),
            "Price": price_text(offer),
        }
        for why, offer in shortlist(advice)
    ]


def _fastest_first(answers: Iterable[GpuAnswer]) -> list[GpuAnswer]:
    return sorted(answers, key=lambda answer: (answer.fit == "no", answer.step_ms or answer.usable_mib))


def gpu_rows(advice: Advice) -> Rows:
    """A row for each GPU, in brief for the terminal."""
    rows = []
    for answer in _fastest_first(advice.gpus):
        gpu = find_gpu(answer.name)
        row = {"GPU": gpu.title, "Fit": fit_text(answer), "Needs": memory(answer.peak_mib)}
        row["Usable"] = memory(answer.usable_mib)
        if answer.time:
            row["Largest batch"] = MISSING if answer.largest_batch is None else f"{answer.largest_batch:,}"
            row["Step"] = MISSING if answer.fit == "no" else duration(answer.time.step_ms / 1000, 2)
            row["Job"] = MISSING if answer.fit == "no" else duration(answer.time.job_s, 2)
        rows.append(row | {"PyTorch": "" if gpu.supported else TORCH_TEXT[gpu.torch_support]})
    return rows


def every_gpu_rows(advice: Advice, prices: Prices) -> list[dict[str, Any]]:
    """A row for each GPU, in full for the dashboard. Figures are numbers, so that columns sort."""
    answers = _fastest_first(advice.gpus)
    # All times share one unit, chosen for the faster cards.
    times_s = sorted(answer.time.job_s for answer in answers if answer.time)
    fast_s = times_s[len(times_s) // 10] if times_s else 0
    unit, unit_s = next(((name, size) for name, size in _TIME_UNITS if fast_s >= 3 * size), ("s", 1))
    rentals = [offer for offer in advice.offers if offer.kind == "rent" and offer.time.n_gpus == 1]
    own = money.currency()
    rates = {offer.gpu: own.from_usd(offer.usd_per_hour) for offer in rentals if not is_free(offer)}
    rows = []
    for answer in answers:
        gpu, price = find_gpu(answer.name), prices.cards.get(answer.name)
        row: dict[str, Any] = {"GPU": gpu.title, "Fit": fit_text(answer)}
        row |= {"Needs (GiB)": round(answer.peak_mib / 1024, 1), "Usable (GiB)": round(answer.usable_mib / 1024, 1)}
        if answer.time:
            row |= _time_cells(answer, unit, unit_s, {rent_column(own): rates.get(gpu.name)})
        row["Price"] = f"{money.whole_price(price.usd, own)} ({price.label})" if price else None
        remarks = [MARKET_TEXT[gpu.market]]
        if not gpu.supported:
            remarks.append(TORCH_TEXT[gpu.torch_support])
        if answer.correction:
            remarks.append("corrected by your runs")
        rows.append(row | {"Remarks": "; ".join(remarks)})
    return rows


def _time_cells(answer: GpuAnswer, unit: str, unit_s: int, rent: dict[str, float | None]) -> dict[str, Any]:
    """A card that the job does not fit has the same columns, with no times in them."""
    time = answer.time if answer.fit != "no" else None
    scaling = answer.scaling if time and is_worth_sharing(time) else ()
    on_several = {timing.n_gpus: _two_digits(timing.job_s / unit_s) for timing in scaling}
    return {
        "Largest batch": answer.largest_batch,
        "Step (ms)": _two_digits(time.step_ms) if time else None,
        f"Epoch ({unit})": _two_digits(time.epoch_s / unit_s) if time else None,
        f"Job ({unit})": _two_digits(time.job_s / unit_s) if time else None,
        **rent,
        "80% range": range_text(time) if time else None,
        **{f"On {count} ({unit})": on_several.get(count) for count in GPU_COUNTS},
        "Limited by": BOUND_TEXT.get(time.bound or "") if time else None,
    }


def rent_column(own: money.Currency) -> str:
    return f"Rent ({own.symbol}/h)"


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")


def card_notes(answer: GpuAnswer) -> str:
    """The prediction's notes, after a word on PyTorch's support if the card lacks it."""
    gpu = find_gpu(answer.name)
    support = [] if gpu.supported or gpu.is_mac else [f"This card: {TORCH_TEXT[gpu.torch_support]}."]
    return " ".join([*support, *answer.notes])


def cpu_sentences(cpu: CpuAnswer, gpu: GpuAnswer | None) -> str:
    """The job's times on this CPU, whether it fits the RAM, and how much faster the GPU is."""
    how = f"with {counted(cpu.threads, 'thread')}" + (f" ({cpu.unlike})" if cpu.unlike else "")
    text = (
        f"On this CPU, {how}: {duration(cpu.time.step_ms / 1000, 2)} a step, "
        f"{duration(cpu.time.epoch_s, 2)} an epoch and {duration(cpu.time.job_s, 2)} for the job "
        f"({range_text(cpu.time)})."
    )
    if cpu.fit != "yes":
        text += f" Its {memory(cpu.peak_mib)} of tensors {'do not' if cpu.fit == 'no' else 'barely'} fit the RAM."
    if gpu and gpu.time and gpu.fit != "no":
        text += f" The {find_gpu(gpu.name).title} is {figure(cpu.time.job_s / gpu.time.job_s, 2)}× as fast."
    return " ".join([text, *cpu.notes])


def memory_rows(answer: GpuAnswer) -> Rows:
    sizes = {part: memory(getattr(answer.memory, part)) for part in MEMORY_PARTS}
    if not answer.memory.context_mib:  # a Mac has none
        del sizes["context_mib"]
    if answer.peak_high_mib is None:
        sizes["activations_mib"] = sizes["reserve_mib"] = "unknown"
        peak = f"at least {memory(answer.peak_mib)}"
    else:
        peak = f"{memory(answer.peak_mib)} ({memory(answer.peak_low_mib)} to {memory(answer.peak_high_mib)})"
    rows = [{"Part": MEMORY_PARTS[part], "Memory": size} for part, size in sizes.items()]
    return [*rows, {"Part": "Peak", "Memory": peak}, {"Part": "Usable", "Memory": memory(answer.usable_mib)}]


def remedies_title(advice: Advice) -> str:
    is_combined = any(remedy.name == COMBINATION for remedy in advice.remedies)
    return "Remedies, each taken alone" + (" and then combined" if is_combined else "")


def remedy_rows(advice: Advice) -> Rows:
    return [
        {
            "Remedy": remedy.name,
            "Fit": FIT_TEXT[remedy.fit] if remedy.fit else MISSING,  # second, where a phone still shows it
            "Change": remedy.change,
            "Memory": memory(remedy.peak_mib),
            "Job": duration(remedy.job_s if remedy.fit != "no" else None, 2),
            "Mind": remedy.catch,
        }
        for remedy in advice.remedies
    ]


def scaling_rows(answer: GpuAnswer) -> Rows:
    if answer.time is None or answer.fit == "no":
        return []
    return [
        {
            "GPUs": str(time.n_gpus),
            "Step": duration(time.step_ms / 1000, 2),
            "Epoch": duration(time.epoch_s, 2),
            "Job": duration(time.job_s, 2),
            "80% range": range_text(time),
            "Speed-up": f"{figure(answer.time.job_s / time.job_s, 2)}×",
            "Limited by": BOUND_TEXT.get(time.bound or "", MISSING),
        }
        for time in (answer.time, *(answer.scaling if is_worth_sharing(answer.time) else ()))
    ]


def break_even_sentence(deal: BreakEven) -> str:
    card_h = same_work_h(1, deal.rent, deal.buy)
    costs = (
        f"An hour on a rented {deal.rent.title} costs {money.price(deal.rent.usd_per_hour)}. The {deal.buy.title} does "
        f"that work in {duration(3600 * card_h, 2)}, for {money.price(card_h * deal.buy.usd_per_hour)} of electricity."
    )
    if deal.hours is None or deal.hours_per_week_needed is None:
        return f"{costs} Buying never pays off."
    weekly = f"{hours_text(deal.hours_per_week_needed)} a week for {deal.years:g} years"
    if not can_pay_off(deal):
        weekly = f"more than it can stand in for in {deal.years:g} years"
    repaid = f"is repaid after {figure(deal.hours / card_h, 2)} hours of renting"
    return f"{costs} Its {money.price(deal.buy.upfront_usd)} {repaid}: {weekly}."


def build_rows(plan: BuildPlan) -> Rows:
    rows = [
        {"Part": part.kind, "Choice": part.name, "Price": money.whole_price(part.usd or None)} for part in plan.parts
    ]
    return [*rows, {"Part": "Total", "Choice": "", "Price": money.whole_price(plan.total_usd)}]


def rating_rows(ratings: Iterable[Rating]) -> Rows:
    return [{"Part": r.part, "Found": r.found, "The guide's tier": r.tier, "Meaning": r.text} for r in ratings]


def observation_rows(observations: Iterable[Observation]) -> Rows:
    return [
        {
            "Run": seen.title,
            "GPU": find_gpu(seen.gpu).title,
            "Epoch, predicted": duration(seen.predicted_epoch_s, 2),
            "Epoch, measured": duration(seen.measured_epoch_s),
            "Measured ÷ predicted": times(seen.ratio),
            "Memory, predicted": memory(seen.predicted_mib),
            "Memory, measured": memory(seen.measured_mib),
        }
        for seen in observations
    ]
