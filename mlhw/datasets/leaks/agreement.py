"""Measure how well one column, by itself, gives the target."""

from math import log
from typing import NamedTuple

import numpy as np

from mlhw.datasets.records import Array

SURPRISE = 8  # a finding must be e**8, or 3,000, times less likely than chance allows over all that was tried
LEAST_ACCURACY = 0.98  # the best column of Iris reaches 0.96
LEAST_ACCURACY_OF_RELABELLING = 0.94
LEAST_R2 = 0.99
LEAST_REPEATED = 1 / 3


class Agreement(NamedTuple):
    """How well a rule gives the target: its accuracy, or R² for a quantity."""

    score: float = 0
    gain: float = 0  # the share that it avoids of the errors of always guessing the same
    evidence: float = 0  # minus the logarithm of the chance that unrelated values agree throughout

    def stands_out(self, n_tried: float) -> bool:
        return self.evidence > log(n_tried) + SURPRISE


def codes(values: Array) -> Array:
    """Each value's place among the different ones, in ascending order. Gaps share the last."""
    return np.unique(values, return_inverse=True)[1]


def gives_away(column: Array, y: Array, n_tried: int, least_repeated: float = LEAST_REPEATED) -> Agreement | None:
    """How well a column gives the target, if that is too well for a real measurement."""
    found = _gives_away(column, y, n_tried, least_repeated)
    known = ~np.isnan(column)
    if found is None and 0.5 <= known.mean() < 1:
        return _gives_away(column[known], y[known], n_tried, least_repeated)
    return found


def _gives_away(column: Array, y: Array, n_tried: int, least_repeated: float) -> Agreement | None:
    groups = codes(column)
    if y.dtype.kind == "f":
        rules, least = (by_curve(column, y), by_lookup(groups, y, least_repeated)), LEAST_R2
    else:
        rules = by_thresholds(groups, y), by_lookup(groups, y, least_repeated)
        least = LEAST_ACCURACY_OF_RELABELLING if groups.max() <= y.max() else LEAST_ACCURACY
    good = [rule for rule in rules if rule.score >= least and rule.gain >= 0.85 and rule.stands_out(n_tried)]
    return max(good, default=None)


def by_thresholds(groups: Array, y: Array) -> Agreement:
    """How well the classes follow from cutting the column's range into one piece for each."""
    commonest, n_right = _commonest(groups, y)
    # A row among another class's changes the class twice.
    n_spare_cuts = np.count_nonzero(np.diff(commonest)) - (len(np.unique(commonest)) - 1)
    n_wrong = len(y) - n_right + (n_spare_cuts + 1) // 2
    return _of_classes(n_wrong / len(y), y, len(y) - len(np.unique(y)))


def by_lookup(groups: Array, y: Array, least_repeated: float = LEAST_REPEATED) -> Agreement:
    """How well a row's target follows from the other rows that have its value."""
    sizes = np.bincount(groups)
    n_repeats = len(y) - int(np.count_nonzero(sizes))
    if n_repeats == 0 or n_repeats < least_repeated * len(y):
        return Agreement()
    repeated = sizes[groups] > 1
    if y.dtype.kind != "f":
        return _of_classes((len(y) - _commonest(groups, y)[1]) / n_repeats, y[repeated], n_repeats)
    ranks = _ranks(y)  # so that a few huge values do not decide
    variance = ranks[repeated].var()
    if variance == 0:
        return Agreement()
    means = np.bincount(groups, ranks) / np.maximum(sizes, 1)
    r2 = 1 - np.square(ranks - means[groups]).sum() / n_repeats / variance
    return Agreement(r2, r2, n_repeats * min(2, _entropy(codes(y[repeated]))))


def by_curve(column: Array, y: Array) -> Agreement:
    """How well a quantity follows a column along a line, or any curve that only rises or only falls."""
    along_curve = rank_r2(column, y)
    r2 = max(along_curve, line_r2(column, y)) if along_curve > 0.9 else along_curve
    return Agreement(r2, r2, (len(y) - 2) * min(2, _entropy(codes(y))))


def line_r2(column: Array, y: Array) -> float:
    """The squared correlation, or 0 if there are gaps or either is constant."""
    return float(np.mean(standardised(column) * standardised(y)) ** 2)


def rank_r2(column: Array, y: Array) -> float:
    return line_r2(_ranks(column), _ranks(y))


def standardised(values: Array) -> Array:
    """The values with mean 0 and deviation 1, or all 0 if there are gaps or they are constant."""
    largest = np.abs(values).max()
    if not largest > 0:
        return np.zeros(len(values))
    scaled = values / largest  # so that the squares of huge numbers stay finite
    return np.asarray((scaled - scaled.mean()) / (scaled.std() or 1))


def _ranks(values: Array) -> Array:
    groups = codes(values)
    sizes = np.bincount(groups)
    return np.asarray((np.cumsum(sizes) - sizes / 2)[groups])


def _commonest(groups: Array, y: Array) -> tuple[Array, int]:
    """Each group's commonest class, and how many rows have their group's."""
    n_classes = y.max() + 1
    pairs, counts = np.unique(groups * n_classes + y, return_counts=True)
    owners = pairs // n_classes
    best = np.lexsort((counts, owners))[np.append(np.diff(owners) > 0, True)]
    return pairs[best] % n_classes, int(counts[best].sum())


def _of_classes(error: float, y: Array, n_free: int) -> Agreement:
    guessing_error = 1 - np.bincount(y).max() / len(y)
    if guessing_error == 0:
        return Agreement()
    return Agreement(1 - error, 1 - error / guessing_error, n_free * _entropy(y))


def _entropy(y: Array) -> float:
    """Minus the logarithm of the chance that two rows have the same value."""
    return -log(np.square(np.bincount(y) / len(y)).sum())
