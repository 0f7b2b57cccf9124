"""This process's memory: its peak, its allocator, and how to tell that it ran out. No torch."""

import ctypes
import platform
import re
import resource
import sys
from contextlib import suppress
from pathlib import Path

from mlhw.errors import MlhwError

# PyTorch's CPU allocator, cuDNN and cuBLAS raise plain RuntimeErrors, so only their words tell.
_OUT_OF_MEMORY = re.compile(r"out of memory|can(?:'|no)t allocate memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


class OutOfMemoryError(MlhwError):
    """The job needs more memory than there is. The message says what would fit."""


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | OutOfMemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError | OSError) and says_out_of_memory(str(error))


def says_out_of_memory(text: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(text))


def peak_ram_mib() -> float:
    with suppress(OSError):  # Linux's ru_maxrss would include the peak of the process that started this one
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(found[1]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)


def keep_freed_memory() -> bool:
    """Make glibc reuse large blocks instead of unmapping them. False with any other allocator."""
    if platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    return bool(mallopt(_M_MMAP_MAX, 0) and mallopt(_M_TRIM_THRESHOLD, 2**31 - 1))
