"""End a process with everything that it started."""

from contextlib import suppress

import psutil


def kill_tree(pid: int) -> None:
    """Kill a process and its descendants, also those that have left its process group, as torchrun's ranks do."""
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        root.suspend()  # so that it starts no more, and does not answer the loss of a child
        descendants = root.children(recursive=True)
        for process in (root, *descendants):
            with suppress(psutil.Error):
                process.kill()
