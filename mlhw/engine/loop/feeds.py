"""Two ways from stored rows to batches on the device: a DataLoader, or blocks of whole tensors."""

import shutil
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import ceil, prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset

from mlhw.datasets import disk
from mlhw.datasets.records import Loaded, Split
from mlhw.engine.devices import Backend
from mlhw.results import Notice

Batch = tuple[torch.Tensor, torch.Tensor]
Mark = Callable[[str], None]  # called as each part of a step ends, by its name in a Breakdown

SHARED_MEMORY = Path("/dev/shm")
_BATCHES_PER_WORKER = 3  # DataLoader keeps two waiting, and a third is being made or used
_BLOCK_BYTES = {"cpu": 2**21, "cuda": 2**25, "mps": 2**25}  # a CPU's block stays in its cache
_BLOCKS_AHEAD = 2


def no_mark(part: str) -> None:
    """A `Mark` that does nothing, for timed epochs."""


def sample_bytes(split: Split) -> int:
    """The size of one sample, as the model gets it."""
    return int(prod(split.x.shape[1:]) * (8 if split.x.dtype == np.int64 else 4))


class LoaderFeed:
    """The textbook way: a DataLoader that fetches, converts and stacks one sample at a time."""

    def __init__(self, data: Loaded, split: Split, backend: Backend, workers: int, *, pin: bool) -> None:
        self.channels_last = False
        self.workers = workers
        self._backend = backend
        self._pin = pin and backend.kind == "cuda"
        plain = split.x.dtype != np.uint8 and not data.info.streamed
        self._samples = TensorDataset(_tensor(split.x), _tensor(split.y)) if plain else _Samples(data, split)
        self._seeds = torch.Generator()  # or DataLoader would draw from the stream that dropout uses

    def batches(self, rows: torch.Tensor, sizes: list[int], mark: Mark = no_mark) -> Iterator[Batch]:
        loader = DataLoader(
            self._samples,
            batch_sampler=(batch.tolist() for batch in rows.split(sizes)),
            num_workers=self.workers,
            pin_memory=self._pin,
            generator=self._seeds,
        )
        for x, y in loader:
            mark("input")
            x, y = self._backend.move(x), self._backend.move(y)
            if self.channels_last and x.dim() == 4:
                x = x.to(memory_format=torch.channels_last)
            mark("transfer")
            yield x, y


class _Samples(Dataset[tuple[torch.Tensor, int | np.float32]]):
    """Converts each image as torchvision's datasets do: through PIL, ToTensor and Normalize."""

    def __init__(self, data: Loaded, split: Split) -> None:
        from PIL import Image
        from torchvision import transforms

        self._x, self._y = split
        # A batch of Python's floats would be stacked as float64.
        self._as_target: Callable[[Any], int | np.float32] = np.float32 if data.info.is_regression else int
        self._to_image = Image.fromarray
        self._convert = transforms.Compose([transforms.ToTensor(), transforms.Normalize(data.mean, data.std)])
        self._channels = split.x.shape[1] if split.x.dtype == np.uint8 else None

    def __getstate__(self) -> dict[str, Any]:
        """Workers that are not forked, as on macOS and from Python 3.14, get a pickle of this at every epoch."""
        return {**vars(self), "_x": disk.for_pickling(self._x)}

    def __len__(self) -> int:
        return len(self._y)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int | np.float32]:
        x, y = self._x[index], self._as_target(self._y[index])
        if self._channels is None:
            return torch.tensor(x), y
        if self._channels in (1, 3):
            return self._convert(self._to_image(x[0] if self._channels == 1 else x.transpose(1, 2, 0))), y
        return self._convert(x.transpose(1, 2, 0).copy()), y


