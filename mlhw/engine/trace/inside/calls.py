"""Sort a script's calls of its models into training and evaluation, and skip those that only repeat an earlier one."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree

from mlhw.engine.trace.blocks import blocks_of
from mlhw.engine.trace.inside.experiments import map_tensors, tensors_of
from mlhw.engine.trace.inside.records import weights_of
from mlhw.engine.trace.inside.steps import Steps
from mlhw.engine.trace.shapes import META

_PLAIN = (type(None), bool, int, float, str)


class _Shape(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool


class Calls:
    """A model is a module with weights that is called from outside any other."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._ledger = steps, steps.ledger
        self._call: Any = nn.Module._call_impl
        self._blocks: set[int] = set()
        self._inputs: Any = None  # those that we moved, kept as the script's own variables would keep them
        self._outputs: dict[Any, tuple[list[Any], Any]] = {}

    def install(self) -> None:
        def call(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            if not self._steps.is_inside and next(module.parameters(), None) is not None:
                return self._call_model(module, args, kwargs)
            if self._ledger.in_backward and not self._ledger.muted:
                self._steps.step.checkpointing = True
            if id(module) not in self._blocks or self._ledger.in_backward or self._ledger.muted:
                return self._call(module, *args, **kwargs)
            start = self._ledger.now
            output = self._call(module, *args, **kwargs)
            self._steps.step.blocks.append((start, self._ledger.now))
            return output

        nn.Module._call_impl = call  # type: ignore[method-assign,assignment]

    def _call_model(self, model: nn.Module, args: Any, kwargs: Any) -> Any:
        steps = self._steps
        with torch._C.DisableTorchFunction():
            if not any(tensor.is_meta for tensor in tensors_of((args, kwargs))):
                args, kwargs = self._moved(model, (args, kwargs))
            evaluates = self._evaluates(model)
            if evaluates:
                steps.evaluation_call()
            else:
                args, kwargs = steps.model_call(model, args, kwargs)
            key = _signature(model, args, kwargs)
            repeats = steps.may_skip and len(steps.optimizers) < 2 and steps.step.is_accumulated
            if key in self._outputs and (evaluates or repeats):
                steps.step.skipped_calls += not evaluates
                return self._like_before(key)
            self._blocks = {id(block) for block in blocks_of(model)}
        steps.depth += 1
        self._ledger.muted += evaluates
        try:
            output = self._call(model, *args, **kwargs)
        except Exception:
            steps.experiment.give_up()
            raise
        finally:
            steps.depth -= 1
            self._ledger.muted -= evaluates
        if key:
            with torch._C.DisableTorchFunction():
                self._remember(key, output)
        return output

    def _evaluates(self, model: nn.Module) -> bool:
        """Without gradients, a frozen encoder or a generator in training mode is still part of a step."""
        if torch.is_grad_enabled():
            return False
        if not self._steps.has_begun:
            return True
        trained = set(map(id, weights_of(self._steps.optimizers)))
        weights = model.parameters()
        return not model.training and any(w.requires_grad and (id(w) in trained or not trained) for w in weights)

    def _moved(self, model: nn.Module, arguments: Any) -> Any:
        """For a script that trains on the CPU, move a model's buffers and its inputs as one for a GPU would."""
        with self._ledger.muting():
            for module in model.modules():
                for name, buffer in module._buffers.items():
                    module._buffers[name] = buffer if buffer is None else buffer.to(META)
        self._inputs = map_tensors(lambda tensor: tensor.to(META) if tensor.dim() else tensor, arguments)
        return self._inputs

    def _remember(self, key: Any, output: Any) -> None:
        leaves, structure = _pytree.tree_flatten(output)
        kept: list[Any] = []
        for leaf in leaves:
            if isinstance(leaf, Tensor) and leaf.is_meta:
                kept.append(_Shape(tuple(leaf.shape), leaf.dtype, leaf.requires_grad))
            elif isinstance(leaf, _PLAIN):
                kept.append(leaf)
            elif type(leaf).__name__.endswith("Cache") and torch.is_grad_enabled():  # transformers' keys and values
                kept.append(None)
            else:
                return
        self._outputs[key] = (kept, structure)

    def _like_before(self, key: Any) -> Any:
        """An output of the shapes that the same call gave before, whose backward pass costs nothing."""

        def made(shape: _Shape) -> Tensor:
            tensor = torch.ones(shape.shape, dtype=shape.dtype, device=META, requires_grad=shape.requires_grad).clone()
            self._ledger.values.forget(tensor)
            return tensor.add(0)

        kept, structure = self._outputs[key]
        with self._ledger.muting():
            return _pytree.tree_unflatten([made(one) if isinstance(one, _Shape) else one for one in kept], structure)


def _signature(model: nn.Module, args: Any, kwargs: Any) -> Any:
    """What decides the shapes of a call's output, or None if the call must be made each time."""
    parts: list[Any] = [id(model), model.training, torch.is_grad_enabled(), torch.is_autocast_enabled("cuda"), *kwargs]
    for leaf in _pytree.tree_leaves((args, kwargs)):
        if isinstance(leaf, Tensor) and not leaf.requires_grad:
            parts.append((tuple(leaf.shape), leaf.dtype))
        elif isinstance(leaf, _PLAIN):
            parts.append(leaf)
        else:
            return None
    return tuple(parts)
