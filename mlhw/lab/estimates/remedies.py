"""After a run has run out of memory: the changes that are predicted to fit, each ready to launch."""

from dataclasses import dataclass
from typing import Any

from mlhw import units, workloads
from mlhw.errors import MlhwError
from mlhw.lab.estimates import profiles
from mlhw.lab.runs.commands import flags_for
from mlhw.machine.snapshot import machine_name
from mlhw.predictor.catalog import GpuSpec, card_at, find_gpu, gpu_of_card
from mlhw.predictor.job import job_of
from mlhw.predictor.memory.footprint import RUNTIME_MIB, USABLE_RAM_SHARE, largest_power_of_two, samples_at_once
from mlhw.predictor.prediction import predict, tensors_mib
from mlhw.predictor.profiles import ModelProfile
from mlhw.predictor.remedies import CATCHES, SAMPLES_THAT_FIT, Kind, changes_to_run, halve_until
from mlhw.results import Run
from mlhw.spec import Record, RunSpec
from mlhw.workloads.dataset_info import DatasetInfo

# A job that failed although it was predicted to fit shared its device, or is larger than its trace. A remedy must
# then cut what the batch adds to this share, to stand a chance.
DOUBTED_SHARE = 0.6
_STAND_IN_GPU = "Tesla T4"  # for a card that is not in the catalogue: it sets only the context's size


class Remedy(Record):
    """A changed job. `peak_mib` is predicted. Without it there was no trace, and the size is the engine's estimate."""

    name: Kind
    title: str
    catch: str
    flags: str
    spec: RunSpec
    peak_mib: float | None = None


@dataclass(frozen=True)
class _Device:
    """The GPU or the RAM that a run failed on, with what it takes to predict other specs of its model there."""

    profile: ModelProfile
    data: DatasetInfo
    gpu: GpuSpec | None
    room_mib: float

    def peak_mib(self, spec: RunSpec, *, at_worst: bool = False) -> float:
        """The predicted peak, or the top of its range, which is what has to fit."""
        job = job_of(spec, self.data)
        if self.gpu is None:
            return (RUNTIME_MIB + tensors_mib(self.profile, job)) * spec.nproc
        memory = predict(self.profile, job, self.gpu).memory
        return memory.high_mib if at_worst else memory.peak_mib


def ran_out_of_memory(run: Run) -> bool:
    """Whether this is a failure that remedies exist for."""
    if run.spec.script:
        return False  # its settings are its own, so no flag of ours would change them
    is_network = run.spec.task in ("train", "probe") and not workloads.is_classical(run.spec.model)
    return is_network and run.status == "failed" and run.error_kind == "out_of_memory"


def remedies_for(run: Run) -> list[Remedy]:
    """The changes that would fit, best first. It may trace the model for some seconds, but never a user's file."""
    if not ran_out_of_memory(run):
        return []
    spec, at_once, device = run.spec, largest_power_of_two(_engines_limit(run)), _device_of(run)
    if device is None:
        return _smaller_batches(spec, at_once)
    room_mib, failed_mib = device.room_mib, device.peak_mib(spec, at_worst=True)
    if failed_mib <= room_mib:
        least_mib = device.peak_mib(spec.but(batch_size=spec.nproc, accumulation=1), at_worst=True)
        room_mib = least_mib + DOUBTED_SHARE * (failed_mib - least_mib)

    def fits(samples: int) -> bool:
        return all(device.peak_mib(one.spec, at_worst=True) <= room_mib for one in _smaller_batches(spec, samples))

    found = []
    for kind, settings in changes_to_run(spec, halve_until(fits, at_once)).items():
        remedy = _remedy(kind, spec, settings)
        worst_mib = device.peak_mib(remedy.spec, at_worst=True)
        if worst_mib <= room_mib and worst_mib < failed_mib:
            found.append(remedy.but(peak_mib=device.peak_mib(remedy.spec)))
    return found


def explain_failure(run: Run) -> str | None:
    """For a run that ran out of memory: what would fit, as lines for a terminal. None for any other run."""
    if run.spec.script and run.error_kind == "out_of_memory":
        return f"`mlhw advise --run {run.id}` predicts which GPUs would hold it, and with --gpu NAME what to change."
    if not ran_out_of_memory(run):
        return None
    remedies = remedies_for(run)
    if not remedies:
        return "No single change would fit. Use a smaller model or input, or `mlhw advise` for hardware that holds it."
    lines = ["Each of these is predicted to fit:" if remedies[0].peak_mib else "Try one of these:"]
    for remedy in remedies:
        size = f", about {units.memory(remedy.peak_mib)}" if remedy.peak_mib else ""
        lines.append(f"  {remedy.flags}  ({remedy.title.lower()}{size}). {remedy.catch}")
    return "\n".join(lines)


def _engines_limit(run: Run) -> int:
    """The most samples at once that the engine allowed, having seen the real model and the free memory. Else half."""
    data = run.setup.data if run.setup else None
    at_once = samples_at_once(run.spec.but(batch_size=min(run.spec.batch_size, data.n_train)) if data else run.spec)
    for reading in run.readings:
        if reading.name == SAMPLES_THAT_FIT:
            return min(int(reading.value), at_once - 1)
    return at_once // 2


def _device_of(run: Run) -> _Device | None:
    """Where the run failed, or None if nothing can be predicted for it."""
    data = run.setup.data if run.setup else None
    if data is None or run.machine is None or workloads.is_users_code(run.spec.model):
        return None
    try:
        job = job_of(run.spec, data)
        # Looking at an imported run must not fetch or build whatever it names.
        if run.machine.name != machine_name() and not profiles.is_instant(job):
            return None
        profile = profiles.profile_for(job)
    except MlhwError:
        return None
    if card := card_at(run.machine, run.spec.device):
        gpu = gpu_of_card(card) or find_gpu(_STAND_IN_GPU)
        gpu = gpu.but(capacity_gib=card.memory_mib / 1024)
        return _Device(profile, data, gpu, gpu.usable_mib)
    if run.spec.device_kind == "cuda" or run.machine.ram_mib is None:
        return None
    return _Device(profile, data, None, run.machine.ram_mib * USABLE_RAM_SHARE)


def _smaller_batches(spec: RunSpec, at_once: int) -> list[Remedy]:
    changes = changes_to_run(spec, at_once)
    return [_remedy(kind, spec, changes[kind]) for kind in ("accumulation", "batch") if kind in changes]


def _remedy(kind: Kind, spec: RunSpec, settings: dict[str, Any]) -> Remedy:
    changed = spec.but(**settings)
    title = {
        "accumulation": f"The same batch in {changed.accumulation} parts",
        "batch": f"A batch size of {changed.batch_size:,}",
        "precision": "Mixed precision",
        "checkpointing": "Gradient checkpointing",
    }[kind]
    return Remedy(name=kind, title=title, catch=CATCHES[kind], flags=" ".join(flags_for(settings)), spec=changed)
