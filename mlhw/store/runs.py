"""Save, load, list and delete runs in the database."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from mlhw.results import ACTIVE, Epoch, Outcome, Run, RunRow, SavedStudy, ScriptSteps, Status
from mlhw.spec import SCRIPT_DATA, Script
from mlhw.store import studies
from mlhw.store.database import execute, take_turns, transaction
from mlhw.store.tables import epochs, outcomes, runs, samples, study_runs

Scores = tuple[float | None, float | None]
_OWN_COLUMNS = ("status", "error", "name", "note")  # fields that are kept in a column, and not in the JSON record
_DERIVED = ("provenance", "created_at", "first_epoch_s", "steady_epoch_s", "best_accuracy", "wall_s", "study_id")
_TITLE = sa.case((runs.c.name != "", runs.c.name), else_=runs.c.default_title).label("title")
_ROW = sa.select(*(_TITLE if field == "title" else runs.c[field] for field in RunRow._fields))


class RunKind(NamedTuple):
    """What some stored runs have in common, and how many they are."""

    task: str
    model: str
    dataset: str
    device: str
    device_name: str | None
    n_runs: int


def insert(connection: sa.Connection, run: Run, **queue_columns: Any) -> None:
    defaults = {"version": 1, "users_code": False, "cancel_requested": False}
    row = {"id": run.id, "name": run.name, "note": run.note, **defaults, **_columns(run), **queue_columns}
    connection.execute(runs.insert(), row)
    _add_series(connection, run, after_epoch=0, n_samples=0)
    _add_outcome(connection, run)


def versioned_update(condition: sa.ColumnElement[bool], **values: Any) -> sa.Update:
    """An UPDATE of runs that also raises their version, by which live pages notice the change."""
    return runs.update().where(condition).values(version=runs.c.version + 1, **values)


def add(finished: Sequence[Run], saved: Sequence[SavedStudy] = ()) -> list[Run]:
    """Store finished runs and their studies, all or nothing. Returns the runs that were new."""
    with transaction(write=True) as connection:
        take_turns(connection)  # or two imports of one bundle would both find its runs new
        known = _known(connection, [run.id for run in finished])
        new = list({run.id: run for run in finished if run.id not in known}.values())
        for run in new:
            insert(connection, run)
        for study in saved:
            studies.merge(connection, study, arriving=True)
        studies.take_back(connection, partial(_known, connection))
    return new


def save(run: Run) -> bool:
    """Bring a stored run up to what its log says. Returns whether somebody wants it stopped.

    Saving twice changes nothing. The name and the note are the user's, and stay as they are.
    """
    columns = _columns(run)
    if run.status == "queued":  # claimed, but the engine has not begun
        del columns["status"], columns["error"]
    update = versioned_update(runs.c.id == run.id, **columns)
    with transaction(write=True) as connection:
        if connection.execute(update).rowcount == 0:  # deleted meanwhile
            return True
        cancel = connection.scalar(sa.select(runs.c.cancel_requested).where(runs.c.id == run.id))
        last_epoch = connection.scalar(sa.select(sa.func.max(epochs.c.epoch)).where(epochs.c.run_id == run.id))
        last_sample = connection.scalar(sa.select(sa.func.max(samples.c.number)).where(samples.c.run_id == run.id))
        _add_series(connection, run, after_epoch=last_epoch or 0, n_samples=last_sample or 0)
        if run.confusion or run.predictions:
            connection.execute(outcomes.delete().where(outcomes.c.run_id == run.id))
            _add_outcome(connection, run)
    return bool(cancel)


def get(ids: Sequence[str]) -> dict[str, Run]:
    """Load runs by id, leaving out those that do not exist."""
    found = {}
    with transaction(write=False) as connection:
        for some in _chunks(ids):
            # The run's row first: it is written with its epochs, so a finished run never comes without its last.
            query = sa.select(*runs.c["id", "record", *_OWN_COLUMNS], outcomes.c.record.label("outcome"))
            heads = connection.execute(query.select_from(runs.outerjoin(outcomes)).where(runs.c.id.in_(some))).all()
            series: dict[str, dict[str, list[Any]]] = defaultdict(lambda: {"epochs": [], "telemetry": []})
            for row in connection.execute(_series_of(epochs, some)):
                series[row.run_id]["epochs"].append({field: getattr(row, field) for field in Epoch.model_fields})
            for row in connection.execute(_series_of(samples, some)):
                series[row.run_id]["telemetry"].append(json.loads(row.record))
            for head in heads:
                own = {column: getattr(head, column) for column in _OWN_COLUMNS}
                outcome = json.loads(head.outcome or "{}")
                found[head.id] = Run.model_validate({**json.loads(head.record), **own, **outcome, **series[head.id]})
    return found


def known(ids: Sequence[str]) -> set[str]:
    with transaction(write=False) as connection:
        return _known(connection, ids)


def ids_starting(prefix: str) -> list[str]:
    query = sa.select(runs.c.id).where(runs.c.id.startswith(prefix, autoescape=True)).limit(5)
    with transaction(write=False) as connection:
        return list(connection.scalars(query))


def rows(*, statuses: Sequence[Status] = (), limit: int | None = None) -> list[RunRow]:
    """List runs, newest first."""
    query = _ROW.order_by(runs.c.seq.desc())
    if limit is not None:
        query = query.limit(min(max(limit, 0), 2**31 - 1))
    if statuses:
        query = query.where(runs.c.status.in_(statuses))
    with transaction(write=False) as connection:
        return list(map(RunRow._make, connection.execute(query).all()))


def kinds() -> list[RunKind]:
    """Each kind of run that is stored, oldest first. Far quicker than listing the runs."""
    alike = runs.c["task", "model", "dataset", "device", "device_name"]
    query = sa.select(*alike, sa.func.count()).group_by(*alike).order_by(sa.func.min(runs.c.seq))
    with transaction(write=False) as connection:
        return list(map(RunKind._make, connection.execute(query).all()))


def scores(among: Sequence[RunRow]) -> dict[str, Scores]:
    """The best R² and the accuracy of guessing of these runs, by id. A row has no place for them."""
    # As plain text: ids are ASCII, and cleaning each of thousands would take longer than the query.
    listed = runs.c.id.in_(sa.bindparam("ids", type_=sa.Text, expanding=True))
    query = sa.select(*runs.c["id", "best_r2", "baseline_accuracy"]).where(listed)
    with transaction(write=False) as connection:
        return {
            run_id: (r2, guess)
            for some in _chunks([row.id for row in among])
            for run_id, r2, guess in connection.execute(query, {"ids": some}).all()
        }


def scripts(among: Sequence[RunRow]) -> dict[str, tuple[Script, ScriptSteps | None]]:
    """The script and the measured steps of each run that has a script, by its id. A row has no place for them."""
    ids = [row.id for row in among if row.dataset == SCRIPT_DATA]
    found = {}
    for some in _chunks(ids):
        with transaction(write=False) as connection:
            heads = connection.execute(sa.select(runs.c.id, runs.c.record).where(runs.c.id.in_(some))).all()
        for head in heads:
            record = json.loads(head.record)
            script, steps = record["spec"].get("script"), record.get("script_steps")
            if script:
                found[head.id] = Script.model_validate(script), steps and ScriptSteps.model_validate(steps)
    return found


def store_version() -> tuple[int, int, int]:
    """Numbers that change whenever any run comes, changes or goes."""
    query = sa.select(sa.func.count(), sa.func.max(runs.c.seq), sa.func.sum(runs.c.version))
    with transaction(write=False) as connection:
        count, newest, total = connection.execute(query).one()
    return count, newest or 0, total or 0


def version(ids: Sequence[str]) -> int:
    """A number that changes whenever one of the runs does."""
    total = sa.select(sa.func.sum(runs.c.version))
    with transaction(write=False) as connection:
        return sum(connection.scalar(total.where(runs.c.id.in_(some))) or 0 for some in _chunks(ids))


def label(run_id: str, name: str, note: str) -> None:
    execute(versioned_update(runs.c.id == run_id, name=name, note=note))


def delete(ids: Sequence[str], changes: Mapping[str, studies.Change] | None = None) -> list[str]:
    """Delete those of the runs that have ended, and return them. `changes` to studies, by id, are made with it."""
    deleted: list[str] = []
    with transaction(write=True) as connection:
        take_turns(connection)
        for study_id, change in (changes or {}).items():
            studies.rewrite(connection, study_id, change)
        for some in _chunks(ids):
            ended = sa.select(runs.c.id).where(runs.c.id.in_(some), runs.c.status.not_in(ACTIVE))
            gone = list(connection.scalars(ended.with_for_update()))
            connection.execute(runs.delete().where(runs.c.id.in_(gone)))
            connection.execute(study_runs.delete().where(study_runs.c.run_id.in_(gone)))
            deleted += gone
    return deleted


def _known(connection: sa.Connection, ids: Sequence[str]) -> set[str]:
    return {id_ for some in _chunks(ids) for id_ in connection.scalars(sa.select(runs.c.id).where(runs.c.id.in_(some)))}


def _chunks(ids: Sequence[str], size: int = 500) -> Iterator[Sequence[str]]:
    """Split ids into groups, since a statement takes only so many parameters."""
    return (ids[start : start + size] for start in range(0, len(ids), size))


def _columns(run: Run) -> dict[str, Any]:
    elsewhere = {"epochs", "telemetry", *Outcome.model_fields, *_OWN_COLUMNS}
    record = run.model_dump(mode="json", exclude=elsewhere, exclude_none=True)
    return {
        **{name: getattr(run, name) for name in ("status", "error", *_DERIVED)},
        **{name: getattr(run.spec, name) for name in ("task", "model", "dataset", "device")},
        "record": json.dumps(record, separators=(",", ":")),
        "default_title": run.model_copy(update={"name": ""}).title,
        "device_name": run.setup.device_name if run.setup else None,
        "machine": run.machine.name if run.machine else None,
        "preset": run.spec.preset if run.has_preset else None,
        "epochs_done": run.epochs[-1].epoch if run.epochs else 0,
        "best_r2": run.best_score if run.metric == "r2" else None,
        "baseline_accuracy": None if run.best_accuracy is None else run.baseline_accuracy,
    }


def _add_outcome(connection: sa.Connection, run: Run) -> None:
    if run.confusion or run.predictions:
        record = run.model_dump_json(include=set(Outcome.model_fields), exclude_none=True)
        connection.execute(outcomes.insert(), {"run_id": run.id, "record": record})


def _series_of(table: sa.Table, ids: Sequence[str]) -> sa.Select[Any]:
    return table.select().where(table.c.run_id.in_(ids)).order_by(*table.primary_key)


def _add_series(connection: sa.Connection, run: Run, *, after_epoch: int, n_samples: int) -> None:
    new_epochs = [{"run_id": run.id, **dict(epoch)} for epoch in run.epochs if epoch.epoch > after_epoch]
    if new_epochs:
        connection.execute(epochs.insert(), new_epochs)
    new_samples = [
        {"run_id": run.id, "number": number, "record": sample.model_dump_json(exclude_none=True)}
        for number, sample in enumerate(run.telemetry[n_samples:], start=n_samples + 1)
    ]
    if new_samples:
        connection.execute(samples.insert(), new_samples)
