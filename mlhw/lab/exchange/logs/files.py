"""Find the logs in a run's folder or in a zip of it, among checkpoints and whatever else lies there."""

import io
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Literal

from mlhw import text
from mlhw.datasets import archives
from mlhw.datasets.spelling import natural_order
from mlhw.errors import InputError
from mlhw.lab.exchange.logs.records import MAX_FILES, check_size

Kind = Literal["mlflow", "mlflow.db", "results", "events", "state", "table"]
MLFLOW_META = "meta.yaml"
# Tools write several logs side by side. The first kind that a folder has tells most about its epochs' times.
_KINDS: dict[Kind, str] = {
    "results": r"(.*/)?results\.csv",
    "events": r"(.*/)?[^/]*tfevents[^/]*",
    "mlflow.db": r"(.*/)?mlflow\.db(-wal)?",
    "mlflow": r"(.*/)?(meta\.yaml|(metrics|params)/.+)",
    "state": r"(.*/)?trainer_state\.json",
    "table": r"(.*/)?(metrics|summary|history|training|log)\.csv",
}
LOOKED_FOR = (
    "TensorBoard's event files, MLflow's runs, trainer_state.json, or a results, metrics, summary or history.csv"
)


def choose(names: Iterable[str]) -> tuple[Kind, list[str]] | None:
    """The kind of log to read among these relative paths, and its files."""
    visible = sorted((name for name in names if not any(map(_is_hidden, name.split("/")))), key=natural_order)
    for kind, pattern in _KINDS.items():
        found = [name for name in visible if re.fullmatch(pattern, name, re.DOTALL)]
        if kind == "mlflow" and not any(name.endswith(MLFLOW_META) for name in found):
            continue
        if found:
            return kind, _last_states(found) if kind == "state" else found
    return None


def walk(folder: Path) -> Iterator[Path]:
    """The folder's plain files, in order."""
    n_seen = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        n_seen += len(folders) + len(names)
        _check_count(folder.name, n_seen)
        yield from (file for name in sorted(names) if not _is_hidden(name) and (file := Path(parent, name)).is_file())


def unpack(file: Path, folder: Path) -> None:
    """Extract a zip's logs, and nothing else."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = _members(archive, file.name)
            _, names = choose(members) or ("", [])
            check_size(file.name, sum(members[name].file_size for name in names))
            for name in names:
                target = folder.joinpath(*PurePosixPath(name.lstrip("/")).parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(archive.read(members[name]))
    except InputError:
        raise
    except archives.DAMAGE as error:
        raise InputError(f"{file.name} cannot be unpacked: {error}. Zip the folder again.") from None


def holds_logs(archive: zipfile.ZipFile) -> bool:
    """Whether a zip has logs, or so many files that `unpack` should refuse it."""
    return len(archive.infolist()) > MAX_FILES or choose(_members(archive, "")) is not None


def read_text(file: Path) -> str:
    raw = file.read_bytes()
    encoding = text.detect_encoding(raw)
    if encoding is None:
        raise InputError(text.UNKNOWN_ENCODING.format(name=file.name))
    return text.open_text(io.BytesIO(raw), encoding).read().removeprefix("\ufeff")


def _members(archive: zipfile.ZipFile, name: str) -> dict[str, zipfile.ZipInfo]:
    _check_count(name, len(archive.infolist()))
    members = {member.filename.replace("\\", "/").removeprefix("./"): member for member in archive.infolist()}
    return {path: member for path, member in members.items() if not path.endswith("/")}


def _is_hidden(name: str) -> bool:
    """Whether a file or a folder is a system's own. That holds for "..", so no member of a zip leaves its folder."""
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def _last_states(names: list[str]) -> list[str]:
    """Of each run, the state that was saved after the training, or else its last checkpoint's."""
    by_run: dict[str, str] = {}
    for name in names:
        final = re.sub(r"(^|/)checkpoint-\d+/", r"\1", name)
        if by_run.get(final) != final:
            by_run[final] = name
    return list(by_run.values())


def _check_count(name: str, n_files: int) -> None:
    if n_files > MAX_FILES:
        raise InputError(f"{name} holds over {MAX_FILES:,} files, the limit. Give the log, or its run's own folder.")
