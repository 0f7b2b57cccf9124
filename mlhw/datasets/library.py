"""The user's datasets that mlhw remembers: names given to paths, and uploaded files."""

import contextlib
import hashlib
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from mlhw import paths
from mlhw.datasets import disk, limits
from mlhw.errors import InputError
from mlhw.spec import Record

NAME = re.compile(r"[^\W_][\w-]{0,63}")
_ENDING = re.compile(r"\.\w+(\.(gz|bz2|xz|zst|zip))?$", re.IGNORECASE)


class Named(Record):
    path: str
    target: str | None = None
    ignore: tuple[str, ...] = ()


def names_dir() -> Path:
    return paths.datasets_dir() / "named"


def uploads_dir() -> Path:
    return paths.datasets_dir() / "uploads"


def _removed_dir() -> Path:
    """Holds an empty file for each deleted upload, whose name its runs still show."""
    return paths.datasets_dir() / "removed-uploads"


def names() -> list[str]:
    return sorted(file.stem for file in names_dir().glob("*.json") if NAME.fullmatch(file.stem))


def find(name: str) -> Named | None:
    if not NAME.fullmatch(name):
        return None
    file = names_dir() / f"{name}.json"
    try:
        return Named.model_validate_json(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError):
        raise InputError(f"{file} is damaged. Add the dataset again with `mlhw data add {name} PATH`.") from None


def check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot name a dataset. Use up to 64 letters, digits, hyphens and underscores.")


def register(name: str, path: Path, target: str | None, ignore: tuple[str, ...] = ()) -> None:
    check_name(name)
    named = Named(path=str(path), target=target, ignore=ignore)
    _write(names_dir() / f"{name}.json", named.model_dump_json(exclude_defaults=True).encode())


def unregister(name: str) -> None:
    check_name(name)
    (names_dir() / f"{name}.json").unlink(missing_ok=True)


def uploads() -> list[Path]:
    """The uploaded files, newest first."""
    found = []
    for file in uploads_dir().glob("*/[!.]*"):
        with contextlib.suppress(OSError):
            found.append((file.stat().st_mtime, file))
    return [file for _, file in sorted(found, reverse=True)]


def upload_path(file_name: str, content: bytes) -> Path:
    """Where an upload is kept: in a folder named by its content, under a name that no other content has had."""
    if len(content) > limits.MAX_UPLOAD_MIB * 2**20:
        raise InputError(f"An upload may have {limits.MAX_UPLOAD_MIB:,} MiB at most. Give the file's path instead.")
    last_part = re.split(r"[/\\]", unicodedata.normalize("NFC", file_name))[-1]
    safe = re.sub(r"[^\w .()+-]", "_", last_part)
    short = safe.encode()[-150:].decode(errors="ignore").strip(". ")
    folder = uploads_dir() / hashlib.sha256(content).hexdigest()[:12]
    used = [*uploads(), *_removed_dir().glob("*/*")]
    own = {file.name for file in used if file.parent.name == folder.name}
    taken = {file.name for file in used}
    return folder / next(name for name in _numbered(short or "upload") if name in own or name not in taken)


def _numbered(name: str) -> Iterator[str]:
    """Yield data.csv, data (2).csv, data (3).csv and so on. The ending stays, since it tells how a file is read."""
    yield name
    stem = _ENDING.sub("", name)
    for number in itertools.count(2):
        yield f"{stem} ({number}){name.removeprefix(stem)}"


def save_upload(path: Path, content: bytes) -> None:
    _write(path, content)


def delete_upload(path: Path, *, reserve_name: bool = True) -> None:
    if path not in uploads():
        raise InputError(f"{path} was not uploaded to mlhw, so mlhw does not delete it.")
    if reserve_name:
        with contextlib.suppress(OSError):  # a full disk must not prevent making room
            paths.write_atomically(_removed_dir() / path.parent.name / path.name, b"")
    path.unlink()
    with contextlib.suppress(OSError):  # the same content may be there under another name
        path.parent.rmdir()


def _write(path: Path, content: bytes) -> None:
    disk.need_room(path.parent, len(content), path.name)
    try:
        paths.write_atomically(path, content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Make room, or set MLHW_HOME.") from None
