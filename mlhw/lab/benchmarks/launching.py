"""Check and start the benchmarks and the guide's two ready presets. Each becomes a run like any other."""

import hashlib
import math
import os
import shlex
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mlhw import datasets, units, workloads
from mlhw.datasets import library
from mlhw.datasets.images.decoding import SUFFIXES
from mlhw.datasets.images.file_trees import walk
from mlhw.errors import InputError, unknown
from mlhw.events import Ended, Header, Label, new_id
from mlhw.lab.benchmarks.reading_comparisons import compare_readings, compare_with_first
from mlhw.lab.benchmarks.readings import PRESETS, fed_job
from mlhw.lab.estimates import predictions
from mlhw.lab.runs import history, queueing
from mlhw.machine import devices
from mlhw.machine.allotment import allotted_ram_mib
from mlhw.machine.snapshot import machine_name
from mlhw.predictor.catalog import find_gpu
from mlhw.predictor.job import Job
from mlhw.predictor.memory.footprint import FLOAT_BYTES, model_size
from mlhw.predictor.memory.gpu_peak import predict_memory
from mlhw.results import Notice, Reading, Run, RunRow, Setup
from mlhw.spec import Record, RunSpec
from mlhw.workloads import bench_options
from mlhw.workloads.bench_options import BENCHMARKS, NONE
from mlhw.workloads.titles import model_title

__all__ = [
    "FIELDS",
    "NAMES",
    "check_benchmark",
    "command_for",
    "compare_readings",
    "compare_with_first",
    "default_devices",
    "plan",
    "start",
    "stored",
]

NAMES = (*BENCHMARKS, *PRESETS)
DEFAULT_MODEL = "torchvision:resnet50"
# The fields of a spec that each one uses, beside the device, the threads and its own settings.
FIELDS = {
    "input": ("model", "dataset", "batch_size", "image_size"),
    "inference": ("model", "dataset", "target", "precision", "image_size", "seq_len"),
    "exercise-1": ("precision", "preset"),
}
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
        return [device for device in usable if device.startswith("cuda" if name == "memory" else ("cuda", "mps"))] or [
            "cpu"
        ]
    return usable


def plan(name: str, on: Sequence[str] = (), **values: Any) -> list[RunSpec]:
    """A spec for each device. `values` are fields of a spec, of which None leaves the benchmark's default."""
    if name not in NAMES:
        raise unknown("benchmark", name, NAMES)
    values = {field: value for field, value in values.items() if value not in (None, NONE)}
    for field in values:
        if field not in ("threads", "machine", "options", *FIELDS.get(name, ())):
            raise InputError(f"--{field.replace('_', '-')} does not apply to {name}. Leave it out.")
    base = PRESETS.get(name) or RunSpec.parse(
        {"task": name, "model": DEFAULT_MODEL if "model" in FIELDS.get(name, ()) else NONE, "dataset": NONE}
    )
    specs = [base.but(device=device, **values) for device in on or default_devices(name)]
    return list({spec.device: spec for spec in specs}.values())


def start(
    specs: Sequence[RunSpec], *, key: str | None = None, progress: datasets.OnProgress | None = None
) -> list[Run]:
    """Queue all of them or none. Memory off CUDA needs no turn on the machine: it is predicted, and stored at once."""
    predictions_made = [_predicted_memory(spec, key) for spec in specs if _is_predicted(spec)]
    to_run = [queueing.check(spec) for spec in specs if not _is_predicted(spec)]
    for spec in to_run:
        if spec.task == "input":
            predictions.profile_for(fed_job(spec))  # now, so that showing the result never has to trace
    queued = queueing.submit_many(to_run, key=key, progress=progress) if to_run else []
    return queued + [queueing.record(events) for events in predictions_made[:1]]


