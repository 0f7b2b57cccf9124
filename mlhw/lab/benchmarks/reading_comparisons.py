"""Two runs of one benchmark, held against each other case by case."""

from collections.abc import Sequence
from contextlib import suppress

from mlhw import units
from mlhw.errors import InputError
from mlhw.lab.benchmarks.readings import FIGURES, names_of, readings_of
from mlhw.report.charts.benchmark_charts import case_of, shown
from mlhw.results import DOUBTS, Provenance, Reading, Run
from mlhw.spec import OptionValue, Record
from mlhw.workloads.bench_options import benchmark_of

_MUST_AGREE = ("model", "dataset", "batch_size", "image_size", "seq_len", "epochs", "precision", "optimizer")


class ReadingPair(Record):
    """One figure of two runs. `speedup` is above 1 where the candidate is faster, and None for what is no speed."""

    name: str
    labels: dict[str, OptionValue]
    unit: str
    baseline: float
    candidate: float
    speedup: float | None
    provenance: Provenance


class ReadingComparison(Record):
    benchmark: str
    verdict: str
    warnings: tuple[str, ...]
    pairs: tuple[ReadingPair, ...]


def compare_readings(baseline: Run, candidate: Run, *, among: Sequence[Run] = ()) -> ReadingComparison:
    """Two runs of one benchmark, case by case. Raises `InputError` if they share none.

    `among` are all the runs on show, so that these two are named as they are everywhere else.
    """
    benchmark = benchmark_of(baseline.spec)
    if benchmark is None or benchmark != benchmark_of(candidate.spec):
        raise InputError(f"{baseline.title} and {candidate.title} are different benchmarks. Compare two of one kind.")
    others = {_key(reading): reading for reading in readings_of(candidate)}
    ours = [reading for reading in readings_of(baseline) if reading.name != "calls"]
    pairs = tuple(_pair(reading, others[_key(reading)]) for reading in ours if _key(reading) in others)
    if not pairs:
        raise InputError(
            f"{baseline.title} ({baseline.status}) and {candidate.title} ({candidate.status}) have no case in common. "
            "Compare finished runs with the same settings."
        )
    settings = [(field, getattr(baseline.spec, field), getattr(candidate.spec, field)) for field in _MUST_AGREE]
    warnings = [
        f"The runs differ in {field.replace('_', ' ')}: {one} against {other}."
        for field, one, other in settings
        if one != other
    ]
    shown_runs = among or [baseline, candidate]
    by_id = dict(zip((run.id for run in shown_runs), names_of(shown_runs), strict=True))
    names = [by_id[baseline.id], by_id[candidate.id]]
    for run, name in zip((baseline, candidate), names, strict=True):
        if run.status != "succeeded":
            warnings.append(f"{name} is {run.status}, so its readings may be incomplete.")
        warnings += [f"{name}: {notice.text}" for notice in run.notices if notice.code in DOUBTS]
    return ReadingComparison(
        benchmark=benchmark, verdict=_verdict(pairs, *names), warnings=tuple(warnings), pairs=pairs
    )


def compare_with_first(runs: Sequence[Run]) -> list[ReadingComparison]:
    """Each later run against the first, where the two share a case."""
    found = []
    for run in runs[1:]:
        with suppress(InputError):
            found.append(compare_readings(runs[0], run, among=runs))
    return found


def rows_of(comparison: ReadingComparison) -> list[list[str]]:
    """The figure, the case, the two values and the speed-up of each pair, as text."""
    return [
        [
            FIGURES.get(pair.name, pair.name) + ("" if pair.provenance == "measured" else f" ({pair.provenance})"),
            case_of(pair.labels),
            shown(pair.baseline, pair.unit),
            shown(pair.candidate, pair.unit),
            units.times(pair.speedup),
        ]
        for pair in comparison.pairs
    ]


def _key(reading: Reading) -> tuple[object, ...]:
    return reading.name, reading.unit, frozenset(reading.labels.items())


def _pair(one: Reading, other: Reading) -> ReadingPair:
    speedup = None
    if one.value > 0 and other.value > 0 and (one.unit == "s" or one.unit.endswith("/s")):
        speedup = one.value / other.value if one.unit == "s" else other.value / one.value
    provenance = one.provenance if one.provenance != "measured" else other.provenance
    return ReadingPair(
        name=one.name,
        labels=one.labels,
        unit=one.unit,
        baseline=one.value,
        candidate=other.value,
        speedup=speedup,
        provenance=provenance,
    )


def _verdict(pairs: Sequence[ReadingPair], baseline: str, candidate: str) -> str:
    # One figure for each case, and not the tails of a latency, which a single slow call decides.
    main = [pair for pair in pairs if pair.name in ("time", "images", "p50", "epoch", "fit", "training", "peak")]
    if ratios := [pair.speedup for pair in main if pair.speedup]:
        claim = "runs at {} the speed of"
    elif ratios := [pair.candidate / pair.baseline for pair in main if pair.unit == "MiB" and pair.baseline]:
        claim = "peaks at {} the memory of"
    else:
        return f"{candidate} and {baseline} share no timed case."
    span = " to ".join(dict.fromkeys((units.times(min(ratios)), units.times(max(ratios)))))
    cases = f", over {len(ratios)} cases" if len(ratios) > 1 else ""
    predicted = " It rests on a prediction." if any(pair.provenance == "predicted" for pair in main) else ""
    return f"{candidate} {claim.format(span)} {baseline}{cases}.{predicted} One run of each gives no interval."
