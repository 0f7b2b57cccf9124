"""Equivalent kernels for a tape's heavy calls. Which is fastest depends on the CPU and the shapes, so each is timed."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any

import torch

from mlhw.engine.capture import products, taps
from mlhw.engine.capture.c_code import block_products
from mlhw.engine.capture.tape import Call, Convolution, Tape, Value, aten
from mlhw.engine.devices import Backend
from mlhw.engine.measuring import Memo, fastest_times, winner

Kernel = Callable[..., Any]
_SMALL_MAP_PLACES = 16  # in the output of one image
_BUDGET_S = 0.04


def bias_gradient_apart(gradient: torch.Tensor, *args: Any) -> tuple[torch.Tensor, ...]:
    """A convolution's backward call, with the bias's gradient taken by a plain sum."""
    *same, (for_input, for_weight, _) = args
    of_input, of_weight, _ = aten.convolution_backward.default(gradient, *same, [for_input, for_weight, False])
    return of_input, of_weight, gradient.sum([0, *range(2, gradient.dim())])


def _alternatives(call: Call) -> list[Kernel]:
    if call.kwargs:
        return []
    if call.function in (aten.mm.default, aten.addmm.default, aten.bmm.default):
        left, right = call.args[-2:]
        return _for_product(call) if prod(left.shape) * right.shape[-1] >= products.WORTH_TIMING else []
    if call.function in (aten.convolution.default, aten.convolution_backward.default):
        return _for_convolution(call)
    return []


def _for_product(call: Call) -> list[Kernel]:
    left, right = call.args[-2:]
    in_c = left.dtype == torch.float32 and block_products.is_available()
    if call.function is aten.addmm.default:
        if call.args[0].shape != right.shape[1:]:
            return []
        return [products.onednn_addmm, block_products.own_addmm] if in_c else [products.onednn_addmm]
    kernels: list[Kernel] = [block_products.own_mm] if in_c else []
    if call.function is aten.mm.default:
        kernels.append(products.onednn_mm)
        if left.strides[0] == 1 and right.strides[1] == 1:
            kernels += [products.onednn_mm_transposed, products.mm_as_convolution]
    return kernels


def _for_convolution(call: Call) -> list[Kernel]:
    convolution, is_forward = Convolution.of(call), call.function is aten.convolution.default
    kernels: list[Kernel] = []
    if not is_forward and call.args[-1][-1]:
        kernels.append(bias_gradient_apart)
    if convolution.is_plain_2d and convolution.multiplications >= products.WORTH_TIMING:
        if prod(convolution.output.shape[2:]) <= _SMALL_MAP_PLACES:
            kernels.append(products.convolution_by_matrices if is_forward else products.gradients_by_matrices)
        if taps.suits(convolution) and block_products.is_available():
            kernels.append(taps.convolution_by_taps if is_forward else taps.gradients_by_taps)
    return kernels


def pick_kernels(tape: Tape, backend: Backend) -> int:
    """Swap in each kernel that is clearly faster, and return how many calls changed."""
    memo = Memo(backend, "kernels", block_products.SOURCE.read_text())
    changed = 0
    for call in tape.kernel_calls():
        if others := {kernel.__name__: kernel for kernel in _alternatives(call)}:
            shapes = [(arg.shape, arg.strides, arg.dtype) if isinstance(arg, Value) else arg for arg in call.args]
            best = memo.recall(f"{call.function} {shapes} {list(others)}", partial(_time_call, call, others, backend))
            if best in others:
                call.function = others[best]
                changed += 1
    return changed


def _time_call(call: Call, others: dict[str, Kernel], backend: Backend) -> str:
    return fastest(call.function, others, examples(call.args), backend)


def fastest(usual: Kernel, others: Mapping[str, Kernel], args: list[Any], backend: Backend, credit: float = 0) -> str:
    """The name of the kernel that agrees with the usual one and is clearly faster, or else "torch".

    `credit` is a share of its time that another kernel is forgiven, for a gain that timing it alone cannot show.
    """
    candidates = {"torch": partial(usual, *args)}
    expected = candidates["torch"]()
    for name, kernel in others.items():
        with suppress(RuntimeError, AttributeError):  # this build of torch, or this CPU, lacks it
            if _agrees(kernel(*args), expected):
                candidates[name] = partial(kernel, *args)
    times = fastest_times(candidates, backend, _BUDGET_S, max_rounds=12)
    return winner({name: seconds * (1 - credit) if name in others else seconds for name, seconds in times.items()})


def sizes_of(arguments: Iterable[Any]) -> str:
    """The arguments of a recorded call with each `Value` as its shape, as the key to a timing."""
    return str([argument.shape if isinstance(argument, Value) else argument for argument in arguments])


def examples(arguments: Iterable[Any]) -> list[Any]:
    """The arguments of a recorded call, with a random tensor of the same layout in place of each `Value`."""
    return [_example(argument) if isinstance(argument, Value) else argument for argument in arguments]


def _example(value: Value) -> torch.Tensor:
    span = 1 + sum((size - 1) * stride for size, stride in zip(value.shape, value.strides, strict=True))
    return torch.empty(span, dtype=value.dtype).uniform_(-1, 1).as_strided(value.shape, value.strides)


def _agrees(found: Any, expected: Any) -> bool:
    """Whether two results have the same values, up to rounding, and the same layout, which later views rely on."""
    if isinstance(expected, tuple | list):
        return all(map(_agrees, found, expected))
    if expected is None or found is None:  # a gradient that was not asked for, which torch may return anyway
        return True
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if any(size > 1 and found.stride(dim) != expected.stride(dim) for dim, size in enumerate(found.shape)):
        return False
    tolerance = 1e-4 if expected.dtype == torch.float32 else 2e-2
    return bool((found - expected).float().norm() <= tolerance * expected.float().norm())
