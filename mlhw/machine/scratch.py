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
_OPENING_S = 60  # an empty lock file that is younger may be about to be locked


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A new folder, locked for as long as this process uses it."""
    remove_abandoned()
    folder = Path(tempfile.mkdtemp(prefix=paths.scratch_prefix(os.getpid()))).resolve()
    try:
        with (folder / LOCK).open("wb", buffering=0) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock.write(b"locked")
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned() -> None:
    """Delete this user's scratch folders whose process has died. They may hold gigabytes of checkpoints."""
    for lock in Path(tempfile.gettempdir()).glob(f"{paths.scratch_prefix('*')}*/{LOCK}"):
        with suppress(OSError), lock.open("rb") as file:
            about = os.fstat(file.fileno())
            if about.st_uid == os.getuid() and (about.st_size or time.time() - about.st_mtime > _OPENING_S):
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                shutil.rmtree(lock.parent)
