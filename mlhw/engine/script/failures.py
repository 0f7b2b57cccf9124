"""Say why a script gave no step, with its own last lines."""

import re
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlhw.engine.script.inside.boot import OLDEST_TORCH
from mlhw.engine.script.process import ScriptProcess
from mlhw.machine.exit_status import SIGKILL_HINT

# What a script's last lines may show, and the way out. They come from another program, so only their words tell.
_HINTS = (
    (r"ModuleNotFoundError", "If it has an environment of its own, name that interpreter with --python."),
    (
        r"no NVIDIA driver|not compiled with CUDA|No CUDA GPUs",
        "It needs a GPU. `mlhw advise --script` predicts it without one.",
    ),
    (
        r"unrecognized arguments:.* --(steps|whole|json|python|folder|device|threads|time-limit)\b",
        "mlhw's own options go before the script's name.",
    ),
    (r"EOFError: EOF when reading", "It asks for input, which mlhw cannot give it."),
)
_REFUSED, _MISSING = "Permission denied", r"No such file|FileNotFoundError|ModuleNotFoundError"
_LINES_SEARCHED = 200


def why_no_step(process: ScriptProcess, torch: Mapping[str, Any] | None) -> str:
    """The message for a script that has ended. `torch` is its report of that kind, if it sent one."""
    name, status = Path(process.script.name).name, process.status()
    if torch and torch["too_old"]:
        oldest = ".".join(map(str, OLDEST_TORCH))
        return f"{name} uses torch {torch['version']}, and mlhw can follow only {oldest} and later."
    if status:
        return crash(process)
    if torch is None:
        return with_last_lines(process, f"{name} ended without using PyTorch, and mlhw follows only PyTorch training.")
    return with_last_lines(
        process, f"{name} ended without a training step: mlhw saw no update of any weights. Check its arguments."
    )


def crash(process: ScriptProcess) -> str:
    """The message for a script that ended with an error, or by a signal."""
    status, lines = process.status() or 0, process.last_lines()
    how = f"was ended by a signal ({signal.strsignal(-status)})" if status < 0 else f"failed with status {status}"
    sentences = [f"{Path(process.script.name).name} {how}."]
    if status == -signal.SIGKILL:
        sentences.append(SIGKILL_HINT)
    sentences += [hint for words, hint in _HINTS if re.search(words, lines)]
    if process.enforced and _REFUSED in process.last_lines(_LINES_SEARCHED):
        sentences.append("mlhw refuses a write that it cannot send to its scratch folder; `measure --whole` allows it.")
    elif re.search(_MISSING, lines) and process.written_files():
        sentences.append("It may have missed a file that went to mlhw's scratch folder; `measure --whole` uses none.")
    if "FileNotFoundError" in lines:
        sentences.append(f"It ran in {process.script.folder}; --folder names another.")
    return with_last_lines(process, " ".join(sentences))


def with_last_lines(process: ScriptProcess, message: str) -> str:
    lines = process.last_lines()
    return f"{message} Its last lines:\n{lines}" if lines else f"{message} It printed nothing."
