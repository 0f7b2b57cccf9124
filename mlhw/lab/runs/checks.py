"""Refuse what cannot run, before anything is queued."""

from mlhw import datasets, workloads
from mlhw.errors import InputError
from mlhw.lab.estimates import remedies
from mlhw.machine import devices
from mlhw.machine.snapshot import machine_name
from mlhw.spec import RunSpec
from mlhw.store import location
from mlhw.workloads.loop_options import check_options

_ON_DATA = ("train", "probe")


def check(spec: RunSpec, *, here: bool | None = None) -> RunSpec:
    """The spec as it will be stored, with absolute paths, or an `InputError` that says why it cannot run.

    With `here` false, another machine will run it, so this one's devices and memory are not held against it. That is
    the default for a shared store. Nothing is downloaded.
    """
    spec = spec.but()  # a copy made without validation must not slip past the limits
    if here is None:
        here = not location.is_shared()
        if here and spec.machine not in (None, machine_name()):
            raise InputError(
                f"The machine {spec.machine!r} was asked for, but this store serves only {machine_name()!r}. "
                "Set MLHW_DB_URL to share a PostgreSQL store between machines."
            )
    if spec.task in _ON_DATA:
        spec = _check_training(spec, here=here)
    elif spec.task != "self-test":
        from mlhw.lab.benchmarks.launching import check_benchmark

        spec = check_benchmark(spec)
    if here:
        for device in _devices_of(spec):
            devices.require(device)
    return spec


def fetch_data(specs: list[RunSpec], progress: datasets.OnProgress | None = None) -> None:
    """Download the built-in datasets that these runs need and this home lacks."""
    for name in dict.fromkeys(spec.dataset for spec in specs if spec.task in _ON_DATA):
        datasets.fetch(name, progress)


def _check_training(spec: RunSpec, *, here: bool) -> RunSpec:
    workloads.model_info(spec.model)
    spec = spec.but(model=workloads.with_absolute_path(spec.model), dataset=datasets.locate(spec.dataset))
    data = datasets.describe(spec.dataset, spec.target, spec.image_size, spec.seq_len)
    workloads.check_pair(spec, data)
    check_options(spec.but(task="train"))
    if here:
        remedies.refuse_if_too_big(spec, data)
    return spec


def _devices_of(spec: RunSpec) -> list[str]:
    """Data-parallel ranks take one GPU each, from the named one upwards."""
    if spec.device_kind != "cuda":
        return [spec.device]
    first = int(spec.device.partition(":")[2])
    return [f"cuda:{first + rank}" for rank in range(spec.nproc)]
