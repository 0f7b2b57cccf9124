"""Find, describe, fetch and load a dataset, given its name or its path."""

import os
from math import prod
from pathlib import Path

import numpy as np

from mlhw import paths
from mlhw.datasets import cache, disk, library, loading, prepared
from mlhw.datasets.builtin import published, registry
from mlhw.datasets.builtin.published import PUBLISHED
from mlhw.datasets.builtin.registry import BUILT_IN
from mlhw.datasets.images import resizing
from mlhw.datasets.prepared import Inspection, Prepared, TargetError, Wanted
from mlhw.datasets.records import Array, Loaded, OnProgress, quietly
from mlhw.datasets.spelling import name_key
from mlhw.errors import InputError, unknown
from mlhw.spec import RunSpec, require_text
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.registry import needs_quantity


def locate(dataset: str) -> str:
    """What a spec should store, so that it holds in any working folder: a known name, or an absolute path."""
    if dataset in BUILT_IN or library.find(dataset):
        return dataset
    if dataset.strip() and os.path.exists(paths.expand(dataset)):  # noqa: PTH110 (pathlib's may raise)
        path = str(absolute(dataset))
        require_text("The path", path)
        return path
    if "/" in dataset or "." in dataset:
        raise InputError(
            f"There is no file or folder {dataset!r}. Check the path, or use a name from `mlhw data list`."
        )
    raise unknown("dataset", dataset, [*BUILT_IN, *library.names()])


def absolute(path: str | Path) -> Path:
    """The absolute path. Links are not resolved, so that the dataset keeps the name that the user knows."""
    return Path(os.path.abspath(paths.expand(path)))  # noqa: PTH100


def inspect(
    dataset: str,
    target: str | None = None,
    image_size: int | None = None,
    seq_len: int | None = None,
    progress: OnProgress | None = None,
    *,
    ignore: tuple[str, ...] = (),
    quantity: bool = False,
) -> Inspection:
    """What a dataset holds, with a table's target and features."""
    if dataset in BUILT_IN:
        _refuse_columns(dataset, target, ignore)
        found = Inspection(info=registry.describe(dataset, seq_len), has_test_part=dataset not in ("digits", "iris"))
    else:
        found = _open(dataset, Wanted(target, ignore, image_size, quantity), progress)[1].inspection
    return found.but(info=resizing.resized_info(found.info, image_size))


def describe(
    dataset: str, target: str | None = None, image_size: int | None = None, seq_len: int | None = None
) -> DatasetInfo:
    """What a dataset holds. Instant for a built-in, remembered for a path, and it never downloads."""
    return inspect(dataset, target, image_size, seq_len).info


def inspect_for(spec: RunSpec, progress: OnProgress | None = None) -> Inspection:
    """What a run's dataset holds, as its settings and its model have it read."""
    how = spec.dataset, spec.target, spec.image_size, spec.seq_len
    return inspect(*how, progress, ignore=spec.ignore, quantity=needs_quantity(spec.model))


def describe_for(spec: RunSpec) -> DatasetInfo:
    return inspect_for(spec).info


def load_for(spec: RunSpec, progress: OnProgress | None = None) -> Loaded:
    """The arrays that a run trains and is tested on."""
    how = spec.dataset, spec.seed, spec.target, spec.image_size, spec.seq_len
    return load(*how, progress, ignore=spec.ignore, quantity=needs_quantity(spec.model))


def load(
    dataset: str,
    seed: int = 0,
    target: str | None = None,
    image_size: int | None = None,
    seq_len: int | None = None,
    progress: OnProgress | None = None,
    *,
    ignore: tuple[str, ...] = (),
    quantity: bool = False,
) -> Loaded:
    """The arrays, split by the seed unless the dataset has a test part of its own. It never downloads."""
    if dataset in BUILT_IN:
        _refuse_columns(dataset, target, ignore)
        require(dataset)
        loaded = registry.load(dataset, seed, seq_len)
    else:
        folder, found = _open(dataset, Wanted(target, ignore, image_size, quantity), progress, to_train=True)
        loaded = loading.load(folder, found, seed)
    return resizing.resized(loaded, image_size, progress or quietly)


