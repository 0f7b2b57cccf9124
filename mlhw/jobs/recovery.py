"""Recover from crashes: end the runs of dead workers and silent machines, and rebuild a damaged database."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from mlhw import paths
from mlhw.errors import StoreError
from mlhw.events import Ended, advance
from mlhw.jobs import environments, logs, trouble
from mlhw.jobs.engine_process import salvage_epochs
from mlhw.jobs.supervisor import CANCELLED
from mlhw.machine import scratch
from mlhw.machine.locks import home_lock, wait_for_lock
from mlhw.store import database, queue, repair, runs, workers

_WORKER_DIED = Ended(status="interrupted", error="Its worker was killed, or the machine went down.")


class Rebuilt(NamedTuple):
    runs: int
    studies: int
    unreadable: tuple[str, ...]
    kept: Path | None  # the old database


def settle_orphans(worker_id: str) -> None:
    """End or requeue the runs that this home's worker claimed before it died. The caller must hold its lock."""
    orphans = [entry for entry in queue.active() if entry.claimed_by == worker_id]
    if not orphans or not _engine_has_ended():
        return
    for entry in orphans:
        salvage_epochs(paths.log_path(entry.id))
    scratch.remove_abandoned()
    for entry in orphans:
        run = logs.read(entry.id) or runs.get([entry.id])[entry.id]
        if run.active and not run.started_at and not entry.cancel_requested:
            queue.release(entry.id)
            continue
        if run.active:
            ending = CANCELLED if entry.cancel_requested else _WORKER_DIED
            logs.append(entry.id, ending)
            run = advance(run, [ending])
        logs.save_ending(run)


def expire_leases(worker_id: str) -> None:
    """Give up on the runs of other machines that have fallen silent. Our own are judged by locks, not by a clock."""
    claimants = {entry.claimed_by for entry in queue.active()} - {None, worker_id}
    if claimants:
        for seen in workers.sightings():
            if seen.offer.id in claimants and not seen.online:
                queue.give_up_on(seen.offer)


def rebuild(published: Collection[str] = ()) -> Rebuilt:
    """Make a new database from the logs, and keep the old one beside it. `published` runs have no log, yet exist."""
    with database.storage_errors():
        lock = wait_for_lock(home_lock("worker"), inherited=True)
    if lock is None:
        raise StoreError("A worker is still using the database. Let its run end, or stop it, and try again.")
    try:
        run_ids = sorted(log.stem for log in paths.logs_dir().glob("*.jsonl"))
        read = {f"{run_id}.jsonl": logs.read(run_id) for run_id in run_ids}
        unfinished = Ended(status="interrupted", error="It had not ended when the database was rebuilt.")
        found = sorted((advance(run, [unfinished]) for run in read.values() if run), key=lambda run: run.created_at)
        mirrored = logs.read_studies()
        present = {*published, *(run.id for run in found)}  # a study's file still lists runs that were deleted
        saved = [study.keeping(present) for study in mirrored.values() if study]
        kept = repair.set_aside()
        runs.add(found, saved)
        for run_id in run_ids:
            environments.discard(run_id)
        trouble.clear()
    finally:
        os.close(lock)
    unreadable = tuple(file for file, content in (read | mirrored).items() if content is None)
    return Rebuilt(len(found), len(saved), unreadable, kept)


def _engine_has_ended() -> bool:
    """Wait for an orphaned engine to exit, which it does by itself. Until then it may still write an epoch."""
    lock = wait_for_lock(home_lock("engine"), inherited=False)
    if lock is not None:
        os.close(lock)
    return lock is not None
