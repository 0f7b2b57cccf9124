"""One optimizer step, as PyTorch runs it from Python."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import torch
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from mlhw.engine.devices import Backend
from mlhw.engine.loop.feeds import Mark, no_mark
from mlhw.spec import RunSpec


class Step(Protocol):
    def __call__(self, x: torch.Tensor, y: torch.Tensor, weight: float = 1.0, mark: Mark = no_mark, /) -> torch.Tensor:
        """Train on one batch. Returns its mean loss times `weight`, on the device, valid until the next step."""


def make_optimizer(model: nn.Module, spec: RunSpec, *, fused: bool, capturable: bool = False) -> torch.optim.Optimizer:
    weights = list(model.parameters())  # the frozen ones too, which the model may yet unfreeze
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
            if weight.requires_grad:
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return optimizer


def mean_loss(outputs: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Cross-entropy on classes, or squared error on a quantity."""
    if y.is_floating_point():
        # Unless the shapes agree, a column of outputs would be compared with every target of the batch.
        return functional.mse_loss(outputs.reshape(len(y)).float(), y)
    return functional.cross_entropy(outputs, y)


class EagerStep:
    """Forward, backward and update, with the batch split into `parts` whose gradients add up."""

    def __init__(
        self, model: nn.Module, optimizer: torch.optim.Optimizer, backend: Backend, parts: int = 1, smallest: int = 1
    ) -> None:
        self.module = model
        self.model = model  # what a step calls, which may come to be a wrapper of `module`
        self.optimizer = optimizer
        self.backend = backend
        self.scaler = backend.loss_scaler(model)
        self._parts = parts
        self._smallest = smallest

    def __call__(self, x: torch.Tensor, y: torch.Tensor, weight: float = 1.0, mark: Mark = no_mark, /) -> torch.Tensor:
        loss = self.gradients(x, y, weight, mark)
        self.update()
        mark("optimizer")
        return loss

    @property
    def last_gradients(self) -> Sequence[torch.Tensor]:
        return [weight.grad for weight in self.module.parameters() if weight.grad is not None]

    def update(self) -> None:
        if self.scaler:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            self.optimizer.step()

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
            loss = mean_loss(self.model(x), y)
        if weight != 1:
            loss = loss * weight
        mark("forward")
        (self.scaler.scale(loss) if self.scaler else loss).backward()
        mark("backward")
        return loss.detach()

    def _unshared(self) -> AbstractContextManager[object]:
        return self.model.no_sync() if isinstance(self.model, DistributedDataParallel) else nullcontext()
