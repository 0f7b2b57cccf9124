"""The cache of the user's own data: a file or folder is prepared once, and again only when it changes."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from mlhw import __version__
from mlhw.datasets import disk, limits, prepare_npz, prepared
from mlhw.datasets.images import file_trees
from mlhw.datasets.images.file_trees import TABLE_SUFFIXES, File
from mlhw.datasets.leaks.copies import keep_apart
from mlhw.datasets.prepared import Prepared, TargetError, Wanted
from mlhw.datasets.records import OnProgress, fingerprint
from mlhw.datasets.spelling import shown, some
from mlhw.errors import InputError
from mlhw.units import counted

RULES = 3  # raise it when the same files would be read differently, so that what was cached is read again
ABOUT = "about.json"
MANY_FILES = 5_000
FEW_PICTURES = 5  # so few, with no classes, only illustrate a table beside them
_recent_versions: dict[Path, tuple[str, float]] = {}
_OTHER_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".rar", ".7z")
_WAYS_OUT = {
    _OTHER_ARCHIVES: "Unpack it and give the folder, or make it a zip.",
    (".ods", ".numbers", ".xlsb"): "Save it as .xlsx or CSV.",
    (".npy",): "Save the samples and their labels together: numpy.savez(file, x=…, y=…).",
    (".pkl", ".pickle", ".pt", ".pth"): "Loading it could run code. Save the data as .npz or CSV.",
    (".jpg", ".jpeg", ".png", ".webp", ".avif"): "Give the folder or zip that has all the images.",
}


def open_prepared(path: Path, wanted: Wanted, progress: OnProgress, *, to_train: bool = False) -> tuple[Path, Prepared]:
    """The cache folder of this data as it is now, and what it holds."""
    if to_train:
        _recent_versions.pop(path, None)
    _check_readable(path)
    if not _holds_files(path):
        wanted = wanted._replace(side=None)
    stem = fingerprint(os.fsencode(path), repr(wanted))
    version = _version(path)
    folder = disk.cache_dir() / f"{stem}-{version}"
    if found := _read(folder):
        return folder, found
    from filelock import FileLock

    disk.need_room(folder.parent, 0, path.name)
    draft = folder.with_name(f"{stem}-draft")
    try:
        with FileLock(folder.with_name(f"{stem}.lock")):
            if found := _read(folder):
                return folder, found
            for stale in folder.parent.glob(f"{stem}-*"):
                shutil.rmtree(stale, ignore_errors=True)
            forget(path, but=(version, "draft"))
            try:
                draft.mkdir()
                made = keep_apart(draft, _prepare(path, wanted, draft, progress))
                (draft / ABOUT).write_bytes(made.model_dump_json().encode())
                (draft / "source").write_bytes(os.fsencode(path))
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise InputError(f"Cannot prepare {path.name} in {folder.parent}: {error.strerror or error}.") from None
    except MemoryError:
        raise InputError(f"{path.name} does not fit in this machine's memory. Use a sample of it.") from None
    return folder, made


def forget(path: Path, but: tuple[str, ...] = ()) -> None:
    """Delete what was prepared from a path, but for the folders whose names end in one of these ways."""
    for source in disk.cache_dir().glob("*/source"):
        with contextlib.suppress(OSError):
            if not source.parent.name.endswith(but) and source.read_bytes() == os.fsencode(path):
                shutil.rmtree(source.parent)


def _read(folder: Path) -> Prepared | None:
    """What a cache folder holds, or None if it is incomplete, since anything in a cache may be deleted."""
    try:
        found = Prepared.model_validate_json((folder / ABOUT).read_bytes())
        info = found.inspection.info
        needed = [prepared.TARGETS, prepared.MOMENTS] if info.kind == "image" else [prepared.TARGETS]
        if found.has_copies:
            needed.append(prepared.ORIGINALS)
        n_bytes = info.n_samples * prod(found.sample_shape) * np.dtype(found.dtype).itemsize
        whole = (folder / prepared.SAMPLES).stat().st_size == n_bytes and all((folder / f).is_file() for f in needed)
    except (OSError, ValueError):
        return None
    return found if whole else None


def _version(path: Path) -> str:
    """A hash that changes when a file is added, removed or written to, or when the rules of reading do."""
    started = time.monotonic()
    version, good_until = _recent_versions.get(path, ("", 0.0))
    if started < good_until:
        return version
    digest, n_files = hashlib.sha256(f"{__version__} {RULES}".encode()), 0
    files = file_trees.walk(path) if path.is_dir() else [((), "", path.stat())]
    for parts, _, stat in files:
        digest.update(ascii((parts, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
        n_files += 1
    version = digest.hexdigest()[:16]
    if n_files > MANY_FILES:
        # A page asks several times on each click, and listing a large folder takes seconds.
        _recent_versions[path] = version, started + 20 * (time.monotonic() - started)
    return version


def _check_readable(path: Path) -> None:
    if path.is_dir():
        return
    if not path.is_file():
        raise InputError(f"{path} is neither a file nor a folder.")
    for suffixes, way_out in _WAYS_OUT.items():
        if path.name.lower().endswith(suffixes):
            raise InputError(f"{path.name} cannot be read as a dataset. {way_out}")


def _holds_files(path: Path) -> bool:
    return path.is_dir() or path.name.lower().endswith(".zip")


def _prepare(path: Path, wanted: Wanted, folder: Path, progress: OnProgress) -> Prepared:
    progress(f"Reading {path.name}", 0, None)
    if _holds_files(path):
        return _prepare_files(path, wanted, folder, progress)
    if path.name.lower().endswith(".npz"):
        return prepare_npz.prepare(path, wanted, folder)
    return _prepare_table(path, wanted, folder)


def _prepare_table(path: Path, wanted: Wanted, folder: Path) -> Prepared:
    """Prepare a table's images, if it holds pixels, or else its rows."""
    from mlhw.datasets.images import label_tables, pixel_tables, prepare_pixels  # pyarrow is slow to import
    from mlhw.datasets.tables import prepare_table, read_table

    table = read_table(path)
    notes = list(table.notes)
    spared = {table.find(name) for name in (wanted.target, *wanted.ignore) if name}
    if pixels := pixel_tables.find(table, spared, notes):
        return prepare_pixels.prepare(table, pixels, wanted, folder)
    if advice := label_tables.advice(table):
        notes.append(advice)
    try:
        return prepare_table.prepare(replace(table, notes=tuple(notes)), wanted, folder)
    except InputError as error:
        if advice and not isinstance(error, TargetError):
            raise InputError(f"{error} {advice}") from None
        raise


