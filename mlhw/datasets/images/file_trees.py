"""List the files of a folder or a zip through one interface. A zip is read in place, and never unpacked."""

import contextlib
import os
import re
import shutil
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from mlhw import text, units
from mlhw.datasets import archives, limits
from mlhw.datasets.spelling import shown
from mlhw.errors import InputError

CLUTTER = frozenset(("__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"))
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".arff", ".xlsx", ".xlsm", ".parquet", ".pq")
_ENCRYPTED, _NAMES_IN_UTF8 = 0x1, 0x800


class File(NamedTuple):
    parts: tuple[str, ...]
    n_bytes: int
    open: Callable[[], IO[bytes]]

    @property
    def name(self) -> str:
        return "/".join(self.parts)

    @property
    def folder(self) -> tuple[str, ...]:
        return self.parts[:-1]

    @property
    def stem(self) -> str:
        return self.parts[-1].rpartition(".")[0]

    @property
    def suffix(self) -> str:
        return "." + self.parts[-1].rpartition(".")[2].lower()

    @property
    def is_submission(self) -> bool:
        """Whether this is a competition's answer sheet, whose labels are placeholders or someone's predictions."""
        return re.search(r"submission|submit|sample[ _-]?sub|^predictions?$", self.stem, re.IGNORECASE) is not None

    def copy_into(self, folder: Path) -> Path:
        """A copy on disk, for a reader that needs a path."""
        copy = folder / self.parts[-1]
        try:
            with self.open() as source, copy.open("wb") as file:
                shutil.copyfileobj(source, file)
        except archives.DAMAGE as error:
            if isinstance(error, InputError) or getattr(error, "errno", None):  # a limit's, or the disk's
                raise
            raise InputError(f"{shown(self.name)} is damaged in its zip ({error}). Copy the zip again.") from None
        return copy


@contextlib.contextmanager
def files_of(path: Path) -> Iterator[list[File]]:
    """Every file but hidden ones and an operating system's clutter, in one order on every machine."""
    if path.is_dir():
        yield sorted(_folder_files(path), key=lambda file: file.parts)
        return
    try:
        archive = zipfile.ZipFile(path)
    except archives.DAMAGE as error:
        raise InputError(f"{path.name} is not a readable zip ({error}). It may be cut short: copy it again.") from None
    with archive:
        yield sorted(_zip_files(path, archive), key=lambda file: file.parts)


def walk(root: Path) -> Iterator[tuple[tuple[str, ...], str, os.stat_result]]:
    """Each file's relative parts, path and status. Links are followed, since datasets are often made of them."""
    pending: list[tuple[str, tuple[str, ...], tuple[str, ...]]] = [(str(root), (), ())]
    n_entries = 0
    while pending:
        folder, parts, above = pending.pop()
        real = os.path.realpath(folder)
        if real in above:  # a loop of links
            continue
        try:
            with os.scandir(folder) as listing:
                entries = sorted((entry for entry in listing if not _is_clutter(entry.name)), key=lambda e: e.name)
            n_entries += len(entries)
            _check_count(root, n_entries)
            for entry in entries:
                if entry.is_dir():
                    pending.append((entry.path, (*parts, entry.name), (*above, real)))
                elif entry.is_file():
                    yield (*parts, entry.name), entry.path, entry.stat()
        except OSError as error:
            raise InputError(f"Cannot read {error.filename or folder}: {error.strerror}.") from None


def _folder_files(folder: Path) -> Iterator[File]:
    for parts, name, stat in walk(folder):
        yield File(tuple(map(_readable_name, parts)), stat.st_size, partial(_open, name))


def _open(name: str) -> IO[bytes]:
    return Path(name).open("rb")


def _zip_files(path: Path, archive: zipfile.ZipFile) -> Iterator[File]:
    members = archive.infolist()
    _check_count(path, len(members))
    n_bytes = sum(member.file_size for member in members)
    if n_bytes > min(limits.MAX_UNPACKED_BYTES, max(2**30, limits.MAX_PACKING_RATIO * path.stat().st_size)):
        raise InputError(
            f"{path.name} unpacks to {units.memory(n_bytes / 2**20)}. The limit is "
            f"{limits.MAX_UNPACKED_BYTES // 2**30} GiB, or {limits.MAX_PACKING_RATIO} times the zip's own size. "
            "If you trust it, unpack it and give the folder."
        )
    for member in members:
        name = _member_name(member)
        parts = tuple(_readable_name(part) for part in name.split("/") if part not in ("", "."))
        if ".." in parts or re.match(r"/[^/]|[A-Za-z]:/", name):
            raise InputError(f"{path.name} holds {shown(name)}, a path that leads outside it. Zip the folder again.")
        if member.flag_bits & _ENCRYPTED:
            raise InputError(f"{path.name} is protected by a password. Unpack it and give the folder.")
        if parts and not name.endswith("/") and not any(map(_is_clutter, parts)):
            yield File(parts, member.file_size, partial(archive.open, member))


def _member_name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    if not member.flag_bits & _NAMES_IN_UTF8:
        with contextlib.suppress(UnicodeError):  # macOS writes UTF-8 without saying so
            return name.encode("cp437").decode()
    return name


def _readable_name(name: str) -> str:
    """A file name as text with composed accents. One in no known encoding is kept, since its file may be sound."""
    if name.isascii():
        return name
    raw = name.encode(errors="surrogateescape")
    return unicodedata.normalize("NFC", raw.decode(text.detect_encoding(raw) or text.WINDOWS_1252, "replace"))


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER


def _check_count(path: Path, n_files: int) -> None:
    if n_files > limits.MAX_FILES:
        raise InputError(f"{path.name} holds over {limits.MAX_FILES:,} files, the limit. Use a part of it.")
