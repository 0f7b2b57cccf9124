"""Turn predictions for left-out rows into range widths, error summaries and binned counts."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from scripts.fitting.tables import Floats, Mask, Reading, folds

BINS_PER_DECADE = 12
EACH_ALONE = 100  # more folds than there are GPUs, sources or language models, so that each is left out alone
_LEAST_ROWS = 20
_COVERAGE = 0.8
# Only a table of language models can leave out "models": its rows have a `model`, which is a LanguageModel.
_GROUP_OF: dict[str, Callable[[Any], str]] = {
    "families": lambda row: row.family,
    "models": lambda row: row.model.name,
    "gpus": lambda row: row.gpu.name,
    "sources": lambda row: row.source,
}


class Trial(NamedTuple):
    """Every row, predicted by a fit that left out its whole GPU, source, model or model family."""

    left_out: str
    rows: Sequence[Reading]
    log_measured: Floats
    log_predicted: Floats
    range_classes: Sequence[str]
    masks: Sequence[Mask]
    range_scale: Floats | float = 1.0
    extra_width: Floats | float = 0.0
    """What the product adds, in quadrature, to the fitted width."""
    sets_range: Mask | bool = True  # a row that does not is still judged by the range
    groups: Mapping[str, Mask] = MappingProxyType({})  # to report beside the sources

    @property
    def misses(self) -> Floats:
        return np.abs(self.log_predicted - self.log_measured) / self.range_scale


def cross_validate(
    rows: Sequence[Reading], left_out: str, count: int, predict_without: Callable[[Mask], Floats]
) -> tuple[Floats, list[Mask]]:
    """`predict_without` fits on the rows outside a mask, and predicts all of them."""
    masks = list(folds(rows, _GROUP_OF[left_out], count))
    predicted = np.zeros(len(rows))
    for mask in masks:
        predicted[mask] = predict_without(mask)[mask]
    return predicted, masks


def log_widths(trials: Sequence[Trial], keep: Mask | None = None) -> dict[str, float]:
    """For each class with enough rows, the miss that 80% of them stay within."""
    kept = np.ones(len(trials[0].rows), dtype=bool) if keep is None else keep
    misses = np.concatenate([trial.misses[kept & trial.sets_range] for trial in trials])
    classes = np.concatenate([np.array(trial.range_classes)[kept & trial.sets_range] for trial in trials])
    return {
        str(name): round(float(np.quantile(misses[classes == name], _COVERAGE)), 4)
        for name, count in sorted(Counter(classes).items())
        if count >= _LEAST_ROWS
    }


def summarise(trial: Trial, ranges_from: Sequence[Trial]) -> dict[str, Any]:
    """Errors by source. A row's range comes from the misses in the other folds, never from its own."""
    held = np.zeros(len(trial.rows), dtype=bool)
    for mask in trial.masks:
        widths = log_widths(ranges_from, ~mask)
        pooled = float(np.quantile(trial.misses[~mask], _COVERAGE))
        fitted = [widths.get(name, pooled) for name in trial.range_classes]
        held[mask] = (trial.misses <= np.hypot(fitted, trial.extra_width))[mask]
    errors = np.abs(np.expm1(trial.log_predicted - trial.log_measured))
    sources = np.array([row.source for row in trial.rows])
    groups = {"all": np.ones(len(sources), dtype=bool)} | {str(name): sources == name for name in np.unique(sources)}
    groups |= trial.groups
    vendors = np.array([row.gpu.vendor for row in trial.rows])
    if len(set(vendors)) > 1:
        groups |= {f"all {vendor}": vendors == vendor for vendor in np.unique(vendors)}
    return {
        "folds": len(trial.masks),
        "sources": {
            name: {
                "rows": int(chosen.sum()),
                "median_error": round(float(np.median(errors[chosen])), 4),
                "p90_error": round(float(np.quantile(errors[chosen], 0.9)), 4),
                "in_range": round(float(held[chosen].mean()), 4),
            }
            for name, chosen in groups.items()
        },
        "bins": _bins(trial),
    }


def _bins(trial: Trial) -> list[list[int]]:
    """[measured, predicted, rows], in steps of log10. They name no model or GPU, so no reading can be recovered."""
    steps = np.floor(np.array([trial.log_measured, trial.log_predicted]) / np.log(10) * BINS_PER_DECADE).astype(int)
    return [[*cell, count] for cell, count in sorted(Counter(map(tuple, steps.T.tolist())).items())]