def _prepare_files(path: Path, wanted: Wanted, folder: Path, progress: OnProgress) -> Prepared:
    """Prepare the images of a folder or zip, or else its one table."""
    from mlhw.datasets.images import decoding, layout, prepare_images

    with file_trees.files_of(path) as files:
        images = [file for file in files if file.suffix in decoding.SUFFIXES]
        tables = _tables_among(files)
        if images:
            try:
                return prepare_images.prepare(path.name, files, wanted, folder, progress)
            except (layout.NoClassesError, TargetError) as error:
                has_labels = isinstance(error, TargetError) and error.targets
                if has_labels or len(images) > FEW_PICTURES or len(tables) != 1 or tables[0].suffix == ".txt":
                    raise
        table = _only_table(path, files, tables)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            made = _prepare(table.copy_into(Path(scratch)), wanted, folder, progress)
    if others := [file.name for file in files if file is not table]:
        info = made.inspection.info
        note = f"Read {shown(table.name)}, and ignored {counted(len(others), 'other file')}: {some(others, 3)}."
        made = made.but(inspection=made.inspection.but(info=info.but(warnings=(*info.warnings, note))))
    return made


def _tables_among(files: list[File]) -> list[File]:
    """The files that could be the dataset. A .txt file counts only if there is no other."""
    tables = [file for file in files if file.suffix in (*TABLE_SUFFIXES, ".npz")]
    tables = [file for file in tables if not file.is_submission or len(files) == 1]
    return [file for file in tables if file.suffix != ".txt"] or tables


def _only_table(path: Path, files: list[File], tables: list[File]) -> File:
    from mlhw.datasets.images import decoding, parts

    archives = [file for file in files if file.name.lower().endswith((".zip", *_OTHER_ARCHIVES))]
    if archives and (not tables or any(parts.part_of(file.parts[-1].partition(".")[0]) for file in archives)):
        names = some([file.name for file in archives])
        raise InputError(f"{path.name} holds archives of its own: {names}. Unpack them all, and give the folder.")
    training = [file for file in tables if parts.part_of(file.parts[-1].partition(".")[0]) == "train"]
    if len(training) == 1 and any(file.is_submission for file in files):  # a competition's test.csv has no labels
        tables = training
    if len(tables) > 1:
        names = some([file.name for file in tables])
        raise InputError(f"{path.name} holds several tables: {names}. Give the one to train on, by itself.")
    unread = sum(file.suffix in decoding.UNREAD_SUFFIXES for file in files) > FEW_PICTURES
    if unread or not tables:
        found = f"only {some([file.name for file in files], 4)}" if files else "nothing"
        lacking = "that can be read" if unread else "and no table"
        raise InputError(f"{path.name} holds no images ({decoding.READ_FORMATS}) {lacking}, but {found}.")
    if tables[0].n_bytes > limits.MAX_TABLE_BYTES:
        raise InputError(f"The table in {path.name} is over the limit of {limits.MAX_TABLE_BYTES // 2**30} GiB.")
    return tables[0]
