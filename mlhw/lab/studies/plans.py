"""Study plans: the built-in ones, and the runs that a plan stands for."""

import hashlib
import itertools
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from mlhw import paths
from mlhw.errors import InputError, unknown
from mlhw.lab.runs.script_checks import devices_for
from mlhw.lab.studies import script_plans
from mlhw.lab.studies.study_files import read_study
from mlhw.machine.allotment import allotted_cores
from mlhw.machine.devices import usable_devices
from mlhw.spec import MAX_STUDY_RUNS, STUDY_AXES, RunSpec, Study
from mlhw.workloads import is_classical
from mlhw.workloads.loop_options import ladder
from mlhw.workloads.titles import short_name

_BOTH = ("reference", "tuned")
_DIGITS_MLP = RunSpec(model="mlp", dataset="digits", epochs=15)
_DIGITS_CNN = RunSpec(model="smallcnn", dataset="digits", epochs=6, image_size=28)


class Host(NamedTuple):
    """What the runs will have: this machine, or a Slurm job."""

    cores: int
    devices: tuple[str, ...]


def _here() -> Host:
    return Host(allotted_cores(), tuple(device.id for device in usable_devices()))


def _doublings(most: int) -> tuple[int, ...]:
    """The powers of two up to `most`, and `most` itself."""
    return tuple(sorted({*(2**power for power in range(most.bit_length())), most}))


def _scaling(host: Host) -> dict[str, Any]:
    most = len([device for device in host.devices if device.startswith("cuda")])
    job = RunSpec(model="torchvision:resnet18", image_size=64, epochs=6, batch_size=256, device="cuda:0")
    if most < 2:
        most, job = min(8, max(2, host.cores)), _DIGITS_CNN.but(threads=1, batch_size=128)
    # Data-parallel steps cannot be replayed, so the single process that they are held against must not be either.
    return {"experiments": [job.but(options={"capture": False})], "nprocs": _doublings(most)}


def _ladder(host: Host) -> dict[str, Any]:
    kinds = tuple({device.partition(":")[0] for device in host.devices})
    job = _DIGITS_CNN.but(preset="reference")
    return {"experiments": [job], "devices": ["all"], "options": [rung.options for rung in ladder(kinds)]}


# Each is a function, since some follow the machine that they are run on.
BUILT_IN: dict[str, tuple[str, Callable[[Host], dict[str, Any]]]] = {
    "lab": (
        "CPU against GPU for an MLP on Digits and a small CNN on MNIST, with the textbook loop and the tuned one.",
        lambda _: {
            "experiments": [_DIGITS_MLP, RunSpec(model="smallcnn", dataset="mnist", epochs=5)],
            "devices": ["all"],
            "presets": _BOTH,
        },
    ),
    "quick": (
        "The MLP on Digits, with the textbook loop and the tuned one: offline, in under a minute.",
        lambda _: {"experiments": [_DIGITS_MLP], "devices": ["all"], "presets": _BOTH},
    ),
    "threads": (
        "What each further CPU thread buys.",
        lambda host: {"experiments": [_DIGITS_CNN], "threads": _doublings(host.cores)},
    ),
    "batch-size": (
        "How the batch size changes speed and accuracy on each device.",
        lambda _: {"experiments": [_DIGITS_CNN], "devices": ["all"], "batch_sizes": [16, 64, 256, 1024]},
    ),
    "model-size": (
        "How wide an MLP must be before one device overtakes another.",
        lambda _: {"experiments": [_DIGITS_MLP], "devices": ["all"], "widths": [32, 128, 512, 2048]},
    ),
    "ladder": ("What each option of the tuned loop buys, turned on one at a time.", _ladder),
    "scaling": ("Speed-up and efficiency of data-parallel training, with the same global batch.", _scaling),
}


def load_study(file_or_name: str | Path) -> Study:
    """A built-in study by its name, or the plan in a TOML file."""
    return load_for(file_or_name, _here())


def load_for(file_or_name: str | Path, host: Host) -> Study:
    """As `load_study`, with a built-in study sized for the host that will run it."""
    if isinstance(file_or_name, str) and file_or_name in BUILT_IN:
        aim, grid = BUILT_IN[file_or_name]
        return Study.parse({"name": file_or_name, "aim": aim, **grid(host)})
    file = paths.expand(file_or_name)
    if not (file.suffix or len(file.parts) > 1 or os.path.exists(file)):  # noqa: PTH110 (pathlib's may raise)
        raise unknown("study", str(file_or_name), BUILT_IN)
    return read_study(file)


def study_id(study: Study) -> str:
    """A digest of the plan without its devices, folders and time limits, so that it is one study on every machine."""
    plan: dict[str, Any] = study.model_dump(mode="json", exclude={"aim", "devices", "repeats"}, exclude_defaults=True)
    for written, job in zip(plan["experiments"], study.experiments, strict=True):
        written.update(model=short_name(job.model), dataset=short_name(job.dataset), device=None, machine=None)
        written.pop("time_limit", None)
        if job.script:
            written["script"] = script_plans.identity(job.script)
    digest = hashlib.sha256(json.dumps(plan, sort_keys=True).encode()).digest()
    return "".join("abcdefghjkmnpqrstuvwxyz"[byte % 23] for byte in digest[:10])


def plan_runs(study: Study, host: Host | None = None) -> list[RunSpec]:
    """Every run of a plan, in order. Repeats cross the grid forwards, then backwards, so drift hits all alike."""
    script_plans.check_plan(study)
    axes = {field: getattr(study, axis) for axis, field in STUDY_AXES.items() if getattr(study, axis)}
    if "device" in axes:
        present = (host.devices if host else _devices_here(study)) if "all" in study.devices else ()
        axes["device"] = [one for named in study.devices for one in (present if named == "all" else [named])]
    size = len(study.experiments) * math.prod(map(len, axes.values())) * study.repeats
    if size > MAX_STUDY_RUNS:
        raise InputError(
            f"This study has {size:,} runs, and the limit is {MAX_STUDY_RUNS}. Use fewer values or repeats."
        )
    if study.widths and not any(job.model == "mlp" for job in study.experiments):
        raise InputError("widths applies to the model mlp, which this study does not have.")
    grid = (
        _cell(job, dict(zip(axes, values, strict=True)))
        for job in study.experiments
        for values in itertools.product(*axes.values())
    )
    cells = list({cell.model_dump_json(): cell for cell in grid}.values())
    return [
        cell.but(seed=cell.seed + repeat)
        for repeat in range(study.repeats)
        for cell in (reversed(cells) if repeat % 2 else cells)
    ]


def _devices_here(study: Study) -> list[str]:
    """The devices that all of the plan's jobs can use. A script with its own interpreter may have more than mlhw."""
    scripts = {job.script for job in study.experiments}
    usable = [devices_for(script) if script else list(_here().devices) for script in scripts]
    return min(usable, key=len)


def _cell(job: RunSpec, values: dict[str, Any]) -> RunSpec:
    """The job at one point of the grid. An axis that means nothing for it is left out, and twins are dropped later."""
    if is_classical(job.model) and not job.script:
        return job.but(threads=values.get("threads", job.threads))
    width = values.pop("width", None)
    if width is not None and job.model == "mlp":
        values["model"] = f"mlp:*-{width}-{width}-*"
    cell = job.but(**{**values, "options": {**job.options, **values.get("options", {})}})
    return cell.but(precision="fp32") if values.get("precision") == "tf32" and cell.device_kind != "cuda" else cell
