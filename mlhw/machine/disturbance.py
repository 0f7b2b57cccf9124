"""Judge, from what was recorded during a run, whether something else made its times too long."""

from collections.abc import Sequence
from statistics import fmean

from mlhw import units
from mlhw.results import Contention, Notice, Run, Sample

# One busy process beside a two-thread loop gets two thirds of a core; an open dashboard takes under a fifth.
DISTURBING_CORES = 0.35
DISTURBING_WAIT = 0.2  # as a share of the median epoch
NOTICEABLE_WAIT = 0.08  # too little for a warning, but enough to move a speed-up
LEAST_OTHER_CORES = 0.1  # with less, the run's threads can only have waited for each other
TELLING_SHARE = 0.1  # of the samples


def judge(run: Run, n_cpus: int) -> list[Notice]:
    """The notices for a run that was allowed `n_cpus` cores and shared them or its GPU, was throttled, or paused."""
    timed = [sample for sample in run.telemetry if sample.epoch] or list(run.telemetry)
    causes = [cause for cause in (_shared_cores(run, timed, n_cpus), _shared_gpu(timed), _timed_pause(run)) if cause]
    notices = [Notice(code="disturbed", text=" ".join(causes))] if causes else []
    if timed and (share := fmean(sample.throttled for sample in timed)) >= TELLING_SHARE:
        text = f"The GPU lowered its clocks for heat or power during {share:.0%} of this run."
        notices.append(Notice(code="throttled", text=text))
    return [*notices, *pause_notices(run)]


def pause_notices(run: Run) -> list[Notice]:
    return [Notice(code="paused", text=_pauses_text(run))] if run.pauses else []


def was_held_up(run: Run, n_cpus: int) -> bool:
    """Whether other work on the CPU slowed the run enough that another try, on a quiet machine, would do better."""
    contention = _contention(run)
    return contention is not None and _competed(contention, spare_physical_cores(run, n_cpus), NOTICEABLE_WAIT)


def spare_physical_cores(run: Run, n_cpus: int) -> int:
    """The cores left to others, less hyperthreads: work on one slows its twin, though neither has to wait."""
    machine = run.machine
    if machine and machine.default_threads and machine.allotted_cores == n_cpus:
        return max(machine.default_threads - _cores_used(run), min(0, n_cpus - _cores_used(run)))
    return n_cpus - _cores_used(run)


def _cores_used(run: Run) -> int:
    """The cores that the run keeps busy. On a GPU, each process needs only the one that feeds the card."""
    threads = run.setup.threads if run.setup and run.spec.device == "cpu" else None
    if run.script_steps and run.setup:
        return ((threads or 1) + (run.setup.loader_workers or 0)) * run.script_steps.processes
    return (threads or 1) * run.spec.nproc + run.spec.loader_workers


def _contention(run: Run) -> Contention | None:
    """The engine's own measure, unless the run had several processes, which would take each other for others."""
    return run.contention if run.spec.nproc == 1 and not run.spec.loader_workers else None


def _competed(contention: Contention, spare_cores: int, least_wait: float) -> bool:
    """Load on spare cores takes nothing from a run, and with more threads than cores its threads always wait."""
    if contention.other_cores - max(0, spare_cores) >= DISTURBING_CORES:
        return True
    waited = (contention.waiting_share or 0) >= least_wait
    return waited and spare_cores >= 0 and contention.other_cores >= LEAST_OTHER_CORES


def _shared_cores(run: Run, timed: Sequence[Sample], n_cpus: int) -> str | None:
    contention = _contention(run)
    if contention is None and (others := [sample.other_cores for sample in timed if sample.other_cores is not None]):
        contention = Contention(other_cores=fmean(others))
    if contention and _competed(contention, n_cpus - _cores_used(run), DISTURBING_WAIT):
        return f"Other programs used {contention.other_cores:.1f} cores during this run, so its times may be too long."
    return None


def _shared_gpu(timed: Sequence[Sample]) -> str | None:
    counts = [sample.other_gpu_processes for sample in timed if sample.other_gpu_processes is not None]
    if not counts or fmean(map(bool, counts)) < TELLING_SHARE:
        return None
    who = "Another process" if max(counts) == 1 else f"{max(counts)} other processes"
    return f"{who} used the GPU during this run, so its times may be too long. `nvidia-smi` lists them."


def _timed_pause(run: Run) -> str | None:
    """A fit or a benchmark has no epoch to leave out, so a pause stays in its figures."""
    timed_phases = ("training", "evaluation") if run.spec.task == "train" else ("training", "profiling")
    if not run.epochs and any(pause.phase in timed_phases for pause in run.pauses):
        return "A pause fell in the timed part of this run, so its times may be too long."
    return None


def _pauses_text(run: Run) -> str:
    length = units.duration(sum(pause.seconds for pause in run.pauses), 2)
    text = f"The run was paused for about {length}: its process was stopped or frozen, or the machine was suspended."
    numbers = sorted({pause.epoch for pause in run.pauses if pause.epoch})
    if numbers:
        which = f"Epoch {numbers[0]} does" if len(numbers) == 1 else f"Epochs {', '.join(map(str, numbers))} do"
        return f"{text} {which} not count in the first, steady or mean epoch."
    return f"{text} That was outside the timed epochs." if run.epochs else text
