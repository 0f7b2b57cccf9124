"""Predict the time of one step on this machine's CPU, from the costs that were measured on it.

The factors here have no unit. They were fitted to the tuning list of benchmarks/cpu_prediction.py.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from math import log, prod
from operator import mul
from typing import NamedTuple

import numpy as np

from mlhw.predictor.cpu import tuned
from mlhw.predictor.cpu.loads import FLOAT_BYTES, Calls, Load, loads_of
from mlhw.predictor.host import sample_loading_s
from mlhw.predictor.job import Job, varied
from mlhw.predictor.memory.timeline import live_peak_bytes, tensor_bytes, timeline
from mlhw.predictor.operators import calls_in_a_step
from mlhw.predictor.optimizers import update_of
from mlhw.predictor.profiles import WORKSPACE, CpuRates, ModelProfile
from mlhw.predictor.timing.step import Bound, StepPrediction, with_loader
from mlhw.time_range import TimeRange

# A kernel waits longer for memory than a plain stream of its bytes would, since it also fills buffers of its own.
_WAITING = 1.8
_IN_PLACE_WAITING = 0.55  # the optimizer writes only what it has just read
# Multiples of a tiny network's time for an operator: in a real model, and with no Python or autograd around it.
_EAGER_CALL, _BARE_CALL = 1.8, 0.07
_HANDED_BACK = 0.65  # of the memory that a plain step frees, the share that malloc returns to the system
_SERIAL_PAGING = 0.25  # of the time to map, fill and unmap pages, the share that more threads do not shorten
_ALWAYS_MAPPED_BYTES = 32 * 2**20  # glibc's malloc keeps no block this large
_KEPT_BYTES = 2**17  # and it keeps any smaller one
_LOW, _HIGH = 0.75, 1.5  # they hold 80% of the tuning list's steps
_BUSY_DOUBT = 2.0  # our judgement
BUSY_NOTE = "This CPU was busy when it was probed. The time is a rougher estimate, for when it is free."
FLOAT32_NOTE = "The CPU's time is for float32."


class _Spent(NamedTuple):
    """Seconds, by what bounds them."""

    compute: float = 0
    bandwidth: float = 0
    launch: float = 0

    def times(self, count: float) -> "_Spent":
        return _Spent(self.compute * count, self.bandwidth * count, self.launch * count)


def _total(parts: Iterable[_Spent]) -> _Spent:
    return _Spent(*map(sum, zip(*parts, strict=True)))


def best_cpu_step(profile: ModelProfile, job: Job, rates: CpuRates) -> StepPrediction:
    """The step in the faster layout, where the job leaves that open."""
    layouts = ("nchw", "nhwc") if job.memory_format == "auto" else (job.memory_format,)
    steps = (predict_cpu_step(profile, varied(job, memory_format=layout), rates) for layout in layouts)
    return min(steps, key=lambda step: step.step_ms)


def predict_cpu_step(profile: ModelProfile, job: Job, rates: CpuRates) -> StepPrediction:
    """The step in float32. Whether half precision helps a CPU depends on its instructions, which are not timed."""
    notes: tuple[str, ...] = () if job.precision in ("fp32", "tf32") else (FLOAT32_NOTE,)
    job = _as_a_cpu_runs_it(profile, job)
    parts = [*_passes(profile, job, rates), _update(profile, job, rates)]
    # Only mlhw's tuned loop fuses the optimizer of a named model, and it also has malloc keep what is freed.
    if profile.script or not job.fused_optimizer:
        byte_s = rates.fresh_byte_s * (_SERIAL_PAGING + (1 - _SERIAL_PAGING) / rates.threads)
        parts.append(_Spent(bandwidth=_fresh_bytes(profile, job) * byte_s))
    elif profile.is_picture and not job.textbook_loader:
        values = prod(profile.input_shape) * job.batch_size
        converting = Load("transpose", 4 * FLOAT_BYTES * values)  # from bytes, and then normalised
        parts.append(_Spent(bandwidth=_kernel_s(converting, rates)))
    total = _total(parts)
    spent: dict[Bound, float] = {"compute": total.compute, "bandwidth": total.bandwidth, "launch": total.launch}
    step_s, bound = sum(total), max(spent, key=lambda bound: spent[bound])
    if job.textbook_loader:
        sample_s = sample_loading_s(profile, rates.loader_row_s, rates.loader_image_s, rates.loader_value_s)
        step_s, bound = with_loader(step_s, bound, sample_s, job)
    doubt = 1.0
    if rates.disturbed:
        doubt = _BUSY_DOUBT
        notes += (BUSY_NOTE,)
    time = TimeRange(step_s, step_s * _LOW / doubt, step_s * _HIGH * doubt)
    own_kernels = bool(_chains_in_c(profile, job, rates) or _idle_weights(profile, job, rates))
    own_kernels = own_kernels or _is_joined(profile, job, rates)
    return StepPrediction(time, bound, job.batch_size, notes, replayed=job.may_replay, own_kernels=own_kernels)


def _is_channels_last(profile: ModelProfile, job: Job) -> bool:
    return job.memory_format == "nhwc" and len(profile.input_shape) == 3


def _builds_c(job: Job, rates: CpuRates) -> bool:
    return job.may_replay and rates.has_compiler


def _chains_in_c(profile: ModelProfile, job: Job, rates: CpuRates) -> list[tuned.PooledConvolution]:
    """The convolutions that a replay runs in its C kernels, with their pooling."""
    if _builds_c(job, rates) and _is_channels_last(profile, job):
        return list(tuned.pooled_convolutions(profile.pass_for(job.variant).ops, job.part_size))
    return []


def _idle_weights(profile: ModelProfile, job: Job, rates: CpuRates) -> int:
    if _builds_c(job, rates) and _is_channels_last(profile, job) and job.parts == 1:
        return tuned.idle_weights(profile.pass_for(job.variant).ops, job.part_size)
    return 0


def _is_joined(profile: ModelProfile, job: Job, rates: CpuRates) -> bool:
    if not _builds_c(job, rates):
        return False
    loads = partial(loads_of, batch=job.part_size, vector_floats=1, channels_last=False)
    counted = calls_in_a_step(profile, job)
    return tuned.is_joined([(load, each * count) for op, count in counted for load, each in loads(op)])


@lru_cache(maxsize=256)
def _as_a_cpu_runs_it(profile: ModelProfile, job: Job) -> Job:
    """The job in float32, and without the faster paths that its trace shows to be closed."""

    def calls(variant_of: Job, *names: str) -> int:
        return sum(op.calls for op in profile.pass_for(variant_of.variant).ops if op.name in names)

    job = varied(job, precision="fp32")
    if job.replay == "auto" and calls(job, "all", "any"):
        job = varied(job, replay="off")  # a model asks these to choose its path, and then it is not replayed
    eager = varied(job, attention="eager")
    if profile.has(eager.variant) and calls(eager, "native_dropout") > calls(job, "native_dropout"):
        return eager  # a CPU's fused attention has no dropout
    return job


def _passes(profile: ModelProfile, job: Job, rates: CpuRates) -> Iterator[_Spent]:
    """The time of each operator's calls in one step."""
    counted, batch = calls_in_a_step(profile, job), job.part_size
    replayed = job.may_replay
    channels_last, is_joined = _is_channels_last(profile, job), _is_joined(profile, job, rates)
    has_onednn = replayed and tuned.ONEDNN in rates.costs_s
    chains = _chains_in_c(profile, job, rates)
    waiting_s = _WAITING * _uncached_s(sum(tensor_bytes(profile, job)), rates)
    bare_call_s = rates.call_s * _BARE_CALL

    def priced(calls: Calls) -> _Spent:
        compute = bandwidth = launch = 0.0
        for load, count in calls:
            if is_joined and (joined := tuned.as_joined(load)):
                shared_s = _kernel_s(joined, rates) - rates.costs_s[joined.kind][0]
                compute += count * shared_s * rates.threads  # one thread does it all
                continue
            seconds = _kernel_s(load, rates)
            if has_onednn and (other := tuned.as_onednn(load)):
                seconds = min(seconds, _kernel_s(other, rates))
            call_s = min(seconds, rates.costs_s[load.kind][0])
            working_s = count * (seconds - call_s)
            compute += working_s if load.flops else 0
            bandwidth += count * load.moved_bytes * waiting_s + (0 if load.flops else working_s)
            launch += count * (call_s + bare_call_s)
        return _Spent(compute, bandwidth, launch)

    for op, count in counted:
        usual = loads_of(op, batch, rates.vector_floats, channels_last=channels_last)
        spent = priced(usual)
        if has_onednn and channels_last and (matrices := tuned.as_matrices(op, batch)):
            spent = min(spent, priced(matrices), key=sum)
        if _builds_c(job, rates) and (own := tuned.as_own_products(op, batch, channels_last=channels_last)):
            spent = min(spent, priced(own), key=sum)
        for chain in chains:
            if (left := tuned.with_c_kernel(op, chain, batch, usual)) is not None:
                share = min(1, chain.pool.calls / op.calls)  # a like layer elsewhere need not be pooled
                spent = _total([priced(left).times(share), spent.times(1 - share)])
                break
        yield spent.times(count)
    if not replayed:
        yield _Spent(launch=sum(count for _, count in counted) * rates.call_s * _EAGER_CALL)


