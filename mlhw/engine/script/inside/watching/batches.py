"""How many samples a batch holds, and what is known of the loader that gave it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn


def first_tensor(value: Any, depth: int = 3) -> torch.Tensor | None:
    """The first tensor with a dimension in a batch, which may be a tuple or a mapping of them."""
    if isinstance(value, torch.Tensor):
        return value if value.dim() and not value.is_nested else None
    items = value if isinstance(value, (list, tuple)) else value.values() if isinstance(value, Mapping) else ()
    for item in items if depth else ():
        if (found := first_tensor(item, depth - 1)) is not None:
            return found
    return None


def samples_in(batch: Any, batch_size: int | None) -> int:
    """The samples in a batch that no sampler has listed, or 0 if they cannot be told. The last may be short."""
    tensor = first_tensor(batch)
    if tensor is None:
        return batch_size or 0
    if batch_size is None:
        return len(tensor)
    # A collate function may put time first, join graphs, or keep a list of single images.
    is_stacked = not (isinstance(batch, (list, tuple)) and isinstance(batch[0], (list, tuple)))
    return len(tensor) if is_stacked and len(tensor) < batch_size and batch_size not in tensor.shape[:2] else batch_size


def takes_time_first(model: nn.Module) -> bool:
    """Whether it has layers that take a sequence's steps as their first dimension, as PyTorch's do by default."""
    layers = [layer for layer in model.modules() if isinstance(layer, (nn.RNNBase, nn.MultiheadAttention))]
    return bool(layers) and not any(layer.batch_first for layer in layers)


def length_of(sized: Any) -> int | None:
    try:
        return len(sized)
    except (TypeError, NotImplementedError, ValueError, RuntimeError):  # an endless dataset says so in its own way
        return None


def dataset_key(dataset: Any) -> str:
    """A name for a dataset that is the same in a loader's workers, and for one that is made anew each epoch."""
    return f"{type(dataset).__name__} {length_of(dataset)}"


def describe(loader: Any) -> dict[str, Any]:
    sampler = loader.batch_sampler
    while not getattr(sampler, "batch_size", None) and hasattr(sampler, "batch_sampler"):  # accelerate wraps it
        sampler = sampler.batch_sampler
    dataset, batch_size = dataset_key(loader.dataset), getattr(sampler, "batch_size", None)
    return {
        "key": f"{dataset} {batch_size}",
        "dataset": dataset,
        "batches": length_of(loader),
        "batch_size": batch_size,
        "workers": loader.num_workers,
        "pin_memory": bool(loader.pin_memory),
        "prefetched": loader.num_workers * (loader.prefetch_factor or 0),
    }
