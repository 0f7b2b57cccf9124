"""How a model's weights are stored: each in its own dtype, or packed into 4 bits by bitsandbytes.

This module also loads in a user's own interpreter, so it needs nothing but torch.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from math import prod
from typing import Any

from torch import Tensor, nn

from mlhw.engine.trace.shapes import META


def is_packed(weight: Tensor) -> bool:
    return _packing(weight) is not None


def elements_of(weight: Tensor) -> int:
    """The parameters that a weight stands for, which is more than a packed one has elements."""
    return prod(_packing(weight).shape) if is_packed(weight) else weight.numel()


def groups_of(weights: Iterable[Tensor], *, trained: bool) -> list[tuple[str, bool, int, int]]:
    """The fields of a `WeightGroup` for each type among these weights."""
    elements: Counter[str] = Counter()
    size_bytes: Counter[str] = Counter()
    for weight in weights:
        dtype = "4 bits" if is_packed(weight) else str(weight.dtype).rpartition(".")[2]
        elements[dtype] += elements_of(weight)
        size_bytes[dtype] += weight.nbytes
    return [(dtype, trained, count, size_bytes[dtype]) for dtype, count in elements.most_common() if count]


def scale_bytes(weight: Tensor) -> int:
    """What a packed weight needs beside itself: a scale for each block, which may be quantised in turn."""
    packing, total = _packing(weight), 0
    while packing is not None:
        total += packing.absmax.nbytes + packing.code.nbytes
        packing = packing.state2
    return total


def pack(model: nn.Module) -> None:
    """Quantise the weights of its 4-bit layers, as bitsandbytes does when they reach a GPU."""
    weight: Any
    for weight in model.parameters():
        if getattr(weight, "bnb_quantized", True) is False:
            weight._quantize(META)


def _packing(weight: Tensor) -> Any:
    return getattr(weight, "quant_state", None)
