"""Find a few columns that give the target together: by a weighted sum, by a product, or by a table of their values."""

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from math import comb
from typing import NamedTuple

import numpy as np

from mlhw.datasets.leaks import agreement
from mlhw.datasets.leaks.agreement import Agreement
from mlhw.datasets.records import Array

SIZES = (2, 3)
LEAST_SCORE = 0.99  # higher than for one column, since three honest ones of Iris or Breast Cancer reach 0.98
LEAST_SHARPNESS = 60  # a boundary this many times narrower than the sum's deviation is a rule's, blurred by rounding
MOST_FITTED = 300  # columns in one regression
MOST_TRIED = 30  # columns whose every pair and triple is tried
MOST_LOOKED_UP = 14
MOST_VALUES = 32  # of a column that is looked up
MOST_CLASSES = 30


class Combination(NamedTuple):
    positions: tuple[int, ...]
    agreement: Agreement


def find(columns: Sequence[Array], numeric: Sequence[bool], y: Array) -> Combination | None:
    """The fewest columns that give the target together, if any do."""
    if len(columns) < 2:
        return None
    numbers = {n: _filled(column) for n, column in enumerate(columns) if numeric[n] and not np.isnan(column).all()}
    logarithms = {n: np.log(column) for n, column in numbers.items() if column.min() > 0}
    found = [*_sums(numbers, y), *_lookups(columns, y)]
    if y.dtype.kind != "f":
        found += _sums(logarithms, y)
    elif y.min() > 0:
        found += _sums(logarithms, np.log(y))
    good = [
        one
        for one in found
        if one.agreement.score >= LEAST_SCORE
        and one.agreement.gain >= 0.95
        and one.agreement.stands_out(comb(len(columns), len(one.positions)))
    ]
    return min(good, key=lambda one: (len(one.positions), -one.agreement.score), default=None)


def _filled(column: Array) -> Array:
    gaps = np.isnan(column)
    return np.where(gaps, np.nanmedian(column), column) if gaps.any() else column


