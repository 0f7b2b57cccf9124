"""When each tensor of a job's step lives, worked out from a traced pass."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlhw.predictor.job import Job
from mlhw.predictor.optimizers import holds_scratch_copy, scratch_bytes
from mlhw.predictor.profiles import ACTIVATION, GRADIENT, WORKSPACE, Ints, ModelProfile, Pass
from mlhw.predictor.weights import (
    adds_checkpointing,
    casts_weights,
    frozen_bytes,
    mean_width,
    optimizer_bytes,
    trainable_bytes,
)


class Timeline(NamedTuple):
    """One forward and backward pass. A tensor lives from `born` up to, but not at, `freed`."""

    size_bytes: NDArray[np.float64]
    born: Ints
    freed: Ints
    role: Ints


class TensorBytes(NamedTuple):
    weights: float
    gradients: float
    optimizer: float
    # What the peak adds to the other three, so activations that are gone when gradients arrive count once.
    activations: float


def keeps_gradients(job: Job) -> bool:
    """Whether gradients exist during the forward pass. Before torch 2, zero_grad() did not free them."""
    return job.training and (job.parts > 1 or job.torch_release < (2, 0))


def needs_optimizer_scratch(job: Job) -> bool:
    """Whether the update holds a copy of the weights' size: Adam's foreach form, the default since torch 2, does."""
    return job.training and holds_scratch_copy(job.optimizer, foreach=_is_foreach(job))


def _is_foreach(job: Job) -> bool:
    return job.torch_release >= (2, 0) and not job.fused_optimizer


def timeline(profile: ModelProfile, job: Job) -> Timeline:
    traced = profile.pass_for(job.variant)
    tensors = traced.tensors
    size = tensors.size_bytes * float(job.part_size) ** tensors.batch_power
    if casts_weights(profile, job):
        size = np.where(tensors.is_float32, size / 2, size)
    freed, role = tensors.freed, tensors.role
    if keeps_gradients(job):
        # A new gradient is added into the kept one, and is gone at once.
        freed = np.where(role == GRADIENT, tensors.born + 2, freed)
        role = np.where(role == GRADIENT, ACTIVATION, role)
    line = Timeline(size, tensors.born, freed, role)
    return _checkpointed(line, traced) if adds_checkpointing(profile, job) else line


@lru_cache(maxsize=4096)
def tensor_bytes(profile: ModelProfile, job: Job) -> TensorBytes:
    """The most that the step's tensors take at one time, by kind."""
    weights = trainable_bytes(profile, job) + frozen_bytes(profile, job) + profile.buffer_bytes
    gradients = trainable_bytes(profile, job) if job.training else 0
    in_pass = live_peak_bytes(timeline(profile, job)) + (gradients if keeps_gradients(job) else 0)
    at_update = gradients
    if job.training:
        width = mean_width(profile, job)
        at_update += scratch_bytes(job.optimizer, profile.parameter_sizes, width, foreach=_is_foreach(job))
    return TensorBytes(weights, gradients, optimizer_bytes(profile, job), max(in_pass, at_update) - gradients)


def live_peak_bytes(line: Timeline) -> float:
    """The most that its tensors take at one time, without convolutions' scratch memory."""
    size = np.where(line.role == WORKSPACE, 0, line.size_bytes)
    length = int(line.freed.max()) + 1
    change = np.bincount(line.born, size, length) - np.bincount(line.freed, size, length)
    return float(change.cumsum().max())


def _checkpointed(line: Timeline, traced: Pass) -> Timeline:
    """The timeline with checkpointing: what a segment saved is dropped, and made again when backward gets there."""
    last_use = traced.tensors.last_forward_use
    saved = (line.role == ACTIVATION) & (line.freed > traced.forward_end) & (line.freed < line.freed.max())
    freed = line.freed.copy()
    reborn = np.zeros_like(freed)
    for start, end in traced.checkpoint_segments():
        inside = saved & (line.born >= start) & (last_use < end) & (line.born < end)
        if inside.any():
            freed[inside] = last_use[inside] + 1
            reborn[inside] = line.freed[inside].min() - 1
            # The segment's inputs must wait for it, even those that backward itself has no use for.
            inputs = (line.born < start) & (last_use >= start) & (last_use < end)
            freed[inputs] = np.maximum(freed[inputs], line.freed[inside].max())
    again = reborn > 0
    return Timeline(
        np.concatenate([line.size_bytes, line.size_bytes[again]]),
        np.concatenate([line.born, reborn[again]]),
        np.concatenate([freed, line.freed[again]]),
        np.concatenate([line.role, line.role[again]]),
    )
