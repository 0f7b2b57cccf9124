"""The database's address, and messages about the database that never show its password."""

import errno
import os
import sqlite3
from pathlib import Path
from urllib.parse import quote

import sqlalchemy as sa

from mlhw import paths
from mlhw.errors import StoreError

_POSTGRES = ("postgres", "postgresql", "postgresql+psycopg")


class DiskFullError(StoreError):
    """There is no room to write."""


class NewerStoreError(StoreError):
    """A later mlhw wrote this database."""


def url() -> sa.URL:
    named = os.environ.get("MLHW_DB_URL")
    if not named:
        return sa.URL.create("sqlite", database=str(paths.home() / "mlhw.db"))
    try:
        parsed = sa.make_url(named)
    except (sa.exc.ArgumentError, ValueError):
        parsed = sa.URL.create("unknown")
    # A bare @ in the password leaves the rest of it in the host's name, which errors would then show.
    if parsed.drivername in _POSTGRES and "@" not in f"{parsed.host}{parsed.database}":
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.drivername == "sqlite" and parsed.database and parsed.database != ":memory:":
        return parsed.set(database=str(Path(parsed.database).absolute()))
    raise StoreError(
        "MLHW_DB_URL must look like postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///PATH. "
        "Write an @ or a / in the password as %40 or %2F."
    )


def sqlite_file() -> Path | None:
    address = url()
    return Path(address.database or "") if address.drivername == "sqlite" else None


def is_shared() -> bool:
    """Whether this is a database server, which other people's machines may use too."""
    return sqlite_file() is None


def describe() -> str:
    """The database's location, safe to show to a user."""
    address = url()
    host = address.host or address.query.get("host", "this machine")
    return str(sqlite_file() or f"PostgreSQL database {address.database} on {host}")


def explain(error: BaseException) -> StoreError:
    """The `StoreError` that explains a failure of the database or the disk."""
    cause = getattr(error, "orig", None) or error
    code = getattr(cause, "sqlite_errorcode", 0) & 0xFF  # the low byte of an extended code is the primary code
    number = getattr(cause, "errno", None)
    home = paths.home()
    no_space = code == sqlite3.SQLITE_FULL or number in (errno.ENOSPC, errno.EDQUOT)
    if no_space or (code == sqlite3.SQLITE_IOERR and _full(home)):
        return DiskFullError(f"The disk that holds {home} is full. Free some space, or set MLHW_HOME to another disk.")
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return damaged()
    if code == sqlite3.SQLITE_BUSY:
        return StoreError(f"Another program keeps the database {describe()} locked. Close it and try again.")
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN) or number in (errno.EROFS, errno.EACCES, errno.EPERM):
        place = getattr(cause, "filename", None) or describe()
        return StoreError(f"{place} is read-only or cannot be opened. Fix its permissions, or set MLHW_HOME elsewhere.")
    if number in (errno.EEXIST, errno.ENOTDIR) and home.is_file():
        return StoreError(f"{home} is a file. Set MLHW_HOME to a folder.")
    if isinstance(cause, OSError):
        return StoreError(f"{cause.filename or home} cannot be used: {cause.strerror}. Check MLHW_HOME.")
    detail = _without_password(str(cause).strip().partition("\n")[0])
    return StoreError(f"The {describe()} cannot be used: {detail}" if is_shared() else f"{describe()}: {detail}")


def damaged() -> StoreError:
    return StoreError(f"The database {describe()} is damaged. `mlhw doctor --rebuild` restores it from the event logs.")


def unreadable_record() -> StoreError:
    remedy = "restore it from its backup" if is_shared() else "`mlhw doctor --rebuild` restores it from the event logs"
    return StoreError(
        f"{describe()} holds a record that cannot be read. If a newer mlhw wrote it, upgrade; if not, {remedy}."
    )


def _full(folder: Path) -> bool:
    return folder.is_dir() and os.statvfs(folder).f_bavail < 16


def _without_password(text: str) -> str:
    address = url()
    for secret in (address.password, *address.normalized_query.get("password", ())):
        if secret:
            text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return text
