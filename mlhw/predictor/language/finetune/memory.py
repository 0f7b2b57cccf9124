"""A fine-tune's peak memory on each GPU: its tensors, what the allocator holds beyond them, and the context."""

from functools import lru_cache
from typing import Any, NamedTuple

from mlhw.predictor import optimizers
from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.language.finetune.layers import kept_gradient_share
from mlhw.predictor.language.finetune.parameters import Parameters
from mlhw.predictor.language.finetune.step import as_traced, parameters_of, trace
from mlhw.predictor.language.finetune.tape import FLOAT
from mlhw.predictor.language.jobs import FineTune, offloads_weights, shard_share
from mlhw.predictor.memory.allocator import SMALL, Pool, run_pass
from mlhw.predictor.memory.footprint import MIB
from mlhw.predictor.memory.gpu_peak import allocator_reserve_mib, size_share
from mlhw.workloads.language.shape import LanguageModel

_CUBLAS_BYTES = 2 * 8.125 * MIB  # a workspace for the forward pass's thread, and one for the backward pass's
_MOST_ALIKE = 256  # trained tensors of one size that are simulated. Thousands of experts' would add only time
_GATHERED_LAYERS = 2  # the one that runs, and the one that is fetched ahead


class Held(NamedTuple):
    """The bytes on each GPU that do not depend on the batch, and those in RAM for all the GPUs."""

    weights: float
    gradients: float
    optimizer: float  # without its paged state
    paged: float
    buffers: float  # for exchanging weights and gradients
    scratch: float  # during the update
    host: float


@lru_cache(maxsize=1024)
def held_by(model: LanguageModel, job: FineTune) -> Held:
    parameters = parameters_of(model, job)
    state, paged, scratch = _optimizer_bytes(parameters)
    weights, trained, host = parameters.weights_bytes, parameters.trained_bytes, 0.0
    share = shard_share(job)
    copies = job.n_gpus * share  # in the whole machine
    buffers = 0.0
    if gathers_weights(job):
        gathered = parameters.outer_bytes + _GATHERED_LAYERS * parameters.layer_bytes
        buffers = min(gathered, weights)
        if offloads_weights(job):
            weights, host = 0, weights * (1 if job.sharding == "zero3" else job.n_gpus)
        else:
            weights *= share
    elif job.n_gpus > 1:
        # Data parallelism copies every gradient into buckets, and ZeRO-2 only a bucket's worth at a time.
        buffers = trained if job.sharding == "none" else trained / model.layers * _GATHERED_LAYERS
    if job.offload == "params+optimizer":
        host += (trained + state) * copies
        state = paged = scratch = 0
    return Held(
        weights=weights,
        gradients=trained * kept_gradient_share(parameters),
        optimizer=(state - paged) * share,
        paged=paged * share,
        buffers=buffers,
        scratch=scratch * share,
        host=host,
    )


def gathers_weights(job: FineTune) -> bool:
    """Whether each layer's weights are fetched as they are needed, from the other GPUs or from RAM."""
    return (job.sharding == "zero3" and job.n_gpus > 1) or offloads_weights(job)


def _optimizer_bytes(parameters: Parameters) -> tuple[float, float, float]:
    """The whole state, its paged part, and the update's scratch."""
    job, stack, sizes = parameters.job, parameters.stack, parameters.trained.items()
    has_master = stack.master_weights and parameters.trained_width < FLOAT
    width = FLOAT if has_master else parameters.trained_width
    state = optimizers.total_state_bytes(job.optimizer, sizes, width)
    paged = sum(count * optimizers.paged_bytes(job.optimizer, size) for size, count in sizes)
    if has_master:  # the update also takes the gradients in float32
        master = parameters.trainable_parameters * FLOAT
        return state + master, paged, master
    foreach = not (job.fused_optimizer or stack.fused_optimizer)
    return state, paged, optimizers.scratch_bytes(job.optimizer, sizes, width, foreach=foreach)


class Demand(NamedTuple):
    """What a job asks of any GPU, before the fitted coefficients."""

    held: Held
    activations: float  # what the peak adds to the weights, the gradients and the state
    reserve_terms_mib: dict[str, float]

    @property
    def tensors_mib(self) -> float:
        return (self.held.weights + self.held.gradients + self.held.optimizer + self.activations) / MIB


@lru_cache(maxsize=1024)
def demand_of(model: LanguageModel, job: FineTune) -> Demand:
    held, traced = held_by(model, job), trace(model, job)
    lasting = held.buffers if not gathers_weights(job) else 0
    at_update = held.gradients + held.scratch + lasting
    peak = max(traced.peak_bytes + held.buffers, at_update) + _CUBLAS_BYTES
    simulated = _simulated_bytes(model, as_traced(model, job), held.optimizer, held.scratch) + held.buffers
    terms = {
        "replayed waste": max(0, simulated - peak),
        "activations": peak - held.gradients,
        "largest tensor": max(traced.requests, default=0),
        "gathered weights": held.buffers if gathers_weights(job) else 0,
        "sharded tensors": peak + held.weights + held.optimizer if gathers_weights(job) else 0,
        "quantised weights": held.weights if parameters_of(model, job).packed_bytes else 0,
    }
    return Demand(held, max(0, peak - held.gradients), {name: size / MIB for name, size in terms.items()})


@lru_cache(maxsize=1024)
def _simulated_bytes(model: LanguageModel, job: FineTune, state_bytes: float, scratch_bytes: float) -> float:
    """What the allocator holds after two steps, beyond the weights and the optimizer's state."""
    parameters, traced = parameters_of(model, job), trace(model, job)
    pool = Pool()

    def take_like_trained(total_bytes: float) -> list[int]:
        each = total_bytes / parameters.trainable_parameters
        sizes = [(round(size * each), count) for size, count in parameters.trained.items()]
        return [pool.take(size) for size, count in sizes if size > SMALL for _ in range(min(count, _MOST_ALIKE))]

    outliving = run_pass(pool, traced.numbers, traced.requests)
    state = [*take_like_trained(state_bytes / 2), *take_like_trained(state_bytes / 2)]
    for block in (*take_like_trained(scratch_bytes), *outliving):
        pool.release(block)
    run_pass(pool, traced.numbers, traced.requests)
    take_like_trained(scratch_bytes)
    return pool.reserved_bytes - sum(map(Pool.size_of, state))


def context_terms(job: FineTune, gpu: GpuSpec) -> dict[str, float]:
    return {"base": 1.0, "size of the card": size_share(gpu), "several GPUs": float(job.n_gpus > 1)}


def overheads_mib(demand: Demand, job: FineTune, gpu: GpuSpec, fitted: dict[str, Any]) -> tuple[float, float]:
    """The allocator's reserve and the CUDA context, on top of the tensors."""
    terms = {} if gpu.is_mac else context_terms(job, gpu)
    context = sum(fitted["context_mib"][term] * amount for term, amount in terms.items())
    return allocator_reserve_mib(demand.reserve_terms_mib, demand.tensors_mib, context, gpu, fitted), context
