"""Predict a job's peak GPU memory, as nvidia-smi would show it."""

from dataclasses import dataclass
from functools import lru_cache
from math import exp, hypot, inf
from typing import Any, NamedTuple

from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.coefficients import coefficients
from mlhw.predictor.job import UNSTATED, Job, parameter_bytes
from mlhw.predictor.memory import unified
from mlhw.predictor.memory.allocator import reserved_bytes
from mlhw.predictor.memory.footprint import MIB, largest_power_of_two
from mlhw.predictor.memory.timeline import TensorBytes, tensor_bytes
from mlhw.predictor.operators import CONVOLUTIONS, work_of
from mlhw.predictor.optimizers import BITSANDBYTES, PAGED, state_bytes
from mlhw.predictor.profiles import ModelProfile
from mlhw.predictor.ranges import class_log_width
from mlhw.predictor.rates import rates_of

RESERVE_TERMS = ("replayed waste", "activations", "largest convolution", "largest 3x3 convolution")
# Threads that a multiprocessor holds at once, by compute capability; else 2,048 (torch's CUDA_MAX_THREADS_PER_SM).
_RESIDENT_THREADS = {7.5: 1024, 8.6: 1536, 8.7: 1536, 8.9: 1536, 12.0: 1536}
# The fitted context is an A100's. No reading is from a card that holds much fewer threads.
_A100_THREADS, _SMALLEST_MEASURED_SHARE = 108 * 2048, 0.95
# These are judgement, not fitted: the part of the context that does not shrink with the card, the reserve that is
# left when the allocator empties its cache on a full card, and the extra width of a range that no reading covers.
_FIXED_CONTEXT_SHARE = 0.5
_LEAST_RESERVE = 0.03
_UNCOVERED_LOG_WIDTH = 0.1
# The share by which a context may be off: on another large card or other software, and on any other card.
CONTEXT_DOUBT, _SMALL_CARD_CONTEXT_DOUBT = 0.18, 0.6

_SIZE_CLASSES = {"small": 1000, "medium": 4000, "large": inf}  # by the MiB that the tensors stay below
PAGED_NOTE = "The paged optimizer's state is counted on the GPU. On a full card it moves to RAM, and the step slows."
LOWER_BOUND_NOTE = "A lower bound from the parameter count: activations are unknown and left out."


@dataclass(frozen=True)
class MemoryPrediction:
    """The parts add up to `peak_mib`. `low_mib` and `high_mib` are an 80% range."""

    weights_mib: float
    gradients_mib: float
    optimizer_mib: float
    activations_mib: float
    # What PyTorch's allocator holds beyond the tensors: gaps, cached blocks and cuDNN's scratch memory.
    reserve_mib: float
    context_mib: float
    low_mib: float
    high_mib: float
    notes: tuple[str, ...] = ()

    @property
    def tensors_mib(self) -> float:
        return self.weights_mib + self.gradients_mib + self.optimizer_mib + self.activations_mib

    @property
    def peak_mib(self) -> float:
        return self.tensors_mib + self.reserve_mib + self.context_mib

    def peak_of(self, kind: str) -> tuple[float, float, float]:
        """The peak as "smi", "reserved" or "allocated", and the ends of its range, which shrinks with it."""
        tensors_mib = self.tensors_mib
        mib = {"smi": self.peak_mib, "reserved": tensors_mib + self.reserve_mib, "allocated": tensors_mib}[kind]
        return mib, mib * self.low_mib / self.peak_mib, mib * self.high_mib / self.peak_mib


class Demand(NamedTuple):
    """What a job asks of any GPU, before the fitted coefficients."""

    tensors: TensorBytes
    reserve_terms_mib: dict[str, float]
    context_terms: dict[str, float]
    recurrent: bool


