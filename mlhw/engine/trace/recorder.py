"""Record every operator and every allocation of a step on meta tensors.

The step runs at a batch size that is a large prime, so any size that the prime divides is one that
grows with the batch. One trace therefore holds the step for every batch size.

This module also loads in a user's own interpreter, so it needs nothing but torch.
"""

from __future__ import annotations

import weakref
from collections import Counter
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from mlhw.engine.trace import shapes

BRANCH_NOTE = "The model reads a tensor's value to choose its path; one path was assumed."
HALF = (torch.float16, torch.bfloat16)
_NAMED_BY_DIRECTION = ("convolution", "_scaled_dot_product", "recurrent")
_LOOKUPS = ("embedding", "index", "index_select", "gather", "nll_loss_forward")


@dataclass
class Allocation:
    size_bytes: int
    is_float32: bool
    born: int
    last_forward_use: int
    freed: int | None = None
    is_workspace: bool = False
    is_gradient: bool = False


class QuickMode(TorchDispatchMode):
    """Runs meta operators from remembered shapes. Used alone, it takes the cost out of initialising weights."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Nothing is compiled here, and the wrapper that this avoids doubles the cost of a call.
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if any(tensor.is_meta for tensor in shapes.tensors_in(args)):
            return shapes.call(func, args, kwargs or {})
        return func(*args, **(kwargs or {}))


class Recorder(QuickMode):
    """Collects one pass. Set `forward_end` when backward starts."""

    def __init__(self, batch: int) -> None:
        super().__init__()
        self.batch = batch
        self.now = 0
        self.forward_end: int | None = None
        self.notes: set[str] = set()
        self.calls: Counter[tuple[Any, ...]] = Counter()
        self.views = 0
        self.saw_bfloat16 = False  # in a matrix product or a convolution
        self._last_name = ""
        self.allocations: list[Allocation] = []
        self._live: dict[int, tuple[Allocation, Any]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = list(shapes.tensors_in((*args, *kwargs.values())))
        if not any(tensor.is_meta for tensor in inputs) and kwargs.get("device") != shapes.META:
            return func(*args, **kwargs)
        kind = shapes.traits(func)
        if kind.is_view:
            if kind.name != "detach":
                self.views += 1
            return func(*args, **kwargs)
        if kind.name in ("_local_scalar_dense", "equal"):
            return self._guess_value(kind.name, inputs[0])
        if kind.name != "_to_copy" and not all(tensor.is_meta for tensor in inputs):
            args = tree_map_only(torch.Tensor, lambda tensor: tensor.to(shapes.META) if tensor.dim() else tensor, args)
        result = shapes.call(func, args, kwargs)
        outputs = list(shapes.tensors_in([result]))
        self._record(kind, args, inputs, outputs)
        return result

    def _record(
        self, kind: shapes.Traits, args: tuple[Any, ...], inputs: list[torch.Tensor], outputs: list[torch.Tensor]
    ) -> None:
        self._last_name = kind.name
        if "empty" not in kind.name and outputs:
            touched = _touched(kind.name, inputs, outputs)
            # Each row meets one expert's matrix, so the arithmetic is that of a single product.
            is_grouped = kind.name == "_grouped_mm"
            name = "mm" if is_grouped else kind.name
            dims, strided = _geometry(name, args, inputs[:2] if is_grouped else inputs, outputs)
            self.add_op(name, dims, touched, strided=strided)
            self.saw_bfloat16 |= name in ("mm", "addmm", "convolution") and outputs[0].dtype == torch.bfloat16
        self._note_uses(inputs)
        if kind.cacheable:
            for tensor in outputs:
                self.track(tensor)
        if kind.name.startswith("convolution"):
            output, source, weight = args[:3] if "backward" in kind.name else (outputs[0], *args[:2])
            self._add_workspace(output, source, weight)
        self.now += 1

    def add_op(self, name: str, dims: tuple[int, ...], touched: list[torch.Tensor], *, strided: bool) -> None:
        fixed_bytes = sample_bytes = 0
        for tensor in touched:
            size, power = self.per_sample(distinct_bytes(tensor))
            if power:
                sample_bytes += size
            else:
                fixed_bytes += size
        half = any(tensor.dtype in HALF for tensor in touched)
        scaled = tuple([-size if power else size for size, power in map(self.per_sample, dims)])
        backward = is_backward(name, in_backward=self.forward_end is not None)
        self.calls[name, backward, half, strided, scaled, fixed_bytes, sample_bytes] += 1

    def track(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if storage._cdata in self._live or not storage.nbytes():
            return
        # A padded tensor's storage ends short of its last row, which would hide that it grows with the batch.
        size_bytes = storage.nbytes() if storage.nbytes() % self.batch == 0 else tensor.nbytes
        self._watch(storage, Allocation(size_bytes, tensor.dtype == torch.float32, self.now, self.now))

    def allocation_of(self, tensor: torch.Tensor) -> Allocation | None:
        entry = self._live.get(tensor.untyped_storage()._cdata)
        return entry[0] if entry else None

    def _watch(self, storage: torch.UntypedStorage, record: Allocation) -> None:
        key = storage._cdata

        def freed(_: object) -> None:
            record.freed = self.now
            self._live.pop(key, None)

        self.allocations.append(record)
        self._live[key] = (record, weakref.ref(storage, freed))

    def _add_workspace(self, result: torch.Tensor, source: torch.Tensor, weight: torch.Tensor) -> None:
        """Count cuDNN's copies of both feature maps in its own layout. Depthwise convolutions do not go through it."""
        size_bytes = source.nbytes + result.nbytes
        if weight.shape[1] > 1 and size_bytes % self.batch == 0 and not shapes.is_channels_last(source):
            is_float32 = source.dtype == torch.float32
            self.allocations.append(Allocation(size_bytes, is_float32, self.now, self.now, self.now + 1, True))

    def per_sample(self, size: int) -> tuple[int, int]:
        """Split a size into `rest * batch**power`, and return the rest and the power."""
        power = 0
        while size and size % self.batch == 0:
            size, power = size // self.batch, power + 1
        return size, power

    def _note_uses(self, inputs: list[torch.Tensor]) -> None:
        if self.forward_end is None:
            for tensor in inputs:
                if record := self.allocation_of(tensor):
                    record.last_forward_use = self.now

    def _guess_value(self, name: str, tensor: torch.Tensor) -> bool | int | float:
        """A value for a meta tensor that the model reads: all(...) is taken to hold, and any(...) to find nothing."""
        if name == "equal" or tensor.dtype == torch.bool:
            if self._last_name not in ("all", "any"):
                self.notes.add(BRANCH_NOTE)
            return name == "equal" or self._last_name == "all"
        self.notes.add(BRANCH_NOTE)
        return 1.0 if tensor.is_floating_point() else 1


