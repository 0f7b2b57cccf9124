"""Fit and cross-validate the predictor, and write data/catalog/coefficients.json and accuracy.json.

    python -m scripts.fit_predictor ../shared/gpu-data [SECTION ...]

The sections are time, memory, scaling, finetune_memory, finetune_time, generation and prompt; by default, all.
The first run traces about 1,600 models into MLHW_HOME's cache. docs/accuracy.md describes the method.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mlhw import paths
from mlhw.predictor.memory import gpu_peak
from mlhw.predictor.timing import gpu_step
from scripts.fitting import finetune_model, generation_model, memory_model, scaling_model, time_section
from scripts.fitting.tables import Floats, Mask, read_rows
from scripts.fitting.validation import BINS_PER_DECADE, EACH_ALONE, Trial, cross_validate, log_widths, summarise

Section = tuple[dict[str, Any], list[Trial]]
FOLDS = {"families": 16, "gpus": EACH_ALONE}
_TABLE_ROW = "| {} | {rows:,} | {median_error:.1%} | {p90_error:.1%} | {in_range:.0%} |"


def fit_memory(tables: Path) -> Section:
    rows = read_rows(tables / "memory.csv", "peak_mib")
    demands = [gpu_peak.demand_of(row.profile, row.job) for row in rows]
    classes = [gpu_peak.range_class(demand) for demand in demands]

    fitted = memory_model.fit(rows, demands, np.ones(len(rows), dtype=bool))

    def predict_without(mask: Mask) -> Floats:
        return memory_model.predict(rows, demands, memory_model.fit(rows, demands, ~mask))

    trials = []
    for left_out, count in FOLDS.items():
        predicted, masks = cross_validate(rows, left_out, count, predict_without)
        # A context is known closely only where the many small readings come from.
        context_mib = np.array(
            [gpu_peak.overheads_mib(d, row.gpu, fitted)[1] for d, row in zip(demands, rows, strict=True)]
        )
        unknown = np.array([left_out == "gpus" or not demand.context_terms["older software"] for demand in demands])
        extra = unknown * gpu_peak.CONTEXT_DOUBT * context_mib / np.exp(predicted)
        measured = np.log([row.measured for row in rows])
        trials.append(Trial(left_out, rows, measured, predicted, classes, masks, extra_width=extra))
    # With three GPUs, one of which holds 95% of the rows, only the families say much about the spread.
    older = {row.gpu.name for row, demand in zip(rows, demands, strict=True) if demand.context_terms["older software"]}
    return fitted | {"log_widths": log_widths(trials[:1]), "context_known_on": sorted(older)}, trials


def fit_scaling(tables: Path) -> Section:
    several = read_rows(tables / "multi_gpu.csv", "samples_per_s")
    pairs = scaling_model.pairs_of(several, read_rows(tables / "step_time.csv", "step_ms"))
    rows = [pair.row for pair in pairs]

    def predict_without(mask: Mask) -> Floats:
        kept = [pair for pair, out in zip(pairs, mask, strict=True) if not out]
        return scaling_model.predict(pairs, scaling_model.fit(kept))

    predicted, masks = cross_validate(rows, "gpus", FOLDS["gpus"], predict_without)
    slowdowns = np.exp(predicted) / [pair.alone_s for pair in pairs]
    scale = np.array([gpu_step.slowdown_scale(slowdown) for slowdown in slowdowns])
    measured = np.log([pair.together_s * 1000 for pair in pairs])
    trial = Trial("gpus", rows, measured, predicted + np.log(1000), ["all"] * len(rows), masks, scale)
    return scaling_model.fit(pairs) | {"log_width": log_widths([trial])["all"]}, [trial]


SECTIONS: dict[str, Callable[[Path], Section]] = {
    "time": time_section.fit_time,
    "memory": fit_memory,
    "scaling": fit_scaling,
    "finetune_memory": finetune_model.fit_finetune_memory,
    "finetune_time": finetune_model.fit_finetune_time,
    "generation": partial(generation_model.fit_section, section="generation"),
    "prompt": partial(generation_model.fit_section, section="prompt"),
}


def update(name: str, changes: dict[str, Any], indent: int | None) -> None:
    file = paths.bundled("data") / "catalog" / name
    document = json.loads(file.read_text()) if file.exists() else {}
    paths.write_atomically(file, json.dumps(document | changes, indent=indent, sort_keys=True) + "\n")


def main(arguments: list[str]) -> None:
    if not arguments or not Path(arguments[0]).is_dir() or not set(arguments[1:]) <= SECTIONS.keys():
        sys.exit(__doc__)
    for name in arguments[1:] or SECTIONS:
        fitted, trials = SECTIONS[name](Path(arguments[0]).absolute())
        summaries = {trial.left_out: summarise(trial, trials[:1] if name == "memory" else trials) for trial in trials}
        update("coefficients.json", {name: fitted}, indent=1)
        update("accuracy.json", {name: summaries, "bins_per_decade": BINS_PER_DECADE}, indent=None)
        for left_out, summary in summaries.items():
            print(f"\n{name}, leaving out {left_out}: rows, median error, 90th percentile, inside the 80% range")
            for source, figures in summary["sources"].items():
                print(_TABLE_ROW.format(source, **figures))


if __name__ == "__main__":
    main(sys.argv[1:])
