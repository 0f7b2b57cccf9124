"""Refuse what cannot run, before anything is queued."""

import math

from mlhw import datasets, units, workloads
from mlhw.errors import InputError
from mlhw.lab.runs.benchmark_checks import check_benchmark, is_elsewhere
from mlhw.lab.runs.script_checks import check_script
from mlhw.machine import devices
from mlhw.machine.allotment import allotted_ram_mib
from mlhw.machine.snapshot import machine_name
from mlhw.predictor.memory.footprint import MIB, RUNTIME_MIB, USABLE_RAM_SHARE, ram_footprint
from mlhw.predictor.remedies import changes_to_run
from mlhw.spec import RunSpec
from mlhw.store import location
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.loop_options import check_options
from mlhw.workloads.titles import model_title

_ON_DATA = ("train", "probe")


def check(spec: RunSpec, *, here: bool | None = None) -> RunSpec:
    """The spec as it will be stored, with absolute paths, or an `InputError` that says why it cannot run.

    With `here` false, another machine will run it, so this one's devices and memory are not held against it. That is
    the default for a shared store. Nothing is downloaded.
    """
    spec = spec.but()  # a copy made without validation must not slip past the limits
    if here is None:
        here = not location.is_shared()
        if here and is_elsewhere(spec):
            raise InputError(
                f"The machine {spec.machine!r} was asked for, but this store serves only {machine_name()!r}. "
                "Set MLHW_DB_URL to share a PostgreSQL store between machines."
            )
        if spec.script:  # it runs where its files are, unless a machine is named
            here = not is_elsewhere(spec)
    if spec.script:
        return check_script(spec, spec.script, here=here)
    if spec.task in _ON_DATA:
        spec = _check_training(spec, here=here)
    elif spec.task != "self-test":
        spec = check_benchmark(spec)
    if here:
        for device in _devices_of(spec):
            devices.require(device)
    return spec


def needs_dataset(spec: RunSpec) -> bool:
    """Whether mlhw loads the run's data. A script loads its own, and a benchmark has none."""
    return spec.task in _ON_DATA and spec.script is None


def fetch_data(specs: list[RunSpec], progress: datasets.OnProgress | None = None) -> None:
    """Download the built-in datasets that these runs need and this home lacks."""
    for name in dict.fromkeys(spec.dataset for spec in specs if needs_dataset(spec)):
        datasets.fetch(name, progress)


def refuse_if_too_big(spec: RunSpec, data: DatasetInfo | None = None) -> None:
    """Raise `InputError` for a training job that would exhaust this machine's RAM. It loads no model and no torch."""
    if not needs_dataset(spec) or is_elsewhere(spec):
        return
    data = data or datasets.describe_for(spec)
    need, ram_mib = ram_footprint(spec, data), allotted_ram_mib()
    batch_size = min(spec.batch_size, data.n_train)
    at_once = math.ceil(batch_size / spec.accumulation)  # over all its processes, which share the RAM
    needed_mib = RUNTIME_MIB + need.bytes_for(at_once) / MIB
    if needed_mib <= ram_mib:
        return
    fitting = need.samples_within((ram_mib * USABLE_RAM_SHARE - RUNTIME_MIB) * MIB, limit=at_once)
    changes = changes_to_run(spec.but(nproc=1), fitting)
    way_out = "Use a smaller model or smaller data, or `mlhw advise` for hardware that holds it"
    if fitting:
        way_out = f"Use --batch-size {fitting}"
    if "accumulation" in changes:
        way_out += f", or keep the batch with --accumulation {changes['accumulation']['accumulation']}"
    raise InputError(
        f"{model_title(spec.model)[:80]} at a batch size of {batch_size:,} needs at least {units.memory(needed_mib)} "
        f"of RAM, and this machine allows {units.memory(ram_mib)}. {way_out}."
    )


def _check_training(spec: RunSpec, *, here: bool) -> RunSpec:
    workloads.model_info(spec.model)
    spec = spec.but(model=workloads.with_absolute_path(spec.model), dataset=datasets.locate(spec.dataset))
    data = datasets.describe_for(spec)
    workloads.check_pair(spec, data)
    check_options(spec.but(task="train"))
    if here:
        refuse_if_too_big(spec, data)
    return spec


def _devices_of(spec: RunSpec) -> list[str]:
    """The devices that a run takes. Data-parallel ranks take one GPU each, from the named one upwards."""
    if spec.device_kind != "cuda":
        return [spec.device]
    first = int(spec.device.partition(":")[2])
    return [f"cuda:{first + rank}" for rank in range(spec.nproc)]
