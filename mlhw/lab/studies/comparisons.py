"""Compare runs: two sides, or everything in a study."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from mlhw.analysis import bottleneck, findings, verdict
from mlhw.analysis.findings import Experiment, Findings
from mlhw.analysis.language import joined, phrase
from mlhw.analysis.prediction import Prediction
from mlhw.analysis.series import Series, differing, labelled, repeats_of
from mlhw.analysis.speedup import warm_up_s
from mlhw.analysis.sweeps import predicted_label
from mlhw.errors import InputError
from mlhw.lab.runs import history
from mlhw.lab.studies.datasheets import datasheet
from mlhw.predictor.catalog import find_gpu, gpu_of_run
from mlhw.results import Provenance, Run, SavedStudy
from mlhw.spec import Record, RunSpec
from mlhw.workloads import MODELS, is_users_code

# What a student without a GPU can borrow: Colab's free card.
DEFAULT_GPU = "Tesla T4"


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


class Comparison(Record):
    """A speed-up is baseline time ÷ candidate time. Whatever cannot be known is None."""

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


def compare(baseline: str | Sequence[str], candidate: str | Sequence[str]) -> Comparison:
    """Each side is a run's id, or the ids of repeats that differ only by seed. Repeats give an interval."""
    sides = labelled([_repeats(side_runs(baseline)), _repeats(side_runs(candidate))])
    found = findings.experiment(sides, [(sides[0], sides[1])], sheet_for=datasheet)
    (pair,) = found.contrasts
    return Comparison(
        verdict=str(verdict.headline(pair)),
        speedup_steady=pair.steady.value if pair.steady else None,
        speedup_overall=pair.overall.value if pair.overall else None,
        interval=pair.deciding.interval if pair.deciding else None,
        interval_overall=pair.overall.interval if pair.overall else None,
        winner=None if pair.winner is None else "baseline" if pair.winner is pair.baseline else "candidate",
        break_even_epoch=pair.break_even_epoch,
        accuracy_difference=pair.parity.difference if pair.parity else None,
        accuracy_agrees=pair.parity.agrees if pair.parity else None,
        target_accuracy=found.target_accuracy,
        warnings=tuple(str(caution.text) for caution in found.cautions),
        evidence=tuple(map(str, verdict.evidence(pair))),
        baseline=_side(sides[0], found),
        candidate=_side(sides[1], found),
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
    """All that was measured or published. `baseline` is a run's id; a comparison saved by hand starts with its own."""
    led_by = runs[0].id if study and runs and all(run.study_id != study.id for run in runs) else None
    planned = bool(study and study.plan)
    return findings.analyse(
        runs, planned=planned, baseline=baseline, led_by=led_by, target_accuracy=target_accuracy, sheet_for=datasheet
    )


def diagnose(run: Run) -> bottleneck.Diagnosis | None:
    """One run's bottleneck, its remedy, and its share of the device's peak."""
    return bottleneck.diagnose(run, datasheet(run))


def default_gpus(found: Findings) -> list[str]:
    """A T4 where no GPU was measured; in a study of scaling, the card that was."""
    series = [one for experiment in found.experiments for one in experiment.series]
    if all(one.spec.device == "cpu" for one in series):
        return [DEFAULT_GPU]
    cards = (gpu_of_run(one.lead) for one in series if one.spec.nproc > 1)
    return list(dict.fromkeys(card.name for card in cards if card))


def with_predictions(
    found: Findings, gpus: Sequence[str], *, trace: bool = True, allow: Callable[[RunSpec], object] = lambda _: None
) -> Findings:
    """Add catalogue GPUs beside each experiment. `allow` raises `InputError` for a spec that must not be looked at."""
    from mlhw.lab.estimates.forecasts import forecast

    cards = list(dict.fromkeys(map(find_gpu, gpus)))
    experiments = []
    for one in found.experiments:
        predictions, reasons = [], []
        for card, series in ((card, series) for card in cards for series in _worth_predicting(one)):
            try:
                allow(series.spec)
                guess = forecast(series.spec, card.name, trace=trace and _safe_to_trace(series.spec.model))
            except InputError as error:
                reasons.append(f"No prediction for the {card.title}. {error}")
                continue
            times = (guess.epoch_s, guess.epoch_low_s, guess.epoch_high_s)
            predictions.append(Prediction(card.title, predicted_label(card.title), series, *times, guess.fit != "no"))
        experiments.append(replace(one, predictions=tuple(predictions), unpredicted=tuple(dict.fromkeys(reasons))))
    return replace(found, experiments=tuple(experiments))


def jobs_to_trace(found: Findings) -> list[RunSpec]:
    """The jobs whose profiles `with_predictions` needs, for a caller that traces them in the background."""
    specs = (series.spec for one in found.experiments for series in _worth_predicting(one))
    return [spec for spec in specs if _safe_to_trace(spec.model)]


def verdicts(found: Findings) -> list[dict[str, object]]:
    """Each experiment's verdict as plain values."""
    return [
        {
            "experiment": str(one.title),
            "verdict": str(one.headline),
            "evidence": list(map(str, one.support)),
            "predicted": list(map(str, one.predicted)),
            "warnings": [str(caution.text) for caution in one.unfair],
        }
        for one in found.experiments
    ]


def _safe_to_trace(model: str) -> bool:
    """A run may have come in a bundle. Reading about it must never run, or download, what it names."""
    return not is_users_code(model) and (model in MODELS or not model.startswith("transformers:"))


def _worth_predicting(experiment: Experiment) -> list[Series]:
    """The fastest network, or each point of the sweep that it is on. A GPU's time does not follow CPU threads."""
    known = [one for one in experiment.series if one.finished and one.epoch_s and not one.lead.unstated]
    fastest = sorted(known, key=lambda one: one.epoch_s or 0)[:1]
    for sweep in (sweep for sweep in experiment.sweeps if sweep.axis != "threads" and experiment.swept):
        for curve in sweep.curves:
            if any(point.series in fastest for point in curve.points):
                return [point.series for point in curve.points]
    return fastest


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
    costs, why = found.costs[series], found.diagnoses.get(series)
    return Side(
        name=str(series.label),
        runs=tuple(run.id for run in series.runs),
        provenance=series.provenance,
        first_epoch_s=series.first_s,
        steady_epoch_s=series.steady_s,
        mean_epoch_s=series.mean_s,
        training_s=series.training_s,
        warm_up_s=warm_up_s(series),
        best_accuracy=series.accuracy,
        samples_per_s=costs.samples_per_s,
        time_to_target_s=costs.to_target_s,
        energy_j=costs.energy.joules if costs.energy else None,
        energy_provenance=costs.energy.how if costs.energy else None,
        rent_usd=costs.rent_usd,
        bottleneck=why.bottleneck if why and why.finding else None,
        why=" ".join(map(str, why.sentences)) if why else None,
    )
