"""What each optimizer keeps on the GPU, and what its update costs.

The figures follow the source of torch.optim (2.14), of bitsandbytes' Optimizer2State (0.51), and of transformers'
Adafactor (5.27), which is the one that Trainer's `optim="adafactor"` uses.
"""

from collections.abc import Iterable
from math import ceil, isqrt
from typing import NamedTuple

# Parameter tensors, as (elements, tensors of that size).
Sizes = Iterable[tuple[int, int]]

# Tensors of a weight's shape that are kept for it.
OPTIMIZER_STATES = {
    "none": 0, "sgd": 0, "sgd_momentum": 1, "adam": 2, "adamw": 2,
    "paged_adamw": 2, "adamw_8bit": 2, "paged_adamw_8bit": 2, "adafactor": 0,
}  # fmt: skip
EIGHT_BIT = ("adamw_8bit", "paged_adamw_8bit")
PAGED = ("paged_adamw", "paged_adamw_8bit")
BITSANDBYTES = ("paged_adamw", *EIGHT_BIT)

_FLOAT32 = 4
_SMALLEST_8_BIT = 4096  # elements. A smaller tensor's state stays in float32
_SMALLEST_PAGED = 100_000
_ELEMENTS_A_SCALE = 256
# Kernels, and times that a weight's worth of bytes is read or written.
_FOREACH = {"none": (0, 0), "sgd": (1, 3), "sgd_momentum": (3, 8), "adam": (7, 18), "adamw": (8, 20)}
# One kernel reads the weight, its gradient and each state, and writes all but the gradient.
_FUSED = {"none": (0, 0), "sgd": (1, 3), "sgd_momentum": (1, 5), "adam": (1, 7), "adamw": (1, 7)}
_ADAFACTOR_KERNELS, _ADAFACTOR_ACCESSES = 24, 21


class Update(NamedTuple):
    """The work of one optimizer step."""

    kernels: int  # that each parameter tensor goes through
    element_bytes: float  # read and written, for each element of the weights
    one_by_one: bool  # Python launches them for each tensor, where torch 2 launches them for many at once


def state_bytes(optimizer: str, elements: int, width: float) -> int:
    """The state of one parameter tensor whose elements take `width` bytes each, paged or not."""
    states = OPTIMIZER_STATES[optimizer]
    if optimizer == "adafactor":
        return 2 * isqrt(elements) * _FLOAT32  # a mean for each row and each column, taking the matrix to be square
    if optimizer not in BITSANDBYTES:
        return round(states * elements * width)
    if optimizer in EIGHT_BIT and elements >= _SMALLEST_8_BIT:
        return states * (elements + ceil(elements / _ELEMENTS_A_SCALE) * _FLOAT32)
    return states * elements * _FLOAT32


def paged_bytes(optimizer: str, elements: int) -> int:
    """The part of `state_bytes` in unified memory: outside torch's allocator, and moved to RAM if the card fills."""
    if optimizer not in PAGED or elements < _SMALLEST_PAGED:
        return 0
    return OPTIMIZER_STATES[optimizer] * elements * (1 if optimizer in EIGHT_BIT else _FLOAT32)


def state_block_bytes(optimizer: str, elements: int, width: int) -> int:
    """What each of a weight's `OPTIMIZER_STATES` takes from torch's allocator."""
    if paged_bytes(optimizer, elements):
        return 0
    if optimizer in BITSANDBYTES:
        width = 1 if optimizer in EIGHT_BIT and elements >= _SMALLEST_8_BIT else _FLOAT32
    return elements * width


def total_state_bytes(optimizer: str, sizes: Sizes, width: float) -> int:
    return sum(count * state_bytes(optimizer, elements, width) for elements, count in sizes)


def holds_scratch_copy(optimizer: str, *, foreach: bool) -> bool:
    """Whether the update holds a copy the size of all the weights. `foreach` is torch 2's default, unless fused."""
    return foreach and optimizer in ("adam", "adamw")


def scratch_bytes(optimizer: str, sizes: Sizes, width: float, *, foreach: bool) -> int:
    """The most that the update holds beside the weights, the gradients and the state."""
    if optimizer == "adafactor":
        # It takes one tensor at a time: two steps of the update, and float32 copies of a narrower weight and gradient.
        largest = max((elements for elements, _ in sizes), default=0)
        return largest * _FLOAT32 * (2 if width >= _FLOAT32 else 4)
    if holds_scratch_copy(optimizer, foreach=foreach):
        return round(sum(elements * count for elements, count in sizes) * width)
    return 0


def update_of(optimizer: str, width: float, *, fused: bool) -> Update:
    """The update of weights whose elements take `width` bytes each."""
    if optimizer == "adafactor":
        if width >= _FLOAT32:
            return Update(_ADAFACTOR_KERNELS, _ADAFACTOR_ACCESSES * _FLOAT32, True)
        # The weight and its gradient are cast to float32, and the weight is cast back.
        return Update(_ADAFACTOR_KERNELS + 3, _ADAFACTOR_ACCESSES * _FLOAT32 + 3 * (width + _FLOAT32), True)
    if optimizer in BITSANDBYTES:
        return Update(1, 3 * width + 4 * (1 if optimizer in EIGHT_BIT else _FLOAT32), True)
    kernels, accesses = (_FUSED if fused else _FOREACH)[optimizer]
    return Update(kernels, accesses * width, False)
