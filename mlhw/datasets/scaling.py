"""Standardise numbers by the training part."""

import numpy as np

from mlhw.datasets.records import Array


def standardise(train: Array, test: Array) -> tuple[Array, Array]:
    """Both parts as float32, scaled by the training part's mean and deviation. A gap (NaN) becomes that mean."""
    known = ~np.isnan(train)
    n_known = np.maximum(known.sum(axis=0), 1)
    # Dividing by the largest value first keeps the squares of very large numbers finite.
    largest = np.max(np.abs(train), axis=0, where=known, initial=0).astype(np.float64)
    unit = np.where(largest > 0, largest, 1)
    scaled = train / unit
    mean = scaled.sum(axis=0, where=known) / n_known
    scaled -= mean
    deviation = np.sqrt(np.square(scaled).sum(axis=0, where=known) / n_known)
    deviation[deviation < 1e-12] = 1
    scaled /= deviation
    with np.errstate(over="ignore"):
        held_out = np.clip((test / unit - mean) / deviation, -1e6, 1e6)
    return np.nan_to_num(scaled, copy=False).astype(np.float32), np.nan_to_num(held_out, copy=False).astype(np.float32)
