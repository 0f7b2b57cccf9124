"""Send to the meta device whatever a script sends to a GPU, and tell the script that it is on the GPU.

Weights are on the meta device from their birth, so a model takes no RAM. Data stays real until it is moved.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from mlhw.engine.trace.inside.cuda import CUDA, TypedTensor, is_cuda
from mlhw.engine.trace.inside.steps import Steps
from mlhw.engine.trace.rules import DeviceRules
from mlhw.engine.trace.shapes import META, tensors_in

_ILLUSIONS = {Tensor.device: CUDA, Tensor.is_cuda: True, Tensor.is_meta: False, Tensor.is_cpu: False}
_FROM_DATA = ("tensor", "as_tensor", "asarray", "new_tensor")
_READERS = ("numpy", "tolist", "__array__", "__repr__", "__format__")
_FILLED = ("empty", "zeros", "ones", "rand", "randn")
_LARGE_WEIGHT = 2**20  # elements


class StandIn(DeviceRules):
    """CUDA's choice of kernels, under the script's own autocast."""

    def __init__(self, steps: Steps) -> None:
        super().__init__(steps.ledger)
        self.has_weights = False  # whether the script has put any on the GPU, or else trains on the CPU
        self._steps, self._ledger = steps, steps.ledger

    def autocast_dtype(self) -> torch.dtype | None:
        if self._ledger.muted and self._steps.updating:
            return None
        if self._steps.experiment.autocast is not None:
            return torch.float16 if self._steps.experiment.autocast else None
        for device in ("cuda", "cpu"):
            if torch.is_autocast_enabled(device):
                dtype = torch.get_autocast_dtype(device)
                if dtype != torch.float32 and not self._ledger.muted:
                    self._steps.step.autocast = dtype
                return None if dtype == torch.float32 else dtype
        return None

    def weightless(self, data: Tensor) -> Tensor:
        """A tensor that is about to become a weight, without its values."""
        if data.is_meta:
            self.has_weights = True
            return data
        with self._ledger.muting():
            return data.detach().to(META)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__":
            answer = _ILLUSIONS.get(func.__self__) if args[0].is_meta else None  # type: ignore[attr-defined]
            return func(*args) if answer is None else answer
        if name == "__set__":
            with torch._C.DisableTorchFunction():
                return self._set(func, *args)
        if name in ("device", "_parse_to"):
            return func(*args, **(kwargs or {}))
        try:
            result = self._call(func, name, types, args, dict(kwargs or {}))
        except RuntimeError:
            self._steps.experiment.give_up()
            raise
        if isinstance(result, Tensor) and _is_new_leaf(result):
            self._adopt(result)
        return result

    def _call(self, func: Any, name: str, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        kwargs.pop("pin_memory", None)
        if name in ("to", "cuda", "cpu", "type") and args and isinstance(args[0], Tensor):
            return self._move(func, name, args[0], args[1:], kwargs)
        if name in ("pin_memory", "record_stream", "share_memory_") and (name == "pin_memory" or args[0].is_meta):
            return args[0]
        if is_cuda(kwargs.get("device")) or (name in _FILLED and _is_large_weight(args)):
            kwargs["device"] = META
        if name in _FROM_DATA and (kwargs.get("device") == META or (name == "new_tensor" and args[0].is_meta)):
            return self._from_data(func, args, kwargs)
        tensors = [tensor for tensor in tensors_in((*args, *kwargs.values())) if tensor.is_meta]
        if not tensors:
            return func(*args, **kwargs)
        if name in _READERS or name == "tensor":
            return func(*self._read(args), **kwargs)
        if name == "get_device":
            return 0
        if name == "_pack_padded_sequence":
            args = (args[0], *self._read(args[1:]))
        elif name == "__getitem__" and not args[0].is_meta:
            return func(*self._read(args))
        elif name == "multi_head_attention_forward" and args[0].dim() == 3:
            self._steps.batch_hint = args[0].shape[1]
        elif name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
            self._steps.batch_hint = next(tensors_in([args[1 if isinstance(args[3], bool) else 2]])).shape[1]
        if not self._steps.is_inside:
            args, kwargs = self._steps.loose_call(args, kwargs)
        return super().__torch_function__(func, types, args, kwargs)

    def _move(self, func: Any, name: str, tensor: Tensor, args: Any, kwargs: dict[str, Any]) -> Any:
        if name == "type":
            kind = args[0] if args else None
            if isinstance(kind, TypedTensor):
                return tensor.to(META, kind.dtype)
            is_class = tensor.is_meta and hasattr(kind, "dtype")
            return tensor.to(kind.dtype) if is_class else func(tensor, *args, **kwargs)  # type: ignore[union-attr]
        if name == "to":
            copy = kwargs.pop("copy", False)
            args = [META if is_cuda(value) else value for value in args[:1]] + list(args[1:3])
            if is_cuda(kwargs.get("device")):
                kwargs["device"] = META
            device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        else:
            copy, device, dtype, layout = False, META if name == "cuda" else torch.device("cpu"), None, None
        is_weight = tensor.requires_grad or isinstance(tensor, nn.Parameter)
        if device == META:
            self.has_weights |= is_weight
        elif device is None or (tensor.is_meta and (is_weight or not self.has_weights)):
            device = tensor.device
        layout = layout or torch.preserve_format
        return Tensor.to(tensor, device, dtype or tensor.dtype, copy=copy, memory_format=layout)  # not a subclass's own

    def _from_data(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
        """A tensor from Python's numbers, which torch would not even read for the meta device."""
        if func is not torch.tensor and len(args) == 1 and isinstance(args[0], Tensor):
            return args[0].to(META, kwargs.get("dtype") or args[0].dtype)
        trained = kwargs.pop("requires_grad", False)
        made: Tensor = func(*self._read(args), **{**kwargs, "device": "cpu"})
        return made.to(META).requires_grad_(trained)

    def _read(self, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return (list if isinstance(value, list) else tuple)(self._read(item) for item in value)
        if not (isinstance(value, Tensor) and value.is_meta):
            return value
        with _disable_current_modes():
            return self._ledger.values.read(value).clone()

    def _set(self, func: Any, tensor: Tensor, value: Any) -> None:
        if tensor.is_meta and isinstance(value, Tensor):
            value = value if value.is_meta else self.weightless(value)
            if func.__self__ is Tensor.data:
                self._ledger.written.update(one.untyped_storage()._cdata for one in (tensor, value))
                if tensor.requires_grad:
                    self._ledger.values.forget(value)
        func(tensor, value)
        if value is True and tensor.is_leaf:
            self._adopt(tensor)

    def _adopt(self, leaf: Tensor) -> None:
        """Take a tensor that asks for gradients as a weight, though it is in no module."""
        if not leaf.is_meta:
            with suppress(RuntimeError):  # it has views, and stays real
                torch.utils.swap_tensors(leaf, self.weightless(leaf).requires_grad_())
        if leaf.is_meta:
            self._ledger.add_weight(leaf)


def _is_new_leaf(tensor: Tensor) -> bool:
    """Whether it gets gradients of its own. A weight's view, as initialisers take, must not even be asked."""
    with torch._C.DisableTorchFunction():
        return tensor.requires_grad and (tensor._base is None or not tensor._base.requires_grad) and tensor.is_leaf


def _is_large_weight(args: Any) -> bool:
    """Whether a module's constructor is making a tensor that this machine might not even be able to reserve."""
    shape = args[0] if args and isinstance(args[0], (list, tuple)) else args
    if not all(isinstance(size, int) for size in shape) or prod(shape) < _LARGE_WEIGHT:
        return False
    caller = sys._getframe(3)
    return caller.f_code.co_name == "__init__" and isinstance(caller.f_locals.get("self"), nn.Module)
