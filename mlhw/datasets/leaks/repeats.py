"""Find the rows of a table that repeat, and tell copies from rows that are equal by chance."""

from collections.abc import Iterable

import numpy as np

from mlhw.datasets.records import Array

OVER_CHANCE = 20  # equal rows are copies when there are this many times more than chance explains
FEW_DIFFERENT = 10
CHUNK_VALUES = 2**16  # small enough to be hashed within the processor's cache


def originals_of_rows(chunks: Iterable[Array]) -> Array | None:
    """For each row, the position of the first that equals it. None if there are no copies."""
    left, right = np.concatenate([_hashes_of_halves(chunk) for chunk in chunks], axis=1)
    whole = left + right
    return None if _repeat_by_chance(whole, left, right) else originals_of(whole)


def originals_of(hashes: Array) -> Array | None:
    """For each hash, the position of the first that equals it. None if all differ."""
    _, first, positions = np.unique(hashes, return_index=True, return_inverse=True)
    return first[positions] if len(first) < len(hashes) else None


def firsts(originals: Array) -> Array:
    """The positions of the samples that are no copy of an earlier one."""
    return np.flatnonzero(originals == np.arange(len(originals)))


def _hashes_of_halves(rows: Array) -> Array:
    """A hash of each row's first half of the columns, and one of its second."""
    bits = np.where(np.isnan(rows), np.inf, rows.astype(np.float64) + 0).view(np.uint64)  # + 0: no -0
    bits += np.arange(1, rows.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):  # SplitMix64's mixer
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    middle = rows.shape[1] // 2
    return np.stack([bits[:, :middle].sum(axis=1), bits[:, middle:].sum(axis=1)])


def _repeat_by_chance(whole: Array, left: Array, right: Array) -> bool:
    """Whether rows are equal only because their columns have few values, as in a survey.

    Then far more pairs of rows agree in one half of the columns than in both. Copies agree in both.
    """
    sizes = np.unique(whole, return_counts=True)[1]
    if len(sizes) == len(whole) or len(sizes) < FEW_DIFFERENT:
        return True
    n_both = int((sizes * (sizes - 1) // 2).sum())
    n_left_only, n_right_only = _equal_pairs(left) - n_both, _equal_pairs(right) - n_both
    n_neither = len(whole) * (len(whole) - 1) // 2 - n_both - n_left_only - n_right_only
    return n_both * n_neither <= OVER_CHANCE * n_left_only * n_right_only


def _equal_pairs(hashes: Array) -> int:
    counts = np.unique(hashes, return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum())
