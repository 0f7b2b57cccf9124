"""The queue of runs, kept in the database, from which each run is claimed by exactly one worker."""

import json
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from mlhw.errors import InputError
from mlhw.results import ACTIVE, Run, SavedStudy, Status
from mlhw.spec import MAX_QUEUED_RUNS, SCRIPT_DATA
from mlhw.store import runs as stored_runs
from mlhw.store import studies
from mlhw.store.database import execute, take_turns, transaction
from mlhw.store.runs import versioned_update
from mlhw.store.tables import epochs, outcomes, runs, samples
from mlhw.store.workers import Offer
from mlhw.workloads import runs_users_code

Runner = Literal["worker", "slurm"]
WATCHED = "watched"  # a key of a run's context


class Entry(NamedTuple):
    """A queued or running run, as the queue sees it."""

    id: str
    status: Status
    runner: Runner
    dataset: str
    device: str
    wanted_machine: str | None
    users_code: bool
    claimed_by: str | None
    cancel_requested: bool
    context: dict[str, Any]

    def suits(self, offer: Offer) -> bool:
        return (
            self.runner == "worker"
            and self.wanted_machine in (None, offer.name)
            and self.finds_device_in(offer)
            and (offer.allows_code or not self.users_code)
        )

    def finds_device_in(self, offer: Offer) -> bool:
        """An offer lists what mlhw's own torch can use. A script may bring another, so its machine is enough."""
        return self.device in offer.devices or (self.dataset == SCRIPT_DATA and self.wanted_machine == offer.name)


_ENTRY = [runs.c[field] for field in Entry._fields]


def enqueue(
    new: Sequence[Run],
    *,
    runner: Runner = "worker",
    key: str | None = None,
    machine: str | None = None,
    context: dict[str, Any] | None = None,
    study: SavedStudy | None = None,
) -> list[str]:
    """Queue runs and their study, all or nothing, and return their ids.

    A `key` that was used before queues nothing, and returns the ids that it queued then: a double click is one launch.
    """
    keys = [f"{key}/{position}" if key else None for position in range(len(new))]
    same_launch = sa.select(runs.c.id).where(runs.c.launch_key.in_(keys)).order_by(runs.c.seq)
    with transaction(write=True) as connection:
        take_turns(connection)
        if key and (earlier := list(connection.scalars(same_launch))):
            return earlier
        waiting = connection.scalar(sa.select(sa.func.count()).where(runs.c.status == "queued")) or 0
        if waiting + len(new) > MAX_QUEUED_RUNS:
            raise InputError(
                f"The queue holds {waiting:,} runs, and {len(new):,} more would pass its limit of {MAX_QUEUED_RUNS:,}. "
                "Wait for some to end, or cancel them."
            )
        for run, launch_key in zip(new, keys, strict=True):
            beside_script = (context or {}).get("machine") if run.spec.script and runner == "worker" else None
            stored_runs.insert(
                connection,
                run,
                runner=runner,
                launch_key=launch_key,
                wanted_machine=run.spec.machine or machine or beside_script,
                users_code=runs_users_code(run.spec),
                context=json.dumps(context or {}),
            )
        if study:
            studies.merge(connection, study)
    return [run.id for run in new]


def active() -> list[Entry]:
    """The queued and running runs, in the queue's order."""
    query = sa.select(*_ENTRY).where(runs.c.status.in_(ACTIVE)).order_by(runs.c.seq)
    with transaction(write=False) as connection:
        return [_entry(row) for row in connection.execute(query)]


def claim(offer: Offer) -> Entry | None:
    """Take the oldest run that this worker can do."""
    own_script = (runs.c.dataset == SCRIPT_DATA) & (runs.c.wanted_machine == offer.name)
    oldest = (
        sa.select(runs.c.seq)
        .where(
            runs.c.status == "queued",
            runs.c.runner == "worker",
            sa.or_(runs.c.wanted_machine.is_(None), runs.c.wanted_machine == offer.name),
            runs.c.device.in_(offer.devices) | own_script,
            sa.true() if offer.allows_code else sa.not_(runs.c.users_code),
        )
        .order_by(runs.c.seq)
        .limit(1)
    )
    with transaction(write=False) as connection:  # an idle worker asks often, and should not take the write lock
        if connection.scalar(oldest) is None:
            return None
    with transaction(write=True) as connection:  # in steps, since SQLite has RETURNING only from 3.35
        seq = connection.scalar(oldest.with_for_update(skip_locked=True))
        if seq is None:
            return None
        connection.execute(versioned_update(runs.c.seq == seq, status="running", claimed_by=offer.id))
        return _entry(connection.execute(sa.select(*_ENTRY).where(runs.c.seq == seq)).one())


def release(run_id: str) -> None:
    """Put back a run that was claimed but never began. One that was given up on meanwhile stays ended."""
    claimed = (runs.c.id == run_id) & (runs.c.status == "running")
    execute(versioned_update(claimed, status="queued", claimed_by=None))


def mark_watched(run_ids: Collection[str]) -> None:
    """Note that a page will follow these runs, and may disturb them."""
    waiting = sa.select(*_ENTRY).where(runs.c.status.in_(ACTIVE), runs.c.runner == "worker", runs.c.id.in_(run_ids))
    with transaction(write=True) as connection:
        for entry in map(_entry, connection.execute(waiting).all()):
            context = json.dumps({**entry.context, WATCHED: True})
            connection.execute(runs.update().where(runs.c.id == entry.id).values(context=context))


def is_watched(run_id: str) -> bool:
    return any(entry.id == run_id and entry.context.get(WATCHED) for entry in active())


def set_context(run_id: str, context: dict[str, Any]) -> None:
    execute(runs.update().where(runs.c.id == run_id).values(context=json.dumps(context)))


def drop_series(run_id: str) -> None:
    """Remove a run's epochs, telemetry and outcome, so that the next save stores those of another try."""
    with transaction(write=True) as connection:
        for table in (epochs, samples, outcomes):
            connection.execute(table.delete().where(table.c.run_id == run_id))


def request_cancel(run_id: str) -> bool:
    """Flag an active run for its runner to stop. Returns True if no worker had it yet, so it is cancelled at once."""
    this = runs.c.id == run_id
    with transaction(write=True) as connection:
        connection.execute(versioned_update(this & runs.c.status.in_(ACTIVE), cancel_requested=True))
        unclaimed = this & (runs.c.status == "queued") & (runs.c.runner == "worker")
        return connection.execute(versioned_update(unclaimed, status="cancelled")).rowcount > 0


def fail_unclaimed(run_id: str, error: str) -> bool:
    """Fail a run that is still queued. Returns False, and changes nothing, if a worker has taken it after all."""
    unclaimed = (runs.c.id == run_id) & (runs.c.status == "queued")
    return execute(versioned_update(unclaimed, status="failed", error=error)) > 0


def cancel_requested(run_id: str) -> bool:
    """Whether the run should stop, because it was cancelled or deleted."""
    with transaction(write=False) as connection:
        return connection.scalar(sa.select(runs.c.cancel_requested).where(runs.c.id == run_id)) is not False


def give_up_on(silent: Offer) -> None:
    """Mark a silent machine's run as interrupted, never to be run again. If the machine comes back, its log wins."""
    claimed = (runs.c.claimed_by == silent.id) & (runs.c.status == "running")
    execute(versioned_update(claimed, status="interrupted", error=f"The worker on {silent.name} stopped answering."))


def _entry(row: sa.Row[Any]) -> Entry:
    return Entry(**{**row._asdict(), "context": json.loads(row.context or "{}")})