def _kernel_s(load: Load, rates: CpuRates) -> float:
    """The time of one call on tensors that are in the cache."""
    seconds: float = sum(map(mul, load.amounts, rates.costs_s[load.kind]))
    return seconds


def _streamed_s(in_use_bytes: float, rates: CpuRates) -> float:
    """The time to read or write a byte among that many."""
    return float(np.interp(log(1 + in_use_bytes), np.log(rates.streamed_bytes), rates.streamed_byte_s))


def _uncached_s(in_use_bytes: float, rates: CpuRates) -> float:
    """The part of `_streamed_s` that the probe's layers, which fit in the cache, did not pay."""
    return max(0.0, _streamed_s(in_use_bytes, rates) - rates.streamed_byte_s[0])


def _update(profile: ModelProfile, job: Job, rates: CpuRates) -> _Spent:
    """The optimizer's step, scaled from Adam's by its kernels and its bytes."""
    if not job.training:
        return _Spent()
    update, adam = (update_of(name, FLOAT_BYTES, fused=job.fused_optimizer) for name in (job.optimizer, "adam"))
    step_s, byte_s, _, _, tensor_s = rates.costs_s["fused_adam" if job.fused_optimizer else "adam"]
    if job.may_replay:
        step_s, tensor_s = rates.call_s, rates.call_s * _BARE_CALL
    updated = profile.trainable_parameters - _idle_weights(profile, job, rates)
    in_use_bytes = 4 * FLOAT_BYTES * updated  # with their gradients and two states
    if job.fused_optimizer:  # one pass, which computes while it waits
        traffic_s = adam.element_bytes * _IN_PLACE_WAITING * _streamed_s(in_use_bytes, rates)
        value_s = max(FLOAT_BYTES * byte_s, traffic_s)
    else:
        value_s = FLOAT_BYTES * byte_s + adam.element_bytes * _uncached_s(in_use_bytes, rates)
    return _Spent(
        bandwidth=updated * value_s * update.element_bytes / adam.element_bytes,
        launch=step_s + profile.trainable_tensors * tensor_s * update.kernels / adam.kernels,
    )


def _fresh_bytes(profile: ModelProfile, job: Job) -> float:
    """The memory that each step takes from the system anew, because malloc has handed the last one's back."""
    line = timeline(profile, job)
    size = np.where((line.role == WORKSPACE) | (line.size_bytes < _KEPT_BYTES), 0, line.size_bytes)
    mapped = size >= _ALWAYS_MAPPED_BYTES
    on_heap = live_peak_bytes(line._replace(size_bytes=np.where(mapped, 0, size)))
    fresh = (float(size[mapped].sum()) + on_heap * _HANDED_BACK) * job.parts
    if job.training and job.optimizer in ("adam", "adamw") and not job.fused_optimizer:
        for values, count in profile.parameter_sizes:  # the update makes two temporary copies of each weight
            if (each := FLOAT_BYTES * values) >= _KEPT_BYTES:
                fresh += 2 * each * count * (1 if each >= _ALWAYS_MAPPED_BYTES else _HANDED_BACK)
    return fresh
