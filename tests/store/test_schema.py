import multiprocessing
import shutil
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from mlhw.errors import StoreError
from mlhw.store import database, location, queue, runs, schema, tables
from tests.made_runs import finished, queued

NEXT_REVISION = """
import sqlalchemy as sa
from alembic import op
revision, down_revision = "next", {head!r}
def upgrade():
    with op.batch_alter_table("runs", recreate={recreate!r}) as runs:
        runs.add_column(sa.Column("extra", sa.Text))
    {then}
"""


@pytest.fixture
def add_migration(tmp_path, monkeypatch):
    def add(then=""):
        folder = shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations")
        recreate = "auto" if location.is_shared() else "always"
        (folder / "versions" / "next.py").write_text(
            NEXT_REVISION.format(head=schema.REVISIONS[-1], recreate=recreate, then=then)
        )
        monkeypatch.setattr(schema, "MIGRATIONS", folder)
        monkeypatch.setattr(schema, "REVISIONS", (*schema.REVISIONS, "next"))
        database.close_all()

    return add


def test_the_migrations_make_the_tables(each_database):
    with database.transaction(write=False) as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    on_disk = [script.revision for script in ScriptDirectory(str(schema.MIGRATIONS)).walk_revisions()]
    assert tuple(reversed(on_disk)) == schema.REVISIONS


def test_a_migration_makes_a_backup_first_and_keeps_every_epoch(each_database, add_migration, home):
    run, old = finished(), schema.REVISIONS[-1]
    runs.add([run])
    add_migration()
    assert runs.get([run.id]) == {run.id: run}
    if each_database == "sqlite":
        with closing(sqlite3.connect(home / f"mlhw.db.schema-{old}.bak")) as backup:
            assert backup.execute("SELECT version_num, count(*) FROM alembic_version, epochs").fetchone() == (old, 3)
    else:
        with database.transaction(write=False) as connection:
            assert connection.scalar(sa.text(f"SELECT count(*) FROM backup_{old}_epochs")) == 3


def test_a_migration_that_fails_changes_nothing(each_database, add_migration, monkeypatch):
    run, known = finished(), schema.REVISIONS
    runs.add([run])
    add_migration(then="op.execute('DELETE FROM epochs'); op.execute('SELECT * FROM absent')")
    with pytest.raises(StoreError, match="absent"):
        runs.rows()
    monkeypatch.setattr(schema, "REVISIONS", known)
    assert runs.get([run.id]) == {run.id: run}


def test_a_newer_store_is_refused_untouched(each_database, home):
    with database.transaction(write=True) as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    database.close_all()
    before = [file.read_bytes() for file in home.glob("*.db")]
    with pytest.raises(StoreError, match=r"newer mlhw.*9999"):
        runs.rows()
    assert [file.read_bytes() for file in home.glob("*.db")] == before


def _open_and_submit(barrier):
    barrier.wait()
    queue.enqueue([queued() for _ in range(5)])


@pytest.mark.slow
def test_eight_processes_open_a_new_store_at_once(each_database):
    spawn = multiprocessing.get_context("spawn")
    barrier = spawn.Barrier(8)
    processes = [spawn.Process(target=_open_and_submit, args=(barrier,)) for _ in range(8)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 8
    assert len(queue.active()) == 40


@pytest.mark.parametrize(("networked", "journal"), [(False, "wal"), (True, "delete")])
def test_a_home_on_the_network_has_no_write_ahead_log(monkeypatch, networked, journal):
    runs.rows()
    database.close_all()
    monkeypatch.setattr(database, "on_network", lambda _: networked)
    with database.transaction(write=False) as connection:
        assert connection.scalar(sa.text("PRAGMA journal_mode")) == journal


@pytest.mark.parametrize(
    "url", ["mysql://u:hunter2@h/d", "postgresql://u:a@hunter2@h/d", "hunter2", "postgresql://u:x@h:hunter2/d"]
)
def test_a_bad_database_url_is_explained_without_being_repeated(monkeypatch, url):
    monkeypatch.setenv("MLHW_DB_URL", url)
    with pytest.raises(StoreError, match="MLHW_DB_URL must look like") as refusal:
        location.url()
    assert "hunter2" not in str(refusal.value)
