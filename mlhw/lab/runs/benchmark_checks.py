"""Refuse a benchmark that cannot run, before it is queued."""

import math
import os
from pathlib import Path

from mlhw import datasets, units, workloads
from mlhw.datasets import library
from mlhw.datasets.images.decoding import SUFFIXES
from mlhw.datasets.images.file_trees import walk
from mlhw.errors import InputError
from mlhw.machine.allotment import allotted_ram_mib
from mlhw.machine.snapshot import machine_name
from mlhw.predictor.catalog import find_gpu
from mlhw.predictor.memory.footprint import FLOAT_BYTES, model_size
from mlhw.spec import RunSpec
from mlhw.workloads import bench_options
from mlhw.workloads.bench_options import NONE


def check_benchmark(spec: RunSpec) -> RunSpec:
    """The spec as it should be queued, with every setting spelt out. Raises `InputError` if it cannot run."""
    if bench_options.is_predicted(spec):
        raise InputError("GPU memory can be measured only on CUDA. `mlhw bench memory` predicts it elsewhere.")
    spec = spec.but(options=bench_options.settings_of(spec))
    if spec.task == "matmul":
        widest = max(bench_options.DTYPE_BYTES[dtype] for dtype in bench_options.words(spec, "dtypes"))
        if spec.device_kind != "cuda":
            _refuse_past_ram(spec, 3 * widest * max(bench_options.numbers(spec, "sizes")) ** 2, "sizes")
    elif spec.task == "transfer":
        _refuse_past_ram(spec, 2 * 2**20 * max(bench_options.numbers(spec, "sizes_mib")), "sizes_mib")
    elif spec.task == "memory":
        models_of(spec)
    elif spec.task == "input":
        return _checked_input(spec)
    elif spec.task == "inference":
        return _checked_inference(spec)
    return spec


def models_of(spec: RunSpec) -> list[str]:
    """The memory benchmark's models. Raises `InputError` for one that torchvision lacks."""
    names = bench_options.words(spec, "models")
    for name in names:
        workloads.model_info(f"torchvision:{name}")
    return names


def _checked_input(spec: RunSpec) -> RunSpec:
    if spec.device != "cpu":
        raise InputError("Loading images is the CPU's work. Use --device cpu, and name the GPU with --option gpu=NAME.")
    find_gpu(bench_options.words(spec, "gpu")[0])
    if spec.model.partition(":")[0] not in ("torchvision", "timm") or workloads.is_users_code(spec.model):
        example = bench_options.DEFAULT_MODEL
        raise InputError(f"The input benchmark needs a torchvision or timm model to feed, such as {example}.")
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
    if not is_elsewhere(spec) and not _holds_images(folder):
        raise InputError(
            f"{spec.dataset} is not a folder with image files in it. Give one (unpack a zip first), "
            "or leave the dataset out to use made-up JPEGs."
        )
    return spec.but(dataset=str(folder))


def _holds_images(folder: Path) -> bool:
    is_folder = os.path.isdir(folder)  # noqa: PTH112 (never raises)
    return is_folder and any(Path(file).suffix.lower() in SUFFIXES for _, file, _ in walk(folder))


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
        data = datasets.describe_for(spec)
        workloads.check_pair(spec, data)
        shape, n_classes = data.input_shape, data.n_outputs
    needed_bytes = model_size(spec.model, shape, n_classes).parameters * FLOAT_BYTES
    if spec.device_kind != "cuda":
        # Without gradients only a layer or two is alive at once: in a typical CNN, ten times the image.
        alive = math.prod(shape) * FLOAT_BYTES * (10 if len(shape) == 3 else 1)
        needed_bytes += max(bench_options.numbers(spec, "batch_sizes")) * alive
    _refuse_past_ram(spec, needed_bytes, "batch_sizes or a smaller model")
    return spec


def is_elsewhere(spec: RunSpec) -> bool:
    return spec.machine not in (None, machine_name())


def _refuse_past_ram(spec: RunSpec, needed_bytes: float, what: str) -> None:
    if not is_elsewhere(spec) and needed_bytes / 2**20 > (ram_mib := allotted_ram_mib()) * 0.9:
        raise InputError(
            f"This {spec.task} benchmark needs about {units.memory(needed_bytes / 2**20)} of RAM, and this machine "
            f"allows {units.memory(ram_mib)}. Use smaller {what}."
        )
