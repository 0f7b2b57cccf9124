"""A series against another or against a prediction: the speed-up, whether it is noise, and when warm-up is repaid."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Literal

from mlhw.analysis import likeness
from mlhw.analysis.identity import same_model
from mlhw.analysis.language import Text, joined, phrase
from mlhw.analysis.pace import Pace, common_pace
from mlhw.analysis.parity import Parity, parity, same_data
from mlhw.analysis.series import Series, differing, steady_or_mean_s, training_s
from mlhw.results import Run
from mlhw.time_range import TimeRange

CONFIDENCE = 0.95
# With no repeats the noise is unknown. A ratio nearer to 1 than this is not even reported as a lead.
SINGLE_RUN_NOISE = 1.1
# An interval that reaches this far from 1 cannot rule out a difference that would matter.
WORTH_KNOWING = 1.5


@dataclass(frozen=True)
class Ratio:
    """Baseline time ÷ candidate time: above 1, the candidate is faster."""

    value: float
    interval: tuple[float, float] | None


@dataclass(frozen=True, eq=False)
class Contrast:
    baseline: Series
    candidate: Series
    steady: Ratio | None  # of the steady epoch, or with a script of its `pace`
    overall: Ratio | None  # of the mean epoch, warm-up included; of all training if a model has no epochs
    whole_run: Ratio | None  # also data, device start, tuning and evaluation
    stand_in: Series | None  # its source gives no steady epoch, so its mean stands in
    parity: Parity | None

    @property
    def deciding(self) -> Ratio | None:
        """The one ratio that decides the outcome. With two chances, noise would win twice as often."""
        return self.steady or self.overall

    @property
    def speedup(self) -> float:
        """The value of the deciding ratio, or 1 if there is none."""
        return self.deciding.value if self.deciding else 1

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.deciding.interval if self.deciding else None

    @property
    def sides(self) -> tuple[Series, Series]:
        return self.baseline, self.candidate

    @property
    def has_script(self) -> bool:
        return any(side.spec.script for side in self.sides)

    @property
    def pace(self) -> Pace:
        return common_pace(self.sides)

    @property
    def names(self) -> dict[str, Text]:
        """The two labels, as values for a phrase."""
        return {"baseline": self.baseline.label, "candidate": self.candidate.label}

    @property
    def same_place(self) -> bool:
        return self.baseline.place == self.candidate.place

    @property
    def unlike(self) -> list[likeness.Unlike]:
        return likeness.between(*self.sides)

    @property
    def finished(self) -> bool:
        return self.baseline.finished and self.candidate.finished

    @property
    def same_spec(self) -> bool:
        """Whether nothing sets the two apart. That is never known of runs from outside our engine."""
        if any(side.lead.source for side in self.sides):
            return False
        same_job = same_model(self.baseline.lead, self.candidate.lead) and same_data(*self.sides)
        return same_job and self.same_place and not differing(self.sides)

    @property
    def outcome(self) -> Literal["faster", "slower", "unclear", "unknown"]:
        """How the candidate came out. Only an interval makes it certain: see `winner`."""
        if self.deciding is None:
            return "unknown"
        if self.interval is None and self.same_spec:
            return "unclear"
        low, high = self.interval or (self.speedup / SINGLE_RUN_NOISE, self.speedup * SINGLE_RUN_NOISE)
        if low > 1:
            return "faster"
        return "slower" if high < 1 else "unclear"

    @property
    def too_noisy(self) -> bool:
        """Whether the outcome is unclear for want of evidence, and not because the two are known to be close."""
        if self.outcome != "unclear" or self.interval is None:
            return False
        low, high = self.interval
        return max(1 / low, high) > WORTH_KNOWING

    @property
    def leader(self) -> Series | None:
        return {"faster": self.candidate, "slower": self.baseline}.get(self.outcome)

    @property
    def winner(self) -> Series | None:
        """The leader, if both sides finished and an interval shows the lead."""
        return self.leader if self.finished and self.interval else None

    @property
    def reversed_in_all(self) -> bool:
        """Whether the leader in training is behind once everything else that the job needs is counted."""
        return bool(self.leader and self.whole_run and (self.whole_run.value > 1) != (self.leader is self.candidate))

    def other(self, side: Series) -> Series:
        return self.baseline if side is self.candidate else self.candidate

    @property
    def without_set_up(self) -> Series | None:
        """An imported side, whose device start and tuning nobody timed. The other's then cannot be held against it."""
        imported = [side for side in self.sides if side.lead.source]
        return imported[0] if len(imported) == 1 else None

    @property
    def break_even_epoch(self) -> int | None:
        """The first epoch at whose end the leader has spent no more time than the other, one-off costs included."""
        if self.leader is None or self.steady is None or self.has_script:
            return None
        fast, slow = self.leader, self.other(self.leader)
        paid_once_s = first_epoch_excess_s if self.without_set_up else warm_up_s
        debt_s, theirs_s = paid_once_s(fast), paid_once_s(slow) or 0
        if debt_s is None or not fast.epoch_s or not slow.epoch_s or slow.epoch_s <= fast.epoch_s:
            return None
        return max(1, math.ceil((debt_s - max(0.0, theirs_s)) / (slow.epoch_s - fast.epoch_s) - 1e-9))

    @property
    def repaid(self) -> bool:
        """Whether the job is long enough for the leader's steady speed to make up for its start."""
        return self.leader is None or (self.break_even_epoch or 1) <= self.leader.spec.epochs


