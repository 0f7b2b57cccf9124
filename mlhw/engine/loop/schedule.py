"""Which rows make up each batch. The seed alone fixes that, on every device and preset."""

from dataclasses import dataclass
from functools import cached_property

import torch


@dataclass(frozen=True)
class Schedule:
    """How one pass over `n_rows` is cut into batches, and this process's share of each."""

    n_rows: int
    batch_size: int
    smallest: int = 1  # a shorter last batch joins the one before
    rank: int = 0
    world: int = 1

    @cached_property
    def whole_sizes(self) -> list[int]:
        full, rest = divmod(self.n_rows, self.batch_size)
        sizes = [self.batch_size] * full
        if sizes and rest < self.smallest:
            sizes[-1] += rest
        elif rest:
            sizes.append(rest)
        return sizes

    @cached_property
    def sizes(self) -> list[int]:
        """This process's batch sizes. With no share of a batch it must still step, so it gets a row of weight zero."""
        return [max(1, self._share(size)) for size in self.whole_sizes]

    @cached_property
    def weights(self) -> list[float]:
        """The factor on each share's mean loss, so that the average over ranks is the whole batch's mean."""
        return [self._share(size) * self.world / size for size in self.whole_sizes]

    def rows(self, order: torch.Tensor) -> torch.Tensor:
        """This process's rows of an epoch's order, batch after batch."""
        if self.world == 1:
            return order
        batches = order.split(self.whole_sizes)
        return torch.cat([batch[self.rank :: self.world] if len(batch) > self.rank else batch[:1] for batch in batches])

    def _share(self, size: int) -> int:
        return len(range(self.rank, size, self.world))
