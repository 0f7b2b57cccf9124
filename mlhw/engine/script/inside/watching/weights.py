"""Find the weights that a loss depends on, and notice when a script updates them without an optimizer."""

from __future__ import annotations

from typing import Any

import torch

_WATCHED_TENSORS, _WATCHED_VALUES = 8, 256


def leaves_of(losses: Any) -> list[torch.Tensor]:
    """The tensors that backward gives a gradient to, those nearest to the loss first."""
    losses = [losses] if isinstance(losses, torch.Tensor) else list(losses)
    nodes = [node for loss in losses if (node := getattr(loss, "grad_fn", None)) is not None]
    seen = set(nodes)
    for node in nodes:
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen:
                seen.add(earlier)
                nodes.append(earlier)
    return [node.variable for node in nodes if hasattr(node, "variable")]


class ManualUpdates:
    """Learns how many backward passes lie between two changes of the weights, and from then on only counts them.

    Comparing values makes the host wait for a GPU, so it stops before any step is timed.
    """

    def __init__(self) -> None:
        self.weights: list[torch.Tensor] = []
        self._passes = 0
        self._changed_at: list[int] = []
        self._values: list[torch.Tensor] = []

    def before_backward(self, losses: Any) -> None:
        self._passes += 1
        if len(self._changed_at) == 2:
            return
        if self._values and not all(map(torch.equal, self._values, self._sample())):
            self._changed_at.append(self._passes)
        if not self._values or self._changed_at == [self._passes]:
            self.weights = leaves_of(losses)
        self._values = self._sample()

    @property
    def follows(self) -> bool:
        """Whether an update follows the backward pass that has just ended."""
        if len(self._changed_at) < 2:
            return False
        first, second = self._changed_at
        return (self._passes + 1 - second) % (second - first) == 0

    @property
    def count(self) -> int:
        """The updates so far, with the one that follows. The first few are known to be such only afterwards."""
        first, second = self._changed_at
        return self._passes // (second - first)

    def _sample(self) -> list[torch.Tensor]:
        # A subclass, such as a shard of FSDP's, may hold no values just now.
        plain = [weight for weight in self.weights if type(weight) in (torch.Tensor, torch.nn.Parameter)]
        return [weight.detach().flatten()[:_WATCHED_VALUES].nan_to_num() for weight in plain[:_WATCHED_TENSORS]]
