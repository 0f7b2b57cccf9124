"""The cached form of the user's data: cleaned arrays on disk, which are split and scaled at each load."""

from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mlhw.datasets import disk, splitting
from mlhw.datasets.labels import Labels
from mlhw.datasets.records import Array, Loaded, Split, fingerprint
from mlhw.datasets.spelling import key
from mlhw.errors import InputError
from mlhw.spec import Record
from mlhw.workloads.dataset_info import DatasetInfo

SAMPLES, CLASSES, MOMENTS = "x.bin", "y.npy", "moments.npy"


class Feature(Record):
    """A column that the model sees."""

    name: str
    categories: int = 0  # inputs that it takes, one for each category; 0 for a number
    gaps: int = 0


class Inspection(Record):
    """All that was understood of a dataset."""

    info: DatasetInfo
    target: str | None = None
    targets: tuple[str, ...] = ()  # the columns that could be predicted
    features: tuple[Feature, ...] = ()
    has_test_part: bool = False


class Prepared(Record):
    """What a cache folder holds. With a test part of its own, the training samples come first."""

    inspection: Inspection
    dtype: Literal["uint8", "float32", "float64"]
    sample_shape: tuple[int, ...]


class TargetError(InputError):
    """The chosen column cannot be predicted; `targets` could."""

    def __init__(self, message: str, targets: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.targets = tuple(targets)


def inspection_of(
    name: str, labels: Labels, input_shape: tuple[int, ...], n_own_test: int, content: Sequence[Any], notes: list[str]
) -> Inspection:
    """Describe a dataset that has been read. Its fingerprint is that of the labels and of `content`."""
    y, counts = labels.known_y, labels.counts
    n_test = n_own_test or int(splitting.held_out_counts(counts).sum())
    if n_test == 0:
        raise InputError(f"{name} has too few samples to keep some for testing. Give each class at least two.")
    info = {
        "name": name,
        "kind": "tabular" if len(input_shape) == 1 else "image",
        "input_shape": input_shape,
        "classes": labels.classes,
        "n_train": len(y) - n_test,
        "n_test": n_test,
        "class_counts": counts.tolist(),
        "fingerprint": fingerprint(y, *map(key, labels.classes), *content),
        "warnings": notes,
    }
    return Inspection(info=DatasetInfo.parse(info), has_test_part=n_own_test > 0)


def moments(images: Array) -> Array:
    """Each image's mean and mean square by channel, from which any training part's scale follows without a pass."""
    flat = images.reshape(*images.shape[:2], -1)
    squares = np.einsum("ncp,ncp->nc", flat, flat, dtype=np.float64) / flat.shape[2]
    return np.stack([flat.mean(axis=2, dtype=np.float64), squares], axis=1)


def samples(folder: Path, prepared: Prepared) -> Array:
    shape = (prepared.inspection.info.n_samples, *prepared.sample_shape)
    return np.memmap(folder / SAMPLES, dtype=prepared.dtype, mode="r", shape=shape)


def load(folder: Path, prepared: Prepared, seed: int) -> Loaded:
    """Split the cached arrays, and scale them by the training part."""
    info = prepared.inspection.info
    x, y = samples(folder, prepared), np.load(folder / CLASSES)
    if prepared.inspection.has_test_part:
        train, test = np.arange(info.n_train), np.arange(info.n_train, len(y))
    else:
        train, test = splitting.stratified(y, seed)
    if info.kind == "tabular":
        train_x, test_x = _encode(np.asarray(x), train, test, prepared.inspection.features, info.input_shape[0])
        return Loaded(info, Split(train_x, y[train]), Split(test_x, y[test]))
    mean, square = np.load(folder / MOMENTS)[train].mean(axis=0)
    std = np.sqrt(np.maximum(square - mean**2, 0))
    std[std <= 1e-6 * np.abs(mean)] = 255 if x.dtype == np.uint8 else 1
    if not info.streamed:
        train_x, test_x = np.asarray(x)[train], np.asarray(x)[test]
    else:
        ordered = x if prepared.inspection.has_test_part else _reordered(folder, x, np.concatenate([train, test]), seed)
        train_x, test_x = ordered[: len(train)], ordered[len(train) :]
    loaded = Loaded(info, Split(train_x, y[train]), Split(test_x, y[test]))
    if x.dtype == np.uint8:
        return loaded._replace(mean=tuple((mean / 255).tolist()), std=tuple((std / 255).tolist()))
    for part in (train_x, test_x):
        part -= mean[:, None, None]
        part /= std[:, None, None]
    return loaded


def _reordered(folder: Path, x: Array, order: Array, seed: int) -> Array:
    """A copy of the images on disk, in this order. Only the latest seed's is kept, since each is a full copy."""
    path = folder / f"seed-{seed}.bin"
    for other in folder.glob("seed-*.bin"):
        if other != path:
            other.unlink(missing_ok=True)

    def images() -> Iterator[Array]:
        # Plain reads, since pages of a mapped file would count as this process's memory.
        size = prod(x.shape[1:])
        with (folder / SAMPLES).open("rb") as file:
            for position in order.tolist():
                file.seek(position * size)
                yield np.frombuffer(file.read(size), np.uint8)

    return disk.store(path, images(), x.shape)


def _encode(x: Array, train: Array, test: Array, features: Sequence[Feature], width: int) -> tuple[Array, Array]:
    """A table's training and test inputs: standardised numbers, then one-hot categories, fitted on `train` alone."""
    parts = np.zeros((len(train), width), np.float32), np.zeros((len(test), width), np.float32)
    numeric = [n for n in range(x.shape[1]) if not features or not features[n].categories]
    step = max(2, disk.CHUNK_BYTES // 8 // len(x))
    for start in range(0, len(numeric), step):
        block = x[:, numeric[start : start + step]]
        for part, scaled in zip(parts, splitting.standardise(block[train], block[test]), strict=True):
            part[:, start : start + scaled.shape[1]] = scaled
    offset = len(numeric)
    for n, feature in enumerate(features):
        if feature.categories:
            codes = x[:, n].astype(np.int64)
            uses = np.bincount(codes[train], minlength=codes.max() + 1)
            commonest = np.argsort(-uses, kind="stable")[: min(feature.categories, np.count_nonzero(uses))]
            slots = np.full(len(uses), -1)
            slots[np.sort(commonest)] = np.arange(len(commonest))
            for part, rows in zip(parts, (train, test), strict=True):
                slot = slots[codes[rows]]
                known = np.flatnonzero(slot >= 0)
                part[known, offset + slot[known]] = 1
            offset += feature.categories
    return parts
