"""The cache of the user's own data: a file or folder is prepared once, and again only when it changes."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
import zipfile
import zlib
from math import prod
from pathlib import Path

import numpy as np

from mlhw import __version__
from mlhw.datasets import disk, limits, prepare_npz, prepared
from mlhw.datasets.images import file_trees
from mlhw.datasets.images.file_trees import File
from mlhw.datasets.prepared import Prepared, TargetError, Wanted
from mlhw.datasets.records import OnProgress, fingerprint
from mlhw.datasets.spelling import some
from mlhw.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".xlsx", ".xlsm", ".parquet", ".pq")
ABOUT = "about.json"
MANY_FILES = 5_000
_recent_versions: dict[Path, tuple[str, float]] = {}
_OTHER_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".rar", ".7z")
_WAYS_OUT = {
    _OTHER_ARCHIVES: "Unpack it and give the folder, or make it a zip.",
    (".ods", ".numbers", ".xlsb"): "Save it as .xlsx or CSV.",
    (".npy",): "Save the samples and their labels together: numpy.savez(file, x=…, y=…).",
    (".pkl", ".pickle", ".pt", ".pth"): "Loading it could run code. Save the data as .npz or CSV.",
    (".jpg", ".jpeg", ".png"): "Give a folder or zip that has a folder of images for each class.",
}


def open_prepared(path: Path, wanted: Wanted, progress: OnProgress, *, to_train: bool = False) -> tuple[Path, Prepared]:
    """The cache folder of this data as it is now, and what it holds."""
    if to_train:
        _recent_versions.pop(path, None)
    _check_readable(path)
    if not _holds_files(path):
        wanted = wanted._replace(side=None)
    stem = fingerprint(os.fsencode(path), repr(wanted))
    folder = disk.cache_dir() / f"{stem}-{_version(path)}"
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
            try:
                draft.mkdir()
                made = _prepare(path, wanted, draft, progress)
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


def forget(path: Path) -> None:
    """Delete what was prepared from a path."""
    for source in disk.cache_dir().glob("*/source"):
        with contextlib.suppress(OSError):
            if source.read_bytes() == os.fsencode(path):
                shutil.rmtree(source.parent)


def _read(folder: Path) -> Prepared | None:
    """What a cache folder holds, or None if it is incomplete, since anything in a cache may be deleted."""
    try:
        found = Prepared.model_validate_json((folder / ABOUT).read_bytes())
        info = found.inspection.info
        needed = [prepared.TARGETS, prepared.MOMENTS] if info.kind == "image" else [prepared.TARGETS]
        n_bytes = info.n_samples * prod(found.sample_shape) * np.dtype(found.dtype).itemsize
        whole = (folder / prepared.SAMPLES).stat().st_size == n_bytes and all((folder / f).is_file() for f in needed)
    except (OSError, ValueError):
        return None
    return found if whole else None


def _version(path: Path) -> str:
    """A hash that changes when a file is added, removed or written to, or when mlhw is upgraded."""
    started = time.monotonic()
    version, good_until = _recent_versions.get(path, ("", 0.0))
    if started < good_until:
        return version
    digest, n_files = hashlib.sha256(__version__.encode()), 0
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
    from mlhw.datasets.tables import prepare_table, read_table  # pyarrow is slow to import

    return prepare_table.prepare(read_table(path), wanted, folder)


def _prepare_files(path: Path, wanted: Wanted, folder: Path, progress: OnProgress) -> Prepared:
    """Prepare the images of a folder or zip, or else its one table."""
    from mlhw.datasets.images import decoding, prepare_images

    with file_trees.files_of(path) as files:
        if any(file.suffix in decoding.SUFFIXES for file in files):
            if wanted.target is not None:
                raise TargetError(f"{path.name} holds images, whose classes are their folders. Leave the target out.")
            return prepare_images.prepare(path.name, files, wanted.side, folder, progress)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            inner = _copy_of_only_table(path, files, Path(scratch))
            return _prepare(inner, wanted, folder, progress)


def _copy_of_only_table(path: Path, files: list[File], scratch: Path) -> Path:
    """Copy the one table of a zip or folder into `scratch`. A .txt file counts only if there is no other."""
    tables = [file for file in files if file.suffix in (*TABLE_SUFFIXES, ".npz")]
    tables = [file for file in tables if file.suffix != ".txt"] or tables
    if len(tables) > 1:
        names = some([file.name for file in tables])
        raise InputError(f"{path.name} holds several tables: {names}. Give the one to train on, by itself.")
    if not tables:
        found = f"only {some([file.name for file in files], 4)}" if files else "nothing"
        raise InputError(
            f"{path.name} holds no images (JPEG, PNG, BMP, GIF, TIFF, WebP or PPM) and no table, but {found}."
        )
    if tables[0].n_bytes > limits.MAX_TABLE_BYTES:
        raise InputError(f"The table in {path.name} is over the limit of {limits.MAX_TABLE_BYTES // 2**30} GiB.")
    copy = scratch / Path(tables[0].parts[-1]).name
    try:
        with tables[0].open() as source, copy.open("wb") as file:
            shutil.copyfileobj(source, file)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(f"{path.name} is damaged ({error}). Copy it again.") from None
    return copy
