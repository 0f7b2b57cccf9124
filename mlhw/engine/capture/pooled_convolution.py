"""Run a convolution and the 2×2 max-pooling after it as one kernel, which is in pooled_convolution.c."""

import ctypes
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from mlhw.engine.capture.c_code import native
from mlhw.engine.capture.kernels import examples, fastest, sizes_of
from mlhw.engine.capture.tape import Call, Convolution, Tape, Value, aten
from mlhw.engine.devices import Backend
from mlhw.engine.measuring import Memo

_SOURCE = Path(__file__).with_suffix(".c")
_CHANNEL_MULTIPLE = 16
_CACHE_CREDIT = 0.1  # the feature map that is never stored does not push the rest of the step out of the cache


class PooledConvolution:
    """The compiled kernel. A call returns the pooled values and their indices, as `max_pool2d_with_indices` does."""

    def __init__(self, source: Value, weight: Value, stride: list[int], padding: list[int], *, relu: bool) -> None:
        self.__name__ = "pooled_convolution"
        sizes = native.convolution_sizes(source.shape, weight.shape, stride, padding)
        tall, wide = sizes["OH"] // 2, sizes["OW"] // 2
        self._kernel = native.library(_SOURCE, {**sizes, "TALL": tall, "WIDE": wide, "RELU": relu}).pooled_convolution
        self._kernel.argtypes = [ctypes.c_int64] * 2 + [ctypes.c_void_p] * 5
        self._shapes = source.shape, weight.shape
        self._pooled_shape = source.shape[0], weight.shape[0], tall, wide

    def __call__(self, source: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        if (source.shape, weight.shape) != self._shapes:
            raise RuntimeError("this kernel was compiled for other sizes")
        pooled = torch.empty(self._pooled_shape, dtype=torch.float32, memory_format=torch.channels_last)
        maxima = torch.empty_like(pooled, dtype=torch.int64)
        native.run(self._kernel, source.shape[0], source, weight, bias, pooled, maxima)
        return pooled, maxima


class _Chain(NamedTuple):
    """The forward calls of a convolution, its max-pooling and perhaps a ReLU in place."""

    convolution: Call
    pool: Call
    relu: Call | None


def fuse_pooling(tape: Tape, backend: Backend) -> int:
    """Use the kernel wherever it measures faster, and return in how many places. Raises `NoCompilerError`."""
    memo = Memo(backend, "pooled convolution", _SOURCE.read_text())
    changed = 0
    for chain in list(_chains(tape)):
        sizes = sizes_of(chain.convolution.args)
        if memo.recall(sizes, partial(_is_faster, chain, backend)):
            tape.replace(chain.pool, Call(_kernel_for(chain), chain.convolution.args[:3], result=chain.pool.result))
            tape.remove([chain.convolution, chain.relu])
            changed += 1
    return changed


def _kernel_for(chain: _Chain) -> PooledConvolution:
    source, weight, _, stride, padding, *_ = chain.convolution.args
    return PooledConvolution(source, weight, stride, padding, relu=chain.relu is not None)


def _chains(tape: Tape) -> Iterator[_Chain]:
    """Convolutions whose output only the pooling reads, which is so once the backward pass skips its zeros."""
    read_by = tape.readers()
    for call in tape.kernel_calls():
        if call.function is not aten.convolution.default or len(read_by[call.result]) != 1:
            continue
        convolution, pool = Convolution.of(call), read_by[call.result][0]
        is_supported = native.suits(convolution) and convolution.weight.shape[0] % _CHANNEL_MULTIPLE == 0
        if is_supported and _is_two_by_two(pool) and not tape.writes_between(call, pool):
            users = read_by[pool.result[0]]
            yield _Chain(call, pool, users[0] if users and users[0].function is aten.relu_.default else None)


def _is_two_by_two(pool: Call) -> bool:
    if pool.function is not aten.max_pool2d_with_indices.default or pool.kwargs or len(pool.args) > 3:
        return False  # arguments past the stride are recorded only when they are not the defaults
    return all(set(sizes) <= {2} for sizes in pool.args[1:])


def _is_faster(chain: _Chain, backend: Backend) -> bool:
    kernel = _kernel_for(chain)

    def apart(*inputs: Tensor) -> Tensor:
        pooled: Tensor = chain.pool.function(aten.convolution(*inputs, *chain.convolution.args[3:]), [2, 2])[0]
        return pooled.relu_() if chain.relu else pooled

    inputs = examples(chain.convolution.args[:3])
    return fastest(apart, {"fused": lambda *inputs: kernel(*inputs)[0]}, inputs, backend, _CACHE_CREDIT) == "fused"
