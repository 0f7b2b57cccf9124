"""Compare runs: two sides, or everything in a study."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from mlhw.analysis import bottleneck, findings, validity, verdict
from mlhw.analysis.findings import Experiment, Findings
from mlhw.analysis.grouping import repeats_of, together
from mlhw.analysis.labels import labelled
from mlhw.analysis.language import joined, phrase, spaced
from mlhw.analysis.pace import Unit
from mlhw.analysis.series import Series, differing
from mlhw.errors import InputError
from mlhw.lab.runs import history
from mlhw.lab.studies.datasheets import datasheet
from mlhw.results import Metric, Provenance, Run, SavedStudy
from mlhw.spec import Record


class Side(Record):
    """One side of a comparison. Times are geometric means over its repeats."""

    name: str
    runs: tuple[str, ...]
    provenance: Provenance
    first_epoch_s: float | None
    steady_epoch_s: float | None
    mean_epoch_s: float | None
    training_s: float | None
    warm_up_s: float | None
    best_accuracy: float | None
    samples_per_s: float | None
    time_to_target_s: float | None
    energy_j: float | None
    energy_provenance: Literal["measured", "estimated"] | None
    rent_usd: float | None
    bottleneck: str | None
    why: str | None
    step_s: float | None = None  # this and the next two only for a script
    samples_per_step: int | None = None
    scaled_epoch_s: float | None = None  # from its steps, where no epoch was measured
    metric: Metric = "accuracy"
    best_score: float | None = None
    baseline_accuracy: float | None = None  # of always guessing the commonest class


class Comparison(Record):
    """A candidate against a baseline. A speed-up is baseline time ÷ candidate time. What is not known is None."""

    verdict: str
    speedup_steady: float | None
    speedup_overall: float | None
    interval: tuple[float, float] | None  # 95%, of the steady speed-up; of the overall one if there is no steady state
    interval_overall: tuple[float, float] | None
    winner: Literal["baseline", "candidate"] | None  # only where the interval leaves out 1
    break_even_epoch: int | None
    accuracy_difference: float | None  # candidate minus baseline
    accuracy_agrees: bool | None
    target_accuracy: float | None
    warnings: tuple[str, ...]
    evidence: tuple[str, ...]
    baseline: Side
    candidate: Side
    compared_by: Unit = "epoch"  # what the steady speed-up is of
    # As the three of accuracy, in the metric of both sides. Those are None for a regression.
    score_difference: float | None = None
    score_agrees: bool | None = None
    target_score: float | None = None


def compare(baseline: str | Sequence[str], candidate: str | Sequence[str]) -> Comparison:
    """Compare two sides, each a run's id or the ids of repeats that differ only by seed. Repeats give an interval."""
    sides = labelled(together([_repeats(side_runs(baseline)), _repeats(side_runs(candidate))]))
    found = findings.experiment(sides, [(sides[0], sides[1])], sheet_for=datasheet)
    (pair,) = found.contrasts
    winner: Literal["baseline", "candidate"] | None = None
    if pair.winner:
        winner = "baseline" if pair.winner is pair.baseline else "candidate"
    accuracy = pair.parity if pair.parity and pair.parity.metric == "accuracy" else None
    return Comparison(
        verdict=str(verdict.headline(pair)),
        speedup_steady=pair.steady.value if pair.steady else None,
        speedup_overall=pair.overall.value if pair.overall else None,
        interval=pair.interval,
        interval_overall=pair.overall.interval if pair.overall else None,
        winner=winner,
        break_even_epoch=pair.break_even_epoch,
        accuracy_difference=accuracy.difference if accuracy else None,
        accuracy_agrees=accuracy.agrees if accuracy else None,
        target_accuracy=found.target_accuracy,
        warnings=tuple(str(caution.text) for caution in found.cautions),
        evidence=tuple(map(str, verdict.evidence(pair))),
        baseline=_side(sides[0], found),
        candidate=_side(sides[1], found),
        compared_by=pair.pace.unit,
        score_difference=pair.parity.difference if pair.parity else None,
        score_agrees=pair.parity.agrees if pair.parity else None,
        target_score=found.target.score if found.target else None,
    )


def side_runs(ids: str | Sequence[str]) -> list[Run]:
    """The runs of a list of ids, or of one text with commas between them."""
    named = [one.strip() for one in (ids.split(",") if isinstance(ids, str) else ids) if one.strip()]
    if not named:
        raise InputError("Each side of a comparison needs a run. `mlhw runs` lists their ids.")
    return history.get_runs(named)


def analyse(
    runs: Sequence[Run],
    study: SavedStudy | None = None,
    *,
    baseline: str | None = None,
    target_accuracy: float | None = None,
) -> Findings:
    """Analyse runs, without predictions. `baseline` is a run's id; a saved comparison has its first run as one."""
    led_by = runs[0].id if study and runs and all(run.study_id != study.id for run in runs) else None
    planned = bool(study and study.plan)
    if study:
        baseline = baseline or study.options.baseline
        target_accuracy = target_accuracy or study.options.target_accuracy
    found = findings.analyse(
        runs, planned=planned, baseline=baseline, led_by=led_by, target_accuracy=target_accuracy, sheet_for=datasheet
    )
    return replace(found, gaps=tuple(validity.gaps(study.deleted))) if study else found


def diagnose(run: Run) -> bottleneck.Diagnosis | None:
    """One run's bottleneck, its remedy, and its share of the device's peak."""
    return bottleneck.diagnose(run, datasheet(run))


def verdicts(found: Findings) -> list[dict[str, object]]:
    """Each experiment's verdict as plain values."""
    return [
        {
            "experiment": str(one.title),
            "verdict": str(one.headline),
            "evidence": list(map(str, one.support)),
            "advice": str(one.advice) if one.advice else None,
            "predicted": list(map(str, [*one.predicted, *one.better_loop])),
            "warnings": [*map(str, found.gaps), *(str(caution.text) for caution in one.unfair)],
        }
        for one in found.experiments
    ]


def _repeats(runs: Sequence[Run]) -> Series:
    if benchmarks := [run for run in runs if run.spec.task != "train"]:
        raise InputError(f"{benchmarks[0].title} is not a training run. Compare it with one other run of its kind.")
    series = repeats_of(runs)
    if len(series) > 1:
        names = joined([phrase(f"name.{name}") for name in differing(series)] or ["device, machine or data"], "and")
        raise InputError(
            f"The runs of one side must be repeats that differ only by seed, but {series[0].lead.id} and "
            f"{series[1].lead.id} are not. That side mixes: {names}."
        )
    return series[0]


def _side(series: Series, found: Experiment) -> Side:
    figures = {name: value for name, value in found.figures_of(series).items() if name in Side.model_fields}
    why = str(spaced(found.diagnoses[series].sentences)) if series in found.diagnoses else None
    run_ids = tuple(run.id for run in series.runs)
    return Side(name=str(series.label), runs=run_ids, provenance=series.provenance, why=why, **figures)
