"""The environment that a script runs in, and the device that it then means by a name."""

import json
import os
from contextlib import suppress

from mlhw import paths
from mlhw.machine import nvidia
from mlhw.machine.snapshot import snapshot
from mlhw.spec import RunSpec

_VISIBLE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def environment_for(spec: RunSpec, run_id: str) -> dict[str, str]:
    """That of the shell that asked for the run, or else this process's, showing the spec's device and threads."""
    variables = dict(os.environ)
    with suppress(FileNotFoundError):
        file = paths.environment_path(run_id)
        variables = json.loads(file.read_bytes())
        file.unlink()
    variables |= nvidia.NUMBERING
    if spec.threads:
        variables |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(spec.threads))
    if spec.device == "cpu":
        variables |= dict.fromkeys(_VISIBLE, "")
    elif _first_gpu(spec):
        shown = variables["CUDA_VISIBLE_DEVICES"].split(",") if variables.get("CUDA_VISIBLE_DEVICES") else None
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(shown[index] if shown else str(index) for index in _order(spec))
    return variables


def device_of(spec: RunSpec, reported: str) -> str:
    """The device that a script names, as this machine's other runs name it."""
    kind, _, index = reported.partition(":")
    if kind != "cuda":
        return kind
    order, number = _order(spec), int(index or 0)
    return f"cuda:{order[number] if number < len(order) else number}"


def _first_gpu(spec: RunSpec) -> int:
    return int(spec.device.partition(":")[2] or 0)


def _order(spec: RunSpec) -> list[int]:
    """The GPUs as the script numbers them: the spec's first."""
    first = _first_gpu(spec)
    return [first, *(gpu.index for gpu in snapshot().gpus if gpu.index != first)]
