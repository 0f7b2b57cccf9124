"""Prepare a NumPy .npz file: rows of numbers or images, with or without a test part."""

import zipfile
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from mlhw import units
from mlhw.datasets import archives, disk, labels, limits, prepared
from mlhw.datasets.labels import Target
from mlhw.datasets.leaks import screening
from mlhw.datasets.leaks.screening import Column, Findings
from mlhw.datasets.prepared import Feature, Prepared, Wanted
from mlhw.datasets.records import Array
from mlhw.datasets.spelling import shown, some, tidy
from mlhw.errors import InputError
from mlhw.units import counted

SAMPLE_NAMES = ("x", "data", "images", "features", "inputs", "arr_0")
LABEL_NAMES = ("y", "labels", "label", "target", "targets", "arr_1")


def prepare(path: Path, wanted: Wanted, folder: Path) -> Prepared:
    notes: list[str] = []
    parts = _read(path, wanted.target, notes)
    x = _shaped(path, np.concatenate([x for x, _ in parts]) if len(parts) > 1 else parts[0][0], notes)
    classes = _target(path, np.concatenate([y for _, y in parts]), quantity=wanted.quantity)
    labelled = classes.known
    n_own_test = int(labelled[len(parts[0][1]) :].sum())
    del parts  # to free their memory
    if not labelled.all():
        notes.append(f"Dropped {counted(int((~labelled).sum()), 'sample')} with no label.")
        x = x[labelled]
    if n_own_test == len(x):
        raise InputError(f"The training part of {path.name} has no labelled samples.")
    if x.dtype != np.uint8 and not np.isfinite(x).all():
        gaps = ~np.isfinite(x)
        how_many = counted(int(gaps.sum()), "NaN or infinite value")
        if x.ndim > 2:
            raise InputError(f"The images in {path.name} hold {how_many}. Fill them.")
        x[gaps] = np.nan
        notes.append(f"Found {how_many}. They get the training part's mean.")
    notes += [*labels.remarks(classes), *labels.remarks_on_markers(classes)]
    kept: list[int] = []
    features, found = [], Findings()
    if x.ndim == 2:
        kept, found = _choose_columns(path, x, classes.known_y, wanted, notes)
        if len(kept) < x.shape[1]:
            x = np.ascontiguousarray(x[:, kept])
            features = [
                Feature(name=_name(n), gaps=np.isnan(column).sum()) for n, column in zip(kept, x.T, strict=True)
            ]
    elif wanted.ignore:
        raise InputError(f"{path.name} holds images, which have no columns. Leave --ignore out.")
    content = [str((x.shape, n_own_test)), x]
    inspection = prepared.inspection_of(path.name, classes, x.shape[1:], n_own_test, content, notes)
    inspection = prepared.cautioned(inspection, found.cautions).but(
        features=features, columns=[_name(n) for n in kept], suspects=found.suspects
    )
    disk.need_room(folder, x.nbytes, path.name)
    x.tofile(folder / prepared.SAMPLES)
    np.save(folder / prepared.TARGETS, classes.known_y)
    if x.ndim > 2:
        np.save(folder / prepared.MOMENTS, prepared.moments(x))
    return Prepared.parse({"inspection": inspection, "dtype": x.dtype.name, "sample_shape": x.shape[1:]})


def _name(position: int) -> str:
    return f"column {position + 1}"


def _choose_columns(path: Path, x: Array, y: Array, wanted: Wanted, notes: list[str]) -> tuple[list[int], Findings]:
    """The positions of the columns that are neither to be ignored nor certain to flatter the score."""
    names = [_name(n) for n in range(x.shape[1])]
    left_out = dict.fromkeys(prepared.columns_to_ignore(path.name, names, wanted.ignore), "as asked")
    if len(left_out) == len(names):
        raise InputError(f"{path.name} has no column to learn from. Ignore fewer columns.")
    found = screening.screen([Column(name, x[:, n]) for n, name in enumerate(names) if name not in left_out], y)
    left_out |= found.left_out
    notes += screening.reasons(left_out)
    return [n for n, name in enumerate(names) if name not in left_out], found


