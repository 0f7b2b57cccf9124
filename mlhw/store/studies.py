"""Save, load and delete studies and saved comparisons in the database."""

from collections import defaultdict

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert as postgres_insert
from sqlalchemy.dialects.sqlite import insert as sqlite_insert

from mlhw.results import SavedStudy
from mlhw.spec import Study
from mlhw.store.database import execute, transaction
from mlhw.store.tables import studies, study_runs


def merge(connection: sa.Connection, study: SavedStudy) -> None:
    """Add the study, or only those of its runs that it lacks: runs from another machine join it this way."""
    insert = sqlite_insert if connection.dialect.name == "sqlite" else postgres_insert
    row = study.model_dump(exclude={"plan", "runs"}) | {"plan": study.plan.model_dump_json() if study.plan else None}
    connection.execute(insert(studies).on_conflict_do_nothing(), row)
    if members := [{"study_id": study.id, "run_id": run_id} for run_id in study.runs]:
        connection.execute(insert(study_runs).on_conflict_do_nothing(), members)


def save(study: SavedStudy) -> None:
    with transaction(write=True) as connection:
        merge(connection, study)


def get(study_id: str) -> SavedStudy | None:
    return next(iter(_select(studies.c.id == study_id)), None)


def every() -> list[SavedStudy]:
    """All studies, newest first."""
    return _select(sa.true())


def label(study_id: str, name: str, note: str) -> None:
    execute(studies.update().where(studies.c.id == study_id).values(name=name, note=note))


def delete(study_id: str) -> None:
    """Delete a study, but not its runs."""
    execute(studies.delete().where(studies.c.id == study_id))


def _select(condition: sa.ColumnElement[bool]) -> list[SavedStudy]:
    members: dict[str, list[str]] = defaultdict(list)
    with transaction(write=False) as connection:
        found = connection.execute(studies.select().where(condition).order_by(studies.c.created_at.desc())).all()
        memberships = sa.select(study_runs).join(studies).where(condition).order_by(study_runs.c.seq)
        for member in connection.execute(memberships):
            members[member.study_id].append(member.run_id)
        saved = []
        for row in found:
            plan = Study.model_validate_json(row.plan) if row.plan else None
            saved.append(SavedStudy(**{**row._asdict(), "plan": plan, "runs": members[row.id]}))
        return saved
