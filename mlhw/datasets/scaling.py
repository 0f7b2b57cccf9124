"""Standardise numbers by the training part."""

from typing import NamedTuple

import numpy as np

from mlhw.datasets.records import Array

MOST_DEVIATIONS = 1e6  # a test value that lies further out is taken as this far


class Standardised(NamedTuple):
    train: Array
    test: Array
    mean: Array  # of each column, in its own unit
    std: Array


def standardise(train: Array, test: Array) -> Standardised:
    """Both parts as float32, scaled by the training part's mean and deviation. A gap (NaN) becomes that mean."""
    train = np.asfortranarray(train)  # by rows, sums down a few long columns are several times slower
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
        held_out = np.clip((test / unit - mean) / deviation, -MOST_DEVIATIONS, MOST_DEVIATIONS)
    train, test = (np.nan_to_num(part, copy=False).astype(np.float32, order="C") for part in (scaled, held_out))
    return Standardised(train, test, mean * unit, deviation * unit)
