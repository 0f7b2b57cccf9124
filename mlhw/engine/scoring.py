"""Score a model's predictions of the test part, and sum them up for the run's page. It does not import torch."""

import math

import numpy as np

from mlhw.datasets.preprocessing import Preprocessing
from mlhw.datasets.records import Array
from mlhw.results import Notice, Outcome
from mlhw.workloads.dataset_info import DatasetInfo

# Both are stored with every run, and are read whenever it is.
MAX_CONFUSION_CLASSES = 300
MAX_PREDICTIONS = 1_000
_FLOAT32_DIGITS = 6


def score(true: Array, predicted: Array) -> float | None:
    """The accuracy on classes, or R² on a quantity. NaN if a prediction is not finite, and None if it is undefined."""
    if not np.isfinite(predicted).all():
        return math.nan
    if true.dtype.kind != "f":
        return np.count_nonzero(predicted == true) / len(true) if len(true) else None
    if _why_no_r2(true):
        return None
    true = true.astype(np.float64)
    return float(1 - np.square(true - predicted).sum() / np.square(true - true.mean()).sum())


def outcome(true: Array, predicted: Array, data: DatasetInfo, scale: Preprocessing) -> list[Outcome | Notice]:
    """The events to log for a finished model's finite predictions: its outcome, and why any part is missing."""
    if not len(true):
        return []
    if not data.is_regression:
        return [_confusion(true, predicted.astype(np.int64), len(data.classes))]
    events: list[Outcome | Notice] = []
    if pairs := _pairs(true, predicted, scale):
        events.append(Outcome(predictions=pairs))
    if reason := _why_no_r2(true):
        events.append(Notice(code="no_score", text=f"R² is not defined for this run: {reason}"))
    return events


def _why_no_r2(true: Array) -> str | None:
    """R² divides by the variance of the test part's targets."""
    if len(true) < 2:
        return "it needs at least two test samples. Use more data."
    if not np.isfinite(true).all():
        return "a test sample's target is too far from the training part's to compute with. Check it for outliers."
    if true.min() == true.max():
        # One wild value in the training part leaves all the others equal once they are standardised.
        return (
            f"all {len(true):,} test samples have the same target, or differ too little beside an outlier in the "
            "training part. Check the target, or use more data."
        )
    return None


def _confusion(true: Array, predicted: Array, n_classes: int) -> Outcome | Notice:
    if n_classes > MAX_CONFUSION_CLASSES:
        text = f"No confusion matrix was kept: it holds up to {MAX_CONFUSION_CLASSES} classes, not {n_classes:,}."
        return Notice(code="no_confusion", text=text)
    if beyond := np.count_nonzero(predicted >= n_classes):
        text = (
            f"No confusion matrix was kept: the model has more outputs than the data's {n_classes} classes, and chose "
            f"one of the others for {beyond:,} of {len(true):,} test samples. Give it {n_classes} outputs."
        )
        return Notice(code="no_confusion", text=text)
    counts = np.bincount(true * n_classes + predicted, minlength=n_classes**2)
    return Outcome(confusion=counts.reshape(n_classes, n_classes).tolist())


def _pairs(true: Array, predicted: Array, scale: Preprocessing) -> tuple[tuple[float, float], ...]:
    """(true, predicted) in the target's own unit, at even steps from the lowest true value to the highest."""
    ranks = np.linspace(0, len(true) - 1, min(len(true), MAX_PREDICTIONS)).round().astype(np.int64)
    rows = np.sort(np.argsort(true, kind="stable")[ranks])
    with np.errstate(over="ignore"):
        pairs = np.column_stack([true[rows], predicted[rows]]).astype(np.float64) * scale.target_std + scale.target_mean
    # Further digits are the rounding of the standardised target, which would show 151 as 150.99999.
    digits = _FLOAT32_DIGITS - math.ceil(math.log10(scale.target_std))
    finite = pairs[np.isfinite(pairs).all(axis=1)].tolist()
    return tuple((round(actual, digits), round(guess, digits)) for actual, guess in finite)
