"""The time of a fine-tune's step: its kernels at a GPU's peak rates, in terms that each get fitted factors."""

from collections import defaultdict
from functools import lru_cache
from math import log
from typing import NamedTuple

import numpy as np

from mlhw.predictor import optimizers
from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.coefficients import with_factors
from mlhw.predictor.language.finetune.memory import gathers_weights, held_by
from mlhw.predictor.language.finetune.stacks import stack_of
from mlhw.predictor.language.finetune.step import parameters_of, trace
from mlhw.predictor.language.finetune.tape import HALF
from mlhw.predictor.language.jobs import FineTune, shard_share
from mlhw.predictor.rates import architecture_of, rates_of
from mlhw.predictor.timing.gpu_step import link_of
from mlhw.predictor.timing.one_gpu import OVERLAP_POWER
from mlhw.predictor.timing.roofline import CALL_S, Floats, allows_all_tf32
from mlhw.predictor.timing.step import Bound, Seconds, overlapped_s
from mlhw.workloads.language.shape import LanguageModel

# Each term's resource, and the share of the peak rate from which its fit starts.
TERMS: dict[str, tuple[Bound, float]] = {
    "16-bit products": ("compute", 0.9),
    "float32 products": ("compute", 0.7),
    "16-bit attention": ("compute", 0.55),
    "float32 attention": ("compute", 0.35),
    "thin products": ("bandwidth", 0.6),
    "elementwise": ("bandwidth", 0.75),
    "softmax": ("bandwidth", 0.55),
    "dequantising": ("bandwidth", 0.5),
    "host": ("launch", 0.6),
    "gathering": ("launch", 1),
    "exchange": ("communication", 0.7),
    "offloading": ("communication", 0.7),
    "update on the CPU": ("communication", 0.5),
}
_MEMORY_TERMS = {"elementwise": "elementwise", "softmax": "softmax", "dequantise": "dequantising"}
# Nominal rates in one direction, in bytes a second. Through the host, every byte crosses the bus twice.
_LINK_BYTES_PER_S = {"nvlink": 300e9, "pcie 4": 25e9, "pcie 3": 12e9, "pcie 4 through the host": 12e9}
_CACHE_SAVING = 0.75  # of a kernel's time, where its tensors are far smaller than the L2 cache
_BOARD_W = 30  # of the rated power, which the memory and the board take before the cores get any
_MOVING_POWER = 1.3  # a p-norm: exchanges and offloading overlap only a little with the computation
_GATHERING_S = 1e-3  # of the host's time, to fetch one layer's weights and to free them again
_RAM_BYTES_PER_S = 100e9


class _Work(NamedTuple):
    """All of a step's kernels, a row each."""

    term: Floats
    calls: Floats
    moved_bytes: Floats
    flops: Floats
    is_half: Floats
    exchanged_bytes: float
    offloaded_bytes: float
    host_update_bytes: float


@lru_cache(maxsize=1024)
def _work_of(model: LanguageModel, job: FineTune) -> _Work:
    parameters, traced, held = parameters_of(model, job), trace(model, job), held_by(model, job)
    names = list(TERMS)
    rows = []
    for kernel, calls in traced.kernels.items():
        precision = "16-bit" if kernel.width == HALF else "float32"
        by_kind = {"matmul": f"{precision} products", "attention": f"{precision} attention"}
        term = (by_kind | _MEMORY_TERMS).get(kernel.kind, "thin products")
        rows.append((names.index(term), calls * job.parts, kernel.moved_bytes, kernel.flops, kernel.width == HALF))
    is_fused = job.fused_optimizer or parameters.stack.fused_optimizer
    update = optimizers.update_of(job.optimizer, parameters.trained_width, fused=is_fused)
    update_bytes = update.element_bytes * parameters.trainable_parameters
    on_host = job.offload == "params+optimizer"
    if not on_host:
        launches = max(1, update.kernels * (sum(parameters.trained.values()) if update.one_by_one else 1))
        share = shard_share(job)
        rows.append((names.index("elementwise"), launches, update_bytes * share / launches, 0, False))

    others = (job.n_gpus - 1) / job.n_gpus
    passes = 2 * job.parts  # a layer's weights are fetched for its forward pass, and again for its backward one
    if job.sharding == "zero3":
        exchanged = others * (passes * parameters.weights_bytes + job.parts * parameters.trained_bytes)
    else:
        exchanged = 2 * others * parameters.trained_bytes
    offloaded = 2 * job.parts * traced.offloaded_bytes
    if gathers_weights(job) and not held.weights:
        own_share = 1 / job.n_gpus if job.sharding == "zero3" else 1
        offloaded += own_share * (
            passes * parameters.weights_bytes + (job.parts * parameters.trained_bytes if on_host else 0)
        )
    term, calls, moved, flops, is_half = np.array(rows, dtype=float).T
    return _Work(term, calls, moved, flops, is_half, exchanged, offloaded, update_bytes if on_host else 0)


