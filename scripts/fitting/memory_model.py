"""Fit the context's size and the reserve's weights to the nvidia-smi readings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from mlhw.predictor.memory.footprint import MIB
from mlhw.predictor.memory.gpu_peak import RESERVE_TERMS, Demand, context_scale, overheads_mib
from scripts.fitting.tables import Floats, Mask, Row, source_weights

# Where the rows say nothing of a term, it stays here.
_PRIOR = {"base": 1000.0, "older software": 300.0, "cudnn": 200.0}
_PRIOR |= dict(zip(RESERVE_TERMS, (1.0, 0.02, 0.5, 0.5), strict=True))


def fit(rows: Sequence[Row], demands: Sequence[Demand], keep: Mask) -> dict[str, Any]:
    measured = np.array([row.measured for row in rows])
    # A reading near the card's capacity shows the capacity, not the demand.
    keep = keep & (measured < 0.93 * np.array([row.gpu.usable_mib for row in rows]))
    terms = np.array([[(d.context_terms | d.reserve_terms_mib)[name] for name in _PRIOR] for d in demands])[keep]
    in_context = np.isin(list(_PRIOR), RESERVE_TERMS, invert=True)
    terms[:, in_context] *= np.array([[context_scale(row.gpu)] for row in rows])[keep]
    tensors = np.array([sum(demand.tensors) / MIB for demand in demands])[keep]
    root_weights = np.sqrt(source_weights(rows)[keep])
    prior = np.array(list(_PRIOR.values()))

    def residuals(scale: Floats) -> Floats:
        misfit = np.log((tensors + terms @ (prior * scale)) / measured[keep])
        return np.concatenate([misfit * root_weights, 0.02 * (scale - 1)])

    scale = least_squares(residuals, np.ones(len(prior)), bounds=(0, np.inf), loss="soft_l1", f_scale=0.02).x
    values = dict(zip(_PRIOR, (prior * scale).round(4).tolist(), strict=True))
    return {"reserve": {name: values.pop(name) for name in RESERVE_TERMS}, "context_mib": values}


def predict(rows: Sequence[Row], demands: Sequence[Demand], fitted: dict[str, Any]) -> Floats:
    """The logarithm of each row's predicted peak in MiB."""
    pairs = zip(rows, demands, strict=True)
    return np.log([sum(demand.tensors) / MIB + sum(overheads_mib(demand, row.gpu, fitted)) for row, demand in pairs])