class BlockFeed:
    """Gathers and converts many batches at once, from the device or else from the host's memory or disk."""

    workers = 0

    def __init__(self, data: Loaded, split: Split, backend: Backend, *, on_device: bool, prefetch: bool) -> None:
        self.channels_last = False
        self._split = split
        self._backend = backend
        self._prefetch = prefetch
        self._resident = (backend.move(_tensor(split.x)), backend.move(_tensor(split.y))) if on_device else None
        self._block_rows = max(1, _BLOCK_BYTES[backend.kind] // sample_bytes(split))
        if split.x.dtype == np.uint8:  # images, which become (x / 255 - mean) / std
            self._mean = backend.move(torch.tensor(data.mean, dtype=torch.float32).view(-1, 1, 1))
            self._std = backend.move(torch.tensor(data.std, dtype=torch.float32).view(-1, 1, 1))

    def batches(self, rows: torch.Tensor, sizes: list[int], mark: Mark = no_mark) -> Iterator[Batch]:
        per_block = max(1, self._block_rows // sizes[0])
        groups = [sizes[start : start + per_block] for start in range(0, len(sizes), per_block)]
        if self._resident:
            rows = self._backend.move(rows)
        blocks = self._gathered(rows.split([sum(group) for group in groups]))
        for (x, y), group in zip(blocks, groups, strict=True):
            if not self._resident:
                mark("input")
                x, y = self._backend.move(x), self._backend.move(y)
                mark("transfer")
            batches = zip(self._convert(x).split_with_sizes(group), y.split_with_sizes(group), strict=True)
            mark("input")
            yield from batches

    def _gathered(self, blocks: Sequence[torch.Tensor]) -> Iterator[Batch]:
        if self._resident:
            x, y = self._resident
            yield from ((x.index_select(0, rows), y.index_select(0, rows)) for rows in blocks)
        elif not self._prefetch:
            yield from map(self._read, blocks)
        else:
            with ThreadPoolExecutor(1) as reader:
                waiting = deque(reader.submit(self._read, rows) for rows in blocks[:_BLOCKS_AHEAD])
                for rows in blocks[_BLOCKS_AHEAD:]:
                    waiting.append(reader.submit(self._read, rows))
                    yield waiting.popleft().result()
                while waiting:
                    yield waiting.popleft().result()

    def _read(self, rows: torch.Tensor) -> Batch:
        x, y = _tensor(self._split.x[rows.numpy()]), _tensor(self._split.y[rows.numpy()])
        if self._prefetch and self._backend.kind == "cuda":
            with torch.cuda.device(self._backend.device):  # a new thread would otherwise start a context on GPU 0
                return x.pin_memory(), y.pin_memory()
        return x, y

    def _convert(self, x: torch.Tensor) -> torch.Tensor:
        layout = torch.channels_last if self.channels_last and x.dim() == 4 else torch.contiguous_format
        if x.dtype == torch.uint8:
            return x.to(torch.float32, memory_format=layout).div_(255).sub_(self._mean).div_(self._std)
        return x.to(memory_format=layout)


Feed = LoaderFeed | BlockFeed


def workers_that_fit(asked: int, batch_bytes: int) -> tuple[int, Notice | None]:
    """How many of the loader workers fit in shared memory. They pass batches through it, and die when it fills."""
    if not asked or not SHARED_MEMORY.is_dir():
        return asked, None
    free_bytes = shutil.disk_usage(SHARED_MEMORY).free
    fitting = free_bytes // (batch_bytes * _BATCHES_PER_WORKER)
    if fitting >= asked:
        return asked, None
    needed_mib = ceil(asked * batch_bytes * _BATCHES_PER_WORKER / 2**20)
    text = (
        f"This ran with {fitting} loader workers, not {asked}: they need {needed_mib:,} MiB of shared memory, and "
        f"{free_bytes // 2**20:,} MiB is free. In Docker, start the container with --shm-size={needed_mib * 2}m."
    )
    return fitting, Notice(code="shared_memory", text=text)


def _tensor(array: Any) -> torch.Tensor:
    if array.dtype == np.float64:
        array = array.astype(np.float32)
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings(action="ignore"):  # torch warns of read-only arrays; batches are copies
        return torch.from_numpy(array)