def sample_images(
    dataset: str, most: int = 10, *, target: str | None = None, ignore: tuple[str, ...] = ()
) -> list[tuple[str, Array]]:
    """A few images with their targets, as HWC bytes: a class after another, or rising. Empty for other data."""
    info = inspect(dataset, target, ignore=ignore).info
    if info.kind != "image" or not is_ready(dataset):
        return []
    if dataset in BUILT_IN:
        x, y = registry.load(dataset, 0, None).test
    else:
        folder, found = _open(dataset, Wanted(target, ignore), None)
        x, y = prepared.samples(folder, found), np.load(folder / prepared.TARGETS)
    if info.is_regression:
        chosen = np.argsort(y, kind="stable")[np.linspace(0, len(y) - 1, min(most, len(y))).astype(int)].tolist()
        names = [f"{value:,.6g}" for value in y[chosen]]
    else:
        members = [np.flatnonzero(y == label)[:most] for label in range(min(most, len(info.classes)))]
        chosen = [rows[turn] for turn in range(most) for rows in members if turn < len(rows)][:most]
        names = [info.classes[label] for label in y[chosen]]
    n_channels = 3 if x.shape[1] >= 3 else 1
    images = np.asarray(x[chosen])[:, :n_channels].transpose(0, 2, 3, 1)
    if images.dtype != np.uint8:
        images = ((images - images.min()) * (255 / (np.ptp(images) or 1))).astype(np.uint8)
    return list(zip(names, images, strict=True))


def is_ready(dataset: str) -> bool:
    """Whether the dataset needs no download. Files that were copied into a built-in's folder by hand count."""
    files = PUBLISHED.get(dataset)
    return files is None or not published.adopt(files, files.folder)


def require(dataset: str) -> None:
    """Raise `InputError`, with the cause and the way out, unless the dataset is ready."""
    if not is_ready(dataset):
        raise published.not_ready(PUBLISHED[dataset])


def fetch(dataset: str, progress: OnProgress | None = None) -> None:
    """Download what is absent or damaged. Does nothing for a dataset that is ready."""
    if not is_ready(dataset):
        from mlhw.datasets.builtin.download import download

        download(PUBLISHED[dataset], progress or quietly)


def _refuse_columns(dataset: str, target: str | None, ignore: tuple[str, ...]) -> None:
    if target is not None:
        raise TargetError(f"{dataset} has its own classes. A target is for your own tables: leave it out.")
    if ignore:
        raise InputError(f"{dataset} is built in, and is used whole. --ignore is for your own tables: leave it out.")


def _open(
    dataset: str, wanted: Wanted, progress: OnProgress | None, *, to_train: bool = False
) -> tuple[Path, Prepared]:
    named = library.find(dataset)
    path = Path(named.path if named else locate(dataset))
    if named and not path.exists():
        raise InputError(f"{dataset} was at {path}, which is gone. Add it again with `mlhw data add {dataset} PATH`.")
    if named:
        target = wanted.target or named.target
        always = [column for column in named.ignore if name_key(column) != name_key(target or "")]
        wanted = wanted._replace(target=target, ignore=(*always, *wanted.ignore))
    wanted = wanted._replace(ignore=tuple(sorted(set(wanted.ignore))))  # one cache, in whatever order they come
    folder, found = cache.open_prepared(path, wanted, progress or quietly, to_train=to_train)
    info = found.inspection.info
    # Decided anew each time, since machines of different sizes may share a home folder.
    streamed = found.dtype == "uint8" and info.n_samples * prod(info.input_shape) > disk.stream_above_bytes()
    info = info.but(name=dataset if named else info.name, streamed=streamed)
    return folder, found.but(inspection=found.inspection.but(info=info))
