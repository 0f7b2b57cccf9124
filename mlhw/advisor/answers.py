"""One workload on one device: its memory, its verdict and its times."""

from collections.abc import Sequence
from typing import Literal

from mlhw.advisor.question import Workload
from mlhw.predictor.calibration import Correction, Observation, correction_for
from mlhw.predictor.capacity import MemoryFit, largest_batch, parts_that_fit, verdict
from mlhw.predictor.catalog import GpuSpec, gpus
from mlhw.predictor.memory.gpu_peak import MemoryPrediction, memory_lower_bound, predict_memory
from mlhw.predictor.profiles import ModelProfile
from mlhw.predictor.timing.gpu_step import StepPrediction, predict_step
from mlhw.spec import Record

GPU_COUNTS = (2, 4, 8)


class Timing(Record):
    """Training time alone, without start-up or evaluation. `low` and `high` bound an 80% range."""

    n_gpus: int = 1
    accumulation: int = 1
    step_ms: float
    epoch_s: float
    job_s: float
    job_low_s: float
    job_high_s: float
    bound: str | None
    provenance: Literal["measured", "predicted"] = "predicted"


class MemoryParts(Record):
    weights_mib: float
    gradients_mib: float
    optimizer_mib: float
    activations_mib: float
    reserve_mib: float
    context_mib: float


class GpuAnswer(Record):
    """For a model known only by its size, `peak_mib` is a lower bound, no verdict is "yes", and nothing is timed."""

    name: str
    fit: MemoryFit
    peak_mib: float
    step_ms: float | None = None
    peak_low_mib: float
    peak_high_mib: float | None
    usable_mib: float
    memory: MemoryParts
    largest_batch: int | None = None
    time: Timing | None = None
    scaling: tuple[Timing, ...] = ()  # on 2, 4 and 8, each with the same batch
    accumulated: tuple[Timing, ...] = ()  # where only a split batch fits: on 1, 2, 4 and 8
    correction: Correction | None = None
    notes: tuple[str, ...] = ()

    @property
    def workable(self) -> tuple[Timing, ...]:
        """Times for the job as it would really run, its batch split if it must be: on one GPU, then on more."""
        return (self.time, *self.scaling) if self.fit == "yes" and self.time else self.accumulated


class CpuAnswer(Record):
    name: str
    threads: int
    fit: MemoryFit  # against this machine's RAM
    peak_mib: float
    time: Timing
    notes: tuple[str, ...] = ()


def predictable_gpus() -> list[GpuSpec]:
    """All but the integrated ones, whose memory and bandwidth are their host's."""
    return [gpu for gpu in gpus() if gpu.vram_gb]


def timing_of(step: StepPrediction, work: Workload, n_gpus: int = 1, factor: float = 1.0) -> Timing:
    epoch_s = factor * step.epoch_s(work.samples)
    job_s = epoch_s * work.epochs
    return Timing(
        n_gpus=n_gpus,
        accumulation=work.job.parts,
        step_ms=factor * step.step_ms,
        epoch_s=epoch_s,
        job_s=job_s,
        job_low_s=job_s * step.low_ms / step.step_ms,
        job_high_s=job_s * step.high_ms / step.step_ms,
        bound=step.bound,
    )


def time_on(profile: ModelProfile, work: Workload, gpu: GpuSpec, factor: float = 1.0, n_gpus: int = 1) -> Timing:
    return timing_of(predict_step(profile, work.job, gpu, n_gpus), work, n_gpus, factor)


def answer_for(
    profile: ModelProfile, work: Workload, gpu: GpuSpec, observations: Sequence[Observation] = ()
) -> GpuAnswer:
    memory = predict_memory(profile, work.job, gpu)
    fit = verdict(memory, gpu.usable_mib)
    step = predict_step(profile, work.job, gpu)
    correction = correction_for(observations, gpu.name, work.job, step.bound)
    factor = correction.factor if correction else 1.0
    parts = None if fit == "yes" else parts_that_fit(profile, work.job, gpu)
    split = work.with_job(accumulation=parts) if parts else None
    counts = () if gpu.market in ("laptop", "system") else GPU_COUNTS
    return GpuAnswer(
        name=gpu.name,
        fit=fit,
        peak_mib=memory.peak_mib,
        step_ms=factor * step.step_ms,
        peak_low_mib=memory.low_mib,
        peak_high_mib=memory.high_mib,
        usable_mib=gpu.usable_mib,
        memory=parts_of(memory),
        largest_batch=largest_batch(profile, work.job, gpu),
        time=timing_of(step, work, factor=factor),
        scaling=tuple(time_on(profile, work, gpu, factor, count) for count in counts),
        accumulated=tuple(time_on(profile, split, gpu, factor, count) for count in (1, *counts)) if split else (),
        correction=correction,
        notes=tuple(dict.fromkeys([*memory.notes, *step.notes, *([correction.note] if correction else [])])),
    )


def lower_bound_for(parameters: int, work: Workload, gpu: GpuSpec) -> GpuAnswer:
    memory = memory_lower_bound(parameters, work.job, gpu)
    return GpuAnswer(
        name=gpu.name,
        fit="no" if memory.peak_mib > gpu.usable_mib else "tight",
        peak_mib=memory.peak_mib,
        peak_low_mib=memory.peak_mib,
        peak_high_mib=None,
        usable_mib=gpu.usable_mib,
        memory=parts_of(memory),
        notes=tuple(memory.notes),
    )


def parts_of(memory: MemoryPrediction) -> MemoryParts:
    return MemoryParts(**{part: getattr(memory, part) for part in MemoryParts.model_fields})
