"""The settings that the engine gave this process, and the way back to it: a shared file of JSON lines."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from functools import cache
from typing import Any

VARIABLE = "MLHW_INSIDE"
# Files in the scratch folder.
REPORTS = "reports.jsonl"
ENGINE_LOCK = "engine.lock"
SPLIT_REQUEST = "split"  # while it exists, each part of a step waits for the GPU


@cache
def given() -> dict[str, Any]:
    settings: dict[str, Any] = json.loads(os.environ[VARIABLE])
    return settings


def in_scratch(name: str) -> str:
    return os.path.join(given()["scratch"], name)


@cache
def _reports() -> int:
    return os.open(in_scratch(REPORTS), os.O_WRONLY | os.O_APPEND)


def send(kind: str, **fields: Any) -> None:
    """Report to the engine, in one write, so that the lines of several processes do not mix."""
    line = json.dumps({"kind": kind, "pid": os.getpid(), **fields}) + "\n"
    with suppress(OSError):  # a full disk must not end the user's training
        os.write(_reports(), line.encode())
