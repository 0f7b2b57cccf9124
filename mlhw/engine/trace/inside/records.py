"""What is known of one step of a script while it runs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor


def weights_of(optimizers: Iterable[Any]) -> list[Tensor]:
    """The weights that these optimizers hold, frozen ones included."""
    return [weight for optimizer in optimizers for group in optimizer.param_groups for weight in group["params"]]


class Part(NamedTuple):
    """A backward pass, and the calls of models since the one before."""

    calls: list[int]
    end: int
    skipped: bool  # its calls were not made, as they repeat those of earlier parts
    after_update: bool


@dataclass
class Step:
    """Times are those of the ledger, which counts operators."""

    number: int
    opened: int = 0  # when the step before it ended
    began: int | None = None  # at its first call of a model
    started_s: float = 0
    traced: bool = False
    first_model: int = 0
    size: int = 0  # the elements of that call's inputs
    batch: int | None = None
    batch_axis: int = 0
    sample_shape: tuple[int, ...] = ()
    takes_tokens: bool = False
    forward_end: int | None = None
    parts: list[Part] = field(default_factory=list)
    calls: list[int] = field(default_factory=list)  # since the last part
    skipped_calls: int = 0
    blocks: list[tuple[int, int]] = field(default_factory=list)
    optimizers: list[Any] = field(default_factory=list)
    with_gradients: set[int] = field(default_factory=set)
    updated_by_hand: list[Tensor] = field(default_factory=list)
    autocast: torch.dtype | None = None
    checkpointing: bool = False

    @property
    def is_accumulated(self) -> bool:
        """Whether it repeats one forward and backward pass, and only then updates the weights."""
        alike = all(part.calls == self.parts[0].calls and not part.after_update for part in self.parts)
        return len(self.parts) > 1 and alike and bool(self.parts[0].calls)

    @property
    def n_calls(self) -> int:
        """Its calls of models. An epoch's last step may accumulate fewer batches, and is no simpler for that."""
        if self.is_accumulated:
            return len(self.parts[0].calls)
        return sum(len(part.calls) for part in self.parts) + len(self.calls)

    def describe_input(self, tensor: Tensor, known_batches: list[int | None]) -> None:
        """Find the batch in a model's input: where a size that is known to be it stands, or else first."""
        leading = list(tensor.shape[:2])
        self.batch_axis = next((leading.index(size) for size in known_batches if size in leading), 0)
        self.batch = tensor.shape[self.batch_axis] or None
        self.sample_shape = tuple(size for axis, size in enumerate(tensor.shape) if axis != self.batch_axis)
        self.takes_tokens = tensor.dim() == 2 and not tensor.is_floating_point()
