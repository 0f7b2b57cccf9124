"""Running out of memory: refuse a job that cannot fit, and after a failure find the changes that would."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from mlhw import datasets, units, workloads
from mlhw.errors import InputError, MlhwError
from mlhw.machine.allotment import allotted_ram_mib
from mlhw.machine.snapshot import machine_name
from mlhw.predictor.memory.footprint import footprint
from mlhw.results import Run
from mlhw.spec import Record, RunSpec
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.titles import model_title

MIB = 2**20
HEADROOM = 0.7  # of RAM: the rest is for the system, Python, and what the allocator wastes
RUNTIME_MIB = 300  # Python with torch loaded
# A job that failed although it was predicted to fit shared its device, or is larger than its trace. A remedy must
# then cut what the batch adds to this share, to stand a chance.
DOUBTED_SHARE = 0.6
_MAX_PARTS = 4096
_STAND_IN_GPU = "Tesla T4"  # for a card that is not in the catalogue: it sets only the context's size


class Remedy(Record):
    """A changed job. `peak_mib` is predicted. Without it there was no trace, and the size is the engine's estimate."""

    name: str
    title: str
    catch: str
    flags: str
    spec: RunSpec
    peak_mib: float | None = None


class _Peak(NamedTuple):
    mib: float
    high_mib: float  # the top of its range, which is what has to fit