def is_backward(name: str, *, in_backward: bool) -> bool:
    """Whether a kernel is priced as a backward one. Checkpointing runs forward kernels during the backward pass."""
    return "backward" in name if name.startswith(_NAMED_BY_DIRECTION) else in_backward


def distinct_bytes(tensor: torch.Tensor) -> int:
    strides = tensor.stride()
    if 0 not in strides:
        return tensor.numel() * tensor.itemsize
    return prod(n for n, step in zip(tensor.shape, strides) if step) * tensor.itemsize


def _touched(name: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """The tensors that the kernel reads or writes whole."""
    if name in _LOOKUPS:
        return outputs + outputs
    if name.startswith("new_") or name.endswith("_like") or name in ("zero_", "fill_"):
        return outputs
    return inputs if name == "copy_" else inputs + outputs


def _geometry(
    name: str, args: tuple[Any, ...], inputs: list[torch.Tensor], outputs: list[torch.Tensor]
) -> tuple[tuple[int, ...], bool]:
    """A call's `Op.dims` and `Op.strided`."""
    if name in ("mm", "addmm", "bmm", "baddbmm"):
        left, right = inputs[-2:]
        return (prod(left.shape[:-2]), left.shape[-2], right.shape[-1], left.shape[-1]), False
    if name == "convolution":
        dims = _convolution_dims(args[0], outputs[0], args[1], args[8])
        return (*dims, 0), shapes.is_channels_last(args[0])
    if name == "convolution_backward":
        dims = _convolution_dims(args[1], args[0], args[2], args[9])
        for_input, for_weight, _ = args[10]
        return (*dims, (1 if for_input else 0) + (2 if for_weight else 0)), shapes.is_channels_last(args[1])
    if name.startswith("_scaled_dot_product"):
        query, key = inputs[1:3] if "backward" in name else inputs[:2]
        causal = any(value is True for value in args[5:])
        return (prod(query.shape[:-2]), query.shape[-2], *key.shape[-2:], int(causal)), False
    first = inputs[0] if inputs else outputs[0]
    if "norm" in name or "pool" in name or "softmax" in name:
        return tuple(first.shape), not first.is_contiguous()
    layouts = {_layout(tensor) for tensor in inputs + outputs if tensor.dim()}
    return tuple(first.shape), len(layouts) > 1


def _layout(tensor: torch.Tensor) -> tuple[tuple[int, int], ...]:
    return tuple([pair for pair in zip(tensor.shape, tensor.stride()) if pair[0] > 1])


def _convolution_dims(source: torch.Tensor, result: torch.Tensor, weight: torch.Tensor, groups: int) -> tuple[int, ...]:
    areas = [prod(tensor.shape[2:]) for tensor in (weight, source, result)]
    return (source.shape[0], source.shape[1], result.shape[1], groups, *areas)
