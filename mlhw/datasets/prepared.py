"""The cached form of the user's data: cleaned arrays on disk, which are split and scaled at each load."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from mlhw.datasets import splitting
from mlhw.datasets.labels import Target
from mlhw.datasets.records import Array, fingerprint
from mlhw.datasets.spelling import key, name_key, shown
from mlhw.errors import InputError, unknown
from mlhw.spec import Record
from mlhw.workloads.dataset_info import DatasetInfo

SAMPLES, TARGETS, MOMENTS = "x.bin", "y.npy", "moments.npy"
ORIGINALS = "originals.npy"  # for each sample, the position of the first that equals it
SPREAD_STEPS = 10


class Wanted(NamedTuple):
    """How a file or folder is to be read."""

    target: str | None = None
    ignore: tuple[str, ...] = ()
    side: int | None = None  # of images
    quantity: bool = False  # whether a target of numbers is a quantity, however few they are


class Feature(Record):
    """A column that the model sees."""

    name: str
    categories: int = 0  # inputs that it takes, one for each category; 0 for a number
    gaps: int = 0
    words: tuple[str, ...] = ()  # the category that each stored code stands for; a gap's is empty


class Spread(Record):
    """The values of a target that is a quantity."""

    least: float
    median: float
    most: float
    counts: tuple[int, ...]  # in equal steps from the least to the most


class Inspection(Record):
    """All that was understood of a dataset."""

    info: DatasetInfo
    target: str | None = None
    targets: tuple[str, ...] = ()  # the columns that could be predicted
    features: tuple[Feature, ...] = ()
    has_test_part: bool = False
    spread: Spread | None = None
    columns: tuple[str, ...] = ()  # those that the model sees, each of which could be ignored
    cautions: tuple[str, ...] = ()  # those of the warnings which say that the score may be too good
    suspects: tuple[str, ...] = ()  # the columns that the cautions name


def cautioned(inspection: Inspection, cautions: Sequence[str]) -> Inspection:
    info = inspection.info.but(warnings=(*inspection.info.warnings, *cautions))
    return inspection.but(info=info, cautions=(*inspection.cautions, *cautions))


class Prepared(Record):
    """What a cache folder holds. With a test part of its own, the training samples come first."""

    inspection: Inspection
    dtype: Literal["uint8", "float32", "float64"]
    sample_shape: tuple[int, ...]
    has_copies: bool = False  # if so, the folder holds ORIGINALS
    units: Mapping[str, str] = {}  # by column, as its cells write it beside each number


class TargetError(InputError):
    """The chosen column cannot be predicted; `targets` could."""

    def __init__(self, message: str, targets: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.targets = tuple(targets)


def columns_to_ignore(name: str, header: Sequence[str], asked: Sequence[str]) -> list[str]:
    """The columns that were asked to be ignored, as the data spells them. An unknown one is an `InputError`."""
    spelt = {name_key(column): column for column in reversed(header)} if asked else {}
    found = set()
    for typed in asked:
        column = typed if typed in header else spelt.get(name_key(typed))
        if column is None:
            if all(name_key(part) in spelt for part in typed.split(",")):
                raise InputError(f"{name} has no column {shown(typed)}. Repeat --ignore for each column.")
            raise InputError(f"{name} has no such column to ignore. {unknown('column', typed, header)}")
        found.add(column)
    return [column for column in header if column in found]


def inspection_of(
    name: str, labels: Target, input_shape: tuple[int, ...], n_own_test: int, content: Sequence[Any], notes: list[str]
) -> Inspection:
    """Describe a dataset that has been read. Its fingerprint is that of the labels and of `content`."""
    y, counts = labels.known_y, labels.counts
    n_test = n_own_test or splitting.n_held_out(y)
    if n_test == 0:
        raise InputError(f"{name} has too few samples to keep some for testing. Give each class at least two.")
    if not labels.classes and min(n_test, len(y) - n_test) < 2:
        raise InputError(f"{name} has too few samples to learn a quantity and test it. Give it at least five.")
    info = {
        "name": name,
        "kind": "tabular" if len(input_shape) == 1 else "image",
        "input_shape": input_shape,
        "classes": labels.classes,
        "n_train": len(y) - n_test,
        "n_test": n_test,
        "class_counts": counts.tolist(),
        "fingerprint": fingerprint(
            y if labels.classes else y.astype(np.float32) + 0, *map(key, labels.classes), *content
        ),
        "warnings": notes,
    }
    spread = None if labels.classes else spread_of(y)
    return Inspection(info=DatasetInfo.parse(info), has_test_part=n_own_test > 0, spread=spread)


def spread_of(y: Array) -> Spread:
    least, median, most = np.quantile(y, (0, 0.5, 1)).tolist()
    n_steps = min(SPREAD_STEPS, len(np.unique(y[:1000])))
    steps = np.minimum((y - least) / (most - least or 1) * n_steps, n_steps - 1).astype(np.int64)
    return Spread(least=least, median=median, most=most, counts=tuple(np.bincount(steps).tolist()))


def moments(images: Array) -> Array:
    """Each image's mean and mean square by channel, from which any training part's scale follows without a pass."""
    flat = images.reshape(*images.shape[:2], -1)
    squares = np.einsum("ncp,ncp->nc", flat, flat, dtype=np.float64) / flat.shape[2]
    return np.stack([flat.mean(axis=2, dtype=np.float64), squares], axis=1)


def samples(folder: Path, prepared: Prepared) -> Array:
    shape = (prepared.inspection.info.n_samples, *prepared.sample_shape)
    return np.memmap(folder / SAMPLES, dtype=prepared.dtype, mode="r", shape=shape)


def split(folder: Path, prepared: Prepared, seed: int) -> tuple[Array, Array]:
    """The ascending positions of the training and of the test samples."""
    info = prepared.inspection.info
    if prepared.inspection.has_test_part:
        return np.arange(info.n_train), np.arange(info.n_train, info.n_samples)
    strata = splitting.strata(np.load(folder / TARGETS))
    if prepared.has_copies:
        return splitting.keeping_together(strata, np.load(folder / ORIGINALS), seed)
    return splitting.stratified(strata, seed)