def refuse_if_too_big(spec: RunSpec, data: DatasetInfo | None = None) -> None:
    """Raise `InputError` for a training job that would exhaust this machine's RAM. It loads no model and no torch."""
    if spec.task not in ("train", "probe") or spec.machine not in (None, machine_name()):
        return
    data = data or datasets.describe(spec.dataset, spec.target, spec.image_size, spec.seq_len)
    fixed, per_sample = footprint(spec, data)
    batch_size = min(spec.batch_size, data.n_train)
    at_once = -(-batch_size // spec.accumulation)
    needed_mib, ram_mib = RUNTIME_MIB + (fixed + at_once * per_sample) / MIB, allotted_ram_mib()
    if needed_mib <= ram_mib:
        return
    # The backward pass needs about half as much again as the forward pass keeps.
    fitting = int(((ram_mib * HEADROOM - RUNTIME_MIB) * MIB - fixed) / (1.5 * per_sample)) if per_sample else 0
    way_out = "Use a smaller model or smaller data, or `mlhw advise` for hardware that holds it."
    if fitting >= 1:
        size = _power_of_two(fitting)
        way_out = f"Use --batch-size {size}"
        parts = -(-spec.batch_size // size)
        way_out += f", or keep the batch with --accumulation {parts}." if parts <= _MAX_PARTS else "."
    raise InputError(
        f"{model_title(spec.model)[:80]} at a batch size of {batch_size:,} needs at least {units.memory(needed_mib)} "
        f"of RAM, and this machine allows {units.memory(ram_mib)}. {way_out}"
    )


def ran_out_of_memory(run: Run) -> bool:
    """Whether this is a failure that remedies exist for."""
    is_network = run.spec.task in ("train", "probe") and not workloads.is_classical(run.spec.model)
    return is_network and run.status == "failed" and run.error_kind == "out_of_memory"


def remedies_for(run: Run) -> list[Remedy]:
    """The changes that would fit, best first. It may trace the model for some seconds, but never a user's file."""
    if not ran_out_of_memory(run):
        return []
    spec = run.spec
    data = run.setup.data if run.setup else None
    batch_size = min(spec.batch_size, data.n_train) if data else spec.batch_size
    at_once = -(-batch_size // (spec.accumulation * spec.nproc))
    size = _power_of_two(_engines_limit(run, at_once))
    gauge = _gauge(run, data) if data else None
    if gauge is None:
        return _smaller_batches(spec, size)
    predict, room_mib = gauge
    least_mib, failed_mib = predict(_with_part(spec, 1)).high_mib, predict(spec).high_mib
    if failed_mib <= room_mib:
        room_mib = least_mib + DOUBTED_SHARE * (failed_mib - least_mib)
    while size and any(predict(remedy.spec).high_mib > room_mib for remedy in _smaller_batches(spec, size)):
        size //= 2
    return [
        remedy.but(peak_mib=peak.mib)
        for remedy in (*_smaller_batches(spec, size), *_same_batch(spec))
        if (peak := predict(remedy.spec)).high_mib <= room_mib and peak.high_mib < failed_mib
    ]


def explain_failure(run: Run) -> str | None:
    """For a run that ran out of memory: what would fit, as lines for a terminal. None for any other run."""
    if not ran_out_of_memory(run):
        return None
    remedies = remedies_for(run)
    if not remedies:
        return "No single change would fit. Use a smaller model or input, or `mlhw advise` for hardware that holds it."
    lead = "Each of these is predicted to fit:" if remedies[0].peak_mib else "Try one of these:"
    lines = [
        f"  {remedy.flags}  ({remedy.title.lower()}"
        + (f", about {units.memory(remedy.peak_mib)}" if remedy.peak_mib else "")
        + f"). {remedy.catch}"
        for remedy in remedies
    ]
    return "\n".join([lead, *lines])


def _engines_limit(run: Run, at_once: int) -> int:
    """The most samples at once that the run's own error allows: the engine saw the real model and the free memory."""
    if named := re.search(r"A batch size of ([0-9]{1,7}) should fit", run.error or ""):
        return min(int(named[1]) // run.spec.nproc, at_once - 1)
    return 0 if "No batch size would fit" in (run.error or "") else at_once // 2


def _gauge(run: Run, data: DatasetInfo) -> tuple[Callable[[RunSpec], _Peak], float] | None:
    """A function for a job's predicted peak, and the most that it may come to. None if there can be no prediction."""
    # Every launch imports this module for its check, and only a failure needs the predictor.
    from mlhw.advisor.assumptions import job_of
    from mlhw.lab.estimates import predictions
    from mlhw.predictor import catalog
    from mlhw.predictor.memory.gpu_peak import predict_memory

    if run.machine is None or workloads.is_users_code(run.spec.model):
        return None
    card = next((gpu for gpu in run.machine.gpus if f"cuda:{gpu.index}" == run.spec.device), None)
    gpu = (card and catalog.match_gpu(card.name, card.memory_mib)) or catalog.find_gpu(_STAND_IN_GPU)
    if card:
        gpu = gpu.but(capacity_gib=card.memory_mib / 1024)
    try:
        job = job_of(run.spec, data)
        # Looking at an imported run must not fetch or build whatever it names.
        if run.machine.name != machine_name() and not predictions.is_instant(job):
            return None
        profile = predictions.profile_for(job)
    except MlhwError:
        return None

    def predict(spec: RunSpec) -> _Peak:
        memory = predict_memory(profile, job_of(spec, data), gpu)
        in_ram_mib = (RUNTIME_MIB + memory.tensors_mib) * spec.nproc
        return _Peak(memory.peak_mib, memory.high_mib) if card else _Peak(in_ram_mib, in_ram_mib)

    if card:
        return predict, gpu.usable_mib
    if run.spec.device_kind == "cuda" or run.machine.ram_mib is None:
        return None
    return predict, run.machine.ram_mib * HEADROOM


def _smaller_batches(spec: RunSpec, size: int) -> list[Remedy]:
    """Two ways to have `size` samples on the device at once."""
    if not size:
        return []
    batch_size = size * spec.nproc
    parts = -(-spec.batch_size // batch_size)
    found = []
    if parts <= _MAX_PARTS and parts * spec.nproc <= spec.batch_size:
        title, catch = f"The same batch in {parts} parts", "The same gradients, except under batch norm."
        found.append(_remedy("accumulation", title, catch, spec, accumulation=parts))
    whole = {"accumulation": 1} if spec.accumulation > 1 else {}
    title, catch = f"A batch size of {batch_size:,}", "It may need another learning rate."
    found.append(_remedy("batch", title, catch, spec, batch_size=batch_size, **whole))
    return found


def _same_batch(spec: RunSpec) -> list[Remedy]:
    found = []
    if not spec.precision.startswith("amp"):
        found.append(_remedy("precision", "Mixed precision", "Check that the accuracy holds.", spec, precision="amp"))
    if not spec.checkpointing:
        catch = "The same result, more slowly."
        found.append(_remedy("checkpointing", "Gradient checkpointing", catch, spec, checkpointing=True))
    return found


def _remedy(name: str, title: str, catch: str, spec: RunSpec, **changes: Any) -> Remedy:
    flags = (
        f"--{field.replace('_', '-')}" + ("" if value is True else f" {value}") for field, value in changes.items()
    )
    return Remedy(name=name, title=title, catch=catch, flags=" ".join(flags), spec=spec.but(**changes))


def _with_part(spec: RunSpec, size: int) -> RunSpec:
    return spec.but(batch_size=size * spec.nproc, accumulation=1)


def _power_of_two(at_most: int) -> int:
    """0 below 1."""
    return 1 << at_most.bit_length() >> 1