def stored(name: str) -> list[RunRow]:
    """The runs of one benchmark, of the probe or of a ready preset, newest first."""
    rows = history.list_runs()
    if preset := PRESETS.get(name):
        return [row for row in rows if (row.task, row.model, row.dataset) == ("train", preset.model, preset.dataset)]
    return [row for row in rows if row.task == name]


def check_benchmark(spec: RunSpec) -> RunSpec:
    """The spec as it should be queued, with every setting spelt out. Raises `InputError` if it cannot run."""
    if _is_predicted(spec):
        raise InputError("GPU memory can be measured only on CUDA. `mlhw bench memory` predicts it elsewhere.")
    spec = spec.but(options=bench_options.settings_of(spec))
    if spec.task == "matmul":
        widest = max(bench_options.DTYPE_BYTES[dtype] for dtype in bench_options.words(spec, "dtypes"))
        if spec.device_kind != "cuda":
            _refuse_past_ram(spec, 3 * widest * max(bench_options.numbers(spec, "sizes")) ** 2, "sizes")
    elif spec.task == "transfer":
        _refuse_past_ram(spec, 2 * 2**20 * max(bench_options.numbers(spec, "sizes_mib")), "sizes_mib")
    elif spec.task == "memory":
        _models_of(spec)
    elif spec.task == "input":
        return _checked_input(spec)
    elif spec.task == "inference":
        return _checked_inference(spec)
    return spec


def command_for(spec: RunSpec) -> str:
    """The command that repeats a benchmark."""
    default = plan(spec.task, [spec.device])[0]
    words = ["mlhw", "bench", spec.task, "--device", spec.device]
    for field in ("threads", "machine", *FIELDS.get(spec.task, ())):
        if getattr(spec, field) != getattr(default, field):
            words += [f"--{field.replace('_', '-')}", str(getattr(spec, field))]
    usual = bench_options.settings_of(default)
    for name, value in spec.options.items():
        if value != usual.get(name):
            words += ["--option", f"{name}={value}"]
    return shlex.join(words)


def _is_predicted(spec: RunSpec) -> bool:
    return spec.task == "memory" and spec.device_kind != "cuda"


def _models_of(spec: RunSpec) -> list[str]:
    names = bench_options.words(spec, "models")
    for name in names:
        workloads.model_info(f"torchvision:{name}")
    return names


def _predicted_memory(spec: RunSpec, key: str | None) -> list[Record]:
    gpu = find_gpu(bench_options.words(spec, "gpu")[0])
    readings: list[Record] = []
    for name in _models_of(spec):
        job = Job(model=f"torchvision:{name}", batch_size=1, image_size=bench_options.IMAGE_SIZE, training=False)
        memory = predict_memory(predictions.profile_for(job), job, gpu)
        held_mib = memory.weights_mib + 3 * bench_options.IMAGE_SIZE**2 * 4 / 2**20
        reserved_mib = memory.tensors_mib + memory.reserve_mib
        figures = {
            "allocated": (held_mib, held_mib, held_mib + _WORKSPACE_MIB),
            "peak": (memory.tensors_mib, memory.tensors_mib, reserved_mib + _WORKSPACE_MIB),
            "reserved": (reserved_mib, memory.tensors_mib, reserved_mib + memory.reserve_mib + _WORKSPACE_MIB),
        }
        readings += [
            Reading(
                name=figure,
                value=mib,
                unit="MiB",
                labels={"model": model_title(job.model)},
                low=low,
                high=high,
                provenance="predicted",
            )
            for figure, (mib, low, high) in figures.items()
        ]
    return [
        Header(id=_id_for(key), spec=spec.but(options=bench_options.settings_of(spec)), provenance="predicted"),
        Label(name=f"Memory benchmark, predicted for the {gpu.title}"),
        Setup(device_name=gpu.title),
        *readings,
        Notice(code="method", text=_PREDICTED_NOTE),
        Ended(status="succeeded"),
    ]


def _id_for(key: str | None) -> str:
    """The same key gives the same id, and the store keeps one run of an id: so a double click stores one."""
    if key is None:
        return new_id()
    return "".join(string.ascii_lowercase[byte % 26] for byte in hashlib.sha256(key.encode()).digest()[:10])


