"""Keep a page current at little cost: drawing takes processor time from the run that is being timed."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from time import monotonic

import streamlit as st

from mlhw.errors import InputError, MlhwError
from mlhw.lab import estimates
from mlhw.results import Run
from mlhw.spec import RunSpec
from ui.common.plain_text import caption

EAGER_S = 3
# A run's age, and the time between polls from then on. Even a poll that only moves the bar costs a tenth of a second.
PACES_S = {0: 2.0, 8: 5.0, 30: 10.0}
LONGEST_REST_S = 28  # three polls, less what a poll may be early by


def pace_s(watched: Sequence[Run]) -> float:
    """Seconds between two polls: few just after a launch, until there is an epoch to show, and more as runs go on."""
    now = datetime.now(UTC)
    fresh = [run for run in watched if (now - run.created_at).total_seconds() < EAGER_S and not run.spec.script]
    if fresh and not any(run.epochs for run in fresh):
        return 0.15
    # A new pace takes a redraw, which must not fall in the second try of a run that has all its epochs.
    training = [run for run in watched if run.active and _has_long_to_go(run)]
    ages_s = [(now - run.started_at).total_seconds() for run in training if run.started_at]
    youngest_s = max(0.0, min(ages_s, default=0.0))  # another machine's clock may be ahead
    return max(pace for age_s, pace in PACES_S.items() if youngest_s >= age_s)


def _has_long_to_go(run: Run) -> bool:
    """Whether epochs are still to come. A script's few timed steps are over too soon to be worth a redraw."""
    return run.spec.script.whole if run.spec.script else len(run.epochs) < run.spec.epochs


def growth_check(drawn: Run) -> Callable[[int], bool]:
    """For a run that is being drawn now, a test of whether a later count of its epochs is worth a redraw yet.

    On two cores, a redraw of the charts holds the run up for some tenths of a second. So the page rests until the curve
    has grown by half, or for `LONGEST_REST_S`. The first epoch does not wait. Nor does the last, whose redraw would
    otherwise fall in a second try.
    """
    age_s = (datetime.now(UTC) - drawn.started_at).total_seconds() if drawn.started_at and drawn.epochs else 0.0
    rests_until = monotonic() + min(age_s / 2, LONGEST_REST_S)

    def is_worth_drawing(n_epochs: int) -> bool:
        is_last = n_epochs == drawn.spec.epochs and not drawn.spec.script  # a script's count is not known
        return n_epochs != len(drawn.epochs) and (is_last or monotonic() >= rests_until)

    return is_worth_drawing


def redraw_on_change(marker: Callable[[], object], seen: object, *, every_s: float = 2.0) -> None:
    """Rerun the page once the cheap `marker()` differs from `seen`. Call it only while something is under way.

    Read `seen` before the data that the page draws, or a change between the two is missed.
    """

    def poll(drawing_page: bool) -> None:
        if not drawing_page and changed(marker, seen):
            st.rerun()

    repeat(poll, every_s)


def repeat(draw: Callable[[bool], None], every_s: float) -> None:
    """Call `draw(True)` now, as the page is drawn, and then `draw(False)` at intervals, without the rest of the page.

    Only the later calls may rerun the page. The first would cut it short, for ever if the data changes fast enough.
    """
    drawing_page = True
    st.fragment(lambda: draw(drawing_page), run_every=every_s)()
    drawing_page = False


def changed(marker: Callable[[], object], seen: object) -> bool:
    try:
        return marker() != seen
    except MlhwError:
        return True  # the page's own run will meet the error too, and show it


def await_forecast(job: RunSpec) -> bool:
    """Whether the job's forecast can be had at once. If not, say why, and redraw the page when it can."""

    def state() -> bool | str:
        try:
            return estimates.is_ready(job)
        except InputError as error:
            return str(error)

    seen = state()
    if isinstance(seen, str):
        caption(seen)
        redraw_on_change(state, seen, every_s=5)
    elif not seen:
        st.caption(":material/hourglass_top: Working out a prediction. No need to wait.")
        redraw_on_change(state, seen, every_s=1)
    return seen is True
