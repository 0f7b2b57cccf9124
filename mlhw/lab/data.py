"""Datasets: list them, download the published ones, and bring your own."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from mlhw import datasets
from mlhw.datasets import BUILT_IN, Inspection, OnProgress, TargetError, cache, is_ready, library, lookup, sample_images
from mlhw.datasets.builtin import published
from mlhw.datasets.builtin.published import PUBLISHED
from mlhw.datasets.summary import headline, value_range
from mlhw.errors import InputError, unknown
from mlhw.spec import Record, RunSpec
from mlhw.workloads.dataset_info import DatasetInfo

# With the names of `mlhw.datasets` that the dashboard needs.
__all__ = [
    "BUILT_IN", "DatasetEntry", "Inspection", "OnProgress", "TargetError", "add_dataset", "dataset_titles",
    "fetch_dataset", "headline", "inspect_dataset", "is_ready", "list_datasets", "notes_for", "remove_dataset",
    "replaced_by_adding", "sample_images", "upload_dataset", "value_range",
]  # fmt: skip


class DatasetEntry(Record):
    """A dataset that can be chosen. `name` is what a spec's `dataset` takes."""

    name: str
    title: str
    origin: Literal["built-in", "added", "uploaded"]
    ready: bool
    about: str
    download_mb: int = 0


def list_datasets() -> list[DatasetEntry]:
    """The built-in datasets, then those added by name, then uploads, newest first."""
    built_in = [
        DatasetEntry(origin="built-in", title=dataset.title, ready=is_ready(name), **dataset._asdict())
        for name, dataset in BUILT_IN.items()
    ]
    return built_in + _own_datasets()


def dataset_titles() -> dict[str, str]:
    """Each dataset's title by its name. Faster than `list_datasets`, since it checks no downloaded file."""
    built_in = {name: dataset.title for name, dataset in BUILT_IN.items()}
    return built_in | {entry.name: entry.title for entry in _own_datasets()}


def inspect_dataset(
    dataset: str | Path,
    *,
    target: str | None = None,
    ignore: Sequence[str] = (),
    image_size: int | None = None,
    progress: OnProgress | None = None,
) -> Inspection:
    """What mlhw understands of a name or a path: shape, classes, features, and what it drops and why."""
    asked = RunSpec.parse({"image_size": image_size, "ignore": ignore})
    name = str(lookup.absolute(dataset)) if isinstance(dataset, Path) else dataset
    return datasets.inspect(name, target, image_size, progress=progress, ignore=asked.ignore)


def notes_for(specs: Iterable[RunSpec], *, progress: OnProgress | None = None) -> list[str]:
    """What is dropped, assumed or doubted in the user's own data that these runs will train on, each note once."""
    own = [spec for spec in specs if spec.task in ("train", "probe") and not spec.script]
    readings = {(s.dataset, s.target, s.ignore, s.image_size, s.model): s for s in own if s.dataset not in BUILT_IN}
    infos = [datasets.inspect_for(spec, progress).info for spec in readings.values()]
    return list(dict.fromkeys(f"{info.name}: {note}" for info in infos for note in info.warnings))


def fetch_dataset(name: str, *, progress: OnProgress | None = None) -> DatasetInfo:
    """Download a built-in dataset, unless it is here already."""
    built_in = _built_in(name)
    if built_in is None:
        raise unknown("dataset to download", name, PUBLISHED)
    datasets.fetch(built_in, progress)
    return datasets.describe(built_in)


def add_dataset(
    name: str,
    path: str | Path,
    *,
    target: str | None = None,
    ignore: Sequence[str] = (),
    progress: OnProgress | None = None,
) -> DatasetInfo:
    """Take a built-in dataset's files from a file or folder, or give your own data a name. Yours is not copied.

    A name that is in use moves to the new data, and the result's warnings say so.
    """
    source = lookup.absolute(path)
    datasets.locate(str(source))
    built_in, ignore = _built_in(name), RunSpec.parse({"ignore": ignore}).ignore
    if built_in is None:
        library.check_name(name)
        found = datasets.inspect(str(source), target, progress=progress, ignore=ignore)
        if target and found.target:
            target = found.target  # as the table spells it
        warnings = list(found.info.warnings)
        if earlier := replaced_by_adding(name, source, target=target):
            warnings.append(f"{name} no longer names {earlier}. Those files are left alone.")
        library.register(name, source, target, ignore)
        return found.info.but(name=name, warnings=warnings)
    if built_in not in PUBLISHED:
        raise InputError(f"{built_in} is built in and needs no files. Give your data another name.")
    info = datasets.inspect(built_in, target, ignore=ignore).info
    if lacking := published.adopt(PUBLISHED[built_in], source):
        raise InputError(
            f"{source} has no file with the published content of {', '.join(lacking)}: absent, damaged or another "
            f"dataset. Add {'it' if len(lacking) == 1 else 'them'} too, packed or unpacked, "
            "or give your own data a name that is not built in."
        )
    return info


def replaced_by_adding(name: str, path: str | Path, *, target: str | None = None) -> str | None:
    """The path, with its target, that `add_dataset` would take this name from. None if nothing would be lost."""
    try:
        named = library.find(name)
    except InputError:  # damaged
        return None
    if named is None:
        return None
    same_target = named.target is None or named.target.casefold() == (target or "").casefold()
    if same_target and Path(named.path) == lookup.absolute(path):
        return None
    return f'{named.path} (target "{named.target}")' if named.target else named.path


def upload_dataset(file_name: str, content: bytes, *, progress: OnProgress | None = None) -> str:
    """Keep an uploaded file in the home folder if it is a dataset, and return the path that a spec takes."""
    path = library.upload_path(file_name, content)
    if path.is_file():
        return str(path)
    library.save_upload(path, content)
    try:
        _require_dataset(path, progress)
    except BaseException:  # an interruption too, after which the file would pass for one that was checked
        library.delete_upload(path, reserve_name=False)
        raise
    return str(path)


def _require_dataset(path: Path, progress: OnProgress | None) -> None:
    try:
        datasets.inspect(str(path), progress=progress)
    except TargetError as error:
        if not error.targets:  # otherwise it only remains to choose another column
            raise


def remove_dataset(name: str) -> None:
    """Forget an added name, leaving its files alone, or delete an upload. Runs keep their results."""
    if name in library.names():
        library.unregister(name)
    elif Path(name) in library.uploads():
        library.delete_upload(Path(name))
        cache.forget(Path(name))
    elif name in BUILT_IN:
        raise InputError(f"{name} is built in, and cannot be removed.")
    else:
        raise unknown("dataset of yours", name, library.names())


def _own_datasets() -> list[DatasetEntry]:
    entries = []
    for name in library.names():
        try:
            named = library.find(name)
            ready, about = (Path(named.path).exists(), named.path) if named else (False, "")
        except (InputError, OSError) as error:
            ready, about = False, str(error)
        entries.append(DatasetEntry(name=name, title=name, origin="added", ready=ready, about=about))
    uploads = library.uploads()
    for path in uploads:
        namesakes = [other for other in uploads if other.name == path.name]
        version = len(namesakes) - namesakes.index(path)
        title = path.name if version == 1 else f"{path.name} ({version})"
        entries.append(DatasetEntry(name=str(path), title=title, origin="uploaded", ready=True, about="Uploaded."))
    return entries


def _built_in(name: str) -> str | None:
    """The built-in dataset that a name means, if any: CIFAR-10 is cifar10, and must not become a second dataset."""
    by_letters = {known.replace("-", ""): known for known in BUILT_IN}
    return by_letters.get(re.sub(r"[ _-]", "", name.lower()))
