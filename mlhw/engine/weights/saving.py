"""Write a run's model into the home folder, whole or not at all. It does not import torch."""

import errno
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mlhw import paths, units
from mlhw.datasets.preprocessing import Preprocessing
from mlhw.engine.weights.description import Architecture, describe
from mlhw.errors import InputError
from mlhw.events import EventWriter, read_run
from mlhw.results import Notice, Run
from mlhw.workloads.dataset_info import DatasetInfo

LIMIT_MIB = 1024  # every model that the forms offer fits
LIMIT_IN_STUDY_MIB = 64  # a study has up to 500 runs
LEFT_FREE_MIB = 256  # weights must never take the room that the next runs need for their logs
SETTING = "MLHW_WEIGHTS_MIB"


@contextmanager
def noticing_failure(log: EventWriter) -> Iterator[None]:
    """Turn any error into a notice: the run's measurements stand without its weights."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError):
            reason = str(error)
        elif _is_full_disk(error):
            reason = f"the disk that holds {paths.home()} filled up. Free some space, and run it again."
        else:
            reason = f"saving them failed ({getattr(error, 'strerror', None) or str(error)[:300] or repr(error)})."
        with suppress(OSError):
            log.write(Notice(code="no_weights", text=f"The weights were not kept: {reason}"))


def _is_full_disk(error: Exception) -> bool:
    """safetensors raises an error of its own, which gives the system's number only in its text."""
    return any(
        getattr(error, "errno", None) == number or f"(os error {number})" in str(error)
        for number in (errno.ENOSPC, errno.EDQUOT)
    )


def save(
    log: EventWriter,
    info: DatasetInfo,
    done: Preprocessing,
    architecture: Architecture,
    n_bytes: int,
    write_weights: Callable[[Path], None],
) -> None:
    """Keep the model of the run that `log` describes. Its folder appears only when every file is on the disk."""
    run = read_run(log.path)
    assert run.started_at is not None
    n_bytes += sum(file.stat().st_size for file in architecture.sources.values())
    _refuse_over_limit(run, n_bytes / 2**20)
    folder = paths.weights_path(run.id, run.started_at)
    draft = folder.with_suffix(".draft")
    draft.mkdir(parents=True)
    try:
        _refuse_without_room(draft, n_bytes / 2**20)
        write_weights(draft / "model.safetensors")
        for name, text in describe(run, info, done, architecture).items():
            (draft / name).write_text(text, encoding="utf-8", errors="replace")
        for name, file in architecture.sources.items():
            (draft / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, draft / "source" / name)
        _flush(draft)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _refuse_over_limit(run: Run, mib: float) -> None:
    limit_mib: float = LIMIT_IN_STUDY_MIB if run.study_id else LIMIT_MIB
    whose = "a study's run" if run.study_id else "a run"
    if asked := os.environ.get(SETTING, "").strip():
        if not (asked.isascii() and asked.isdigit()):
            raise InputError(f"{SETTING} is {asked[:40]!r}. Set it to a whole number of MiB.")
        limit_mib, whose = int(asked), "a run"
    if limit_mib == 0:
        raise InputError(f"{SETTING} is 0.")
    if mib > limit_mib:
        raise InputError(
            f"they take {math.ceil(mib):,} MiB, and the limit for {whose} is {limit_mib:,} MiB. "
            f"To keep them, run it again with {SETTING}={math.ceil(mib)}."
        )


def _refuse_without_room(folder: Path, mib: float) -> None:
    free_mib = shutil.disk_usage(folder).free / 2**20
    if free_mib - mib < LEFT_FREE_MIB:
        raise InputError(
            f"they take {units.memory(mib)}, the disk has {units.memory(free_mib)} free, and mlhw leaves "
            f"{LEFT_FREE_MIB} MiB of it for logs. Free some space, and run it again."
        )


def _flush(folder: Path) -> None:
    """Wait for the disk, so that a power cut leaves no empty file, and the writing does not slow what is timed next."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
