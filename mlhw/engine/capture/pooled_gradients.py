"""Skip the zeros that max-pooling leaves in a convolution's gradient. The kernel is in pooled_gradients.c."""

import ctypes
from collections.abc import Iterator
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mlhw.engine.capture.c_code import native
from mlhw.engine.capture.kernels import examples, fastest, sizes_of
from mlhw.engine.capture.tape import Call, Convolution, Tape, Value, aten
from mlhw.engine.devices import Backend
from mlhw.engine.measuring import Memo

_SOURCE = Path(__file__).with_suffix(".c")
_MAX_BLOCK = 32


class PooledGradients:
    """The input's, weight's and bias's gradients of a dense, undilated convolution, from the pooled gradient."""

    def __init__(self, source: Value, weight: Value, pooled: Value, stride: list[int], padding: list[int]) -> None:
        self.__name__ = "pooled_gradients"
        sizes = native.convolution_sizes(source.shape, weight.shape, stride, padding)
        sizes["PLACES"] = prod(pooled.shape[2:])
        sizes["BLOCK"] = max(block for block in range(1, _MAX_BLOCK + 1) if sizes["C"] % block == 0)
        self._kernel = native.library(_SOURCE, sizes).pooled_gradients
        count, address = ctypes.c_int64, ctypes.c_void_p
        self._kernel.argtypes = [count, count, address, count, count, *[address] * 7]
        self._shapes = (pooled.shape, pooled.shape, source.shape, weight.shape)

    def __call__(
        self, gradient: Tensor, pooled: Tensor | None, maxima: Tensor, source: Tensor, weight: Tensor, for_input: bool
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        """Compute the three gradients. `pooled` is the output of a ReLU after the pooling, if there is one."""
        if (gradient.shape, maxima.shape, source.shape, weight.shape) != self._shapes:
            raise RuntimeError("this kernel was compiled for other sizes")
        if gradient.is_contiguous():  # it came back through a flatten with its channels first, and needs no copy
            values, channel_stride, place_stride = gradient.view(-1), prod(gradient.shape[2:]), 1
        else:
            values, channel_stride, place_stride = gradient, 1, gradient.shape[1]
        of_input = torch.empty_like(source, memory_format=torch.channels_last) if for_input else None
        of_weight = torch.empty_like(weight, memory_format=torch.channels_last)
        results = of_input, of_weight, weight.new_empty(weight.shape[0])
        inputs = values, channel_stride, place_stride, pooled, maxima, source, weight
        native.run(self._kernel, source.shape[0], *inputs, *results)
        return results


class _Chain(NamedTuple):
    """The backward calls of a ReLU (perhaps), a max-pooling and a convolution, each feeding only the next."""

    mask: Call | None
    unpool: Call
    convolution: Call

    @property
    def arguments(self) -> tuple[Any, ...]:
        """The arguments of `PooledGradients.__call__`."""
        gradient, pooled = self.mask.args[:2] if self.mask else (self.unpool.args[0], None)
        return gradient, pooled, self.unpool.args[-1], *self.convolution.args[1:3], self.convolution.args[-1][0]


def skip_zeros(tape: Tape, backend: Backend) -> int:
    """Use the kernel wherever it measures faster, and return in how many places. Raises `NoCompilerError`."""
    memo = Memo(backend, "pooled gradients", _SOURCE.read_text())
    changed = 0
    for chain in list(_chains(tape)):
        _, source, weight, _, stride, padding, *_ = chain.convolution.args
        build = partial(PooledGradients, source, weight, chain.unpool.args[0], stride, padding)
        sizes = sizes_of([*chain.arguments, stride, padding])
        if memo.recall(sizes, lambda: _is_faster(build(), chain, backend)):  # noqa: B023
            tape.replace(chain.convolution, Call(build(), chain.arguments, result=chain.convolution.result))
            tape.remove([chain.mask, chain.unpool])
            changed += 1
    return changed


def _chains(tape: Tape) -> Iterator[_Chain]:
    read_by, made_by = tape.readers(), tape.makers()

    def sole_source(call: Call, function: object) -> Call | None:
        maker = made_by.get(call.args[0])
        return maker if maker and maker.function is function and read_by[call.args[0]] == [call] else None

    for call in tape.kernel_calls():
        if call.function is not aten.convolution_backward.default or not native.suits(Convolution.of(call)):
            continue
        _, for_weight, _ = call.args[-1]
        if for_weight and (unpool := sole_source(call, aten.max_pool2d_with_indices_backward.default)):
            mask = sole_source(unpool, aten.threshold_backward.default)
            chain = _Chain(mask if mask and mask.args[2] == 0 else None, unpool, call)
            if not tape.writes_between(chain.mask or unpool, call):
                yield chain


def _is_faster(kernel: PooledGradients, chain: _Chain, backend: Backend) -> bool:
    gradient, pooled, _, source, weight, for_input = chain.arguments
    gradient, pooled, source, weight, unpooled = examples([gradient, pooled, source, weight, chain.unpool.args[1]])
    window = chain.unpool.args[2:-1]
    _, maxima = aten.max_pool2d_with_indices(unpooled, *window)

    def dense(*_: object) -> object:
        masked = gradient if pooled is None else aten.threshold_backward(gradient, pooled, 0)
        spread = aten.max_pool2d_with_indices_backward(masked, unpooled, *window, maxima)
        gradients = aten.convolution_backward(spread, source, weight, *chain.convolution.args[3:])
        return [found if wanted else None for found, wanted in zip(gradients, chain.convolution.args[-1], strict=True)]

    arguments = [gradient, pooled, maxima, source, weight, for_input]
    return fastest(dense, {"sparse": kernel}, arguments, backend) == "sparse"
