"""Gradient checkpointing for any model: keep only each block's input, and run the block again in the backward pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from math import isqrt
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def add_checkpoints(module: nn.Module) -> int:
    """Change the module in place, and return how many blocks it now recomputes."""
    if getattr(module, "supports_gradient_checkpointing", False):  # transformers must also turn its cache off
        enable: Any = getattr(module, "activation_checkpointing_enable", None) or module.gradient_checkpointing_enable
        enable({"use_reentrant": False})
        return 1
    children = list(module.children())
    if isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
        return _split_sequence(module)
    if isinstance(module, nn.ModuleList | nn.ModuleDict):
        blocks = [child for child in children if _has_weights(child)]
        for block in blocks:
            block.forward = _recomputed(block.forward, [block])
        return len(blocks)
    return sum(map(add_checkpoints, children))


def _split_sequence(sequence: nn.Sequential) -> int:
    """Cut a sequence into blocks: each compound layer, and runs of √n of its n plain layers, which saves the most."""
    run_length = max(1, isqrt(sum(_has_weights(layer) for layer in sequence if not _is_compound(layer))))
    segments: list[list[nn.Module]] = []
    for layer in sequence:
        last = segments[-1] if segments else []
        is_full = sum(map(_has_weights, last)) >= run_length or any(map(_is_compound, last))
        # Only a layer with weights starts a block: an in-place activation would overwrite the input that is kept.
        if not segments or (_has_weights(layer) and (is_full or _is_compound(layer))):
            segments.append([])
        segments[-1].append(layer)

    n_blocks = 0
    calls: list[Callable[[Any], Any]] = []
    for segment in segments:
        first = segment[0]
        if isinstance(first, nn.Sequential) and any(map(_is_compound, first)):
            n_blocks += add_checkpoints(first)
            calls += segment
        elif _has_weights(first) and (len(segment) > 1 or _is_compound(first)):
            n_blocks += 1
            calls.append(_recomputed(_chained(segment), segment))
        else:
            calls += segment
    sequence.forward = _chained(calls)  # type: ignore[method-assign]
    return n_blocks


def _chained(calls: Sequence[Callable[[Any], Any]]) -> Callable[[Any], Any]:
    def forward(x: Any) -> Any:
        for call in calls:
            x = call(x)
        return x

    return forward


def _recomputed(forward: Callable[..., Any], layers: Sequence[nn.Module]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return forward(*args, **kwargs)
        # DenseNet passes a list that it then appends to.
        args = tuple(list(arg) if isinstance(arg, list) else arg for arg in args)
        return checkpoint(
            forward, *args, use_reentrant=False, context_fn=lambda: (nullcontext(), _spare_buffers(layers)), **kwargs
        )

    return run


@contextmanager
def _spare_buffers(layers: Sequence[nn.Module]) -> Iterator[None]:
    """Swap the layers' buffers for copies, or batch norm's running statistics would count every batch twice."""
    originals = [
        (module, name, buffer)
        for layer in layers
        for module in layer.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    for module, name, buffer in originals:
        setattr(module, name, buffer.clone())
    try:
        yield
    finally:
        for module, name, buffer in originals:
            setattr(module, name, buffer)


def _has_weights(layer: nn.Module) -> bool:
    return next(layer.parameters(), None) is not None


def _is_compound(layer: nn.Module) -> bool:
    return next(layer.children(), None) is not None
