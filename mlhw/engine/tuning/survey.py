"""Find a model's FLOPs and activation memory from one forward pass on a few samples."""

from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from mlhw.engine.devices import Backend
from mlhw.engine.proof.snapshots import untouched
from mlhw.errors import InputError


@dataclass(frozen=True)
class Survey:
    flops_per_sample: float  # matrix products, convolutions and attention, forward and backward
    saved_bytes_per_sample: float  # what the forward pass keeps for the backward pass


def survey(model: nn.Module, backend: Backend, x: torch.Tensor, n_outputs: int) -> Survey:
    """Run the model on `x` and put its tensors back. Raises `InputError` unless it gives `n_outputs` a sample."""
    saved: dict[int, int] = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.layout == torch.strided:
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    counter = _FlopCounter()  # type: ignore[no-untyped-call]
    hooks = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
    with untouched(model, backend), hooks, counter:
        scores = model(x.clone())  # a model may change its input in place
    _check_outputs(scores, len(x), n_outputs)
    own = (*model.parameters(), *model.buffers())
    weights = {tensor.untyped_storage().data_ptr() for tensor in own if tensor.layout == torch.strided}
    saved_bytes = sum(size for address, size in saved.items() if address not in weights)
    # Most of what mixed precision keeps is half as wide.
    return Survey(counter.flops / len(x), saved_bytes / len(x) * backend.dtype.itemsize / 4)


def _check_outputs(scores: object, n_samples: int, n_outputs: int) -> None:
    """A single output is a regression's, since a classifier has at least two classes."""
    if not isinstance(scores, torch.Tensor):
        raise InputError(f"The model returns a {type(scores).__name__}. It must return one tensor.")
    if n_outputs == 1:
        if scores.shape not in ((n_samples,), (n_samples, 1)):
            raise InputError(
                f"For {n_samples} samples the model returns the shape {tuple(scores.shape)}, but the target is a "
                f"quantity, so it must return one number for each: {(n_samples, 1)}. Give its last layer one output."
            )
    elif scores.dim() != 2 or len(scores) != n_samples or scores.shape[1] < n_outputs:
        raise InputError(
            f"For {n_samples} samples the model returns the shape {tuple(scores.shape)}, but the data has "
            f"{n_outputs} classes, so it must return {(n_samples, n_outputs)}."
        )
    if not scores.requires_grad:
        raise InputError("The model has no trainable weights that affect its output, so there is nothing to train.")


class _FlopCounter(TorchDispatchMode):
    """Counts a step's FLOPs from its forward pass: each factor that needs a gradient repeats a product once.

    torch's own counter overcounts grouped convolutions, and misses the CPU's attention and LSTM.
    """

    flops = 0.0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if name in ("mm", "bmm", "addmm", "baddbmm"):
            left, right = args[:2] if name in ("mm", "bmm") else args[1:3]
            self._add(result.numel() * left.shape[-1], left, right)
        elif name == "linear":  # whole only on MPS
            self._add(result.numel() * args[0].shape[-1], *args[:2])
        elif name == "convolution":
            transposed = args[6]
            self._add((args[0] if transposed else result).numel() * prod(args[1].shape[1:]), *args[:2])
        elif name.startswith("_scaled_dot_product"):
            query, key, value = args[:3]
            self._add(prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1]), query, key)
        elif name in ("mkldnn_rnn_layer", "_cudnn_rnn", "_lstm_mps"):
            weights = {"mkldnn_rnn_layer": args[1:3], "_cudnn_rnn": args[1], "_lstm_mps": args[2]}[name]
            matrices = sum(weight.numel() for weight in weights if weight.dim() == 2)
            self._add(prod(args[0].shape[:-1]) * matrices, weights[0], weights[0])
        return result

    def _add(self, multiplications: int, *factors: torch.Tensor) -> None:
        self.flops += 2 * multiplications * (1 + sum(factor.requires_grad for factor in factors))
