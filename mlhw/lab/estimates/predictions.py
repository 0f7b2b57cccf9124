"""Find what a prediction needs: a model's profile (shipped, cached or traced now) and this CPU's rates."""

import hashlib
import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from mlhw import paths, workloads
from mlhw.errors import InputError
from mlhw.jobs.tracing import Tracer
from mlhw.machine.allotment import allotment
from mlhw.machine.snapshot import cpu_model, machine_name
from mlhw.predictor.job import Job
from mlhw.predictor.profiles import (
    ALL_VARIANTS,
    DEFAULT_SEQ_LEN,
    FORMAT,
    CpuRates,
    ModelProfile,
    Subject,
    Variant,
    load_profile,
)

DISTURBED_RATES_KEPT_S = 600


class ShippedModel(NamedTuple):
    """A published model that is answered at once, with no torch and no network."""

    name: str
    title: str
    image_size: int | None = None
    seq_lens: tuple[int, ...] = ()


_BERT, _GPT = (128, 256, 384, 512), (128, 256, 384, 512, 1024)
_SHIPPED = (
    ShippedModel("torchvision:resnet18", "ResNet-18", 224),
    ShippedModel("torchvision:resnet50", "ResNet-50", 224),
    ShippedModel("torchvision:resnet152", "ResNet-152", 224),
    ShippedModel("torchvision:vgg16", "VGG-16", 224),
    ShippedModel("torchvision:densenet121", "DenseNet-121", 224),
    ShippedModel("torchvision:mobilenet_v2", "MobileNetV2", 224),
    ShippedModel("torchvision:mobilenet_v3_small", "MobileNetV3 small", 224),
    ShippedModel("torchvision:mobilenet_v3_large", "MobileNetV3 large", 224),
    ShippedModel("torchvision:vit_b_16", "ViT-B/16", 224),
    ShippedModel("torchvision:vit_l_16", "ViT-L/16", 224),
    ShippedModel("transformers:bert-base", "BERT-base", seq_lens=_BERT),
    ShippedModel("transformers:bert-large", "BERT-large", seq_lens=_BERT),
    ShippedModel("transformers:gpt2", "GPT-2", seq_lens=_GPT),
    ShippedModel("transformers:gpt2-medium", "GPT-2 medium", seq_lens=_GPT),
    ShippedModel("transformers:gpt2-large", "GPT-2 large", seq_lens=_GPT),
    ShippedModel("transformers:gpt2-xl", "GPT-2 XL (1.5B)", seq_lens=_GPT),
)


def shipped_models() -> tuple[ShippedModel, ...]:
    """The built-in models are shipped too, for the shapes of the built-in datasets."""
    return _SHIPPED


def profile_for(job: Job) -> ModelProfile:
    """One profile serves every batch size, precision and optimizer. Raises `InputError` with the reason."""
    with Tracer() as tracer:
        return find_or_trace(subject_of(job), ALL_VARIANTS, tracer)


def is_instant(job: Job) -> bool:
    """Whether `profile_for` would answer without tracing, which takes some seconds."""
    found = _stored(subject_of(job))
    return found is not None and all(map(found.has, ALL_VARIANTS))


def find_or_trace(subject: Subject, variants: Sequence[Variant], tracer: Tracer) -> ModelProfile:
    found = _stored(subject)
    if found and all(map(found.has, variants)):
        return found
    workloads.require_package(subject.model)
    content = tracer.trace(subject, sorted({*variants, *(found.passes if found else ())}))
    with suppress(OSError):  # a home that cannot be written costs only the next trace
        paths.write_atomically(_cache_file(subject), content)
    return _loaded(content)


