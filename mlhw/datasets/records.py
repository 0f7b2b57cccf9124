"""The types that loading a dataset returns, and the fingerprint of its content."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlhw.datasets.preprocessing import Preprocessing
from mlhw.workloads.dataset_info import DatasetInfo

Array = NDArray[Any]

# Called with what is being done, how much of it is done, and the whole where that is known.
OnProgress = Callable[[str, int, int | None], None]


class Split(NamedTuple):
    """Samples and their int64 classes or, for a regression, their standardised float32 targets.

    `x` is one of: uint8 NCHW images, to be turned into (x / 255 - mean) / std; float32 values that are ready as they
    are; int64 tokens. It is a read-only `np.memmap` when the dataset is streamed.
    """

    x: Array
    y: Array


class Loaded(NamedTuple):
    """A dataset split for one seed. `mean` and `std` have a value a channel, and apply to uint8 images only."""

    info: DatasetInfo
    train: Split
    test: Split
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    preprocessing: Preprocessing = Preprocessing()


def quietly(activity: str, done: int, total: int | None) -> None:
    """A progress callback that does nothing."""


def fingerprint(*parts: bytes | str | Array) -> str:
    """A short hash of the parts, in order."""
    digest = hashlib.sha256()
    for part in parts:
        content = part.encode() if isinstance(part, str) else part
        view = memoryview(content if isinstance(content, bytes) else np.ascontiguousarray(content).data)
        digest.update(view.nbytes.to_bytes(8, "little"))
        digest.update(view)
    return digest.hexdigest()[:16]
