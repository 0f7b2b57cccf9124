"""Find a model's profile: shipped with mlhw, cached from an earlier trace, or traced now."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path

from mlhw import paths, workloads
from mlhw.errors import InputError
from mlhw.jobs.tracing import Tracer
from mlhw.predictor.job import Job, Variant
from mlhw.predictor.profiles import ALL_VARIANTS, DEFAULT_SEQ_LEN, FORMAT, ModelProfile, Subject, load_profile
from mlhw.workloads.registry import PUBLISHED_MODELS, REGISTRY, Model, Shape

# Raise this when the tracer learns something that leaves the shipped profiles as they are.
_TRACER_REVISION = 3


def profile_for(job: Job) -> ModelProfile:
    """The profile of a job's model, for any batch size, precision and optimizer. It may raise `InputError`."""
    with Tracer() as tracer:
        return find_or_trace(subject_of(job), ALL_VARIANTS, tracer)


def is_instant(job: Job) -> bool:
    """Whether `profile_for` would answer without tracing, which takes some seconds."""
    found = _stored(subject_of(job))
    return found is not None and all(found.has(variant) for variant in ALL_VARIANTS)


def find_or_trace(subject: Subject, variants: Sequence[Variant], tracer: Tracer) -> ModelProfile:
    found = _stored(subject)
    if found and all(found.has(variant) for variant in variants):
        return found
    workloads.require_package(subject.model)
    content = tracer.trace(subject, sorted({*variants, *(found.passes if found else ())}))
    with suppress(OSError):  # a home that cannot be written costs only the next trace
        paths.write_atomically(_cache_file(subject), content)
    return loaded(content)


def subject_of(job: Job) -> Subject:
    """What has to be traced for a job, the same for all jobs that share a trace. Raises `InputError` if nothing can."""
    model = workloads.model_info(workloads.with_absolute_path(job.model))
    if model.classical:
        raise InputError(f"{model.title} is a scikit-learn model: it runs on the CPU only. Time it with `mlhw run`.")
    shipped_name = _shipped_transformer(model)
    shape = _sample_shape(job, model, is_shipped_transformer=shipped_name is not None)
    if shape is None:
        return Subject(model.name, None, job.n_classes, job.image_size, job.seq_len)
    # torchvision's own head has 1,000 classes; only the Inception family then has auxiliary ones as well.
    has_one_head = model.family == "torchvision" and model.name_in_family not in ("inception_v3", "googlenet")
    n_classes = None if has_one_head and job.n_classes == 1000 else job.n_classes
    return Subject(shipped_name or model.name, shape, n_classes)


def _sample_shape(job: Job, model: Model, *, is_shipped_transformer: bool) -> Shape | None:
    """The shape of one sample, or None where only building the model will tell."""
    if job.input_shape:
        if len(job.input_shape) == 3 and job.image_size:
            return (job.input_shape[0], job.image_size, job.image_size)
        return job.input_shape
    if model.family in ("builtin", "mlp", "torchvision"):
        return workloads.own_input_shape(model.name, job.image_size, job.seq_len)
    if is_shipped_transformer or (model.takes == ("tokens",) and job.seq_len):
        return (job.seq_len or DEFAULT_SEQ_LEN,)
    return None


def shipped_file(subject: Subject) -> Path:
    sizes = "x".join(map(str, subject.input_shape or ()))
    return paths.bundled("data") / "profiles" / f"{_slug(subject.model)}_{sizes}_{subject.n_classes or 'own'}.json.xz"


def _shipped_transformer(model: Model) -> str | None:
    """The shipped name of this configuration, which may have been given by an alias or as a file."""
    if model.family != "transformers":
        return None
    config = workloads.transformers_config(model.name_in_family)
    return _shipped_configs().get(json.dumps(config, sort_keys=True))


@cache
def _shipped_configs() -> dict[str, str]:
    models = [model for model in PUBLISHED_MODELS if model.shipped_seq_lens]
    return {json.dumps(workloads.transformers_config(one.name_in_family), sort_keys=True): one.name for one in models}


def _stored(subject: Subject) -> ModelProfile | None:
    files = [_cache_file(subject)]
    if subject.model in REGISTRY and REGISTRY[subject.model].shipped:
        files.insert(0, shipped_file(subject))
    for file in files:
        with suppress(OSError, ValueError):  # a damaged cache entry is traced again
            return loaded(file.read_bytes())
    return None


@lru_cache(maxsize=64)
def loaded(content: bytes) -> ModelProfile:
    """The profile in a file's content. The same content gives the same object, on which the predictions are cached."""
    return load_profile(content)


def _cache_file(subject: Subject) -> Path:
    """Where a trace is cached, under a name that changes with anything that could change it."""
    digest = cache_key(FORMAT, _TRACER_REVISION, subject, _content(subject.model))
    return paths.cache_dir() / "profiles" / f"{_slug(Path(subject.model).name)[:60]}-{digest}.json.xz"


def _content(model: str) -> object:
    """What defines a model beside its name. A shipped configuration has no fingerprint, and may change in a release."""
    family, _, rest = model.partition(":")
    return workloads.transformers_config(rest) if family == "transformers" else workloads.model_fingerprint(model)


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name)


def cache_key(*parts: object) -> str:
    """A short digest of these values and of the versions of the libraries that a trace or a timing depends on."""
    return hashlib.sha256(repr((*parts, _versions())).encode()).hexdigest()[:16]


@cache
def _versions() -> tuple[str, ...]:
    versions = []
    for package in ("mlhw", "torch", "torchvision", "timm", "transformers", "peft", "bitsandbytes"):
        with suppress(metadata.PackageNotFoundError):
            versions.append(metadata.version(package))
    return tuple(versions)
