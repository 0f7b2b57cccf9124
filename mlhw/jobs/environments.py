"""Hand a script its submitter's whole environment, though another shell started the worker.

It may hold secrets, so it goes by a private file that lasts no longer than the run, and never by the database or a log.
"""

import json
import os
import time
from collections.abc import Container
from contextlib import suppress

from mlhw import paths
from mlhw.jobs.engine_process import SECRETS

_SUBMITTING_S = 60  # a younger file may be that of a run which is about to enter the queue


def write(run_id: str) -> None:
    """Keep this process's environment for the run, where only this user can read it."""
    file = paths.environment_path(run_id)
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    environment = {name: value for name, value in os.environ.items() if name not in SECRETS}
    with open(file, "x", encoding="ascii", opener=lambda path, flags: os.open(path, flags, 0o600)) as opened:
        json.dump(environment, opened)


def discard(run_id: str) -> None:
    with suppress(OSError):
        paths.environment_path(run_id).unlink()


def discard_stale(active_ids: Container[str]) -> None:
    """Remove what nobody else did: a submitter may be killed, and another machine may cancel or delete the run."""
    with suppress(OSError):
        for file in paths.environment_path("any").parent.iterdir():
            if file.stem not in active_ids and abs(time.time() - file.stat().st_mtime) > _SUBMITTING_S:
                file.unlink()
