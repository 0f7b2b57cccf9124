"""Simulate a job's allocations under the rules of PyTorch's CUDA caching allocator.

The allocator never gives memory back unless the card is full, so what nvidia-smi shows is the sum
of every segment that it ever asked for. The sizes are those of c10/core/AllocatorConfig.h.
"""

from bisect import bisect_left, insort
from math import ceil

import numpy as np

from mlhw.predictor.job import Job
from mlhw.predictor.memory.footprint import MIB
from mlhw.predictor.memory.timeline import Timeline, keeps_gradients, live_peak_bytes, needs_optimizer_scratch, timeline
from mlhw.predictor.optimizers import OPTIMIZER_STATES, state_block_bytes
from mlhw.predictor.profiles import WORKSPACE, ModelProfile
from mlhw.predictor.weights import frozen_bytes, optimizer_bytes, trainable_width

SMALL = MIB  # up to this, tensors share 2 MiB segments with hardly any waste
_SHARED_BELOW = 10 * MIB
_SHARED_SEGMENT = 20 * MIB
_ROUNDING = 2 * MIB
_WORKSPACE_SHARE = 0.5  # cuDNN copies the feature maps for some of its algorithms, and not for others
# A block is one integer, its size above its address, so blocks sort by size and then by address. A step makes tens of
# thousands, and as objects they would keep the garbage collector busy.
_ADDRESS_BITS = 128
_TOP = (1 << _ADDRESS_BITS) - 1


class Pool:
    """The pool of large blocks: best fit, split on use, merged with free neighbours on release."""

    def __init__(self) -> None:
        self.reserved_bytes = 0
        self._lowest = _TOP
        self._free: list[int] = []
        self._end_of_free: dict[int, int] = {}
        self._start_of_free: dict[int, int] = {}

    def take(self, size: int) -> int:
        """A block of at least this size, from the free list or else from a new segment."""
        index = bisect_left(self._free, size << _ADDRESS_BITS)
        if index < len(self._free):
            start = self._free.pop(index) & _TOP
            end = self._end_of_free.pop(start)
            del self._start_of_free[end]
        else:
            segment = _SHARED_SEGMENT if size < _SHARED_BELOW else ceil(size / _ROUNDING) * _ROUNDING
            self.reserved_bytes += segment
            # The driver hands out addresses from the top down. The gap keeps segments from merging.
            end = self._lowest - 1
            start = self._lowest = end - segment
        if end - start - size <= SMALL:
            return (end - start) << _ADDRESS_BITS | start
        self._list(start + size, end)
        return size << _ADDRESS_BITS | start

    @staticmethod
    def size_of(block: int) -> int:
        return block >> _ADDRESS_BITS

    def release(self, block: int) -> None:
        start = block & _TOP
        end = start + (block >> _ADDRESS_BITS)
        if end in self._end_of_free:
            end = self._unlist(end)
        if start in self._start_of_free:
            start = self._start_of_free[start]
            self._unlist(start)
        self._list(start, end)

    def _list(self, start: int, end: int) -> None:
        self._end_of_free[start] = end
        self._start_of_free[end] = start
        insort(self._free, (end - start) << _ADDRESS_BITS | start)

    def _unlist(self, start: int) -> int:
        """Take a block off the free list, and return its end."""
        end = self._end_of_free.pop(start)
        del self._start_of_free[end]
        del self._free[bisect_left(self._free, (end - start) << _ADDRESS_BITS | start)]
        return end


def reserved_bytes(profile: ModelProfile, job: Job) -> float:
    """What the allocator holds after two steps."""
    line = timeline(profile, job)
    size = np.ceil(line.size_bytes * np.where(line.role == WORKSPACE, _WORKSPACE_SHARE, 1) / 512) * 512
    width = trainable_width(profile, job)
    large_weights = [n * width for n, count in profile.parameter_sizes if n * width > SMALL for _ in range(count)]
    copies = 2 if keeps_gradients(job) else 1
    blocks = [state_block_bytes(job.optimizer, n, width) for n, count in profile.parameter_sizes for _ in range(count)]
    states = OPTIMIZER_STATES[job.optimizer] if job.training else 0
    large_states = [request for request in blocks if request > SMALL] * states
    pool = Pool()

    def take_like_weights(n_copies: int) -> list[int]:
        return [pool.take(request) for _ in range(n_copies) for request in large_weights]

    tensors, requests = _events(line._replace(size_bytes=size))
    scratch_copies = 1 if needs_optimizer_scratch(job) else 0
    take_like_weights(copies)
    outliving = run_pass(pool, tensors, requests)
    for request in large_states:  # the optimizer makes its state in the first update
        pool.take(request)
    for block in (*take_like_weights(scratch_copies), *outliving):
        pool.release(block)
    run_pass(pool, tensors, requests)
    take_like_weights(scratch_copies)

    small = live_peak_bytes(line._replace(size_bytes=np.where(size <= SMALL, size, 0)))
    small += (profile.trainable_parameters * width - sum(large_weights)) * copies
    small += optimizer_bytes(profile, job) - sum(large_states)  # with any paged state, which is in no pool
    return pool.reserved_bytes + small + frozen_bytes(profile, job) + profile.buffer_bytes


def run_pass(pool: Pool, tensors: list[int], requests: list[int]) -> list[int]:
    """Take and release the blocks of one pass, and return those that outlive it."""
    held: dict[int, int] = {}
    for tensor, request in zip(tensors, requests, strict=True):
        if request:
            held[tensor] = pool.take(request)
        else:
            pool.release(held.pop(tensor))
    return list(held.values())


def _events(line: Timeline) -> tuple[list[int], list[int]]:
    """Tensors and their bytes in order of time, with 0 bytes for a release. What outlives the pass is not released."""
    large = np.flatnonzero(line.size_bytes > SMALL)
    released = large[line.freed[large] < line.freed.max()]
    order = np.argsort(np.concatenate([line.freed[released], line.born[large]]), kind="stable")
    tensors = np.concatenate([released, large])[order].tolist()
    requests = np.concatenate([np.zeros(len(released)), line.size_bytes[large]])[order].tolist()
    return tensors, list(map(int, requests))
