"""Tell a process that was killed from one that crashed."""

import signal

SIGKILL_HINT = "If nobody did that, the machine probably ran out of RAM."
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def was_killed(status: int | None) -> bool:
    """Whether a person or the system ended it. `status` is as `subprocess` gives it: minus the signal's number."""
    return status is not None and -status in _FROM_OUTSIDE
