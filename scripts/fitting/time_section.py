"""Fit step time to every table of it, and cross-validate by model family, by GPU and by source."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlhw.predictor.rates import architecture_of
from mlhw.predictor.timing import step_range
from scripts.fitting import time_model
from scripts.fitting.tables import Floats, Mask, Row, read_rows
from scripts.fitting.validation import EACH_ALONE, Trial, cross_validate, log_widths

# The tables, by the name of their group in the report.
TABLES = {"older": "step_time.csv", "recent": "step_time_recent.csv", "inference": "inference_time.csv"}
_FOLDS = {"families": 16, "gpus": EACH_ALONE, "sources": EACH_ALONE}


def fit_time(tables: Path) -> tuple[dict[str, Any], list[Trial]]:
    by_table = {name: read_rows(tables / file, "step_ms") for name, file in TABLES.items()}
    rows = [row for its_rows in by_table.values() for row in its_rows]
    groups = _groups(rows, np.repeat(list(by_table), [len(its_rows) for its_rows in by_table.values()]))
    data = time_model.design(rows)
    trials = [_trial(left_out, rows, data)._replace(groups=groups) for left_out in _FOLDS]
    fitted = {
        "log_factors": time_model.as_document(data, time_model.fit(data, np.ones(len(rows), dtype=bool))),
        "log_widths": log_widths(trials),
        "measured_gpus": sorted({row.gpu.name for row in rows}),
        "measured_architectures": sorted(_architectures(rows)),
    }
    return fitted, trials


def _trial(left_out: str, rows: Sequence[Row], data: time_model.Design) -> Trial:
    host_bound = np.zeros(len(rows), dtype=bool)

    def predict_without(mask: Mask) -> Floats:
        predicted, _, waits = time_model.predict(data, time_model.fit(data, ~mask))
        host_bound[mask] = waits[mask]
        return predicted + math.log(1000)

    predicted, masks = cross_validate(rows, left_out, _FOLDS[left_out], predict_without)
    return judged(left_out, rows, predicted, masks, host_bound)


def judged(left_out: str, rows: Sequence[Row], predicted: Floats, masks: Sequence[Mask], host_bound: Mask) -> Trial:
    """The predictions, each with the range that the product would give it if it knew only the other folds."""
    classes, extra = [""] * len(rows), np.zeros(len(rows))
    for mask in masks:
        known = [row for row, out in zip(rows, mask, strict=True) if not out]
        gpus, architectures = {row.gpu.name for row in known}, _architectures(known)
        for at in np.flatnonzero(mask).tolist():
            case = (rows[at].profile, rows[at].job, rows[at].gpu)
            classes[at] = step_range.range_class(*case, gpu_measured=case[2].name in gpus, host_bound=host_bound[at])
            extra[at] = math.hypot(*(gap.log_width for gap in step_range.gaps_of(*case, architectures)))
    # A user's own set-up is always one that was left out, so that sets the range for training on torch 2. Without its
    # source, inference or an older release has no reading at all, which is never so in the product.
    sets_range = np.array([left_out != "sources" or step_range.trains_on_torch_2(row.job) for row in rows])
    measured = np.log([row.measured for row in rows])
    return Trial(left_out, rows, measured, predicted, classes, masks, extra_width=extra, sets_range=sets_range)


def _architectures(rows: Sequence[Row]) -> set[str]:
    return {architecture_of(row.gpu)[1] for row in rows}


def _groups(rows: Sequence[Row], table: np.ndarray[Any, Any]) -> dict[str, Mask]:
    """The rows that are reported together, besides each source's."""
    compiled = np.array([row.job.compile for row in rows])
    on_nvidia = np.array([row.gpu.vendor == "NVIDIA" for row in rows])
    milabench = np.array([row.source == "milabench" for row in rows])
    return {
        "recent": table == "recent",
        "recent compiled": (table == "recent") & compiled,
        "inference compiled": (table == "inference") & compiled,
        "T4": np.array([row.gpu.name == "Tesla T4" for row in rows]),
        "milabench NVIDIA": milabench & on_nvidia,
        "milabench AMD": milabench & ~on_nvidia,
        "older": table == "older",
    }
