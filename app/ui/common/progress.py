"""Progress bars: for a run under way, with its time left, and for the reading or download of a dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

import streamlit as st

from mlhw import units
from mlhw.errors import MlhwError
from mlhw.lab import data, machines, runs
from mlhw.results import Run, stall_of
from mlhw.safe_text import for_markdown, message_for_markdown
from ui.common import live


def follow(run: Run) -> None:
    """Draw a run's bar, which moves by itself. The page costs far more, and is redrawn for a new status or epochs."""
    pace_s, has_grown = live.pace_s([run]), live.growth_check(run)

    def bar(drawing_page: bool) -> None:
        try:
            latest = run if drawing_page else runs.get_run(run.id)
            waiting = machines.why_waiting(run.id)
        except MlhwError:
            if drawing_page:
                raise
            st.rerun()
        if not drawing_page and (_stage(latest), live.pace_s([latest])) != (_stage(run), pace_s):
            st.rerun()
        if has_grown(len(latest.epochs)):
            st.rerun()
        doing = "No progress, so the time left is unknown." if stall_of(latest) else describe(latest)
        st.progress(fraction_done(latest), message_for_markdown(waiting or doing))

    live.repeat(bar, pace_s)


def _stage(run: Run) -> object:
    if script := run.spec.script:  # a redraw would fall among a brief run's timed steps
        return run.status, script.whole and run.script_steps is None, stall_of(run)
    return run.status, len(run.readings), run.setup is None, stall_of(run)


def _within_epoch(run: Run) -> float:
    at = run.progress
    return min(1.0, at.step / at.steps) if at and at.steps and at.epoch > len(run.epochs) else 0.0


def fraction_done(run: Run) -> float:
    if run.spec.task != "train" or run.spec.script:
        return min(1.0, run.progress.step / run.progress.steps) if run.progress and run.progress.steps else 0.0
    return min(1.0, (len(run.epochs) + _within_epoch(run)) / run.spec.epochs)


def seconds_left(run: Run) -> float | None:
    """The time left, by the epochs since the warm-up or, before there are any, by the pace of the one under way."""
    within = _within_epoch(run)
    if later := [epoch for epoch in run.timed_epochs if epoch.epoch > 1]:
        epoch_s = median(epoch.train_s + epoch.eval_s for epoch in later)
    elif within and run.progress:
        epoch_s = run.progress.elapsed_s / within
    elif run.first_epoch_s:
        epoch_s = run.first_epoch_s + run.epochs[0].eval_s
    else:
        return None
    return epoch_s * (run.spec.epochs - len(run.epochs) - within)


def describe(run: Run) -> str:
    """What the run is doing now, in a few words."""
    if stall := stall_of(run):
        return stall.text
    if run.spec.script:
        return _describe_script(run)
    at = run.progress
    if at and at.activity and (run.spec.task != "train" or len(run.epochs) in (0, run.spec.epochs)):
        return f"{at.activity[0].upper()}{at.activity[1:]}…"
    if run.spec.task != "train" or not (run.epochs or (at and at.epoch)):
        return "Starting…"
    if len(run.epochs) >= run.spec.epochs:
        return "Finishing…"
    text = f"Epoch {len(run.epochs) + 1:,} of {run.spec.epochs:,}"
    if at and _within_epoch(run):
        text += f", step {at.step:,} of {at.steps:,}"
    left_s = seconds_left(run)
    return text if left_s is None else f"{text}. About {units.duration(max(1.0, left_s), 2)} left."


def _describe_script(run: Run) -> str:
    """A script's progress. How many epochs it will take is its own affair, so there is no time left."""
    doing = run.progress.activity if run.progress and run.progress.activity else "Starting"
    ending = f". {units.duration(run.step_s)} a step so far." if run.step_s else "…"
    return doing[0].upper() + doing[1:] + ending


@contextmanager
def progress_bar() -> Iterator[data.OnProgress]:
    """A callback that draws a bar at its first report. The bar goes when the block ends."""
    place = st.empty()
    last: tuple[str, int] | None = None

    def report(activity: str, done: int, total: int | None) -> None:
        nonlocal last
        percent = min(100, 100 * done // total) if total else 0
        if (activity, percent) != last:
            last = (activity, percent)
            place.progress(percent, text=for_markdown(activity))

    try:
        yield report
    finally:
        place.empty()
