"""End a process with everything that it started, and read what it last printed."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

LAST_LINES, _LINE_BYTES = 12, 400
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x00")
_OUR_FRAMES = re.compile(r'^  File ".*/mlhw/engine/\w+/inside/.*\n(?:    .*\n)*', re.MULTILINE)  # in a traceback


def kill_tree(pid: int) -> None:
    """Kill a process and its descendants, also those that have left its process group, as torchrun's ranks do."""
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        root.suspend()  # so that it starts no more, and does not answer the loss of a child
        descendants = root.children(recursive=True)
        for process in (root, *descendants):
            with suppress(psutil.Error):
                process.kill()


def tail(output: IO[bytes], most_bytes: int) -> str:
    """The last `most_bytes` of a process's output file, as text."""
    output.seek(max(0, output.seek(0, os.SEEK_END) - most_bytes))
    return output.read().decode(errors="replace").strip()


def last_lines(output: Path, count: int = LAST_LINES) -> str:
    """The end of a process's output file, as a terminal would show it. Empty if there is none."""
    text = ""
    with suppress(OSError), output.open("rb") as file:
        text = _COLOURS.sub("", tail(file, count * _LINE_BYTES))
    text = _OUR_FRAMES.sub("", text)
    lines = [line.rstrip().rpartition("\r")[2] for line in text.split("\n")]
    return "\n".join([line for line in lines if line.strip()][-count:])
