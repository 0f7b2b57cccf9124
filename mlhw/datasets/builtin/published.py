"""The published files of the downloadable datasets, known by the checksum of their unpacked content.

The mirrors are those that torchvision, TensorFlow and PaddlePaddle use, and CIFAR-10's checksums are torchvision's.
For the two MNISTs it lists only the packed files, which change whenever someone compresses them anew.
"""

import gzip
import hashlib
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from mlhw import paths
from mlhw.errors import InputError

MAX_FILE_BYTES = 200 * 2**20  # above the largest published file, packed or unpacked
MAX_FILES_LISTED = 20_000
MAX_STRANGE_NAMES = 32
UNREADABLE = (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile, RuntimeError)


class Published(NamedTuple):
    name: str
    mirrors: tuple[str, ...]
    archives: dict[str, tuple[str, ...]]  # what to download, and the files that each holds
    md5: dict[str, str]

    @property
    def folder(self) -> Path:
        return paths.datasets_dir() / self.name


def _idx(name: str, mirrors: tuple[str, ...], *checksums: str) -> Published:
    files = [f"{part}-{what}-ubyte" for part in ("train", "t10k") for what in ("images-idx3", "labels-idx1")]
    return Published(name, mirrors, {f"{file}.gz": (file,) for file in files}, dict(zip(files, checksums, strict=True)))


_CIFAR10_MD5 = {
    "data_batch_1": "c99cafc152244af753f735de768cd75f",
    "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
    "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
    "data_batch_4": "634d18415352ddfa80567beed471001a",
    "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
    "test_batch": "40351d587109b95175f43aff81a1287e",
}

PUBLISHED = {
    dataset.name: dataset
    for dataset in (
        _idx(
            "mnist",
            (
                "https://ossci-datasets.s3.amazonaws.com/mnist/",
                "https://storage.googleapis.com/cvdf-datasets/mnist/",
                "http://yann.lecun.com/exdb/mnist/",
            ),
            "6bbc9ace898e44ae57da46a324031adb",
            "a25bea736e30d166cdddb491f175f624",
            "2646ac647ad5339dbf082846283269ea",
            "27ae3e4e09519cfbb04c329615203637",
        ),
        _idx(
            "fashion-mnist",
            (
                "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
                "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
            ),
            "f4a8712d7a061bf5bd6d2ca38dc4d50a",
            "9018921c3c673c538a1fc5bad174d6f9",
            "8181f5470baa50b63fa0f6fddb340f0a",
            "15d484375f8d13e6eb1aabb0c3f46965",
        ),
        Published(
            "cifar10",
            ("https://www.cs.toronto.edu/~kriz/", "https://dataset.bj.bcebos.com/cifar/"),
            {"cifar-10-python.tar.gz": tuple(_CIFAR10_MD5)},
            _CIFAR10_MD5,
        ),
    )
}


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
    except UNREADABLE:
        return


def _unpacked(stream: IO[bytes], most_bytes: int = MAX_FILE_BYTES) -> bytes:
    packed = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    return gzip.GzipFile(fileobj=stream).read(most_bytes) if packed else stream.read(most_bytes)
