"""The temporary folders that take a measured script's writes, and the removal of those whose engine was killed."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mlhw import paths

LOCK = "engine.lock"  # the script's processes know it by this name too
_KEPT_S = 24 * 3600  # the folder of a run waits that long for someone to read its last reports
_RUN = "run-"
_OPENING_S = 60  # an empty lock file that is younger may be about to be locked


@contextmanager
def scratch_folder(run_id: str = "") -> Iterator[Path]:
    """A new folder, locked for as long as this process uses it. `folders_of` finds it by its run's id."""
    remove_abandoned()
    prefix = paths.scratch_prefix(os.getpid()) + (f"{_RUN}{run_id}-" if run_id else "")
    folder = Path(tempfile.mkdtemp(prefix=prefix)).resolve()
    try:
        with (folder / LOCK).open("wb", buffering=0) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock.write(b"locked")
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def folders_of(run_id: str) -> list[Path]:
    """This user's scratch folders of a run. Anyone can make a folder of that name, so its owner is checked."""
    found = []
    for folder in Path(tempfile.gettempdir()).glob(f"{paths.scratch_prefix('*')}{_RUN}{run_id}-*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                found.append(folder)
    return found


def remove_abandoned() -> None:
    """Delete this user's scratch folders whose process has died. They may hold gigabytes of checkpoints."""
    for lock in Path(tempfile.gettempdir()).glob(f"{paths.scratch_prefix('*')}*/{LOCK}"):
        with suppress(OSError), lock.open("rb") as file:
            if _RUN in lock.parent.name and time.time() - lock.parent.stat().st_mtime < _KEPT_S:
                continue
            about = os.fstat(file.fileno())
            if about.st_uid == os.getuid() and (about.st_size or time.time() - about.st_mtime > _OPENING_S):
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                shutil.rmtree(lock.parent)
