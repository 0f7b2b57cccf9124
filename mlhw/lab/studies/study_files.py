"""Read and write study plans as TOML files."""

import codecs
import itertools
import math
import os
import re
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from mlhw import datasets, text
from mlhw.errors import InputError, unknown
from mlhw.lab.studies import script_plans
from mlhw.spec import MAX_STUDY_RUNS, STUDY_AXES, RunSpec, Study
from mlhw.workloads import is_users_code

FORMAT = 1
MAX_FILE_BYTES = 2**20


def read_study(file: Path) -> Study:
    """The plan in a file, named after it unless it names itself."""
    try:
        with file.open("rb") as opened:
            content = opened.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"The study file {file} cannot be read: {getattr(error, 'strerror', error)}.") from None
    study = parse_study(content, name=file.stem.encode(errors="replace").decode(), shown_as=file.name)
    return study.but(experiments=[_beside(file, job) for job in study.experiments])


def parse_study(toml: str | bytes, *, name: str = "Study", shown_as: str = "The study file") -> Study:
    """The plan in TOML text. No file, dataset or model is touched."""
    if len(toml) > MAX_FILE_BYTES:
        raise InputError(f"{shown_as} is over 1 MiB, so it is not a study plan.")
    if isinstance(toml, bytes):  # TOML is UTF-8, but Notepad and PowerShell also write other encodings
        raw = toml.removeprefix(codecs.BOM_UTF8)
        encoding = text.detect_encoding(raw)
        if encoding is None:
            raise InputError(text.UNKNOWN_ENCODING.format(name=shown_as))
        toml = raw.decode(encoding)
    try:
        return _study_from(_fields(toml), name)
    except InputError as error:
        raise InputError(f"{shown_as}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{shown_as} is not valid TOML: {error}.") from None


def study_toml(study: Study) -> str:
    """The plan as TOML text, which `load_study` reads back."""
    plan: dict[str, Any] = study.model_dump(mode="json", exclude_defaults=True)
    plan["repeats"] = study.repeats
    for written, job in zip(plan["experiments"], study.experiments, strict=True):
        if job.script is None:
            written.update({"model": job.model, "dataset": job.dataset, "epochs": job.epochs})
    plan["experiments"] = [script_plans.flattened(job) if "script" in job else job for job in plan["experiments"]]
    return tomli_w.dumps({"format": FORMAT, **plan})


def _fields(toml: str) -> dict[str, Any]:
    """Parse TOML, allowing for any line ends, and for the code fence and no-break spaces of pasted text."""
    toml = toml.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomllib.loads(toml)
    except tomllib.TOMLDecodeError:
        return tomllib.loads(re.sub(r"(?m)^```\w* *$", "", toml.replace("\xa0", " ")))


def _study_from(fields: dict[str, Any], name: str) -> Study:
    if (written := fields.pop("format", FORMAT)) != FORMAT:
        raise InputError(f"it has format {written!r}, and this mlhw reads format {FORMAT}. Upgrade mlhw.")
    of_a_job = {*RunSpec.model_fields, *script_plans.KEYS}
    known = {*Study.model_fields, *of_a_job, "models", "datasets"}
    if strange := [key for key in fields if key not in known]:
        raise unknown("setting", strange[0], sorted(known))
    for one, many in {"model": "models", "dataset": "datasets"}.items():
        if one in fields and many in fields:
            raise InputError(f"it has both {one} and {many}. List them all under {many}.")
    plan = {key: fields.pop(key) for key in Study.model_fields if key in fields}
    crossed = {key: _listed(fields.pop(f"{key}s")) for key in ("model", "dataset") if f"{key}s" in fields}
    if not plan.get("experiments") and {"model", "script"}.isdisjoint({*crossed, *fields}):
        raise InputError(
            'it names no model. Add models = ["mlp"] and datasets = ["digits"], or script = "train.py", '
            "or [[experiments]] tables."
        )
    own = _listed(plan.get("experiments", {}))
    if not all(isinstance(job, dict) for job in own):
        raise InputError("each of its experiments must be a table, under [[experiments]].")
    if misplaced := [key for job in own for key in job if key in known and key not in of_a_job]:
        raise InputError(f"{misplaced[0]} belongs to the whole study. Move it above the first [[experiments]].")
    if len(own) * math.prod(map(len, crossed.values())) > MAX_STUDY_RUNS:
        raise InputError(f"it has more experiments than the limit of {MAX_STUDY_RUNS} runs.")
    pairs = [dict(zip(crossed, pair, strict=True)) for pair in itertools.product(*crossed.values())]
    jobs = [RunSpec.parse(script_plans.nested({**fields, **pair, **job})) for job in own for pair in pairs]
    axes = {axis: _listed(plan[axis]) for axis in STUDY_AXES if axis in plan}
    return Study.parse({"name": name, **plan, **axes, "experiments": jobs})


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _beside(file: Path, job: RunSpec) -> RunSpec:
    """The job with its paths made absolute, since those in a plan are relative to its file."""

    def found(name: str) -> str:
        path = file.absolute().parent / name
        return str(path) if name not in datasets.BUILT_IN and os.path.exists(path) else name  # noqa: PTH110

    if job.script:
        return job.but(script=script_plans.beside(file.absolute().parent, job.script))
    model = job.model
    if is_users_code(model):
        script, _, factory = model.rpartition(":")
        model = f"{found(script)}:{factory}"
    elif model.startswith("transformers:"):
        model = f"transformers:{found(model.partition(':')[2])}"
    return job.but(model=model, dataset=found(job.dataset))
