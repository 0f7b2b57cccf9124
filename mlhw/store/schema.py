"""Migrate a database to this version's tables, after a backup. One from a newer version is refused."""

import sqlite3
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from mlhw.store.location import NewerStoreError

MIGRATIONS = Path(__file__).parent / "migrations"
# Oldest first. Listed here so that opening a current database need not import Alembic.
REVISIONS: tuple[str, ...] = ("0001", "0002", "0003", "0004")


def revision_of(connection: sa.Connection) -> str | None:
    """The database's revision, or None if it is new. Raises for one that a later mlhw wrote."""
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if revision is not None and revision not in REVISIONS:
        raise NewerStoreError(
            f"The database was written by a newer mlhw (schema {revision}; this one knows up to {REVISIONS[-1]}). "
            "It was left untouched. Upgrade mlhw, or set MLHW_HOME to another folder."
        )
    return revision


def upgrade(connection: sa.Connection) -> None:
    """Migrate inside the caller's transaction, so that a failure changes nothing."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.text("SELECT pg_advisory_xact_lock(hashtext('mlhw schema'))"))
    revision = revision_of(connection)
    if revision == REVISIONS[-1]:
        return
    if revision is not None:
        _back_up(connection, revision)

    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, REVISIONS[-1])


def _back_up(connection: sa.Connection, revision: str) -> None:
    if connection.dialect.name == "sqlite":
        file = connection.engine.url.database or ""
        backup = f"{file}.schema-{revision}.bak"
        with closing(sqlite3.connect(file)) as source, closing(sqlite3.connect(backup)) as copy:
            source.backup(copy)
        return
    quote = connection.dialect.identifier_preparer.quote
    for table in sa.inspect(connection).get_table_names():
        if not table.startswith("backup_"):
            connection.execute(sa.text(f"CREATE TABLE {quote(f'backup_{revision}_{table}')} AS TABLE {quote(table)}"))
