"""Plan and start the benchmarks and the guide's two ready presets. Each becomes a run like any other."""

import hashlib
import string
from collections.abc import Sequence
from typing import Any

from mlhw import datasets
from mlhw.errors import InputError, unknown
from mlhw.events import Ended, Header, Label, new_id
from mlhw.lab.benchmarks.readings import fed_job
from mlhw.lab.estimates import profiles
from mlhw.lab.runs import history, queueing
from mlhw.lab.runs.benchmark_checks import models_of
from mlhw.lab.runs.checks import check
from mlhw.machine import devices
from mlhw.predictor.catalog import find_gpu
from mlhw.predictor.job import Job
from mlhw.predictor.prediction import predict
from mlhw.results import Notice, Reading, Run, RunRow, Setup
from mlhw.spec import Record, RunSpec
from mlhw.workloads import bench_options
from mlhw.workloads.bench_options import FIELDS, NAMES, NONE, PRESETS, is_predicted
from mlhw.workloads.titles import model_title

# PyTorch counts cuBLAS's workspace as allocated, and a trace cannot see it: 8 MiB by default, 32 on Hopper.
_WORKSPACE_MIB = 32
_PREDICTED_NOTE = (
    "No CUDA device was used: these are predicted from a trace, and leave out the CUDA context, as PyTorch's counters "
    "do. Each range is an allowance for workspaces that a trace cannot see. No measurement has checked it."
)


def default_devices(name: str) -> list[str]:
    """Every device of this machine on which the benchmark says something; the CPU where there is none."""
    usable = [device.id for device in devices.usable_devices()]
    if name in ("input", "iris-forest"):
        return ["cpu"]
    if name in ("memory", "transfer"):
        kinds = ("cuda",) if name == "memory" else ("cuda", "mps")
        return [device for device in usable if device.startswith(kinds)] or ["cpu"]
    return usable


def plan(name: str, on: Sequence[str] = (), **values: Any) -> list[RunSpec]:
    """A spec for each device. `values` are fields of a spec, of which None leaves the benchmark's default."""
    if name not in NAMES:
        raise unknown("benchmark", name, NAMES)
    values = {field: value for field, value in values.items() if value not in (None, NONE)}
    for field in values:
        if field not in ("threads", "machine", "options", *FIELDS.get(name, ())):
            raise InputError(f"--{field.replace('_', '-')} does not apply to {name}. Leave it out.")
    base = bench_options.default_spec(name)
    specs = [base.but(device=device, **values) for device in on or default_devices(name)]
    return list({spec.device: spec for spec in specs}.values())


def start(
    specs: Sequence[RunSpec], *, key: str | None = None, progress: datasets.OnProgress | None = None
) -> list[Run]:
    """Queue all of them or none. Memory off CUDA needs no turn on the machine: it is predicted, and stored at once."""
    predictions_made = [_predicted_memory(spec, key) for spec in specs if is_predicted(spec)]
    to_run = [check(spec) for spec in specs if not is_predicted(spec)]
    for spec in to_run:
        if spec.task == "input":
            profiles.profile_for(fed_job(spec))  # now, so that showing the result never has to trace
    queued = queueing.submit_many(to_run, key=key, progress=progress) if to_run else []
    return queued + [queueing.record(events) for events in predictions_made[:1]]


def stored(name: str) -> list[RunRow]:
    """The runs of one benchmark, of the probe or of a ready preset, newest first."""
    rows = history.list_runs()
    if preset := PRESETS.get(name):
        return [row for row in rows if (row.task, row.model, row.dataset) == ("train", preset.model, preset.dataset)]
    return [row for row in rows if row.task == name]


def _predicted_memory(spec: RunSpec, key: str | None) -> list[Record]:
    gpu = find_gpu(bench_options.words(spec, "gpu")[0])
    readings: list[Record] = []
    for name in models_of(spec):
        job = Job(model=f"torchvision:{name}", batch_size=1, image_size=bench_options.IMAGE_SIZE, training=False)
        memory = predict(profiles.profile_for(job), job, gpu).memory
        held_mib = memory.weights_mib + 3 * bench_options.IMAGE_SIZE**2 * 4 / 2**20
        reserved_mib = memory.tensors_mib + memory.reserve_mib
        figures = {
            "allocated": (held_mib, held_mib, held_mib + _WORKSPACE_MIB),
            "peak": (memory.tensors_mib, memory.tensors_mib, reserved_mib + _WORKSPACE_MIB),
            "reserved": (reserved_mib, memory.tensors_mib, reserved_mib + memory.reserve_mib + _WORKSPACE_MIB),
        }
        labels = {"model": model_title(job.model)}
        for figure, (mib, low, high) in figures.items():
            readings.append(
                Reading(name=figure, value=mib, unit="MiB", labels=labels, low=low, high=high, provenance="predicted")
            )
    return [
        Header(id=_id_for(key), spec=spec.but(options=bench_options.settings_of(spec)), provenance="predicted"),
        Label(name=f"Memory benchmark, predicted for the {gpu.title}"),
        Setup(device_name=gpu.title),
        *readings,
        Notice(code="method", text=_PREDICTED_NOTE),
        Ended(status="succeeded"),
    ]


def _id_for(key: str | None) -> str:
    """A run's id. The same key gives the same id, of which the store keeps one run: so a double click stores one."""
    if key is None:
        return new_id()
    return "".join(string.ascii_lowercase[byte % 26] for byte in hashlib.sha256(key.encode()).digest()[:10])
