"""A language model, a fine-tune and a GPU in, time and memory out."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import exp, hypot

from mlhw.errors import InputError
from mlhw.predictor.capacity import MemoryFit, memory_fit
from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.coefficients import coefficients
from mlhw.predictor.language.finetune import coverage, timing
from mlhw.predictor.language.finetune.memory import demand_of, held_by, overheads_mib
from mlhw.predictor.language.finetune.step import parameters_of, sequence_length, trace
from mlhw.predictor.language.jobs import FineTune, MemoryKind
from mlhw.predictor.memory import unified
from mlhw.predictor.memory.footprint import MIB
from mlhw.predictor.memory.gpu_peak import MemoryPrediction
from mlhw.predictor.ranges import class_log_width, time_range
from mlhw.predictor.timing.gpu_step import NOT_COMPILED_NOTE, check_gpu_count
from mlhw.predictor.timing.step import StepPrediction
from mlhw.workloads.language.shape import LanguageModel


@dataclass(frozen=True)
class FineTunePrediction:
    """One fine-tune on `job.n_gpus` of one GPU. Its time and its memory are each worked out when first read."""

    model: LanguageModel
    job: FineTune
    gpu: GpuSpec
    left_out: tuple[str, ...] = ()  # notes on what was asked for and this GPU does not do

    @property
    def trainable_parameters(self) -> int:
        return parameters_of(self.model, self.job).trainable_parameters

    @property
    def fixed_mib(self) -> float:
        """The weights, gradients and optimizer state on each GPU, which need no trace."""
        held = held_by(self.model, self.job)
        return (held.weights + held.gradients + held.optimizer) / MIB

    @property
    def logits_mib(self) -> float:
        """The part of the activations that is the scores over the vocabulary, with their copies and gradients."""
        return min(trace(self.model, self.job).logits_bytes / MIB, self.memory.activations_mib)

    @property
    def host_mib(self) -> float:
        """The RAM that offloading and paging take, for all the GPUs."""
        on_each_mib = trace(self.model, self.job).offloaded_bytes / MIB + self._paged_out_mib
        return held_by(self.model, self.job).host / MIB + self.job.n_gpus * on_each_mib

    @cached_property
    def memory(self) -> MemoryPrediction:
        """The peak on each GPU, as nvidia-smi shows it."""
        unpaged = self._unpaged
        resident_mib = held_by(self.model, self.job).paged / MIB - self._paged_out_mib
        return replace(
            unpaged,
            optimizer_mib=unpaged.optimizer_mib + resident_mib,
            low_mib=unpaged.low_mib + resident_mib,
            high_mib=unpaged.high_mib + resident_mib,
        )

    @property
    def fit(self) -> MemoryFit:
        return memory_fit(self._unpaged, self.gpu.usable_mib)

    def peak_mib(self, kind: MemoryKind) -> tuple[float, float, float]:
        """One kind of peak, and the ends of its 80% range. PyTorch's own counters do not see paged state."""
        if kind == "smi":
            return self.memory.peak_mib, self.memory.low_mib, self.memory.high_mib
        return self._unpaged.peak_of(kind)

    @cached_property
    def step(self) -> StepPrediction:
        """The time of one optimizer step, whether or not the job fits."""
        model, job, gpu, fitted = self.model, self.job, self.gpu, coefficients()["finetune_time"]
        paged_out_bytes = self._paged_out_mib * MIB if held_by(model, job).paged else 0
        ideal_s = timing.ideal_seconds(model, job, gpu, paged_out_bytes)
        spent = timing.fitted_seconds(ideal_s, timing.traits_of(job, gpu), fitted["log_factors"])
        seconds = timing.step_s(spent["compute"] + spent["bandwidth"], spent["launch"], spent["communication"])
        gaps = coverage.time_gaps(model, job, gpu, fitted["measured_lineages"])
        width = hypot(class_log_width(fitted, coverage.range_class(job)), *(gap.log_width for gap in gaps))
        return StepPrediction(
            time=time_range(seconds, width),
            bound=max(spent, key=lambda resource: spent[resource]),
            samples_per_step=job.batch_size * job.n_gpus,
            notes=(*coverage.assumptions(model, job), *self.left_out, *(gap.note for gap in gaps)),
        )

    @property
    def tokens_per_s(self) -> float:
        """Over all the GPUs."""
        return self.step.samples_per_s * sequence_length(self.model, self.job)

    def with_job(self, **changes: object) -> "FineTunePrediction":
        return predict_fine_tune(self.model, self.job.but(**changes), self.gpu)

    @cached_property
    def _unpaged(self) -> MemoryPrediction:
        """The peak without paged state, which gives way when the card fills."""
        model, job, fitted = self.model, self.job, coefficients()["finetune_memory"]
        demand = demand_of(model, job)
        reserve_mib, context_mib = overheads_mib(demand, job, self.gpu, fitted)
        peak_mib = demand.tensors_mib + reserve_mib + context_mib
        gaps = coverage.memory_gaps(model, job, self.gpu)
        width = hypot(class_log_width(fitted, coverage.range_class(job)), *(gap.log_width for gap in gaps))
        return MemoryPrediction(
            weights_mib=demand.held.weights / MIB,
            gradients_mib=demand.held.gradients / MIB,
            optimizer_mib=demand.held.optimizer / MIB,
            activations_mib=demand.activations / MIB,
            reserve_mib=reserve_mib,
            context_mib=context_mib,
            low_mib=max(self.fixed_mib, peak_mib * exp(-width)),
            high_mib=peak_mib * exp(width),
            notes=(*coverage.assumptions(model, job), *coverage.notes_on(self.gpu), *(gap.note for gap in gaps)),
        )

    @property
    def _paged_out_mib(self) -> float:
        room_mib = max(0.0, self.gpu.usable_mib - self._unpaged.high_mib)
        return max(0.0, held_by(self.model, self.job).paged / MIB - room_mib)


def predict_fine_tune(model: LanguageModel, job: FineTune, gpu: GpuSpec) -> FineTunePrediction:
    """Raises `InputError` for a job that the model or the GPU cannot have."""
    check_gpu_count(gpu, job.n_gpus)
    parameters_of(model, job)  # which refuses LoRA targets that the model lacks
    if refusal := coverage.why_not_on(model, job, gpu):
        raise InputError(refusal)
    job = unified.as_run_on(gpu, job)
    if job.compile and not gpu.compiles:
        return FineTunePrediction(model, job.but(compile=False), gpu, (NOT_COMPILED_NOTE,))
    return FineTunePrediction(model, job, gpu)
