"""Split samples into a training and a test part, stratified by class."""

import numpy as np

from mlhw.datasets.records import Array

TEST_SHARE = 0.25


def held_out_counts(class_counts: Array) -> Array:
    """Test samples of each class: a quarter in all, shared by largest remainder, and never a class's last sample."""
    exact = class_counts * TEST_SHARE
    counts = np.floor(exact).astype(np.int64)
    spare = np.flatnonzero(counts + 1 < class_counts)
    by_remainder = spare[np.argsort(counts[spare] - exact[spare], kind="stable")]
    n_left = int(np.ceil(exact.sum())) - int(counts.sum())
    counts[by_remainder[:n_left]] += 1
    return counts


def stratified(y: Array, seed: int) -> tuple[Array, Array]:
    """The ascending positions of the training and of the test samples. The seed picks which, but not how many."""
    class_counts = np.bincount(y)
    # Only the legacy generator promises the same numbers in every NumPy, and two machines must agree on the split.
    shuffled = np.random.RandomState(seed).permutation(len(y))
    by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
    rank = np.arange(len(y)) - np.repeat(np.cumsum(class_counts) - class_counts, class_counts)
    held_out = np.zeros(len(y), dtype=bool)
    held_out[by_class] = rank < np.repeat(held_out_counts(class_counts), class_counts)
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def keeping_together(y: Array, originals: Array, seed: int) -> tuple[Array, Array]:
    """Like `stratified`, with each sample on the side of its original, whose position `originals` gives.

    The seed picks only among originals of one class and with as many copies, so the parts' sizes do not depend on it.
    """
    firsts, sizes = np.unique(originals, return_counts=True)
    class_counts = np.bincount(y[firsts])
    order = np.lexsort((np.random.RandomState(seed).permutation(len(firsts)), sizes, y[firsts]))
    rank = np.arange(len(firsts)) - np.repeat(np.cumsum(class_counts) - class_counts, class_counts)
    n_all, n_test = np.repeat(class_counts, class_counts), np.repeat(held_out_counts(class_counts), class_counts)
    # Evenly spaced ranks, so that originals with few and with many copies are both tested.
    chosen = (rank * n_test + n_all // 2) % n_all + n_test >= n_all
    is_tested = np.zeros(len(y), dtype=bool)
    is_tested[firsts[order[chosen]]] = True
    held_out = is_tested[originals]
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def strata(y: Array) -> Array:
    """The classes or, for a quantity, a single one."""
    return np.zeros(len(y), np.int64) if y.dtype.kind == "f" else y


def n_held_out(y: Array) -> int:
    return int(held_out_counts(np.bincount(strata(y))).sum())