def subject_of(job: Job) -> Subject:
    """The same for all jobs that share a trace. Raises `InputError` for an unknown model."""
    model = workloads.with_absolute_path(job.model)
    info = workloads.model_info(model)
    if info.classical:
        raise InputError(f"{info.title} is a scikit-learn model: it runs on the CPU only. Time it with `mlhw run`.")
    family, _, rest = model.partition(":")
    shape = job.input_shape
    if shape is None and (family in ("torchvision", "mlp") or model in ("smallcnn", "lstm", "transformer")):
        shape = workloads.own_input_shape(model, job.image_size, job.seq_len)
    elif shape is None and info.takes == ("tokens",) and job.seq_len:
        shape = (job.seq_len,)
    elif shape is None and (shipped := _shipped_transformer(model)):
        model, shape = shipped, (job.seq_len or DEFAULT_SEQ_LEN,)
    elif shape is not None and len(shape) == 3 and job.image_size:
        shape = (shape[0], job.image_size, job.image_size)
    if shape is None:
        return Subject(model, None, job.n_classes, job.image_size, job.seq_len)
    # torchvision's own head has 1,000 classes; only the Inception family then has auxiliary ones as well.
    published = family == "torchvision" and job.n_classes == 1000 and rest not in ("inception_v3", "googlenet")
    return Subject(_shipped_transformer(model) or model, shape, None if published else job.n_classes)


def shipped_file(subject: Subject) -> Path:
    sizes = "x".join(map(str, subject.input_shape or ()))
    return paths.bundled("data") / "profiles" / f"{_slug(subject.model)}_{sizes}_{subject.n_classes or 'own'}.json.xz"


def cpu_rates(threads: int | None = None) -> CpuRates:
    """This CPU's measured rates. The first call for a number of threads takes a few seconds.

    Raises `InputError` if it would have to probe while a run is being timed.
    """
    if known := cached_cpu_rates(threads):
        return known
    with Tracer() as tracer:
        rates = tracer.probe_cpu(threads or allotment().cores)
    with suppress(OSError):
        paths.write_atomically(_rates_file(threads), json.dumps(asdict(rates)))
    return rates


def cached_cpu_rates(threads: int | None = None) -> CpuRates | None:
    """Rates that were probed on a busy machine are kept only briefly."""
    file = _rates_file(threads)
    try:
        rates = CpuRates(**json.loads(file.read_bytes()))
        return None if rates.disturbed and time.time() - file.stat().st_mtime > DISTURBED_RATES_KEPT_S else rates
    except (OSError, ValueError, TypeError):
        return None


def _rates_file(threads: int | None) -> Path:
    machine = _digest(machine_name(), cpu_model(), _versions())
    return paths.cache_dir() / f"cpu-rates-{machine}-{threads or allotment().cores}.json"


def _shipped_transformer(model: str) -> str | None:
    """The shipped name of this configuration, which may have been given by an alias or as a file."""
    family, _, rest = model.partition(":")
    if family != "transformers" or (config := workloads.transformers_config(rest)) is None:
        return None
    return _shipped_configs().get(json.dumps(config, sort_keys=True))


@cache
def _shipped_configs() -> dict[str, str]:
    names = [model.name for model in _SHIPPED if model.seq_lens]
    return {json.dumps(workloads.transformers_config(name.partition(":")[2]), sort_keys=True): name for name in names}


def _stored(subject: Subject) -> ModelProfile | None:
    files = [_cache_file(subject)]
    if subject.model in workloads.MODELS or any(subject.model == model.name for model in _SHIPPED):
        files.insert(0, shipped_file(subject))
    for file in files:
        with suppress(OSError, ValueError):  # a damaged cache entry is traced again
            return _loaded(file.read_bytes())
    return None


@lru_cache(maxsize=64)
def _loaded(content: bytes) -> ModelProfile:
    """The same content gives the same object, on which the predictions are cached."""
    return load_profile(content)


def _cache_file(subject: Subject) -> Path:
    """Its name changes with anything that could change the trace."""
    family, _, rest = subject.model.partition(":")
    source: object = None
    if workloads.is_users_code(subject.model):
        # The factory may import the files beside it.
        file = workloads.users_factory(subject.model)[0]
        beside = [
            (other.name, other.stat().st_mtime_ns) for other in sorted(file.parent.glob("*.py")) if other.exists()
        ]
        source = file.read_bytes(), beside
    elif family == "transformers":
        source = workloads.transformers_config(rest)
    digest = _digest(FORMAT, subject, source, _versions())
    return paths.cache_dir() / "profiles" / f"{_slug(Path(subject.model).name)[:60]}-{digest}.json.xz"


@cache
def _versions() -> tuple[str, ...]:
    versions = []
    for package in ("mlhw", "torch", "torchvision", "timm", "transformers"):
        with suppress(metadata.PackageNotFoundError):
            versions.append(metadata.version(package))
    return tuple(versions)


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