@dataclass(frozen=True, eq=False)
class PredictedSeries:
    """A measured series' job as predicted on a catalogue GPU. It is shown beside measurements, and changes none."""

    gpu: str
    measured: Series
    epoch: TimeRange
    fits: bool = True
    replayed: bool = False  # as a CUDA graph
    precision: str | None = None  # where the card cannot use the measured series' own
    turn: int = 0  # among the GPUs that were asked for
    outrun_by: Series | None = None  # the measured device with a better loop, which has a prediction of its own
    loop: Text = ""  # named only where one GPU is predicted for several loops

    @property
    def label(self) -> Text:
        details = [self.loop, phrase("provenance.predicted")]
        return phrase("label.details", name=self.gpu, details=joined(detail for detail in details if detail))

    @property
    def unlike(self) -> list[likeness.Unlike]:
        return likeness.with_prediction(self.measured, replayed=self.replayed, precision=self.precision)

    @property
    def speedup(self) -> float:
        return (self.measured.epoch_s or self.epoch.seconds) / self.epoch.seconds

    @property
    def saved_s(self) -> float:
        """The time that the GPU would save over the whole job."""
        return (self.speedup - 1) * self.epoch.seconds * self.measured.spec.epochs

    @property
    def outcome(self) -> Literal["faster", "slower", "level", "no_fit"]:
        """How the GPU compares. It is faster or slower only if its whole range is."""
        if not self.fits:
            return "no_fit"
        measured_s = self.measured.epoch_s or self.epoch.seconds
        if self.epoch.high_s < measured_s:
            return "faster"
        return "slower" if self.epoch.low_s > measured_s else "level"


def first_epoch_excess_s(series: Series) -> float | None:
    """How much longer the first epoch is than a steady one. None without a steady state."""
    if not series.steady_s or not series.mean_s:
        return None
    if series.first_s:
        return series.first_s - series.steady_s
    if series.lead.epochs:
        return None  # the first epoch was paused
    # A summary has no first epoch, but the excess is all that separates its mean from its steady epoch.
    return (series.mean_s - series.steady_s) * series.spec.epochs


def warm_up_s(series: Series) -> float | None:
    """The time that is paid once: the first epoch's excess over a steady one, starting the device, and tuning."""
    excess_s = first_epoch_excess_s(series)
    set_up_s = series.mean(lambda run: run.phases.get("device", 0) + run.phases.get("tuning", 0)) or 0
    return None if excess_s is None else max(0.0, excess_s) + set_up_s


def whole_run_s(run: Run) -> float | None:
    """The time of the job's own phases: not start-up, which depends on a standby process, nor our profiling."""
    if run.source or not run.phases or run.pauses:  # a pause is in the time of whichever phase it met
        return None
    if run.spec.script and not run.spec.script.whole:
        return None
    return sum(seconds for name, seconds in run.phases.items() if name not in ("startup", "profiling"))