def predict_memory(profile: ModelProfile, job: Job, gpu: GpuSpec) -> MemoryPrediction:
    """The job's peak on one GPU, by part."""
    job = unified.as_run_on(gpu, job) if profile.uses_attention else job
    demand = demand_of(profile, job)
    fitted = coefficients()["memory"]
    reserve_mib, context_mib = overheads_mib(demand, gpu, fitted)
    weights_mib, gradients_mib, optimizer_mib, activations_mib = (size / MIB for size in demand.tensors)
    tensors_mib = weights_mib + gradients_mib + optimizer_mib + activations_mib
    peak_mib = tensors_mib + reserve_mib + context_mib
    width = class_log_width(fitted, range_class(demand))
    notes = list(profile.notes)
    if job.training and job.optimizer in PAGED and not gpu.is_mac:
        notes.append(PAGED_NOTE)
    widths = [_UNCOVERED_LOG_WIDTH] if demand.recurrent else []
    if not job.training or job.checkpointing or profile.recomputes:
        notes.append(f"No published memory reading covers {'checkpointing' if job.training else 'inference'}.")
        widths.append(_UNCOVERED_LOG_WIDTH)
    if gpu.is_mac:
        notes += _notes_on_a_mac(profile, job, gpu)
        widths.append(unified.log_width(peak_mib))
    elif gpu.vendor == "Intel":
        notes.append("No published memory reading covers an Intel GPU, so the range is wider.")
        widths += [_UNCOVERED_LOG_WIDTH, _SMALL_CARD_CONTEXT_DOUBT * context_mib / peak_mib]
    elif gpu.vendor != "NVIDIA" or size_share(gpu) < _SMALLEST_MEASURED_SHARE:
        notes.append("The CUDA context was measured only on large NVIDIA cards, so the range is wider.")
        widths.append(_SMALL_CARD_CONTEXT_DOUBT * context_mib / peak_mib)
    elif gpu.name not in fitted["context_known_on"] or not demand.context_terms["older software"]:
        widths.append(CONTEXT_DOUBT * context_mib / peak_mib)
    untraced_mib = profile.untraced_sample_bytes * job.part_size / MIB if job.training else 0
    return MemoryPrediction(
        weights_mib=weights_mib,
        gradients_mib=gradients_mib,
        optimizer_mib=optimizer_mib,
        activations_mib=activations_mib,
        reserve_mib=reserve_mib,
        context_mib=context_mib,
        low_mib=max(tensors_mib, peak_mib * exp(-hypot(width, *widths))),
        high_mib=(peak_mib + untraced_mib) * exp(hypot(width, *widths)),
        notes=tuple(notes),
    )


def _notes_on_a_mac(profile: ModelProfile, job: Job, gpu: GpuSpec) -> list[str]:
    notes = [unified.share_note(gpu), "Past that share a job may go on by swapping, slowly.", unified.UNMEASURED_NOTE]
    if job.training and profile.uses_attention:
        notes.append(unified.ATTENTION_NOTE)
    is_packed = any(group.dtype == "4 bits" for group in profile.weight_groups)
    if is_packed or (job.training and job.optimizer in BITSANDBYTES):
        notes.append("This job needs bitsandbytes, and is counted as on a card. It may not run on a Mac.")
    return [*notes, gpu.notes] if gpu.notes else notes


def memory_lower_bound(n_parameters: float, job: Job, gpu: GpuSpec) -> MemoryPrediction:
    """The least that a model known only by its size can take. It has no range: the truth is above it."""
    weights = n_parameters * parameter_bytes(job) / MIB
    gradients = weights if job.training else 0
    optimizer = state_bytes(job.optimizer, round(n_parameters), parameter_bytes(job)) / MIB if job.training else 0
    context = _context_mib(_context_terms(job, cudnn=False), gpu, coefficients()["memory"])
    total = weights + gradients + optimizer + context
    return MemoryPrediction(weights, gradients, optimizer, 0, 0, context, total, total, (LOWER_BOUND_NOTE,))


def overheads_mib(demand: Demand, gpu: GpuSpec, fitted: dict[str, Any]) -> tuple[float, float]:
    """The allocator's reserve and the CUDA context, on top of the tensors."""
    context = _context_mib(demand.context_terms, gpu, fitted)
    return allocator_reserve_mib(demand.reserve_terms_mib, sum(demand.tensors) / MIB, context, gpu, fitted), context


def allocator_reserve_mib(
    terms_mib: dict[str, float], tensors_mib: float, context_mib: float, gpu: GpuSpec, fitted: dict[str, Any]
) -> float:
    """What the allocator holds beyond the tensors: a fitted share of each term, or less on a card that is full."""
    wanted: float = sum(fitted["reserve"][term] * size for term, size in terms_mib.items())
    # Before it fails, the allocator gives its cached blocks back and tries again.
    room = gpu.usable_mib - tensors_mib - context_mib
    return min(wanted, max(room, tensors_mib * _LEAST_RESERVE))


