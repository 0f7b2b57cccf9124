"""What a series delivers and what it uses: samples a second, time to a score, energy and rent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean, geometric_mean
from typing import Literal

from mlhw.analysis.pace import SAMPLE
from mlhw.analysis.series import Series, training_s
from mlhw.analysis.speedup import whole_run_s
from mlhw.results import Metric, Run

LEAST_USD = 1e-4  # less is not worth a column


@dataclass(frozen=True)
class Datasheet:
    """What is known of a run's hardware from outside the run."""

    peak_flops_per_s: float | None = None  # at the run's precision
    rated_power_w: float | None = None
    usd_per_hour: float | None = None
    usd_per_kwh: float = 0
    assumed_flops_per_epoch: float | None = None  # for a published run whose source does not size its network


@dataclass(frozen=True)
class Energy:
    """The energy that the training device alone used during the training epochs."""

    joules: float
    how: Literal["measured", "estimated"]


@dataclass(frozen=True)
class Target:
    """A score to reach."""

    metric: Metric
    score: float


@dataclass(frozen=True)
class Costs:
    samples_per_s: float | None
    to_target_s: float | None  # None if a repeat never got there
    energy: Energy | None
    electricity_usd: float | None
    usd_per_hour: float | None
    rent_usd: float | None
    epoch_rent_usd: float | None  # of a script's scaled epoch, since a brief run has no whole to price


def costs(series: Series, sheet: Datasheet, target: Target | None) -> Costs:
    sample_s, used = SAMPLE.of(series), energy(series, sheet)
    held_s = series.typical(whole_run_s) or series.training_s
    electricity_usd = used.joules / 3.6e6 * sheet.usd_per_kwh if used else 0
    times = series.values(lambda run: time_to_target_s(run, target)) if target else []

    def rent_usd(seconds: float | None) -> float | None:
        return sheet.usd_per_hour * seconds / 3600 if sheet.usd_per_hour and seconds and series.finished else None

    return Costs(
        samples_per_s=1 / sample_s if sample_s else None,
        to_target_s=geometric_mean(times) if times and len(times) == len(series.timed) else None,
        energy=used,
        electricity_usd=electricity_usd if electricity_usd >= LEAST_USD else None,
        usd_per_hour=sheet.usd_per_hour,
        rent_usd=rent_usd(held_s),
        epoch_rent_usd=rent_usd(series.scaled_epoch_s),
    )


def shared_target(series: Sequence[Series]) -> Target | None:
    """The highest score that every finished repeat reached, rounded down to 0.001. None unless they share a metric."""
    runs = [run for one in series if one.finished for run in one.counted if not run.summary]
    best = [(run.metric, run.best_score) for run in runs if run.best_score is not None]
    if len({metric for metric, _ in best}) != 1:
        return None
    metric, least = min(best)
    return Target(metric, math.floor(least * 1000 + 1e-9) / 1000)


def time_to_target_s(run: Run, target: Target) -> float | None:
    """Training time to the end of the first epoch whose test score reached the target."""

    def reached(score: float | None) -> bool:
        return score is not None and score >= target.score - 1e-12

    if run.metric != target.metric:
        return None
    if run.fit:
        return run.fit.fit_s if reached(run.fit.score) else None
    elapsed = accumulate(run.counted_train_s)
    for epoch, seconds in zip(run.epochs, elapsed, strict=True):
        if reached(epoch.score):
            return seconds
    return None


def energy(series: Series, sheet: Datasheet) -> Energy | None:
    """The energy of training, from the card's own readings if it gave any, and else from its rated power."""
    if not series.finished or not series.training_s:
        return None
    powers_w = [(run, training_power_w(run)) for run in series.timed]
    readings = [watts * (training_s(run) or 0) for run, watts in powers_w if watts]
    # Telemetry watches one card, which is not the whole of a data-parallel run.
    if readings and series.spec.device != "cpu":
        cards = series.lead.processes
        return Energy(fmean(readings) * cards, "measured" if cards == 1 else "estimated")
    return Energy(sheet.rated_power_w * series.training_s, "estimated") if sheet.rated_power_w else None


def training_power_w(run: Run) -> float | None:
    """Mean GPU power during the epochs. The energy counter is preferred: it misses nothing between two samples."""
    during = [sample for sample in run.telemetry if sample.epoch]
    counter = [(sample.t_s, sample.gpu_energy_j) for sample in during if sample.gpu_energy_j is not None]
    if counter:
        (start_s, start_j), (end_s, end_j) = counter[0], counter[-1]
        if end_s > start_s and end_j > start_j:
            return (end_j - start_j) / (end_s - start_s)
    power = [sample.gpu_power_w for sample in during if sample.gpu_power_w is not None]
    return fmean(power) if len(power) > 1 else None
