"""Record a script's operators and allocations at their real sizes, for as long as it runs."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from mlhw.engine.trace import shapes
from mlhw.engine.trace.inside.values import Values
from mlhw.engine.trace.recorder import HALF, Allocation, Recorder, distinct_bytes, is_backward
from mlhw.engine.trace.shapes import META, tensors_in

_READS = ("_local_scalar_dense", "equal", "allclose", "is_nonzero")
_CHECKS = ("_assert_async", "_linalg_check_errors", "record_stream")


class Call(NamedTuple):
    """One kernel. `sizes` are the bytes of each tensor that it reads or writes."""

    time: int
    name: str
    backward: bool
    half: bool
    strided: bool
    dims: tuple[int, ...]
    sizes: list[int]


@dataclass
class Block(Allocation):
    """An allocation of a script's."""

    serial: int = 0  # the same in each experiment on a step
    muted: bool = False  # made by work that is not part of the step
    enlarged_by: int = 1


class Ledger(Recorder):
    """Runs every operator that touches a meta tensor, and lets real tensors and meta ones meet."""

    def __init__(self) -> None:
        super().__init__(batch=0)
        self.values = Values()
        self.kernels: list[Call] = []
        self.view_times: list[int] = []
        self.copied_bytes = 0  # from the host
        self.muted = 0
        self.in_backward = 0
        self.written: set[int] = set()  # the storages changed in place, for whoever last cleared this
        # Every Parameter and every other tensor that was made to be trained, while it lives.
        self.weights: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._serials = itertools.count()
        self._hidden = False

    def restart(self) -> None:
        """Forget all but the allocations that are alive."""
        self.kernels, self.view_times, self.copied_bytes = [], [], 0
        self.allocations = [block for block in self.allocations if block.freed is None]

    @contextmanager
    def muting(self, *, hidden: bool = False) -> Iterator[None]:
        """Leave out the operators within. `hidden` work is our own, and leaves no allocation either."""
        was_hidden, self._hidden = self._hidden, hidden or self._hidden
        self.muted += 1
        try:
            yield
        finally:
            self.muted -= 1
            self._hidden = was_hidden

    def add_weight(self, weight: Tensor) -> None:
        self.weights[id(weight)] = weight
        with torch._C.DisableTorchFunction():  # a lazy module's weight refuses to be looked at
            if weight.is_floating_point():
                self.values.forget(weight)

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._run(func, args, kwargs or {})

    def _run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inputs = list(tensors_in((*args, *kwargs.values())))
        if not any(tensor.is_meta for tensor in inputs) and kwargs.get("device") != META:
            return func(*args, **kwargs)
        kind = shapes.traits(func)
        if kind.is_view or kind.name in ("set_", "resize_"):
            if kind.name != "detach" and not self.muted:
                self.view_times.append(self.now)
            return func(*args, **kwargs)
        if kind.name in _CHECKS:
            return None
        written = list(tensors_in(args[at] if at < len(args) else kwargs.get(name) for at, name in _written(func)))
        leaves = kwargs.get("device") not in (None, META) or (written and not any(t.is_meta for t in written))
        if leaves or kind.name in _READS:
            if not self.values.are_real(inputs) and not kind.name.startswith("new_") and "_like" not in kind.name:
                self.values.note(for_shape=False)
            return self.values.on_cpu(func, args, kwargs)
        if kind.name == "_to_copy" and not inputs[0].is_meta:
            return self._copied(args[0], func(*args, **kwargs))
        if kind.name == "index":
            args = (args[0], [index for given in args[1] for index in self._indices(given)])
        if kind.name not in ("copy_", "_pack_padded_sequence") and not all(tensor.is_meta for tensor in inputs):
            args = tree_map_only(Tensor, lambda t: t if t.is_meta or not t.dim() else self._lifted(t), args)
        return self._compute(func, kind, args, kwargs, written)

    def _compute(self, func: Any, kind: shapes.Traits, args: Any, kwargs: Any, written: list[Tensor]) -> Any:
        inputs = list(tensors_in((*args, *kwargs.values())))
        try:
            result = None if written and not func._schema.returns else shapes.call(func, args, kwargs)
        except (NotImplementedError, RuntimeError) as error:
            if not isinstance(error, NotImplementedError) and not _may_need_values(func):
                raise
            result = self._shaped_by_values(func, args, kwargs, inputs)
        else:
            made = [tensor for tensor in tensors_in([result]) if tensor.is_meta]
            if "empty" not in kind.name:
                self.values.follow(func, kind.name, args, kwargs, written or made, in_place=bool(written))
        outputs = [tensor for tensor in tensors_in([result]) if tensor.is_meta] or written
        self.written.update(tensor.untyped_storage()._cdata for tensor in written)
        if not self._hidden:
            self._record(kind, args, inputs, outputs)
        return result

    def _shaped_by_values(self, func: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
        """The result of an operator such as `nonzero`, whose size only the values tell, or which meta tensors lack."""
        made_up = not self.values.are_real(inputs)
        if made_up and _may_need_values(func):
            self.values.note(for_shape=True)
        return tree_map_only(Tensor, lambda real: self._lifted(real, made_up), self.values.on_cpu(func, args, kwargs))

    def _indices(self, index: Tensor | None) -> list[Tensor | None]:
        """A mask as the positions that it selects."""
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            return [index]
        made_up = not self.values.are_real([index])
        found = self.values.read(index, for_shape=True).nonzero(as_tuple=True)
        return [self._lifted(positions, made_up) for positions in found]

    def _lifted(self, real: Tensor, made_up: bool = False) -> Tensor:
        tensor = torch.empty(real.shape, dtype=real.dtype, device=META)
        self.values.keep(tensor, real, made_up=made_up)
        return tensor

    def _copied(self, real: Tensor, tensor: Tensor) -> Tensor:
        self.values.keep(tensor, real)
        self.track(tensor)
        if not self.muted:
            self.copied_bytes += tensor.nbytes
        return tensor

    def add_op(self, name: str, dims: tuple[int, ...], touched: list[Tensor], *, strided: bool) -> None:
        if self.muted:
            return
        backward = is_backward(name, in_backward=self.in_backward > 0)
        half = any(tensor.dtype in HALF for tensor in touched)
        sizes = [distinct_bytes(tensor) for tensor in touched]
        self.kernels.append(Call(self.now, name, backward, half, strided and "foreach" not in name, dims, sizes))

    def track(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if not self._hidden and storage._cdata not in self._live and storage.nbytes():
            self._watch(storage, self._block(storage.nbytes(), tensor))

    def _add_workspace(self, result: Tensor, source: Tensor, weight: Tensor) -> None:
        if not self.muted and weight.shape[1] > 1 and not shapes.is_channels_last(source):
            block = self._block(source.nbytes + result.nbytes, source)
            block.freed, block.is_workspace = self.now + 1, True
            self.allocations.append(block)

    def _block(self, size_bytes: int, like: Tensor) -> Block:
        is_float32 = like.dtype == torch.float32
        return Block(size_bytes, is_float32, self.now, self.now, serial=next(self._serials), muted=self.muted > 0)


def _may_need_values(func: Any) -> bool:
    """Whether the size of its result may depend on values. A library's own operators, such as nms, do not say."""
    return torch.Tag.dynamic_output_shape in func.tags or func.namespace != "aten"


@cache
def _written(func: Any) -> list[tuple[int, str]]:
    """The position and name of each argument that an operator changes."""
    arguments = enumerate(func._schema.arguments)
    return [(at, argument.name) for at, argument in arguments if argument.alias_info and argument.alias_info.is_write]
