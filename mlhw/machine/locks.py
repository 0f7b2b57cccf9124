"""File locks. The kernel frees them when their holder dies, which it would not do for a pid file."""

import errno
import fcntl
import os
import time
from pathlib import Path
from urllib.parse import quote

from mlhw import paths
from mlhw.errors import StoreError
from mlhw.machine.snapshot import machine_name


def home_lock(role: str) -> Path:
    """The lock of a role, such as the worker, for this machine in this home: several machines may share a home."""
    return paths.home() / "locks" / f"{quote(machine_name(), safe='')}.{role}"


def timing_lock() -> Path:
    """The lock held during a timed run. It is outside the home, so that two homes on one machine take turns too."""
    return Path("/tmp") / f"mlhw-{os.getuid()}-{quote(machine_name(), safe='')}.lock"


def try_lock(path: Path, *, inherited: bool) -> int | None:
    """Lock a file and return its descriptor, or None if another holds the lock. Closing the descriptor frees it.

    An `inherited` lock passes to a child that is handed the file. The other kind stays with this process, so that a
    forked data loader that outlives it holds nothing.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    lock = fcntl.flock if inherited else fcntl.lockf
    try:
        lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(file)
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return None
        message = f"{path.parent} does not support file locks ({error.strerror}). Set MLHW_HOME elsewhere."
        raise StoreError(message) from None
    return file


def wait_for_lock(path: Path, *, inherited: bool, timeout_s: float = 10) -> int | None:
    deadline = time.monotonic() + timeout_s
    while (lock := try_lock(path, inherited=inherited)) is None and time.monotonic() < deadline:
        time.sleep(0.02)
    return lock
