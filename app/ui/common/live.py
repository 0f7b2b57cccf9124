"""Keep a page current at little cost: drawing takes processor time from the run that is being timed."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import streamlit as st

from mlhw.errors import MlhwError
from mlhw.results import Run

EAGER_S = 3
YOUNG_S = 8


def pace_s(runs: Sequence[Run]) -> float:
    """How often to look: eagerly just after a launch, until there is an epoch to show, and ever more seldom after.

    On two cores, each redraw of the charts holds the run up for some tenths of a second.
    """
    now = datetime.now(UTC)
    fresh = [run for run in runs if (now - run.created_at).total_seconds() < EAGER_S]
    if fresh and not any(run.epochs for run in fresh):
        return 0.15
    ages_s = [(now - run.started_at).total_seconds() for run in runs if run.active and run.started_at]
    return 5.0 if ages_s and min(ages_s) > YOUNG_S else 2.0


def redraw_on_change(marker: Callable[[], object], seen: object, *, every_s: float = 2.0) -> None:
    """Rerun the page once the cheap `marker()` differs from `seen`. Call it only while something is under way.

    Read `seen` before the data that the page draws, or a change between the two is missed::

        seen = history.run_version(run_id)
        run = history.get_run(run_id)
        if run.active:
            live.redraw_on_change(lambda: history.run_version(run_id), seen)
    """
    drawing_page = True

    @st.fragment(run_every=every_s)
    def poll() -> None:
        # A rerun from within the page's own run would cut it short, for ever if the data changes fast enough.
        if not drawing_page and changed(marker, seen):
            st.rerun()

    poll()
    drawing_page = False


def changed(marker: Callable[[], object], seen: object) -> bool:
    try:
        return marker() != seen
    except MlhwError:
        return True  # the page's own run will meet the error too, and show it
