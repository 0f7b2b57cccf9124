"""The tables of a comparison, as text that the page and the report both show."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from mlhw import money
from mlhw.analysis.findings import Experiment
from mlhw.analysis.labels import label_for, rung_title
from mlhw.analysis.language import Text, phrase, quantity, spaced
from mlhw.analysis.parity import seed_deviation
from mlhw.analysis.scores.guessing import for_metric
from mlhw.analysis.series import Series, metrics_of
from mlhw.analysis.speedup import Contrast, Ratio, warm_up_s
from mlhw.analysis.verdict import ratio_text
from mlhw.predictor.remedies import own_readings
from mlhw.results import Run
from mlhw.units import MISSING


@dataclass(frozen=True)
class Table:
    title: Text
    header: tuple[Text, ...]
    rows: tuple[tuple[Text, ...], ...]
    numeric: bool = True  # whether the columns after the first hold figures
    note: Text = ""


def results(series: Sequence[Series]) -> Table:
    rows = [
        {
            "series": one.marked_label,
            "repeats": _repeats(one),
            "step": quantity(one.step_s, "duration"),
            "batch": quantity(one.setting("batch_size") if one.step_s else None, "count"),
            "scaled": quantity(one.scaled_epoch_s, "about"),
            "first": quantity(one.first_s, "duration"),
            "steady": quantity(one.steady_s, "duration"),
            "mean": quantity(one.mean_s, "duration"),
            "training": quantity(one.training_s, "duration"),
            "predicting": quantity(one.typical(lambda run: run.fit.predict_s if run.fit else None), "duration"),
            "accuracy": _score(one) if one.metric == "accuracy" else MISSING,
            "guessing": quantity(one.baseline_accuracy, "percent"),
            "accuracy_r2": _score(one) if one.metric == "r2" else MISSING,
        }
        for one in series
    ]
    spread = any(seed_deviation(one) is not None for one in series)
    metrics = metrics_of(series)
    notes = {
        "note.results_r2" if "r2" in metrics else "note.results": spread,
        "note.guessing": any(one.baseline_accuracy for one in series),
        "note.r2": "r2" in metrics,
        "note.repeats": not spread and any(one.step_s and len(one.timed) > 1 for one in series),
        "note.scaled": any(one.scaled_epoch_s for one in series),
    }
    name = "results_r2" if "r2" in metrics else "results"
    if all(one.spec.script for one in series):
        name = "times"
    return _table(name, rows, spaced(phrase(key) for key, applies in notes.items() if applies))


def speedups(experiment: Experiment) -> Table:
    known = [pair for pair in experiment.contrasts if pair.deciding]
    rows = [
        {
            "candidate": pair.candidate.label,
            "baseline": pair.baseline.label,
            "by": phrase(f"unit.{pair.pace.unit}") if pair.has_script else MISSING,
            "steady_speedup": _ratio(pair.steady),
            "overall_speedup": _ratio(pair.overall),
            "break_even": quantity(pair.break_even_epoch if pair.outcome == "faster" else None, "count"),
            "outcome": outcome(pair),
        }
        for pair in known
    ]
    notes = [phrase("note.speedups")]
    if any(pair.interval for pair in known):
        notes.append(phrase("note.intervals" if len(experiment.contrasts) == 1 else "note.joint_intervals"))
    return _table("speedups", rows, spaced(notes), numeric=False)


def outcome(pair: Contrast) -> Text:
    word = phrase(f"outcome.{pair.outcome}")
    return phrase("outcome.unconfirmed", outcome=word) if pair.leader and not pair.winner else word


def throughput(experiment: Experiment) -> Table:
    rows, target = [], experiment.target
    to_target = for_metric("to_target", target.metric) if target else "to_target"
    measured = [one for one in experiment.series if one.timed and not one.lead.summary]
    for one in measured:
        costs, why = experiment.costs[one], experiment.diagnoses.get(one)
        aimed = target and target.metric == one.metric and one.score is not None
        missed = phrase("cell.not_reached") if aimed else MISSING
        rows.append(
            {
                "series": one.marked_label,
                "samples": quantity(costs.samples_per_s, "figure"),
                to_target: quantity(costs.to_target_s, "duration") if costs.to_target_s else missed,
                "warm_up": quantity(warm_up_s(one), "duration"),
                "flops": quantity(why.flops_per_s if why else None, "flops"),
                "of_peak": quantity(why.share_of_peak if why else None, "share"),
                "bottleneck": phrase(f"bottleneck.{why.bottleneck}") if why and why.finding else MISSING,
            }
        )
    return _table("throughput", rows, target=target.score if target else 0)


def resources(experiment: Experiment) -> Table:
    rows, notes = [], set()
    timed = [one for one in experiment.series if one.timed]
    for one in timed:
        costs, energy = experiment.costs[one], experiment.costs[one].energy
        used: Text = MISSING
        if energy:
            used = phrase(f"cell.{energy.how}_energy", joules=energy.joules)
            estimate = "cpu_energy" if one.spec.device == "cpu" else "gpu_energy"
            notes.add("measured_energy" if energy.how == "measured" else estimate)
        rows.append(
            {
                "series": one.marked_label,
                "ram": quantity(max(one.values(lambda run: run.peak_ram_mib), default=None), "memory"),
                "gpu_memory": quantity(max(one.values(lambda run: run.peak_gpu_mib), default=None), "memory"),
                "energy": used,
                "electricity": quantity(costs.electricity_usd, "price"),
                "rent": _rent(costs.rent_usd, costs.usd_per_hour),
                "epoch_rent": _rent(costs.epoch_rent_usd, costs.usd_per_hour),
            }
        )
        priced = {"power_price": costs.electricity_usd, "rent": costs.rent_usd or costs.epoch_rent_usd}
        notes |= {name for name, usd in priced.items() if usd}
    sentences = [phrase(f"note.{key}") for key in sorted(notes)]
    own = money.currency()
    if notes & {"power_price", "rent"} and own.code != money.US_DOLLAR.code:
        sentences.append(phrase("note.rate", code=own.code, rate=own.rate, day=own.as_of))
    return _table("resources", rows, spaced(sentences))


def ladder(rungs: Sequence[Series], experiment: Experiment) -> Table:
    steps = {pair.candidate: pair for pair in experiment.contrasts if pair.sides in pairwise(rungs)}
    rows = []
    for rung in rungs:
        step = steps.get(rung)
        rows.append(
            {
                "rung": rung_title(rung.spec.options) or rung.label,
                "epoch": quantity(rung.epoch_s, "duration"),
                "bought": _ratio(step.deciding if step else None),
                "so_far": quantity((rungs[0].epoch_s or 1) / (rung.epoch_s or 1), "times"),
                "outcome": outcome(step) if step else MISSING,
            }
        )
    return _table("ladder", rows, numeric=False, device=label_for(rungs[0], experiment.series))


def readings(run: Run) -> Table:
    """A benchmark's readings, under the benchmark's own names for them."""
    rows = []
    for reading in own_readings(run):
        name = reading.name.replace("_", " ")
        case = ", ".join(f"{label} {value}" for label, value in reading.labels.items()) or MISSING
        figure = spaced([quantity(reading.value, "figure"), reading.unit])
        value = quantity(reading.value, "duration") if reading.unit == "s" else figure
        rows.append({"reading": name, "case": case, "value": value, "how": phrase(f"provenance.{reading.provenance}")})
    return _table("readings", rows, numeric=False)


def _table(name: str, rows: list[dict[str, Text]], note: Text = "", *, numeric: bool = True, **values: object) -> Table:
    """Make a table without the rows and columns that are empty. `values` fill in the title and the header."""
    rows = [row for row in rows if any(cell != MISSING for cell in list(row.values())[1:])]
    columns = [column for column in (rows[0] if rows else ()) if any(row[column] != MISSING for row in rows)]
    cells = tuple(tuple(row[column] for column in columns) for row in rows)
    header = tuple(phrase(f"column.{column}", **values) for column in columns)
    return Table(phrase(f"table.{name}", **values), header, cells, numeric, note)


def _ratio(ratio: Ratio | None) -> Text:
    return ratio_text(ratio, "number.with_unbroken_range")


def _rent(usd: float | None, usd_per_hour: float | None) -> Text:
    return phrase("cell.rent", usd=usd, rate=usd_per_hour) if usd else MISSING


def _repeats(series: Series) -> Text:
    if series.lead.summary:
        return MISSING
    done = len(series.counted) if series.finished else 0
    total = done + sum(run.status != "succeeded" for run in series.runs)
    return str(done) if done == total else phrase("cell.some", n=done, total=total)


def _score(series: Series) -> Text:
    if series.score is None:
        return phrase("status.diverged") if any(run.status == "diverged" for run in series.runs) else MISSING
    deviation = seed_deviation(series)
    key = "cell.accuracy" if deviation is None else "cell.accuracy_spread"
    return phrase(for_metric(key, series.metric), mean=series.score, sd=deviation)