def range_class(demand: Demand) -> str:
    """The group of cross-validated errors that gives the range. Small jobs are mostly context, and err less."""
    tensors_mib = sum(demand.tensors) / MIB
    size = next(name for name, below_mib in _SIZE_CLASSES.items() if tensors_mib < below_mib)
    return f"{size}, {'with' if demand.context_terms['cudnn'] else 'no'} convolutions"


@lru_cache(maxsize=4096)
def demand_of(profile: ModelProfile, job: Job) -> Demand:
    tensors = tensor_bytes(profile, job)
    # The simulation is slow and its waste jumps about with the batch size. Running it at powers of two and
    # interpolating keeps a search for the largest batch quick, and the peak rising with the batch.
    size = job.part_size
    below = largest_power_of_two(size)
    terms = _reserve_terms_mib(profile, _with_part_size(job, below))
    if size > below:
        above = _reserve_terms_mib(profile, _with_part_size(job, 2 * below))
        terms = tuple(low + (high - low) * (size / below - 1) for low, high in zip(terms, above, strict=True))
    held_mib, *others = terms
    terms = (max(0.0, held_mib - sum(tensors) / MIB), *others)
    names = {op.name for op in profile.pass_for(job.variant).ops}
    context = _context_terms(job, cudnn=bool(names & {"convolution", "recurrent"}))
    return Demand(tensors, dict(zip(RESERVE_TERMS, terms, strict=True)), context, "recurrent" in names)


def _with_part_size(job: Job, size: int) -> Job:
    parts = min(job.parts, 2)
    return job.model_copy(update={"batch_size": size * parts, "accumulation": parts})


@lru_cache(maxsize=4096)
def _reserve_terms_mib(profile: ModelProfile, job: Job) -> tuple[float, ...]:
    """The sizes behind `RESERVE_TERMS`, the first still with its tensors. cuDNN's scratch follows the convolutions."""
    tensors = tensor_bytes(profile, job)
    # Tensor cores read channels-last half precision as it lies, so there cuDNN copies nothing.
    forward = [k for k in work_of(profile, job).kernels if not (k.backward or (k.channels_last and k.half))]
    sizes = (
        _held_bytes(profile, job),
        tensors.activations,
        max((kernel.bytes for kernel in forward if kernel.kind in CONVOLUTIONS), default=0),
        max((kernel.bytes for kernel in forward if kernel.kind == "conv_3x3"), default=0),
    )
    return tuple(size / MIB for size in sizes)


@lru_cache(maxsize=4096)
def _held_bytes(profile: ModelProfile, job: Job) -> float:
    """What the allocator holds, but no less than for half the batch: a batch that packs well does so by luck."""
    live = sum(tensor_bytes(profile, job))
    held = max(live, reserved_bytes(profile, job))
    half = _with_part_size(job, max(1, job.part_size // 2))
    # Luck cannot outweigh a large growth in the tensors, and each simulation takes time.
    if job.part_size == 1 or live - sum(tensor_bytes(profile, half)) > 0.1 * live + 500 * MIB:
        return held
    return max(held, _held_bytes(profile, half))


def _context_terms(job: Job, *, cudnn: bool) -> dict[str, float]:
    # Since torch 2, CUDA loads a library's kernels only when they are used.
    older = job.torch_version == UNSTATED or job.torch_release < (2, 0)
    return {"base": 1.0, "older software": float(older), "cudnn": float(cudnn)}


def _context_mib(terms: dict[str, float], gpu: GpuSpec, fitted: dict[str, Any]) -> float:
    on_an_a100: float = sum(fitted["context_mib"][term] * amount for term, amount in terms.items())
    return on_an_a100 * context_scale(gpu)


def context_scale(gpu: GpuSpec) -> float:
    """This card's context against an A100's. A Mac has none."""
    if gpu.is_mac:
        return 0
    return _FIXED_CONTEXT_SHARE + (1 - _FIXED_CONTEXT_SHARE) * size_share(gpu)


def size_share(gpu: GpuSpec) -> float:
    """The threads that this card runs at once, against an A100's. The context holds a stack for each."""
    share = rates_of(gpu).multiprocessors * _RESIDENT_THREADS.get(gpu.compute_capability or 0, 2048) / _A100_THREADS
    return share if gpu.vendor == "NVIDIA" else min(1.0, share)