def ideal_seconds(model: LanguageModel, job: FineTune, gpu: GpuSpec, paged_out_bytes: float = 0) -> Floats:
    """The seconds of each of `TERMS` at the peak rates. `paged_out_bytes` of state go to RAM and back in each step."""
    work, rates, link = _work_of(model, job), rates_of(gpu), link_of(gpu)
    emulated = job.precision.endswith("bf16") and not gpu.has_bf16
    half_flops = rates.vector_flops / 2 if emulated else rates.half_tensor_flops or rates.half_vector_flops
    float_flops = (allows_all_tf32(job) and rates.tf32_flops) or rates.vector_flops
    uncached_bytes = work.moved_bytes * (1 - _CACHE_SAVING * rates.l2_bytes / (rates.l2_bytes + work.moved_bytes))
    # A roofline with a rounded corner: arithmetic and memory overlap, so the larger takes most of the time.
    each_s = np.hypot(work.flops / np.where(work.is_half, half_flops, float_flops), uncached_bytes / rates.bytes_per_s)
    seconds = np.bincount(work.term.astype(int), each_s * work.calls, len(TERMS))
    seconds[-5:] = (
        work.calls.sum() * CALL_S,
        2 * job.parts * model.layers * _GATHERING_S if gathers_weights(job) else 0,
        work.exchanged_bytes / _LINK_BYTES_PER_S[link],
        (work.offloaded_bytes + 2 * paged_out_bytes) / _LINK_BYTES_PER_S["pcie 3" if link == "pcie 3" else "pcie 4"],
        work.host_update_bytes / _RAM_BYTES_PER_S,
    )
    ideal: Floats = seconds / [share for _, share in TERMS.values()]
    return ideal


def traits_of(job: FineTune, gpu: GpuSpec) -> dict[str, float]:
    """How strongly each set of fitted factors applies."""
    rates = rates_of(gpu)
    traits = {"all": 1.0, f"lineage {architecture_of(gpu)[0]}": 1.0, f"stack {stack_of(job.framework).kind}": 1.0}
    if rates.half_tensor_flops and gpu.tdp_w and not gpu.mobile:
        # Tensor cores that are fast for their watts cannot hold their clock. A GeForce is near 0.35 TFLOPS a watt.
        traits["tensor rate for its power"] = max(
            0.0, log(rates.half_tensor_flops / 1e12 / max(10, gpu.tdp_w - _BOARD_W) / 0.35)
        )
    if not gpu.has_bf16 and not gpu.is_mac:
        traits["no FlashAttention"] = 1.0  # it starts at the same generation of cards
    if job.compile:
        traits["compiled"] = 1.0
    if job.n_gpus > 1:
        traits[f"link {link_of(gpu)}"] = 1.0
    return traits


def fitted_seconds(
    ideal_s: Floats, traits: dict[str, float], log_factors: dict[str, dict[str, float]]
) -> dict[Bound, float]:
    """The seconds that each resource takes."""
    spent: dict[Bound, float] = defaultdict(float)
    for term, seconds in with_factors(dict(zip(TERMS, ideal_s.tolist(), strict=True)), traits, log_factors).items():
        resource, _ = TERMS[term]
        spent[resource] += seconds
    return spent


def step_s(device_s: Seconds, host_s: Seconds, moving_s: Seconds) -> Seconds:
    """A step's time. The host queues kernels while the device runs earlier ones, and data moves partly meanwhile."""
    return overlapped_s(overlapped_s(device_s, host_s, OVERLAP_POWER), moving_s, _MOVING_POWER)
