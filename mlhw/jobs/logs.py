"""Read and write the files from which the database can be rebuilt: runs' event logs, and studies' records."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from mlhw import paths
from mlhw.errors import InputError, StoreError
from mlhw.events import Ended, EventWriter, NewerFormatError, encode_run, read_run
from mlhw.jobs import environments
from mlhw.results import Run, SavedStudy
from mlhw.spec import Record
from mlhw.store import database, runs, studies
from mlhw.store.location import DiskFullError


def write(run: Run) -> None:
    with database.storage_errors():
        paths.write_atomically(paths.log_path(run.id), encode_run(run))


def append(run_id: str, *events: Record) -> None:
    """Add to the run's log, if this home has it: with a shared store, another machine may."""
    if any(isinstance(event, Ended) for event in events):
        environments.discard(run_id)
    if paths.log_path(run_id).exists():
        with suppress(OSError), EventWriter(paths.log_path(run_id)) as writer:
            writer.write(*events)


def read(run_id: str) -> Run | None:
    """The run as its log has it; None if the log is absent, cannot be opened or has lost its header."""
    try:
        return read_run(paths.log_path(run_id))
    except NewerFormatError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError, InputError):
        return None


def remove(run_ids: Iterable[str]) -> None:
    """Delete the runs' logs and weights, and the other files that a script's run has."""
    with database.storage_errors():
        for run_id in run_ids:
            environments.discard(run_id)
            paths.log_path(run_id).unlink(missing_ok=True)
            paths.output_path(run_id).unlink(missing_ok=True)
            with suppress(FileNotFoundError, NotADirectoryError):
                shutil.rmtree(paths.weights_dir(run_id))


def save_ending(run: Run) -> None:
    """Store a run's last state. If the disk is full, free the reserved space and try again."""
    environments.discard(run.id)
    _discard_stray_weights(run)
    try:
        runs.save(run)
    except DiskFullError:
        database.free_reserve()
        runs.save(run)


def _discard_stray_weights(run: Run) -> None:
    """Delete the weights of tries that do not count, and what an engine that was killed had half written."""
    kept = paths.weights_path(run.id, run.started_at) if run.started_at else None
    with suppress(OSError):
        for folder in set(paths.weights_dir(run.id).iterdir()) - {kept}:
            shutil.rmtree(folder)


def mirror_study(study_id: str) -> None:
    """Copy a study from the database to its file, or remove the file of a deleted one."""
    file = _studies_dir() / f"{study_id}.json"
    study = studies.get(study_id)
    with database.storage_errors():
        if study:
            paths.write_atomically(file, study.model_dump_json())
        else:
            file.unlink(missing_ok=True)


def add_finished(finished: list[Run], saved: Sequence[SavedStudy] = ()) -> list[Run]:
    """Write runs that arrive finished to both the logs and the database. Returns those that were new."""
    known = runs.known([run.id for run in finished])
    fresh = [run for run in finished if run.id not in known]
    try:
        for run in fresh:
            write(run)
        new = runs.add(fresh, saved)
    except StoreError:
        remove(run.id for run in fresh)
        raise
    for study in saved:
        mirror_study(study.id)
    return new


def read_studies() -> dict[str, SavedStudy | None]:
    """The study in each file, by the file's name; None for a file that cannot be read."""
    found: dict[str, SavedStudy | None] = {}
    for file in sorted(_studies_dir().glob("*.json")):
        found[file.name] = None
        with suppress(ValidationError, OSError):
            found[file.name] = SavedStudy.model_validate_json(file.read_bytes())
    return found


def _studies_dir() -> Path:
    return paths.home() / "studies"