def contrast(baseline: Series, candidate: Series, tests: int = 1) -> Contrast:
    """Compare two series. `tests` is the number of contrasts that are read together, this one included."""
    sides = (baseline, candidate)

    def ratio(seconds: Callable[[Run], float | None]) -> Ratio | None:
        before, after = baseline.typical(seconds), candidate.typical(seconds)
        if not before or not after:
            return None
        value = before / after
        interval = ratio_interval(_spread(baseline, seconds), _spread(candidate, seconds), tests)
        # Disturbed repeats pull an interval away from the undisturbed ratio, which it must still hold.
        return Ratio(value, (min(interval[0], value), max(interval[1], value)) if interval else None)

    finished = all(side.finished for side in sides)
    if any(side.spec.script for side in sides):
        # Another script or other arguments may well train for longer, and other data makes other epochs.
        one_job = finished and {"model", "arguments"}.isdisjoint(differing(sides))
        overall = ratio(lambda run: run.mean_epoch_s) if same_data(*sides) else None
        whole_run = ratio(whole_run_s) if one_job else None
        return Contrast(baseline, candidate, ratio(common_pace(sides).seconds), overall, whole_run, None, None)
    steady, stand_in = ratio(lambda run: run.steady_epoch_s), None
    if steady is None and any(side.steady_s for side in sides):
        stand_in = next((side for side in sides if side.lead.summary and side.mean_s and not side.steady_s), None)
        if stand_in:
            steady = ratio(steady_or_mean_s)
    overall = ratio(training_s if any(side.classical for side in sides) else lambda run: run.mean_epoch_s)
    comparable = finished and "epochs" not in differing(sides)
    whole_run = ratio(whole_run_s) if comparable else None
    return Contrast(baseline, candidate, steady, overall, whole_run, stand_in, parity(baseline, candidate))


def _spread(series: Series, seconds: Callable[[Run], float | None]) -> list[float]:
    """The times that give an interval. One undisturbed repeat shows no noise, so disturbed ones then bound it."""
    runs = series.timed if len(series.timed) > 1 else series.counted
    return [value for value in map(seconds, runs) if value]


def ratio_interval(baseline: Sequence[float], candidate: Sequence[float], tests: int = 1) -> tuple[float, float] | None:
    """The 95% interval of baseline time ÷ candidate time, by Welch's method on the logarithms of the repeats.

    A side with one repeat gives none. `tests` is how many ratios are read together. Each is widened (Bonferroni) so
    that all hold at once, or the best of eight equal series would often look like a winner.
    """
    if min(len(baseline), len(candidate)) < 2:
        return None
    from scipy.special import stdtrit  # a tenth of the import time of scipy.stats

    logs = [[math.log(seconds) for seconds in side] for side in (baseline, candidate)]
    counts = [len(side) for side in logs]
    variances = [variance(side) for side in logs]
    quantile = 1 - (1 - CONFIDENCE) / (2 * tests)
    shares = [spread / count for spread, count in zip(variances, counts, strict=True)]
    half_width = 0.0
    if total := sum(shares):
        freedom = 1 / sum((share / total) ** 2 / (count - 1) for share, count in zip(shares, counts, strict=True))
        welch = stdtrit(freedom, quantile) * math.sqrt(total)
        # With 2 repeats against 10, Welch alone trusts a lucky pair and names twice as many false winners as it may.
        # Student's interval is a floor against that. With equal repeats it is never the wider one.
        pooled = sum(spread * (count - 1) for spread, count in zip(variances, counts, strict=True)) / (sum(counts) - 2)
        student = stdtrit(sum(counts) - 2, quantile) * math.sqrt(pooled * sum(1 / count for count in counts))
        half_width = min(float(max(welch, student)), 50)  # e**50 already means "anything", and cannot overflow
    centre = fmean(logs[0]) - fmean(logs[1])
    return math.exp(centre - half_width), math.exp(centre + half_width)
