"""The files that stand beside the weights: what the model takes and gives, and the code that loads it.

Only model.json holds a user's text. The code is put together from the fixed pieces in data/weights/.
"""

import hashlib
import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

from mlhw import __version__, paths
from mlhw.datasets import scaling, spelling
from mlhw.datasets.preprocessing import Preprocessing
from mlhw.results import Run
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.titles import short_name

_EXAMPLES = {
    "table": 'predict(pandas.read_csv("new.csv", dtype=str, keep_default_na=False))  # or a list of dicts',
    "rows": "predict(rows)  # an array or a list of rows, laid out as in training",
    "images": 'predict(["one.png", "two.jpg"])  # or arrays of pixels, or a table of them',
    "tokens": "predict(sequences)  # an array of token numbers",
}
_ARRAYS_EXAMPLE = "predict(images)  # arrays of pixels or a table of them, in the unit of the training data"


class Architecture(NamedTuple):
    """How to build a model's layers without mlhw."""

    code: str  # defines build(), which may read `settings` as ABOUT["network"]
    settings: Mapping[str, Any] = {}
    sources: Mapping[str, Path] = {}  # the user's own files, by their paths under source/


def piece(name: str) -> str:
    return (paths.bundled("data") / "weights" / f"{name}.py.txt").read_text(encoding="utf-8")


def describe(run: Run, info: DatasetInfo, done: Preprocessing, architecture: Architecture) -> dict[str, str]:
    """The content of each file, by its name."""
    takes = _kind_of_input(info, done)
    example = _example(takes, done)
    last = run.fit or run.epochs[-1]
    about = {
        "run": run.id,
        "mlhw": __version__,
        "model": short_name(run.spec.model),
        "dataset": info.name,
        "epoch": run.epochs[-1].epoch if run.epochs else None,
        "metric": run.metric,
        "score": last.score,
        "example": example,
        "target": done.target,
        "classes": info.classes,
        **({"target_mean": done.target_mean, "target_std": done.target_std} if info.is_regression else {}),
        "input_shape": info.input_shape,
        **_inputs(info, done),
        "network": architecture.settings,
    }
    frame = Template(piece("frame")).substitute(example=example)
    return {
        "model.json": json.dumps(about, indent=2, ensure_ascii=False) + "\n",
        "held_out.json": json.dumps(_held_out(info, done)) + "\n",
        "load_model.py": _joined(frame, architecture.code, piece(takes)),
    }


def _kind_of_input(info: DatasetInfo, done: Preprocessing) -> str:
    if info.kind != "tabular":
        return "images" if info.kind == "image" else "tokens"
    return "table" if done.columns and done.columns[0].name is not None else "rows"


def _example(takes: str, done: Preprocessing) -> str:
    if takes == "table" and all(re.fullmatch(r"column \d+", column.name or "") for column in done.columns):
        return _EXAMPLES["rows"]  # they had no names, and are known by their positions
    return _ARRAYS_EXAMPLE if done.pixels and not done.pixels.are_bytes else _EXAMPLES[takes]


def _inputs(info: DatasetInfo, done: Preprocessing) -> dict[str, Any]:
    if pixels := done.pixels:
        to_bytes = pixels.to_bytes._asdict() if pixels.to_bytes else None
        return {"pixels": pixels._asdict() | {"scale": pixels.scale._asdict(), "to_bytes": to_bytes}}
    if info.kind != "tabular":
        return {}
    return {
        "columns": [column._asdict() for column in done.columns],
        "clip": scaling.MOST_DEVIATIONS,
        "gaps": sorted(spelling.NO_VALUE),
        "gaps_among_numbers": sorted(spelling.NO_NUMBER),
    }


def _held_out(info: DatasetInfo, done: Preprocessing) -> dict[str, Any]:
    positions = list(range(info.n_train, info.n_samples)) if done.held_out is None else done.held_out.tolist()
    if done.held_out_images is None:
        return {"positions": positions}
    checksums = [hashlib.sha256(image.tobytes()).hexdigest()[:16] for image in done.held_out_images]
    return {"positions": positions, "checksums": checksums}


def _joined(frame: str, *pieces: str) -> str:
    """One module, with the imports of all the pieces below the frame's docstring."""
    docstring, end, rest = frame.partition('\n"""\n')
    imports, bodies = set(), []
    for code in (rest, *pieces):
        lines = code.splitlines()
        imports |= {line for line in lines if line.startswith(("import ", "from "))}
        bodies.append("\n".join(line for line in lines if line not in imports).strip())
    ordered = sorted(imports, key=lambda line: (line.startswith("from "), line))
    standard = [line for line in ordered if line.split()[1].partition(".")[0] in sys.stdlib_module_names]
    others = [line for line in ordered if line not in standard]
    return "\n".join([docstring + end, *standard, "", *others, "", "\n\n\n".join(bodies), ""])
