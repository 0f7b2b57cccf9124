"""Find the repeated blocks of a network, which checkpointing would recompute."""

from __future__ import annotations

from collections.abc import Iterator

from torch import nn

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


def blocks_of(module: nn.Module) -> Iterator[nn.Module]:
    """The repeated units of the network: residual blocks, or transformer layers."""
    for child in module.children():
        if _is_block(module, child) and not _holds_stage(child):
            yield child
        else:
            yield from blocks_of(child)


def _is_block(parent: nn.Module, child: nn.Module) -> bool:
    composite = next(child.children(), None) is not None
    return composite and isinstance(parent, _CONTAINERS) and not isinstance(child, _CONTAINERS)


def _holds_stage(module: nn.Module) -> bool:
    return any(sum(_is_block(inner, child) for child in inner.children()) > 1 for inner in module.modules())
