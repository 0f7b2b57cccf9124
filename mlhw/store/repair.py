"""Find damage in a SQLite file, and set the file aside so that a new one can take its place."""

from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from mlhw.errors import StoreError
from mlhw.store import database, location


def problem() -> str | None:
    """Check the whole store, and return why it cannot be used, or None if it is sound."""
    try:
        with database.transaction(write=True) as connection:
            if connection.dialect.name == "sqlite" and connection.scalar(sa.text("PRAGMA integrity_check(1)")) != "ok":
                return str(location.damaged())
        database.keep_reserve()
    except StoreError as error:
        return str(error)
    return None


def set_aside() -> Path | None:
    """Rename the database, with its journal, and return the new name. Nothing is deleted."""
    file = location.sqlite_file()
    if file is None:
        raise StoreError(
            "Only a SQLite store can be rebuilt from this home's logs. Restore PostgreSQL from its backup."
        )
    try:
        with database.transaction(write=False):
            pass
    except location.NewerStoreError:
        raise
    except StoreError:
        pass  # the damage is why we are here
    database.close_all()
    if not file.exists():
        return None
    kept = file.with_name(f"{file.name}.damaged-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}")
    with database.storage_errors():
        for suffix in ("-wal", "-shm", "-journal", ""):
            if (part := Path(f"{file}{suffix}")).exists():
                part.rename(f"{kept}{suffix}")
    return kept
