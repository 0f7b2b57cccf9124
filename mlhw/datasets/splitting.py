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
