"""The values behind meta tensors: the real ones where they come from the data, and made-up ones where they cannot.

Masks, indices and counts decide a script's path and its shapes, so small tensors are also computed on the CPU.
Whatever depends on a weight has no value.
"""

from __future__ import annotations

import mmap
import os
import sys
import sysconfig
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from mlhw.engine.trace.shapes import tensors_in

_MOST_FLOAT_BYTES, _MOST_OTHER_BYTES = 2**18, 2**26
_TORCH = os.path.dirname(torch.__file__) + os.sep
_MLHW = os.path.dirname(os.path.dirname(os.path.dirname(os.path.dirname(__file__)))) + os.sep
_PYTHON = sysconfig.get_path("stdlib") + os.sep
_INSTALLED = "-packages" + os.sep  # ends the name of the folder of installed libraries
# A gradient scaler reads whether it overflowed, and an optimizer its count of steps. Neither changes the step.
_ROUTINE_READERS = (_TORCH + "amp", _TORCH + "optim")


@dataclass
class _Held:
    storage: torch.UntypedStorage
    made_up: bool
    watch: Any


class Values:
    """Keeps a real storage for each meta storage whose content is known, so that views need no care."""

    def __init__(self) -> None:
        self.made_up_at: dict[str, None] = {}  # FILE:LINE, in order
        self.made_up_shapes_at: dict[str, None] = {}
        self._held: dict[int, _Held] = {}

    def read(self, tensor: Tensor, *, for_shape: bool = False) -> Tensor:
        """The tensor's values on the CPU. If they are made up, the line that asked is noted."""
        if not self.are_real([tensor]):
            self.note(for_shape=for_shape)
        return self._real(tensor)

    def note(self, *, for_shape: bool) -> None:
        if line := _asking_line():
            (self.made_up_shapes_at if for_shape else self.made_up_at)[line] = None

    def are_real(self, tensors: list[Tensor]) -> bool:
        found = [self._held.get(_key(tensor)) for tensor in tensors if tensor.is_meta and tensor.numel()]
        return all(held is not None and not held.made_up for held in found)

    def on_cpu(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run an operator on the values."""
        args, kwargs = tree_map_only(Tensor, self._real, (args, kwargs))
        return func(*args, **({**kwargs, "device": torch.device("cpu")} if "device" in kwargs else kwargs))

    def keep(self, tensor: Tensor, values: Tensor, *, made_up: bool = False) -> None:
        if not _is_small(tensor):
            return
        storage, key = tensor.untyped_storage(), _key(tensor)
        watch = weakref.ref(storage, lambda _: self._held.pop(key, None))
        self._held[key] = _Held(torch.UntypedStorage(storage.nbytes()), made_up, watch)
        self._real(tensor).copy_(values.detach())

    def forget(self, tensor: Tensor) -> None:
        self._held.pop(_key(tensor), None)

    def follow(self, func: Any, name: str, args: Any, kwargs: Any, targets: list[Tensor], *, in_place: bool) -> None:
        """Work out the values of what an operator has made or written to, where its inputs' are at hand."""
        shape_only = name.startswith("new_") or name.endswith("_like")
        inputs = [] if shape_only else [tensor for tensor in tensors_in((*args, *kwargs.values())) if tensor.is_meta]
        if all(_key(tensor) in self._held for tensor in inputs) and all(map(_is_small, targets)):
            made_up = not self.are_real(inputs)
            try:
                results = list(tensors_in([self.on_cpu(func, args, kwargs)]))
                for tensor, values in zip([] if in_place else targets, results):
                    self.keep(tensor, values, made_up=made_up)
                for tensor in targets if in_place else []:
                    self._held[_key(tensor)].made_up = made_up
                return
            except (RuntimeError, NotImplementedError, IndexError, KeyError):  # such as a kernel that only CUDA has
                pass
        for tensor in targets:
            self._make_up(tensor, name, in_place=in_place)

    def _make_up(self, tensor: Tensor, name: str, *, in_place: bool) -> None:
        """Give a single number a value, so that what is computed from it agrees: a loss of 1 is finite."""
        if tensor.untyped_storage().nbytes() != tensor.itemsize:
            self.forget(tensor)
        elif not in_place:
            self.keep(tensor, torch.tensor(name != "any"), made_up=True)
        elif held := self._held.get(_key(tensor)):
            held.made_up = True

    def _real(self, tensor: Tensor) -> Tensor:
        if not tensor.is_meta:
            return tensor
        if held := self._held.get(_key(tensor)):
            empty = torch.empty(0, dtype=tensor.dtype, device="cpu")
            return empty.set_(held.storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        if tensor.nbytes <= (2**22 if tensor.is_floating_point() else 2**28):
            return torch.ones(tensor.shape, dtype=tensor.dtype, device="cpu")
        # Fresh pages read as zeros, and take no RAM.
        return torch.frombuffer(mmap.mmap(-1, tensor.nbytes, mmap.MAP_PRIVATE), dtype=tensor.dtype).view(tensor.shape)


def _key(tensor: Tensor) -> int:
    key: int = tensor.untyped_storage()._cdata
    return key


def _is_small(tensor: Tensor) -> bool:
    return tensor.untyped_storage().nbytes() <= (_MOST_FLOAT_BYTES if tensor.is_floating_point() else _MOST_OTHER_BYTES)


def is_machinery(file: str) -> bool:
    """Whether a file is torch's or our own, so that its lines tell the user little."""
    return file.startswith((_TORCH, _MLHW))


def is_scripts_own(file: str) -> bool:
    """Whether a file is the script or one of its local modules, and not part of an installed library."""
    return _INSTALLED not in file and not is_machinery(file)


def _asking_line() -> str | None:
    """The innermost line of the script or its libraries that is being run. None for torch's own routine reads."""
    frame: Any = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        if file.startswith(_ROUTINE_READERS):
            return None
        is_python = file.startswith("<") or (file.startswith(_PYTHON) and _INSTALLED not in file)
        if not (is_python or is_machinery(file)):
            name = file.rpartition(_INSTALLED)[2] if _INSTALLED in file else os.path.basename(file)
            return f"{name}:{frame.f_lineno}"
        frame = frame.f_back
    return None
