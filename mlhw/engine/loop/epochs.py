"""The one training loop. What differs between presets is the feed and the step that it is given."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import distributed, nn

from mlhw.datasets.preprocessing import Preprocessing
from mlhw.datasets.records import Array
from mlhw.engine import scoring
from mlhw.engine.clock import PROGRESS_EVERY_S
from mlhw.engine.devices import Backend
from mlhw.engine.loop.feeds import Batch, Feed, Mark, no_mark
from mlhw.engine.loop.step import EagerStep, Step
from mlhw.predictor.memory.footprint import Footprint, samples_at_once
from mlhw.results import Setup
from mlhw.spec import RunSpec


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


@dataclass
class Loop:
    """A model, its step and its data, ready to train and evaluate epoch by epoch."""

    spec: RunSpec
    setup: Setup
    backend: Backend
    model: nn.Module
    step: Step
    eager: EagerStep  # the same step, as it runs from Python
    train_feed: Feed
    test_feed: Feed
    schedule: Schedule
    test_y: Array
    need: Footprint
    own_strides: dict[str, tuple[int, ...]]  # of the filters as they were built, before any change of layout
    is_stateless: bool  # whether the step was chosen for a model whose Python does the same at every step
    preprocessing: Preprocessing

    def __post_init__(self) -> None:
        self._order = torch.Generator().manual_seed(self.spec.seed)
        self._reported = 0.0

    @property
    def n_test(self) -> int:
        return len(self.test_y)

    @property
    def n_steps(self) -> int:
        """The number of steps in one epoch."""
        return len(self.schedule.sizes)

    def batches(self, max_steps: int | None = None, mark: Mark = no_mark) -> Iterator[Batch]:
        """The next epoch's batches, on the device. The seed alone fixes their rows, on every device and preset."""
        rows = self.schedule.rows(torch.randperm(self.schedule.n_rows, generator=self._order))
        sizes = self.schedule.sizes[:max_steps]
        return self.train_feed.batches(rows[: sum(sizes)], sizes, mark)

    def train_epoch(self, max_steps: int | None = None, report: Callable[[int], None] | None = None) -> float:
        """Train, wait for the device, and return the mean loss over the samples. `report` gets the steps done."""
        if not self.model.training:
            self.model.train()
        step, schedule = self.step, self.schedule
        sync_once = self.setup.options["sync_once"]
        on_device = torch.zeros((), device=self.backend.device)
        total = 0.0
        work = zip(self.batches(max_steps), schedule.weights, schedule.whole_sizes, strict=False)
        for done, ((x, y), weight, size) in enumerate(work, 1):
            if sync_once:
                on_device.add_(step(x, y, weight), alpha=size)
            else:
                total += step(x, y, weight).item() * size
            if report and (now := time.monotonic()) - self._reported >= PROGRESS_EVERY_S:
                self._reported = now
                report(done)
        self.backend.synchronize()
        (total,) = self._sum_over_ranks(total + on_device.item())
        return total / schedule.world / sum(schedule.whole_sizes[:max_steps])

    def evaluate(self, max_steps: int | None = None) -> float | None:
        """The accuracy or R² on the test rows, each counted once. None if undefined, and NaN if an output is."""
        predicted = self.predict(max_steps)
        return scoring.score(self.test_y[: len(predicted)], predicted)

    def predict(self, max_steps: int | None = None) -> Array:
        """Each test row's class or standardised quantity, as float32 and on every rank. Not finite if its output is."""
        rank, world, at_once = self.schedule.rank, self.schedule.world, samples_at_once(self.spec)
        n_rows = self.n_test if max_steps is None else min(self.n_test, max_steps * at_once * world)
        rows = torch.arange(n_rows)[rank::world]
        sizes = Schedule(len(rows), at_once).sizes
        predicted = torch.zeros(n_rows, dtype=torch.float32, device=self.backend.device)
        if world > 1:
            for buffer in self.model.buffers():  # batch norm's statistics: every rank must score the same model
                distributed.broadcast(buffer, 0)
        self.model.eval()
        if sizes:
            shares = predicted[rank::world].split(sizes)
            with torch.no_grad(), self.backend.autocast():
                for (x, y), share in zip(self.test_feed.batches(rows, sizes), shares, strict=True):
                    share.copy_(_prediction(self.model(x), y))
        self.model.train()
        if world > 1:
            distributed.all_reduce(predicted)  # each row is zero on all ranks but one
        return predicted.cpu().numpy()

    def _sum_over_ranks(self, *values: float) -> list[float]:
        if self.schedule.world == 1:
            return list(values)
        sums = torch.tensor(values, dtype=torch.float64, device=self.backend.device)
        distributed.all_reduce(sums)
        return sums.tolist()


def _prediction(outputs: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    if y.is_floating_point():
        return outputs.reshape(len(y))
    best, classes = outputs.max(1)
    return classes + best.float() * 0  # NaN unless the best score is finite