def _read(path: Path, target: str | None, notes: list[str]) -> list[tuple[Array, Array]]:
    """The samples and labels of the training part, and then of the test part if there is one."""
    try:
        with zipfile.ZipFile(path) as archive:
            n_bytes = sum(member.file_size for member in archive.infolist())
        if n_bytes > disk.stream_above_bytes():
            raise InputError(
                f"{path.name} unpacks to {units.memory(n_bytes / 2**20)}, over a quarter of this machine's memory. "
                "Use fewer samples, or a folder of images, which streams from disk."
            )
        with np.load(path, allow_pickle=False) as arrays:
            pairs = _pairs(path, arrays.files, target)
            if unused := [name for name in arrays.files if not any(name in pair for pair in pairs)]:
                notes.append(f"Did not use the arrays {some(unused)}.")
            parts = [_checked(path, arrays, *pair) for pair in pairs]
    except InputError:
        raise
    except (*archives.DAMAGE, MemoryError, SyntaxError, TokenError) as error:  # NumPy parses a header as Python
        if "allow_pickle" in str(error):  # NumPy has no type for this error
            raise InputError(
                f"{path.name} holds Python objects, which are never loaded since that can run code. "
                "Save arrays of numbers or strings."
            ) from None
        raise InputError(f"{path.name} is not a readable .npz file ({error}). Save it again.") from None
    if len({(x.shape[1:], y.shape[1:], y.dtype.kind in "US") for x, y in parts}) > 1:
        raise InputError(f"The training and test arrays of {path.name} differ in shape or in the kind of label.")
    return parts


def _pairs(path: Path, names: list[str], target: str | None) -> list[tuple[str, str]]:
    """The names of the samples and of the labels: for the training part, and then for any test part."""
    by_key = {name.lower().replace("_", ""): name for name in names}

    def find(candidates: tuple[str, ...], part: str) -> str | None:
        words = [word.lower().replace("_", "") for word in candidates]
        return next((by_key[name] for word in words for name in (word + part, part + word) if name in by_key), None)

    def pair(part: str) -> list[tuple[str, str]]:
        x, y = find(SAMPLE_NAMES, part), find((target,) if target else LABEL_NAMES, part)
        return [(x, y)] if x and y else []

    if pair("train"):
        return pair("train") + (pair("test") or pair("val") or pair("valid"))
    if pair(""):
        return pair("")
    raise InputError(
        f"{path.name} holds {some(names) or 'no arrays'}. Call its arrays x and {target or 'y'}, "
        "or x_train, y_train, x_test and y_test."
    )


def _checked(path: Path, arrays: Any, x_name: str, y_name: str) -> tuple[Array, Array]:
    x, y = np.asarray(arrays[x_name]), np.asarray(arrays[y_name])
    if x.dtype.kind not in "biuf" or not 1 <= x.ndim <= 4 or x.size == 0:
        raise InputError(
            f"{shown(x_name)} in {path.name} is {x.dtype} of shape {x.shape}. It must hold rows of numbers, or images."
        )
    if y.ndim == 0 or len(x) != len(y):
        raise InputError(
            f"{shown(x_name)} in {path.name} has {len(x):,} samples, but {shown(y_name)} has shape {y.shape}."
        )
    return x, y


def _shaped(path: Path, x: Array, notes: list[str]) -> Array:
    """Rows as float64, or NCHW images as bytes where they fit and as float32 otherwise."""
    if x.ndim <= 2:
        if x[0].size > limits.MAX_COLUMNS:
            raise InputError(f"{path.name} has {x[0].size:,} columns, and the limit is {limits.MAX_COLUMNS:,}.")
        return np.ascontiguousarray(x.reshape(len(x), -1), dtype=np.float64)
    if x.ndim == 3:
        notes.append(f"Took each {x.shape[1]}×{x.shape[2]} sample for a grey image.")
        x = x[:, None]
    elif x.shape[3] < x.shape[1] and (x.shape[3] <= 4 or x.shape[1] == x.shape[2]):
        x = x.transpose(0, 3, 1, 2)
    fits_bytes = x.dtype.kind in "biu" and x.min() >= 0 and x.max() <= 255
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(x, dtype=np.uint8 if fits_bytes else np.float32)


def _target(path: Path, y: Array, *, quantity: bool) -> Target:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and y.dtype.kind in "biuf" and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.ndim != 1 or y.dtype.kind not in "biufUS":
        raise InputError(f"The labels in {path.name} are {y.dtype} of shape {y.shape}. Give each sample one value.")
    classes: Target
    if y.dtype.kind in "US":
        spellings, positions = np.unique(y, return_inverse=True)
        words = [word.decode(errors="replace") if isinstance(word, bytes) else word for word in spellings.tolist()]
        classes = labels.from_typed_labels([tidy(word) for word in words], positions)
    else:
        classes = labels.of_numbers(y.astype(np.float64), quantity=quantity)
    if reason := labels.why_not_target(classes):
        raise InputError(f"The target of {path.name} {reason}.")
    return classes
