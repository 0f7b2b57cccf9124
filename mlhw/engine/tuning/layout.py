"""Channels-last for any convolutional model, also one written only for the default layout."""

from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from mlhw.engine.devices import Backend
from mlhw.engine.loop.step import untouched


def has_convolutions(model: nn.Module) -> bool:
    return any(isinstance(module, nn.Conv2d | nn.ConvTranspose2d) for module in model.modules())


def lay_out(model: nn.Module, layout: torch.memory_format) -> None:
    for weight in model.parameters():
        if weight.dim() == 4:
            weight.data = weight.data.to(memory_format=layout)


def to_channels_last(model: nn.Module, backend: Backend, x: torch.Tensor) -> nn.Module:
    """The model to call in that layout. Raises, with the weights as they were, if it fails or computes otherwise."""
    try:
        expected = _scores(model, backend, x)
        lay_out(model, torch.channels_last)
        x = x.to(memory_format=torch.channels_last) if x.dim() == 4 else x
        try:
            runner, found = model, _scores(model, backend, x)
        except RuntimeError:
            runner = _ViewsMayCopy(model)
            found = _scores(runner, backend, x)
        if not (found - expected).norm() <= 1e-2 * expected.norm():
            raise RuntimeError("the model's output depends on the layout")
    except Exception:
        lay_out(model, torch.contiguous_format)
        raise
    finally:
        model.train()  # some layers empty a cache of their weights here
    return runner


def _scores(model: nn.Module, backend: Backend, x: torch.Tensor) -> torch.Tensor:
    """In evaluation, where dropout cannot blur a comparison. Training may take other branches, which must run too."""
    with untouched(model, backend), torch.no_grad():
        scores: torch.Tensor = model.eval()(x.clone())  # a model may change its input in place
        model.train()(x.clone())
    return scores


class _ViewsMayCopy(nn.Module):
    """`x.view(len(x), -1)`, the usual way to flatten, fails on a channels-last tensor. `reshape` gives the same."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor) -> Any:
        with _ReshapeMode():
            return self.inner(x)


class _ReshapeMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.view and not kwargs and not isinstance(args[-1], torch.dtype):
            func = torch.Tensor.reshape
        return func(*args, **(kwargs or {}))
