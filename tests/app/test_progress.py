"""What the live pages say of a run that has stalled, or that is being measured again."""

from datetime import timedelta

import pytest

from mlhw.events import Started, advance, now
from mlhw.jobs import launcher, trouble
from mlhw.jobs.liveness import Silence
from mlhw.results import Epoch, Progress
from mlhw.store import queue, runs
from tests.app.pages import named, text_of
from tests.made_runs import queued


def bar_of(app):
    (bar,) = app.get("progress")
    return bar.proto.text.replace("\\", "")


@pytest.fixture
def training(monkeypatch):
    """A run in its second epoch, as this home's worker has claimed and saved it."""
    monkeypatch.setattr(launcher, "tend", lambda: None)
    run = queued(epochs=3)
    queue.enqueue([run])
    queue.claim(launcher.automatic_offer())
    run = advance(run, [Started(), Epoch(epoch=1, train_s=40), Progress(epoch=2, step=3, steps=10, elapsed_s=12)])
    runs.save(run)
    return run


@pytest.mark.parametrize(("page", "parameter"), [("run", "id"), ("compare", "runs")])
def test_a_stalled_run_shows_no_time_left(open_page, training, page, parameter):
    assert "About" in bar_of(open_page(page, **{parameter: training.id}))
    runs.save(advance(training, [Silence(0).check(training, [], 45)]))
    app = open_page(page, **{parameter: training.id})
    assert "About" not in bar_of(app)
    assert "No progress for at least 45 s, in epoch 2" in bar_of(app) + text_of(app)


def test_the_run_page_gives_the_error_of_a_failing_worker(open_page, training):
    trouble.report(trouble.Trouble(error="no such function"))
    assert "no such function" in bar_of(open_page("run", id=training.id))


def test_a_run_that_has_all_its_epochs_never_changes_the_pages_pace(open_page, training):
    from ui.common import live

    young = advance(training, [Epoch(epoch=2, train_s=1), Epoch(epoch=3, train_s=1)])
    long_ago = now() - timedelta(minutes=1)
    assert live.pace_s([training.but(started_at=long_ago)]) > live.pace_s([training])
    assert live.pace_s([young.but(started_at=long_ago)]) == live.pace_s([young])


@pytest.mark.parametrize(("page", "parameter"), [("run", "id"), ("compare", "runs")])
def test_a_new_epoch_waits_for_the_pages_rest_but_the_last_and_a_status_do_not(
    open_page, training, monkeypatch, page, parameter
):
    from ui.common import live

    polls, redraws, clock_s = [], [], [0.0]
    monkeypatch.setattr(live, "monotonic", lambda: clock_s[0])
    monkeypatch.setattr(live, "repeat", lambda draw, _: polls.append(draw))
    monkeypatch.setattr("streamlit.rerun", lambda: redraws.append(True))
    drawn = training.but(started_at=now() - timedelta(hours=1), created_at=now() - timedelta(hours=1))
    runs.save(drawn)
    open_page(page, **{parameter: drawn.id})

    def is_redrawn(latest, after_s):
        runs.save(latest)
        redraws.clear()
        clock_s[0] = after_s
        polls[-1](False)
        return bool(redraws)

    assert not is_redrawn(drawn, after_s=60)
    assert is_redrawn(drawn.but(status="cancelled"), after_s=0)
    second = advance(drawn, [Epoch(epoch=2, train_s=1)])
    assert not is_redrawn(second, after_s=live.LONGEST_REST_S - 1)
    assert is_redrawn(second, after_s=live.LONGEST_REST_S)
    assert is_redrawn(advance(second, [Epoch(epoch=3, train_s=1)]), after_s=0)


def test_a_first_epoch_is_drawn_at_once_and_a_young_run_soon(open_page, training, monkeypatch):
    from ui.common import live

    assert live.growth_check(training.but(started_at=now() - timedelta(hours=1), epochs=()))(1)
    young = live.growth_check(training.but(started_at=now() - timedelta(seconds=4)))
    assert not young(2)
    later_s = live.monotonic() + live.LONGEST_REST_S / 2
    monkeypatch.setattr(live, "monotonic", lambda: later_s)
    assert young(2)


def test_the_runs_that_a_page_launches_may_be_measured_again(open_page, monkeypatch):
    monkeypatch.delenv("MLHW_MEASURE_AGAIN")
    named(open_page("train").button, "Launch").click().run()
    assert [queue.is_watched(entry.id) for entry in queue.active()] == [True, True]
