"""One optimizer step, as PyTorch runs it from Python."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import torch
from torch import nn
from torch.nn import functional
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parallel import DistributedDataParallel

from mlhw.engine.devices import Backend
from mlhw.engine.loop.feeds import Mark, no_mark
from mlhw.spec import RunSpec


class Step(Protocol):
    def __call__(self, x: torch.Tensor, y: torch.Tensor, weight: float = 1.0, mark: Mark = no_mark, /) -> torch.Tensor:
        """Train on one batch. Returns its mean loss times `weight`, on the device, valid until the next step."""


def make_optimizer(model: nn.Module, spec: RunSpec, *, fused: bool, capturable: bool = False) -> torch.optim.Optimizer:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    choice: dict[str, Any] = {"fused": True} if fused else {}  # fused=False would also turn off CUDA's foreach
    if capturable:  # its warm-up steps and short last batch run outside the graph on purpose
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    if spec.optimizer in ("adam", "adamw"):
        kind = torch.optim.Adam if spec.optimizer == "adam" else torch.optim.AdamW
        return kind(weights, lr=spec.lr, capturable=capturable, **choice)
    momentum = 0.9 if spec.optimizer == "sgd_momentum" else 0.0
    optimizer = torch.optim.SGD(weights, lr=spec.lr, momentum=momentum, **choice)
    if momentum:
        # Zeros give the same first step, which then needs no path of its own: fused SGD leaves its
        # buffers uninitialised if a loss scaler skips that step.
        for weight in weights:
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return optimizer


class EagerStep:
    """Forward, backward and update, with the batch split into `parts` whose gradients add up."""

    def __init__(
        self, model: nn.Module, optimizer: torch.optim.Optimizer, backend: Backend, parts: int = 1, smallest: int = 1
    ) -> None:
        self.model = model
        self.optimizer = optimizer
        self.backend = backend
        self.scaler = torch.amp.GradScaler(backend.kind) if backend.precision == "amp_fp16" else None
        self._parts = parts
        self._smallest = smallest

    def __call__(self, x: torch.Tensor, y: torch.Tensor, weight: float = 1.0, mark: Mark = no_mark, /) -> torch.Tensor:
        loss = self.gradients(x, y, weight, mark)
        if self.scaler:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            self.optimizer.step()
        mark("optimizer")
        return loss

    def gradients(self, x: torch.Tensor, y: torch.Tensor, weight: float = 1.0, mark: Mark = no_mark) -> torch.Tensor:
        self.optimizer.zero_grad()
        if self._parts == 1:
            return self._backward(x, y, weight, mark)
        n_parts = max(1, min(self._parts, len(y) // self._smallest))
        losses = []
        for index, (part_x, part_y) in enumerate(zip(x.tensor_split(n_parts), y.tensor_split(n_parts), strict=True)):
            with self._unshared() if index < n_parts - 1 else nullcontext():
                losses.append(self._backward(part_x, part_y, weight * len(part_y) / len(y), mark))
        return torch.stack(losses).sum()

    def _backward(self, x: torch.Tensor, y: torch.Tensor, weight: float, mark: Mark) -> torch.Tensor:
        with self.backend.autocast():
            loss = functional.cross_entropy(self.model(x), y)
        if weight != 1:
            loss = loss * weight
        mark("forward")
        (self.scaler.scale(loss) if self.scaler else loss).backward()
        mark("backward")
        return loss.detach()

    def _unshared(self) -> AbstractContextManager[object]:
        return self.model.no_sync() if isinstance(self.model, DistributedDataParallel) else nullcontext()

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Undo the steps taken in this block, before training. It restores in place, so recorded steps stay valid."""
        scale = self.scaler.state_dict() if self.scaler else {}
        try:
            with untouched(self.model, self.backend, weights=True):
                yield
        finally:
            for state in self.optimizer.state.values():
                for value in state.values():
                    if isinstance(value, torch.Tensor):
                        value.zero_()
            if self.scaler:
                self.scaler.load_state_dict(scale)


@contextmanager
def untouched(model: nn.Module, backend: Backend, *, weights: bool = False) -> Iterator[None]:
    """Put back what running the model changes: buffers, counters, random state, gradients and, if asked, weights."""
    loose = [value for module in model.modules() for value in vars(module).values() if isinstance(value, torch.Tensor)]
    tensors = [*model.buffers(), *(tensor for tensor in loose if not tensor.requires_grad)]
    if weights:
        tensors += model.parameters()
    copies = [(tensor, tensor.detach().to("cpu", copy=True)) for tensor in tensors if _is_writable(tensor)]
    attributes = [
        (module, _simple_attributes(module), dict(module.named_buffers(recurse=False)))
        for module in model.modules()
        if not isinstance(module, LazyModuleMixin)  # it must keep the sizes that its first batch teaches it
    ]
    generators = [torch] if backend.kind == "cpu" else [torch, getattr(torch, backend.kind)]
    random_states = [generator.get_rng_state() for generator in generators]
    try:
        yield
    finally:
        model.zero_grad()
        with torch.no_grad():
            for tensor, copy in copies:
                tensor.copy_(copy)
        for module, values, buffers in attributes:
            # A name that has left has become a layer or a weight, which the optimizer may hold.
            vars(module).update({name: value for name, value in values.items() if name in vars(module)})
            for name, buffer in buffers.items():
                if getattr(module, name, None) is not buffer:
                    setattr(module, name, buffer)
        for generator, state in zip(generators, random_states, strict=True):
            generator.set_rng_state(state)


def _is_writable(tensor: torch.Tensor) -> bool:
    if nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided:
        return False
    return all(stride or size < 2 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))  # not expanded


def _simple_attributes(module: nn.Module) -> dict[str, Any]:
    simple = (int, float, str, tuple, type(None), torch.Tensor)
    return {name: value for name, value in vars(module).items() if isinstance(value, simple)}