def _sums(columns: dict[int, Array], y: Array) -> Iterator[Combination]:
    """The weighted sums of two and of three columns that come closest to the target, and any longer exact one."""
    is_quantity = y.dtype.kind == "f"
    if len(columns) < 2 or (not is_quantity and y.max() >= MOST_CLASSES):
        return
    wanted = _as_columns(y)
    alone = {n: np.square(agreement.standardised(column) @ wanted).sum() for n, column in columns.items()}
    positions = sorted(alone, key=lambda n: -alone[n])[: min(MOST_FITTED, max(3, len(y) // 2))]
    x = np.column_stack([agreement.standardised(columns[n]) for n in positions])
    among, with_target = x.T @ x / len(y) + 1e-9 * np.eye(len(positions)), x.T @ wanted / len(y)
    # The two columns of a difference may each say nothing alone, so they are ranked by a fit of all at once too.
    inverse = np.linalg.inv(among)
    missed_without = np.square(inverse @ with_target).sum(axis=1) / np.diag(inverse)
    by_need = np.argsort(-missed_without, kind="stable").tolist()
    tried = list(dict.fromkeys([*by_need[: MOST_TRIED // 2], *range(len(positions))]))[:MOST_TRIED]
    for size in SIZES[: len(tried) - 1]:
        subsets = np.array(list(combinations(tried, size)))
        weights = np.linalg.solve(among[subsets[:, :, None], subsets[:, None, :]], with_target[subsets])
        explained = (weights * with_target[subsets]).sum(axis=(1, 2))
        for best in np.argsort(-explained, kind="stable")[:3]:
            subset = subsets[best]
            if is_quantity:
                found = _line(x[:, subset], y)
            else:
                found = _ordered_classes(x[:, subset], x[:, subset] @ np.linalg.svd(weights[best])[0][:, 0], y)
            yield Combination(tuple(sorted(positions[n] for n in subset)), found)
    needed = [n for n in by_need if missed_without[n] > 1e-5]
    if is_quantity and len(needed) > max(SIZES) and (found := _line(x[:, needed], y)).score > 0.99999:
        yield Combination(tuple(sorted(positions[n] for n in needed)), found)


def _as_columns(y: Array) -> Array:
    """A quantity as one standardised column, or classes as a centred column for each."""
    if y.dtype.kind == "f":
        return agreement.standardised(y)[:, None]
    members = y[:, None] == np.unique(y)
    shares = members.mean(axis=0)
    return np.asarray((members - shares) / np.sqrt(shares))


def _line(x: Array, y: Array) -> Agreement:
    fitted = x @ np.linalg.lstsq(x, agreement.standardised(y), rcond=None)[0]
    r2 = agreement.line_r2(fitted, y) if agreement.rank_r2(fitted, y) > 0.9 else 0
    return Agreement(r2, r2, len(y) - 2 * x.shape[1])


def _ordered_classes(x: Array, guess: Array, y: Array) -> Agreement:
    """How well thresholds on one weighted sum give the classes, which `guess` puts in order.

    The weights come from a logistic regression with two cases a row: it lies above its class's lower threshold, and
    below its upper one.
    """
    classes = agreement.codes(y)
    n_classes = classes.max() + 1
    means = np.bincount(classes, guess) / np.bincount(classes)
    if np.var(guess - means[classes]) < (1 - LEAST_SCORE) * guess.var():  # the sum is the class's number
        return agreement.by_thresholds(agreement.codes(guess), y)
    place = np.argsort(np.argsort(means))[classes]
    cuts, above, below = np.eye(n_classes - 1), place > 0, place < n_classes - 1
    cases = np.block([[x[above], -cuts[place[above] - 1]], [-x[below], cuts[place[below]]]])
    weights, penalty = np.zeros(cases.shape[1]), 1e-6
    for _ in range(25):  # Newton's method
        wrong = (1 - np.tanh(cases @ weights / 2)) / 2
        curvature = (cases.T * (wrong * (1 - wrong))) @ cases + penalty * np.eye(len(weights))
        step = np.linalg.solve(curvature, cases.T @ wrong - penalty * weights)
        weights += step
        if np.abs(step).max() < 1e-3:
            break
    total = x @ weights[: x.shape[1]]
    found = agreement.by_thresholds(agreement.codes(total), y)
    if found.score < 1 and total.std() < LEAST_SHARPNESS:  # the classes overlap, as measured ones do
        return Agreement()
    if _has_gap(total, place):
        return Agreement()
    # Each weight is one more way to fit by chance.
    return found._replace(evidence=found.evidence - (x.shape[1] - 1) * np.log(len(y)))


def _has_gap(total: Array, place: Array) -> bool:
    """Whether two neighbouring classes lie apart, as two species do. A threshold cuts through the midst of the rows."""
    classes = [total[place == n] for n in range(place.max() + 1)]
    return any(upper.min() - lower.max() > max(lower.std(), upper.std()) for lower, upper in pairwise(classes))


def _lookups(columns: Sequence[Array], y: Array) -> Iterator[Combination]:
    """The pairs and triples of columns with few values, each with how well a table of them gives the target."""
    few = {n: groups for n, groups in enumerate(map(agreement.codes, columns)) if 0 < groups.max() < MOST_VALUES}
    by_merit = sorted(few, key=lambda n: -agreement.by_lookup(few[n], y).score)
    for size, most in zip(SIZES, (MOST_TRIED, MOST_LOOKED_UP), strict=True):
        for subset in combinations(sorted(by_merit[:most]), size):
            groups = np.ravel_multi_index([few[n] for n in subset], (MOST_VALUES,) * size)
            # Where many rows have a combination to themselves, those that repeat are only the easy ones.
            yield Combination(subset, agreement.by_lookup(groups, y, least_repeated=0.75))
