"""The files of the downloadable datasets, which data/datasets/downloads.toml lists with their checksums."""

import gzip
import hashlib
import os
import re
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from mlhw import paths
from mlhw.datasets.archives import DAMAGE
from mlhw.errors import InputError

MAX_FILE_BYTES = 200 * 2**20  # above the largest published file, packed or unpacked
MAX_FILES_LISTED = 20_000
MAX_STRANGE_NAMES = 32


class Published(NamedTuple):
    name: str
    mirrors: Sequence[str]
    archives: dict[str, Sequence[str]]  # what to download, and the files that each holds
    md5: dict[str, str]

    @property
    def folder(self) -> Path:
        return paths.datasets_dir() / self.name


PUBLISHED = {name: Published(name, **fields) for name, fields in paths.shipped_toml("datasets/downloads.toml").items()}


def missing(dataset: Published) -> list[str]:
    """The files that are absent or damaged."""
    return [file for file, md5 in dataset.md5.items() if _md5_on_disk(dataset.folder / file) != md5]


def not_ready(dataset: Published) -> InputError:
    damaged = [file for file in missing(dataset) if (dataset.folder / file).exists()]
    cause = f"{dataset.name} is not on this machine yet."
    if damaged:
        cause = f"{dataset.folder / damaged[0]} is damaged: its checksum is not the published one."
    return InputError(
        f"{cause} Download it on the Data page or with `mlhw data fetch {dataset.name}`, "
        f"or add a copy with `mlhw data add {dataset.name} PATH`."
    )


def cannot_write(dataset: Published, error: OSError) -> InputError:
    return InputError(f"Cannot write to {dataset.folder}: {error.strerror}. Make room, or set MLHW_HOME.")


def read(dataset: Published, file: str) -> bytes:
    """One file's content, checked after reading so that what is used is what was checked."""
    try:
        content = (dataset.folder / file).read_bytes()
    except OSError:
        raise not_ready(dataset) from None
    if _md5(content) != dataset.md5[file]:
        raise not_ready(dataset)
    return content


def adopt(dataset: Published, source: Path) -> list[str]:
    """Keep whatever in a file, archive or folder has a published checksum. Returns the files still missing."""
    wanted = {dataset.md5[file]: file for file in missing(dataset)}
    for candidate in _candidates(dataset, source):
        if not wanted:
            break
        for content in _contents(candidate):
            if file := wanted.pop(_md5(content), None):
                try:
                    paths.write_atomically(dataset.folder / file, content)
                except OSError as error:
                    raise cannot_write(dataset, error) from None
    return list(wanted.values())


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def _md5_on_disk(path: Path) -> str | None:
    try:
        stat = path.stat()
        return _md5_of_version(path, stat.st_size, stat.st_mtime_ns, stat.st_ino)
    except OSError:
        return None


@lru_cache(maxsize=256)
def _md5_of_version(path: Path, size: int, *version: int) -> str | None:
    """The file's checksum. `version` is only part of the cache's key."""
    return _md5(path.read_bytes()) if size <= MAX_FILE_BYTES else None


def _candidates(dataset: Published, source: Path) -> list[Path]:
    """The files to check: those with a likely name, and only a few others, since it may be a Downloads folder."""
    if not source.is_dir():
        return [source]
    listed = (Path(folder, name) for folder, _, names in os.walk(source) for name in sorted(names))
    files = [file for file in islice(listed, MAX_FILES_LISTED) if file.is_file() and not file.name.startswith(".")]
    hints = [_letters(name) for name in (dataset.name, *dataset.md5)]
    likely = dict.fromkeys(file for file in files if any(hint in _letters(file.name) for hint in hints))
    others = [file for file in files if file not in likely]
    return [*likely, *others[:MAX_STRANGE_NAMES]]


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _contents(file: Path) -> Iterator[bytes]:
    """The unpacked content of a file or of each of its members, as far as it can be read."""
    try:
        if not file.is_file() or file.stat().st_size > 2 * MAX_FILE_BYTES:
            return
        with file.open("rb") as stream:
            zipped = stream.read(4) == b"PK\x03\x04"
            stream.seek(0)
            tarred = _unpacked(stream, 512)[257:262] == b"ustar"
        if zipped:
            with zipfile.ZipFile(file) as archive:
                for member in archive.infolist()[:100]:
                    with archive.open(member) as stream:
                        yield _unpacked(stream)
        elif tarred:
            with tarfile.open(file) as tar:
                for entry in islice(tar, 100):
                    if entry.isfile() and (inside := tar.extractfile(entry)):
                        yield _unpacked(inside)
        else:
            with file.open("rb") as stream:
                yield _unpacked(stream)
    except (*DAMAGE, tarfile.TarError):
        return


def _unpacked(stream: IO[bytes], most_bytes: int = MAX_FILE_BYTES) -> bytes:
    packed = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    return gzip.GzipFile(fileobj=stream).read(most_bytes) if packed else stream.read(most_bytes)
