import pytest
import sqlalchemy as sa

from mlhw.events import decode, encode_run, run_from
from mlhw.store import database, queue, runs, tables
from tests.analysis.made_up import classifier, regression, run

pytestmark = pytest.mark.usefixtures("each_database")


def test_scores_and_outcomes_come_back_from_a_log_and_from_the_store_and_go_with_their_run():
    made = [regression(r2=-0.5), regression((), model="linear"), classifier([[7, 1], [1, 1]])]
    assert [run_from(map(decode, encode_run(one).splitlines())).but(phases={}) for one in made] == made
    runs.add(made)
    for one in made:
        runs.save(one)
    ids = [one.id for one in made]
    assert runs.get(ids) == dict(zip(ids, made, strict=True))
    assert [row.best_accuracy for row in reversed(runs.rows())] == [None, None, 0.8]
    assert runs.scores(runs.rows()) == dict(zip(ids, [(-0.5, None), (0.8, None), (None, 0.8)], strict=True))
    runs.delete(ids)
    with database.transaction(write=False) as connection:
        assert connection.execute(tables.outcomes.select()).all() == []


def test_an_outcome_stays_out_of_the_table_that_lists_read():
    made = classifier([[7, 1], [1, 1]])
    queue.enqueue([made.but(status="queued", confusion=None)])
    runs.save(made)
    assert runs.get([made.id])[made.id].confusion == made.confusion
    with database.transaction(write=False) as connection:
        assert "confusion" not in connection.scalar(sa.select(tables.runs.c.record))


def test_an_older_store_gains_the_accuracy_of_guessing():
    bare = run()
    counted = run(setup={"data": bare.setup.data.but(class_counts=(3, 1))})
    runs.add([bare, counted, run(more={"setup": None})])
    with database.transaction(write=True) as connection:
        connection.execute(sa.text("DROP TABLE outcomes"))
        for column in ("best_r2", "baseline_accuracy"):
            connection.execute(sa.text(f"ALTER TABLE runs RENAME COLUMN {column} TO unused_{column}"))
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '0003'"))
    database.close_all()
    assert [guess for _, guess in runs.scores(runs.rows()).values() if guess] == [0.75]
