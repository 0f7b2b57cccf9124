"""Find out whether a table's rows have near-copies: the same case measured again, rounded, or with noise added."""

from collections.abc import Sequence
from math import prod

import numpy as np

from mlhw.datasets.records import Array

N_PROBES, MOST_ROWS = 100, 10_000  # each probe is compared with each row
N_NEAREST = 12  # the last of which stands for an unrelated row of the same neighbourhood
CLOSER = 5  # times that a twin is closer than that row
LEAST_SHARE = 0.2
BEYOND_CHANCE = 12  # probes whose twin has their target while the unrelated row has not
LEAST_COLUMNS, MOST_COLUMNS = 3, 32
LEAST_VALUES = 10  # of a column that measures something


def share_of_near_copies(columns: Sequence[Array], y: Array) -> float:
    """The share of rows with a twin that is far closer than their other neighbours, or 0 if few have one.

    Honest rows can lie close too, but then their other neighbours tell the target about as well as the nearest does.
    """
    measured = _measured(columns)
    is_quantity = y.dtype.kind == "f"
    # In a smaller class, that last neighbour is of another class anyway.
    if not measured or (len(y) / 2 if is_quantity else np.median(np.bincount(y)[y])) < 3 * N_NEAREST:
        return 0
    rows = _slab(measured[0])
    points, y = np.column_stack([_scaled(column, rows) for column in measured]), y[rows]
    probes = np.random.RandomState(0).permutation(len(y))[:N_PROBES]
    lengths = np.square(points).sum(axis=1)
    squares = np.maximum(points[probes] @ (-2 * points.T) + lengths + lengths[probes, None], 0)
    each = np.arange(len(probes))
    squares[each, probes] = np.inf
    twins, others = squares.argmin(axis=1), np.argpartition(squares, N_NEAREST - 1)[:, N_NEAREST - 1]
    has_twin = squares[each, twins] * CLOSER**2 < squares[each, others]
    if has_twin.mean() < LEAST_SHARE:
        return 0
    own = y[probes[has_twin]]
    twins_wrong, others_wrong = np.mean(y[twins[has_twin]] != own), np.mean(y[others[has_twin]] != own)
    any_wrong = np.mean(own[:, None] != y[probes])
    least_wrong = max(any_wrong / 3, 3 * twins_wrong + BEYOND_CHANCE / len(own))
    return float(has_twin.mean()) if twins_wrong <= 0.1 and others_wrong >= least_wrong else 0


def _measured(columns: Sequence[Array]) -> list[Array]:
    """The columns with many values, or none if rows could be equal in them by chance.

    That with the most is left out if it can be spared, since copies may differ in a time alone.
    """
    n_values = [len(np.unique(column[:MOST_ROWS])) for column in columns[: 4 * MOST_COLUMNS]]
    order = [n for n in np.argsort(n_values, kind="stable")[::-1] if n_values[n] >= LEAST_VALUES]
    chosen = order[1 : 1 + MOST_COLUMNS] if len(order) > LEAST_COLUMNS else order
    if len(chosen) < LEAST_COLUMNS or prod(n_values[n] for n in chosen) < 1000 * len(columns[0]):
        return []
    return [columns[n] for n in chosen]


def _slab(column: Array) -> Array:
    """The rows around a column's median. Unlike a random sample, they keep their twins."""
    if len(column) <= MOST_ROWS:
        return np.arange(len(column))
    start = (len(column) - MOST_ROWS) // 2
    around = np.argpartition(column, start)[start:]
    return around[np.argpartition(column[around], MOST_ROWS - 1)[:MOST_ROWS]]


def _scaled(column: Array, rows: Array) -> Array:
    """These rows in a unit that a few outliers do not change, with the median, and any gap, as 0."""
    sample = column[:: 1 + len(column) // 2000] / 2  # halved, so that huge numbers do not overflow
    known = sample[~np.isnan(sample)]
    low, centre, high = np.quantile(known, (0.05, 0.5, 0.95)) if len(known) else (0, 0, 0)
    with np.errstate(over="ignore"):
        return np.asarray(np.clip(np.nan_to_num((column[rows] / 2 - centre) / ((high - low) or np.inf)), -1e3, 1e3))
