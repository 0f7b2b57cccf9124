"""Keep a fitted linear model of scikit-learn's as one linear layer. It does not import torch."""

from functools import partial
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from mlhw.datasets import Loaded
from mlhw.datasets.records import Array
from mlhw.engine.weights import saving
from mlhw.engine.weights.description import Architecture
from mlhw.events import EventWriter
from mlhw.spec import RunSpec

_LAYER = """
def build():
    return nn.Sequential(nn.Flatten(), nn.Linear({}, {}, dtype=torch.float64))
"""
_NEVER = -1e30  # the score of a class that the training part lacks


def keep_classical(model: Any, spec: RunSpec, data: Loaded, log: EventWriter) -> None:
    """Save the fitted model, or log why it was not saved. A tree, a k-NN or an SVM is no layer, and is left."""
    if spec.task != "train" or not hasattr(model, "coef_"):
        return
    with saving.noticing_failure(log):
        weight, bias = _layer(model, data.info.n_outputs)
        architecture = Architecture(_LAYER.format(weight.shape[1], weight.shape[0]))
        write = partial(save_file, {"1.weight": weight, "1.bias": bias}, metadata={"format": "pt"})
        saving.save(log, data.info, data.preprocessing, architecture, weight.nbytes + bias.nbytes, write)


def _layer(model: Any, n_outputs: int) -> tuple[Array, Array]:
    """A row for each output. The softmax of a classifier's outputs is scikit-learn's `predict_proba`."""
    coefficients = np.atleast_2d(model.coef_)
    weight, bias = np.zeros((n_outputs, coefficients.shape[1])), np.full(n_outputs, _NEVER)
    rows = getattr(model, "classes_", [0])
    if len(rows) == 2:  # of two classes, scikit-learn scores only the second
        bias[rows[0]], rows = 0, rows[1:]
    weight[rows], bias[rows] = coefficients, model.intercept_
    return weight, bias
