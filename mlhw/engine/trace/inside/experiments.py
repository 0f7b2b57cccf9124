"""Take the same step again with a larger batch, or with autocast switched, each time in a forked copy of the script.

A copy starts from the same state and the same data, so whatever differs in its step is the effect of the change.
"""

from __future__ import annotations

import copy
import os
import random
import signal
import sys
from collections.abc import MutableMapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mlhw.engine.trace.inside.ledger import Block, Ledger


@dataclass(frozen=True)
class Experiment:
    factor: int = 1  # by which the batch is enlarged
    autocast: bool | None = None  # None leaves it to the script

    @property
    def is_copy(self) -> bool:
        return self != Experiment()

    def give_up(self) -> None:
        """End a copy at once: the script's own handlers might delete what the original still needs."""
        if self.is_copy:
            os._exit(1)


def run_copies(batch: int | None, other_autocast: bool | None, limit_s: float) -> Experiment:
    """Fork a copy for each experiment, in turn. Returns in each copy with its experiment, and last in the original."""
    # A batch of 1 saves copies that any other needs, so it cannot be set against a batch of 2.
    factors: list[int] = []
    if batch is not None:
        factors = [2, 4] if batch == 1 else [2]
    scales = all(_succeeds(Experiment(factor), limit_s) for factor in factors)
    if other_autocast is not None:
        if not scales:
            factors = [1]
        elif batch != 1:
            factors = [1, *factors]
        for factor in factors:
            _succeeds(Experiment(factor, other_autocast), limit_s)
    return _current[0]


_current = [Experiment()]


def _succeeds(experiment: Experiment, limit_s: float) -> bool:
    if _current[0].is_copy:
        return False
    state = random.getstate()
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    _current[0] = experiment
    random.setstate(state)  # Python seeds a forked process anew
    sys.excepthook = lambda *_: experiment.give_up()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(round(limit_s))
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    return False


def map_tensors(change: Any, value: Any) -> Any:
    """A batch or a call's arguments, with each tensor changed."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, nn.utils.rnn.PackedSequence):
        return value
    if isinstance(value, (list, tuple)):
        items = [map_tensors(change, item) for item in value]
        if all(new is old for new, old in zip(items, value)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, MutableMapping):
        changed = {key: new for key, old in value.items() if (new := map_tensors(change, old)) is not old}
        value = copy.copy(value) if changed else value
        for key, new in changed.items():
            value[key] = new
    return value


def tensors_of(value: Any) -> list[Tensor]:
    found: list[Tensor] = []

    def keep(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    map_tensors(keep, value)
    return found


class Enlarger:
    """Repeats the samples of a batch wherever they enter the step: in a model's input, and in what meets its output."""

    def __init__(self, ledger: Ledger, batch: int, axis: int, factor: int) -> None:
        self._ledger, self._batch, self._axis, self._factor = ledger, batch, axis, factor
        self._done: dict[int, tuple[Tensor, Tensor]] = {}  # the original is held, so that its id stays its own

    def inputs(self, value: Any) -> Any:
        def enlarged(tensor: Tensor) -> Tensor:
            if self._is_weight(tensor) or self._batch * self._factor in tensor.shape[self._axis : self._axis + 1]:
                return tensor
            # A recurrent layer's state has the batch second, whatever its input has.
            for axis in (self._axis, 1 - self._axis) if self._axis or tensor.dim() == 3 else (0,):
                if axis < tensor.dim() and tensor.shape[axis] == self._batch:
                    return self._repeated(tensor, axis)
            return tensor

        return map_tensors(enlarged, value)

    def companions(self, value: Any) -> Any:
        """The arguments of a function such as a loss, with the labels as long as the enlarged output beside them."""
        value = map_tensors(lambda tensor: self._done.get(id(tensor), (tensor, tensor))[1], value)
        others = [tensor for tensor in tensors_of(value) if not self._is_weight(tensor)]

        def enlarged(tensor: Tensor) -> Tensor:
            for axis in range(min(tensor.dim(), self._axis + 1)) if not tensor.requires_grad else ():
                wanted = (*tensor.shape[:axis], tensor.shape[axis] * self._factor)
                if tensor.shape[axis] % self._batch == 0 and any(one.shape[: axis + 1] == wanted for one in others):
                    return self._repeated(tensor, axis)
            return tensor

        return map_tensors(enlarged, value) if len(others) > 1 else value

    def _is_weight(self, tensor: Tensor) -> bool:
        return isinstance(tensor if tensor._base is None else tensor._base, nn.Parameter) or (
            tensor.requires_grad and tensor.is_leaf and tensor.grad is not None
        )

    def _repeated(self, tensor: Tensor, axis: int) -> Tensor:
        block = self._ledger.allocation_of(tensor) if tensor.is_meta else None
        if isinstance(block, Block) and block.size_bytes <= 2 * tensor.nbytes:  # not a slice of a whole dataset
            block.enlarged_by = self._factor
        with self._ledger.muting(hidden=True):
            repeated = torch.cat([tensor] * self._factor, axis)
            if tensor.is_leaf and tensor.requires_grad:
                repeated = repeated.detach().requires_grad_()
        self._done[id(tensor)] = (tensor, repeated)
        return repeated
