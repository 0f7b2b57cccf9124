"""Tell a column of numbers that identifies or counts the rows from one that measures something."""

import numpy as np

from mlhw.datasets.leaks import agreement
from mlhw.datasets.records import Array

LEAST_ROWS = 8


def is_row_number(values: Array) -> bool:
    """Whether these are 0, 1, 2, … or 1, 2, 3, … in any order."""
    return values.min() in (0, 1) and is_consecutive(values)


def is_consecutive(values: Array) -> bool:
    """Whether these are whole numbers that follow each other, in any order."""
    return bool(values.max() == values.min() + len(values) - 1 and is_counter(values))


def is_counter(values: Array) -> bool:
    """Whether these are whole numbers that lie too close together to differ throughout by chance."""
    known = values[~np.isnan(values)]
    if len(known) < max(LEAST_ROWS, 0.9 * len(values)) or np.any(known[:100] % 1) or np.any(known % 1):
        return False
    distinct = np.unique(known)
    n_repeats = len(known) - len(distinct)
    if n_repeats == 0 and distinct[-1] == distinct[0] + len(distinct) - 1:
        return True
    if n_repeats > len(known) / 10:
        return False
    # Among measurements, two rows are equal half as often as they lie any given small distance apart.
    n_expected = max(_pairs_within(distinct, distance) / (2 * distance) for distance in (1, 10, 100))
    return n_expected > agreement.SURPRISE + 10 * n_repeats


def follows_sorted_classes(values: Array, y: Array) -> bool:
    """Whether these are whole numbers that rise, or fall, with every row of a table that is sorted by class."""
    if y.dtype.kind == "f" or len(values) < 2 * LEAST_ROWS or np.any(values[:100] % 1):
        return False
    steps = np.sign(values[1:] / 2 - values[:-1] / 2)  # halved, so that huge numbers do not overflow
    if abs(steps.sum()) != len(steps) or np.any(values % 1):
        return False
    return bool(np.count_nonzero(np.diff(y)) == len(np.unique(y)) - 1)


def _pairs_within(ascending: Array, distance: int) -> int:
    ends = np.searchsorted(ascending, ascending + distance, side="right")
    return int((ends - np.arange(1, len(ascending) + 1)).sum())
