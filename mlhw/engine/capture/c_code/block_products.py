"""Matrix products that read their factors where they lie, in any layout. The kernel is in block_products.c."""

import ctypes
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mlhw.engine.capture.c_code import native

SOURCE = Path(__file__).with_suffix(".c")
Sizes = tuple[int, ...]


class Term(NamedTuple):
    """One product, by where its blocks start in the left factor, the right factor and the result."""

    left: int
    right: int
    result: int


class Blocks(NamedTuple):
    """The sizes that all the products share: m×k times k×n, with the strides of a row and of a column."""

    m: int
    n: int
    k: int
    left_strides: Sizes
    right_strides: Sizes
    result_row: int


class _Plan(ctypes.Structure):
    _fields_ = (("sizes", ctypes.c_int64 * 10), ("terms", ctypes.c_void_p), ("scale", ctypes.c_float))


@cache
def kernel() -> Any:
    """The C function. Raises `NoCompilerError`."""
    function = native.library(SOURCE, {}).block_products
    function.argtypes, function.restype = [ctypes.c_void_p, ctypes.c_int64, *[ctypes.c_void_p] * 4], None
    return function


def address() -> int:
    """Where the C function is, for other C code to call."""
    return ctypes.cast(kernel(), ctypes.c_void_p).value or 0


@cache
def is_available() -> bool:
    try:
        kernel()
    except native.NoCompilerError:
        return False
    return True


class Products:
    """Groups of terms, all as long. The terms of a group that name one block of the result add up in it."""

    def __init__(self, blocks: Blocks, groups: Sequence[Sequence[Term]], scale: float = 1.0) -> None:
        rows, written = [], set()
        for group in groups:
            for term in group:
                rows.append((*term, term.result not in written))
                written.add(term.result)
        self._terms = torch.tensor(rows, dtype=torch.int64)
        m, n, k, left_strides, right_strides, result_row = blocks
        sizes = (m, n, k, *left_strides, *right_strides, result_row, len(groups), len(groups[0]))
        self._plan = _Plan(sizes, self._terms.data_ptr(), scale)
        self.address = ctypes.addressof(self._plan)

    def __call__(self, left: Tensor, right: Tensor, result: Tensor, bias: Tensor | None = None) -> Tensor:
        """Fill `result` and return it. The tensors must be float32, and laid out as the terms say."""
        bias = None if bias is None else bias.contiguous()
        addresses = (None if tensor is None else tensor.data_ptr() for tensor in (left, right, bias, result))
        kernel()(self.address, torch.get_num_threads(), *addresses)
        return result


@cache
def stacked(shape: Sizes, depth: int, strides: tuple[Sizes, Sizes, Sizes], scale: float = 1.0) -> Products:
    """The products that give a matrix or a stack of this shape, from the strides of both factors and its own."""
    *stack, m, n = shape
    left, right, result = strides
    places = product(*map(range, stack))
    groups = [[Term(*(_offset(place, each) for each in strides))] for place in places]
    return Products(Blocks(m, n, depth, left[-2:], right[-2:], result[-2]), groups, scale)


def _offset(place: Sizes, strides: Sizes) -> int:
    """Where the matrix at this place in a stack starts."""
    return sum(index * stride for index, stride in zip(place, strides[:-2], strict=True))


def own_mm(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """The product of two matrices, or of two like stacks."""
    result = left.new_empty(*left.shape[:-1], right.shape[-1])
    strides = left.stride(), right.stride(), result.stride()
    return stacked(result.shape, left.shape[-1], strides)(left, right, result, bias)


def own_addmm(bias: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return own_mm(left, right, bias)
