"""Whether two series learnt equally well. A timing comparison is valid only if they did."""

import math
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import Literal

from mlhw.analysis.series import Series, metrics_of
from mlhw.results import Metric

DEVIATIONS = 2
# Used only when neither the seeds nor the size of the test set is known.
RULE_OF_THUMB = 0.005
SAME_SCORE = 0.00005  # a smaller gap would be printed as 0.00 points, or as an R² of 0.0000
# Where chance explains a wider gap than this, a gap within it is no evidence that two series learnt alike.
WIDEST_ALLOWANCE = 0.05


@dataclass(frozen=True)
class Parity:
    metric: Metric
    baseline: float
    candidate: float
    allowed: float  # the largest gap that chance explains
    basis: Literal["seeds", "test_set", "rule_of_thumb"]
    seed_by_seed: bool = False  # both sides ran the same seeds, and agree on each

    @property
    def difference(self) -> float:
        return self.candidate - self.baseline

    @property
    def differs(self) -> bool:
        return abs(self.difference) > self.allowed + 1e-12

    @property
    def agrees(self) -> bool | None:
        """None where the score is too noisy to say."""
        if self.differs:
            return False
        return True if self.allowed <= WIDEST_ALLOWANCE or self.seed_by_seed else None


def _score_by_seed(series: Series) -> dict[int, float]:
    by_seed: dict[int, list[float]] = {}
    for run in series.counted:
        if run.best_score is not None and "seed" not in run.unstated:
            by_seed.setdefault(run.spec.seed, []).append(run.best_score)
    return {seed: fmean(values) for seed, values in by_seed.items()}


def seed_deviation(series: Series) -> float | None:
    """The standard deviation of the best score between seeds. Repeats of one seed count once."""
    by_seed = _score_by_seed(series)
    return stdev(by_seed.values()) if len(by_seed) > 1 else None


def samples_in_epoch(series: Series) -> int | None:
    """The size of a script's epoch, in whole batches."""
    steps = series.lead.script_steps
    if steps is None or not steps.samples_per_step or not steps.steps_per_epoch:
        return None
    return steps.samples_per_step * steps.steps_per_epoch


def other_columns(first: Series, second: Series) -> bool:
    """Whether two series are known to have left out different columns."""
    return len({first.setting("ignore"), second.setting("ignore")} - {None}) > 1


def same_data(first: Series, second: Series) -> bool:
    """Whether two series used the same data: by content where both know it, and else by name."""
    if other_columns(first, second) or len(metrics_of((first, second))) > 1:
        return False
    if first.fingerprint and second.fingerprint:
        return first.fingerprint == second.fingerprint
    ours, theirs = samples_in_epoch(first), samples_in_epoch(second)
    if ours and theirs:
        # A script's data is not seen, only its size, and that to within the last batch.
        return bool(abs(ours - theirs) <= max(first.setting("batch_size"), second.setting("batch_size")))
    return bool(first.setting("dataset") == second.setting("dataset"))


def parity(baseline: Series, candidate: Series) -> Parity | None:
    """Whether the gap in score is within chance. None if a score is missing, or if the data or the metric differs."""
    if baseline.score is None or candidate.score is None or not same_data(baseline, candidate):
        return None
    sides = (baseline, candidate)
    scores = (baseline.metric, baseline.score, candidate.score)
    yardsticks = []
    if deviations := [value for value in map(seed_deviation, sides) if value is not None]:
        pooled = math.hypot(*deviations) / math.sqrt(len(deviations))
        yardsticks.append(Parity(*scores, DEVIATIONS * pooled, "seeds"))
    # Three seeds can agree by luck, so a gap that the test set could not resolve is no difference either.
    sizes = [side.data.n_test for side in sides if side.data]
    if sizes and min(sizes) > 0:
        error = _standard_error(baseline.metric, (baseline.score + candidate.score) / 2, min(sizes))
        yardsticks.append(Parity(*scores, DEVIATIONS * error, "test_set"))
    if not yardsticks:
        return Parity(*scores, RULE_OF_THUMB, "rule_of_thumb")
    widest = max(yardsticks, key=lambda one: one.allowed)
    if widest.agrees is not None:
        return next((one for one in yardsticks if one.agrees), widest)
    # However far the seeds are from each other, each fixes the weights and the batches of both sides.
    narrow = Parity(*scores, RULE_OF_THUMB, "rule_of_thumb") if yardsticks[-1].basis == "seeds" else yardsticks[-1]
    if _agree_seed_by_seed(baseline, candidate, min(narrow.allowed, WIDEST_ALLOWANCE)):
        return replace(narrow, seed_by_seed=True)
    return widest


def _standard_error(metric: Metric, score: float, n_test: int) -> float:
    if metric == "r2":  # 1 - R² is a scaled mean of squared errors, which are taken to be normal
        return (1 - score) * math.sqrt(2 / n_test)
    return math.sqrt(score * (1 - score) / n_test)


def _agree_seed_by_seed(first: Series, second: Series, allowed: float) -> bool:
    ours, theirs = _score_by_seed(first), _score_by_seed(second)
    return bool(ours) and ours.keys() == theirs.keys() and all(abs(ours[s] - theirs[s]) <= allowed for s in ours)
