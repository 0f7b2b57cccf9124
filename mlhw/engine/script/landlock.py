"""Have Linux refuse a process, and all that it starts, any write outside some folders. See man 7 landlock."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_ASK_VERSION, _PATH_BENEATH, _PR_SET_NO_NEW_PRIVS = 1, 1, 38
# Writing to a file, then removing, making and moving anything. Version 3 adds truncating.
_WRITING = 1 << 1 | sum(1 << bit for bit in range(4, 14))
_TRUNCATING = 1 << 14


def _call(number: int, *args: int | bytes | None) -> int:
    words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in (number, *args)]
    return int(ctypes.CDLL(None).syscall(*words))


def allow_writes_only_in(folders: Iterable[str]) -> bool:
    """Restrict the calling thread, for good. False where the kernel cannot, as before Linux 5.19."""
    # Version 1 would also forbid moving a file between two allowed folders.
    if sys.platform != "linux" or (version := _call(_CREATE_RULESET, None, 0, _ASK_VERSION)) < 2:
        return False
    access = _WRITING | (_TRUNCATING if version >= 3 else 0)
    if (ruleset := _call(_CREATE_RULESET, struct.pack("=Q", access), 8, 0)) < 0:
        return False
    try:
        for folder in folders:
            opened = os.open(folder, os.O_PATH)
            _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, opened), 0)
            os.close(opened)
        ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        return _call(_RESTRICT_SELF, ruleset, 0) == 0
    finally:
        os.close(ruleset)
