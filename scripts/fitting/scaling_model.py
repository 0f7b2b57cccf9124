"""Fit data-parallel scaling to the runs on several GPUs that have a run on one to compare with."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from mlhw.predictor.job import parameter_bytes
from mlhw.predictor.timing.gpu_step import data_parallel_s, link_of
from scripts.fitting.tables import Floats, Row

_LINKS = {"nvlink": 150.0, "pcie 4": 20.0, "pcie 4 through the host": 10.0, "pcie 3": 6.0}
_OTHERS = {"straggle": 0.01, "crowding": 0.2}


class Pair(NamedTuple):
    row: Row
    alone_s: float
    together_s: float


def pairs_of(several: Sequence[Row], single: Sequence[Row]) -> list[Pair]:
    alone_ms = defaultdict(list)
    for row in single:
        alone_ms[row.source, row.job, row.gpu].append(row.measured)
    pairs = []
    for row in several:
        if times := alone_ms.get((row.source, row.job, row.gpu)):
            pairs.append(Pair(row, median(times) / 1000, row.job.batch_size * row.n_gpus / row.measured))
    return pairs


def fit(pairs: Sequence[Pair]) -> dict[str, Any]:
    measured = np.log([pair.together_s for pair in pairs])

    def residuals(log_scales: Floats) -> Floats:
        return np.concatenate([predict(pairs, _document(log_scales)) - measured, 0.03 * log_scales])

    start = np.zeros(len(_LINKS) + len(_OTHERS))
    return _document(least_squares(residuals, start, loss="soft_l1", f_scale=0.05, ftol=1e-4).x)


def predict(pairs: Sequence[Pair], fitted: dict[str, Any]) -> Floats:
    """The logarithm of each pair's seconds a step, given the measured step on one GPU."""
    return np.log([together_s(pair.row, pair.alone_s, fitted) for pair in pairs])


def together_s(row: Row, alone_s: float, fitted: dict[str, Any]) -> float:
    gradient_bytes = row.profile.trainable_parameters * parameter_bytes(row.job)
    return data_parallel_s(alone_s, gradient_bytes, row.n_gpus, link_of(row.gpu), fitted)


def _document(log_scales: Floats) -> dict[str, Any]:
    priors = _LINKS | _OTHERS
    values = {
        name: prior * float(np.exp(scale)) for (name, prior), scale in zip(priors.items(), log_scales, strict=True)
    }
    return {"gb_per_s": {link: values.pop(link) for link in _LINKS}} | values
