"""Prepare one Python process of the script, before its first line runs."""

from __future__ import annotations

import fcntl
import importlib
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

from mlhw.engine.script.inside import channel
from mlhw.engine.script.inside.imports import when_imported

OLDEST_TORCH = (2, 1)
_LIBRARIES = ("torch", "torchvision", "numpy", "timm", "transformers", "accelerate", "lightning", "peft")


def boot() -> None:
    given = channel.given()
    if given["free_folders"] is not None:
        from mlhw.engine.script.inside.files.redirection import redirect_writes

        redirect_writes(given["scratch"], given["folder"], given["free_folders"])
    if os.getpgrp() != given["group"]:  # torchrun gives each rank a session of its own
        threading.Thread(target=_end_with_engine, daemon=True).start()
    when_imported("torch", _on_torch)
    channel.send("python")


def versions() -> dict[str, str]:
    """The versions of Python, and of the libraries that the script has imported."""
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    build = sys.modules["torch"].version
    found.update(python=".".join(map(str, sys.version_info[:3])), cuda=build.cuda, rocm=build.hip)
    return {name: str(version) for name, version in found.items() if version}


def _on_torch(torch: Any) -> None:
    if not hasattr(torch, "autograd"):  # a file of the user's that has the same name
        return
    too_old = tuple(int(part) for part in torch.__version__.split(".")[:2]) < OLDEST_TORCH
    channel.send("torch", version=str(torch.__version__), too_old=too_old)
    if not too_old:
        given = channel.given()
        importlib.import_module(given["plugin"]).install(given["settings"])


def _end_with_engine() -> None:
    """Wait for the lock that the engine holds while it lives, then end this process and its children."""
    with suppress(FileNotFoundError):
        fcntl.flock(os.open(channel.in_scratch(channel.ENGINE_LOCK), os.O_RDONLY), fcntl.LOCK_SH)
    os.killpg(0, signal.SIGKILL)
