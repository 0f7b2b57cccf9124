"""Convert a convolutional model to the channels-last layout, even one written only for the default layout."""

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
    """Convert the weights, and return the module to call. Raises if the model then fails or its scores change."""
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
    finally:
        model.train()  # some layers empty a cache of their weights here
    return runner


def _scores(model: nn.Module, backend: Backend, x: torch.Tensor) -> torch.Tensor:
    """The scores in evaluation mode, without dropout. Training mode may take other branches, so it is run too."""
    with untouched(model, backend), torch.no_grad():
        scores: torch.Tensor = model.eval()(x.clone())  # a model may change its input in place
        model.train()(x.clone())
    return scores


class _ViewsMayCopy(nn.Module):
    """Runs a model with `reshape` in place of `view`, since `x.view(len(x), -1)` fails on a channels-last tensor."""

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