def _checked_input(spec: RunSpec) -> RunSpec:
    if spec.device != "cpu":
        raise InputError("Loading images is the CPU's work. Use --device cpu, and name the GPU with --option gpu=NAME.")
    find_gpu(bench_options.words(spec, "gpu")[0])
    if spec.model.partition(":")[0] not in ("torchvision", "timm") or workloads.is_users_code(spec.model):
        raise InputError(f"The input benchmark needs a torchvision or timm model to feed, such as {DEFAULT_MODEL}.")
    workloads.model_info(spec.model)
    in_flight = spec.batch_size * 2 * (1 + max(bench_options.numbers(spec, "workers")))
    _refuse_past_ram(
        spec, in_flight * 12 * (spec.image_size or bench_options.IMAGE_SIZE) ** 2, "batches or fewer workers"
    )
    if bench_options.numbers(spec, "batches")[0] * spec.batch_size > bench_options.MAX_IMAGES:
        raise InputError(f"One pass can load up to {bench_options.MAX_IMAGES:,} images. Use fewer or smaller batches.")
    if spec.dataset == NONE:
        return spec
    named = library.find(spec.dataset)
    folder = Path(os.path.expanduser(named.path if named else spec.dataset)).absolute()  # noqa: PTH111 (never raises)
    suffixes = (Path(file).suffix.lower() for _, file, _ in walk(folder))
    if not _is_elsewhere(spec) and not (os.path.isdir(folder) and any(map(SUFFIXES.__contains__, suffixes))):  # noqa: PTH112
        raise InputError(
            f"{spec.dataset} is not a folder with image files in it. Give one (unpack a zip first), "
            "or leave the dataset out to use made-up JPEGs."
        )
    return spec.but(dataset=str(folder))


def _checked_inference(spec: RunSpec) -> RunSpec:
    spec = spec.but(model=workloads.with_absolute_path(spec.model))
    workloads.require_package(spec.model)
    model = workloads.model_info(spec.model)
    if model.classical:
        raise InputError(f"{model.title} is not a network. `mlhw run --model {model.name}` times its predictions.")
    if spec.dataset == NONE:
        if spec.image_size and "image" not in model.takes:
            raise InputError(f"{model.title} takes tokens, so --image-size does not apply. Use --seq-len.")
        shape, n_classes = workloads.own_input_shape(spec.model, spec.image_size, spec.seq_len), None
        workloads.check_tokens(spec.model, shape[0])
    else:
        spec = spec.but(dataset=datasets.locate(spec.dataset))
        data = datasets.describe(spec.dataset, spec.target, spec.image_size, spec.seq_len)
        workloads.check_pair(spec, data)
        shape, n_classes = data.input_shape, len(data.classes)
    needed_bytes = model_size(spec.model, shape, n_classes).parameters * FLOAT_BYTES
    if spec.device_kind != "cuda":
        # Without gradients only a layer or two is alive at once: in a typical CNN, ten times the image.
        alive = math.prod(shape) * FLOAT_BYTES * (10 if len(shape) == 3 else 1)
        needed_bytes += max(bench_options.numbers(spec, "batch_sizes")) * alive
    _refuse_past_ram(spec, needed_bytes, "batch_sizes or a smaller model")
    return spec


def _is_elsewhere(spec: RunSpec) -> bool:
    return spec.machine not in (None, machine_name())


def _refuse_past_ram(spec: RunSpec, needed_bytes: float, what: str) -> None:
    if not _is_elsewhere(spec) and needed_bytes / 2**20 > (ram_mib := allotted_ram_mib()) * 0.9:
        raise InputError(
            f"This {spec.task} benchmark needs about {units.memory(needed_bytes / 2**20)} of RAM, and this machine "
            f"allows {units.memory(ram_mib)}. Use smaller {what}."
        )
