"""The temporary folders that take a measured script's writes, and the removal of those whose engine was killed."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

LOCK = "engine.lock"  # the script's processes know it by this name too
_KEPT_S = 24 * 3600  # the folder of a run waits that long for someone to read its last reports
_PREFIX, _RUN = "mlhw-script-", "run-"
_OPENING_S = 60  # a younger folder that is not locked may be about to be


@contextmanager
def scratch_folder(run_id: str = "") -> Iterator[Path]:
    """A new folder, locked for as long as this process uses it. `folders_of` finds it by its run's id."""
    remove_abandoned()
    prefix = prefix_of(os.getpid()) + (f"{_RUN}{run_id}-" if run_id else "")
    folder = Path(tempfile.mkdtemp(prefix=prefix)).resolve()
    try:
        with (folder / LOCK).open("wb", buffering=0) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock.write(b"locked")
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def folders_of(run_id: str) -> list[Path]:
    return _own_folders(f"{_PREFIX}*-{_RUN}{run_id}-*")


def prefix_of(pid: int) -> str:
    """How the names of a process's folders begin."""
    return f"{_PREFIX}{pid}-"


def remove_those_of(pid: int) -> None:
    """Delete the folders of a process that has ended."""
    for folder in _own_folders(f"{prefix_of(pid)}*"):
        shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned() -> None:
    """Delete this user's scratch folders whose process has died. They may hold gigabytes of checkpoints."""
    for folder in _own_folders(f"{_PREFIX}*"):
        with suppress(OSError):
            if _is_abandoned(folder):
                shutil.rmtree(folder)


def _own_folders(pattern: str) -> list[Path]:
    """This user's scratch folders. Anyone can make a folder of such a name, so its owner is checked."""
    found = []
    for folder in Path(tempfile.gettempdir()).glob(pattern):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                found.append(folder)
    return found


def _is_abandoned(folder: Path) -> bool:
    age_s = time.time() - folder.stat().st_mtime
    if _RUN in folder.name and age_s < _KEPT_S:
        return False
    lock = folder / LOCK
    if not (lock.exists() and lock.stat().st_size):  # it is being made or deleted, or was when its process died
        return age_s > _OPENING_S or not any(folder.name.startswith(prefix_of(pid)) for pid in psutil.pids())
    with lock.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
