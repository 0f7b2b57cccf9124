"""Follow a script's DataLoaders: find the one that it trains from, and have that give its longest batch."""

from __future__ import annotations

import copy
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from statistics import mean
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, dataloader
from torch.utils.data._utils import worker

from mlhw.engine.script.inside.watching.batches import describe, length_of, samples_in
from mlhw.engine.trace.inside.experiments import tensors_of
from mlhw.engine.trace.inside.ledger import Ledger

_ALIKE_AFTER = 6  # batches of one shape, after which no longer one is looked for
_MOST_SEEN, _LOOK_S = 500, 3.0
_EVALUATION_S = 3.0


@dataclass
class _Source:
    """What is known of the loaders of one dataset."""

    batches: int | None
    batch_size: int | None
    length: int | None
    looked: bool = False
    longest: Any = None
    seen: int = 0
    mean_share: float = 1.0  # of the longest batch's size
    evaluates: bool = False


class Loaders:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._sources: dict[str, _Source] = {}
        self._fetches: Counter[int] = Counter()
        self._last: _Source | None = None
        self._training: _Source | None = None

    @property
    def batch_size(self) -> int | None:
        return self._training.batch_size if self._training else None

    def fed_training(self) -> None:
        """The batch that was fetched last has gone into a training step."""
        self._training, self._last = self._last or self._training, None

    def fed_evaluation(self) -> None:
        if self._last:
            self._last.evaluates, self._last = True, None

    def restart(self) -> None:
        self._fetches.clear()

    def facts(self) -> dict[str, Any]:
        source = self._training
        if source is None or source.batch_size is None:
            return {"loader": None}
        samples = source.batches and source.batches * source.batch_size
        if samples and source.length and samples - source.batch_size < source.length < samples:
            samples = source.length  # the last batch is short
        found = {"batch": source.batch_size, "fetches": self._fetches[id(source)], "samples": samples}
        return {"loader": {**found, "seen": source.seen, "mean_share": source.mean_share}}

    def install(self) -> None:
        """Load in the script's own process, which can then be forked, and without pinned memory, which needs a GPU."""
        follow = self._follow

        class Iterator(dataloader._SingleProcessDataLoaderIter):
            def __init__(self, loader: Any) -> None:
                self.loader, self.started_s = _without_workers(loader), time.monotonic()
                self.turn = 0
                super().__init__(self.loader)

            def _reset(self, *_: Any, **__: Any) -> None:  # for persistent workers
                super().__init__(self.loader)

            def __next__(self) -> Any:
                return follow(self, super().__next__)

        DataLoader._get_iterator = lambda loader: Iterator(loader)  # type: ignore[method-assign,assignment]

    def _follow(self, iterator: Any, fetch: Any) -> Any:
        loader = iterator.loader
        facts = describe(loader)
        fresh = _Source(facts["batches"], facts["batch_size"], length_of(loader.dataset))
        source = self._sources.setdefault(facts["key"], fresh)
        is_evaluation = source.evaluates and source is not self._training
        if is_evaluation and iterator.turn > 1 and time.monotonic() - iterator.started_s > _EVALUATION_S:
            raise StopIteration
        iterator.turn += 1
        batch = fetch()
        if not source.looked:
            source.looked = True
            source.batch_size = samples_in(batch, source.batch_size) or None
            if not isinstance(loader.dataset, IterableDataset):  # a stream would lose what is read ahead
                self._look_ahead(source, loader)
        self._last = source
        self._fetches[id(source)] += 1
        if source.longest is None or is_evaluation:
            return batch
        with self._ledger.muting():
            return copy.deepcopy(source.longest)

    def _look_ahead(self, source: _Source, loader: Any) -> None:
        deadline = time.monotonic() + _LOOK_S
        sizes: list[int] = []
        longest = None
        with self._ledger.muting():
            for batch in islice(dataloader._SingleProcessDataLoaderIter(loader), _MOST_SEEN):
                if sizes and samples_in(batch, source.batch_size) < (source.batch_size or 0) and loader.batch_size:
                    break  # the epoch's short last batch
                size = sum(tensor.numel() for tensor in tensors_of(batch))
                if size > max(sizes, default=0):
                    longest = batch
                sizes.append(size)
                if (len(sizes) == _ALIKE_AFTER and len(set(sizes)) == 1) or time.monotonic() > deadline:
                    break
        if len(set(sizes)) > 1:
            source.longest, source.seen, source.mean_share = longest, len(sizes), mean(sizes) / max(sizes)


def _without_workers(loader: Any) -> Any:
    plain = object.__new__(type(loader))
    vars(plain).update(vars(loader), num_workers=0, timeout=0, pin_memory=False, persistent_workers=False)
    if loader.num_workers and (loader.worker_init_fn or isinstance(loader.dataset, IterableDataset)):
        # Such a dataset may ask which worker it is in, or open its files there.
        with suppress(TypeError):
            worker._worker_info = worker.WorkerInfo(id=0, num_workers=1, seed=0, dataset=loader.dataset)
        if loader.worker_init_fn:
            loader.worker_init_fn(0)
        if not isinstance(loader.dataset, IterableDataset):
            worker._worker_info = None
    return plain
