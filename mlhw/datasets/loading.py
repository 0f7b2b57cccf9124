"""Load prepared data for one seed: split it, and scale it by the training part."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from mlhw.datasets import disk, scaling
from mlhw.datasets.prepared import MOMENTS, SAMPLES, TARGETS, Prepared, samples, split
from mlhw.datasets.preprocessing import Category, Number, Pixels, Preprocessing, Scale
from mlhw.datasets.records import Array, Loaded, Split


def load(folder: Path, prepared: Prepared, seed: int) -> Loaded:
    """Split the cached arrays, and scale them by the training part."""
    info = prepared.inspection.info
    x, y = samples(folder, prepared), np.load(folder / TARGETS)
    train, test = split(folder, prepared, seed)
    done = Preprocessing(target=prepared.inspection.target, held_out=test)
    if info.is_regression:
        done = replace(done, target_mean=float(y[train].mean()), target_std=float(y[train].std()) or 1)
        y = ((y - done.target_mean) / done.target_std).astype(np.float32)
    if info.kind == "tabular":
        (train_x, test_x), columns = _encode(np.asarray(x), train, test, prepared)
        done = replace(done, columns=columns)
        return Loaded(info, Split(train_x, y[train]), Split(test_x, y[test]), preprocessing=done)
    mean, square = np.load(folder / MOMENTS)[train].mean(axis=0)
    std = np.sqrt(np.maximum(square - mean**2, 0))
    std[std <= 1e-6 * np.abs(mean)] = 255 if x.dtype == np.uint8 else 1
    if not info.streamed:
        train_x, test_x = np.asarray(x)[train], np.asarray(x)[test]
    else:
        ordered = x if prepared.inspection.has_test_part else _reordered(folder, x, np.concatenate([train, test]), seed)
        train_x, test_x = ordered[: len(train)], ordered[len(train) :]
    parts = Split(train_x, y[train]), Split(test_x, y[test])
    scale = Scale(tuple(mean.tolist()), tuple(std.tolist()))
    done = replace(done, pixels=Pixels(x.shape[1:], x.dtype == np.uint8, scale))
    if x.dtype == np.uint8:
        done = replace(done, held_out_images=test_x)
        return Loaded(info, *parts, tuple((mean / 255).tolist()), tuple((std / 255).tolist()), done)
    for part in (train_x, test_x):
        part -= mean[:, None, None]
        part /= std[:, None, None]
    return Loaded(info, *parts, preprocessing=done)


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


def _encode(
    x: Array, train: Array, test: Array, table: Prepared
) -> tuple[tuple[Array, Array], tuple[Number | Category, ...]]:
    """A table's training and test inputs: standardised numbers, then one-hot categories, fitted on `train` alone."""
    features, (width,) = table.inspection.features, table.inspection.info.input_shape
    parts = np.zeros((len(train), width), np.float32), np.zeros((len(test), width), np.float32)
    columns: list[Number | Category] = []
    numeric = [n for n in range(x.shape[1]) if not features or not features[n].categories]
    step = max(2, disk.CHUNK_BYTES // 8 // len(x))
    for start in range(0, len(numeric), step):
        chosen = numeric[start : start + step]
        block = x[:, chosen]
        scaled = scaling.standardise(block[train], block[test])
        for part, values in zip(parts, (scaled.train, scaled.test), strict=True):
            part[:, start : start + len(chosen)] = values
        names = [features[n].name if features else None for n in chosen]
        units = [table.units.get(name or "", "") for name in names]
        columns += map(Number, names, scaled.mean.tolist(), scaled.std.tolist(), units)
    offset = len(numeric)
    for n, feature in enumerate(features):
        if feature.categories:
            codes = x[:, n].astype(np.int64)
            uses = np.bincount(codes[train], minlength=codes.max() + 1)
            commonest = np.sort(np.argsort(-uses, kind="stable")[: min(feature.categories, np.count_nonzero(uses))])
            slots = np.full(len(uses), -1)
            slots[commonest] = np.arange(len(commonest))
            for part, rows in zip(parts, (train, test), strict=True):
                slot = slots[codes[rows]]
                known = np.flatnonzero(slot >= 0)
                part[known, offset + slot[known]] = 1
            offset += feature.categories
            columns.append(Category(feature.name, tuple(feature.words[code] for code in commonest), feature.categories))
    return parts, tuple(columns)
