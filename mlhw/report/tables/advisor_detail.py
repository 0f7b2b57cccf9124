"""The detail that only the dashboard shows of an advice: a sortable table of every GPU, and notes on a device."""

from typing import Any

from mlhw.advisor.advice import Advice
from mlhw.advisor.answers import GPU_COUNTS, CpuAnswer, GpuAnswer
from mlhw.advisor.prices import Prices
from mlhw.predictor.catalog import MARKET_TEXT, TORCH_TEXT, find_gpu
from mlhw.report.tables.advisor_tables import BOUND_TEXT, fit_text, range_text, whole_dollars
from mlhw.units import counted, duration, figure, memory

_TIME_UNITS = (("days", 86_400), ("h", 3600), ("min", 60))


def every_gpu_rows(advice: Advice, prices: Prices) -> list[dict[str, Any]]:
    """A row for each GPU: those that fit first, the fastest on top. Figures are numbers, so that columns sort."""
    answers = sorted(advice.gpus, key=lambda answer: (answer.fit == "no", answer.step_ms or answer.usable_mib))
    # All times share one unit, chosen for the faster cards.
    times_s = sorted(answer.time.job_s for answer in answers if answer.time)
    fast_s = times_s[len(times_s) // 10] if times_s else 0
    unit, unit_s = next(((name, size) for name, size in _TIME_UNITS if fast_s >= 3 * size), ("s", 1))
    rentals = [offer for offer in advice.offers if offer.kind == "rent" and offer.time.n_gpus == 1]
    rates = {offer.gpu: offer.usd_per_hour for offer in rentals}
    rows = []
    for answer in answers:
        gpu, price = find_gpu(answer.name), prices.cards.get(answer.name)
        row: dict[str, Any] = {"GPU": gpu.title, "Fit": fit_text(answer)}
        row |= {"Needs (GiB)": round(answer.peak_mib / 1024, 1), "Usable (GiB)": round(answer.usable_mib / 1024, 1)}
        if answer.time:
            row |= _time_cells(answer, unit, unit_s, rates.get(gpu.name))
        row["Price"] = f"{whole_dollars(price.usd)} ({price.label})" if price else None
        remarks = [MARKET_TEXT[gpu.market]]
        if not gpu.supported:
            remarks.append(TORCH_TEXT[gpu.torch_support])
        if answer.correction:
            remarks.append("corrected by your runs")
        rows.append(row | {"Remarks": "; ".join(remarks)})
    return rows


def _time_cells(answer: GpuAnswer, unit: str, unit_s: int, usd_per_hour: float | None) -> dict[str, Any]:
    """A card that the job does not fit has the same columns, with no times in them."""
    time = answer.time if answer.fit != "no" else None
    on_several = {timing.n_gpus: _two_digits(timing.job_s / unit_s) for timing in answer.scaling} if time else {}
    return {
        "Largest batch": answer.largest_batch,
        "Step (ms)": _two_digits(time.step_ms) if time else None,
        f"Epoch ({unit})": _two_digits(time.epoch_s / unit_s) if time else None,
        f"Job ({unit})": _two_digits(time.job_s / unit_s) if time else None,
        "Rent ($/h)": usd_per_hour,
        "80% range": range_text(time) if time else None,
        **{f"On {count} ({unit})": on_several.get(count) for count in GPU_COUNTS},
        "Limited by": BOUND_TEXT.get(time.bound or "") if time else None,
    }


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")


def card_notes(answer: GpuAnswer) -> str:
    """The prediction's notes, after a word on PyTorch's support if the card lacks it."""
    gpu = find_gpu(answer.name)
    support = [] if gpu.supported else [f"This card: {TORCH_TEXT[gpu.torch_support]}."]
    return " ".join([*support, *answer.notes])


def cpu_sentences(cpu: CpuAnswer, gpu: GpuAnswer | None) -> str:
    """The job's times on this CPU, whether it fits the RAM, and how much faster the GPU is."""
    text = (
        f"On this CPU, with {counted(cpu.threads, 'thread')}: {duration(cpu.time.step_ms / 1000, 2)} a step, "
        f"{duration(cpu.time.epoch_s, 2)} an epoch and {duration(cpu.time.job_s, 2)} for the job "
        f"({range_text(cpu.time)})."
    )
    if cpu.fit != "yes":
        text += f" Its {memory(cpu.peak_mib)} of tensors {'do not' if cpu.fit == 'no' else 'barely'} fit the RAM."
    if gpu and gpu.time and gpu.fit != "no":
        text += f" The {find_gpu(gpu.name).title} is {figure(cpu.time.job_s / gpu.time.job_s, 2)}× as fast."
    return " ".join([text, *cpu.notes])
