"""A run under way: where it is, how long it has left, and what else is in the queue."""

from statistics import median

import streamlit as st

from mlhw import units
from mlhw.errors import MlhwError
from mlhw.lab.machines import overview
from mlhw.lab.runs import history, queueing
from mlhw.results import Run
from mlhw.safe_text import for_markdown, message_for_markdown
from ui.common import badges, links, live

QUEUE_SHOWN = 8


def follow(run: Run) -> None:
    """Move the bar by itself, and redraw the page, which costs far more, only for a new epoch or status."""
    pace_s = live.pace_s([run])
    drawing_page = True

    @st.fragment(run_every=pace_s)
    def bar() -> None:
        try:
            latest = run if drawing_page else history.get_run(run.id)
            waiting = overview.why_waiting(run.id) if latest.status == "queued" else None
        except MlhwError:
            if drawing_page:
                raise
            st.rerun()
        if not drawing_page and (_stage(latest), live.pace_s([latest])) != (_stage(run), pace_s):
            st.rerun()
        st.progress(fraction_done(latest), message_for_markdown(waiting or describe(latest)))

    bar()
    drawing_page = False


def _stage(run: Run) -> object:
    return run.status, len(run.epochs), len(run.readings), run.setup is None


def _within_epoch(run: Run) -> float:
    at = run.progress
    return min(1.0, at.step / at.steps) if at and at.steps and at.epoch > len(run.epochs) else 0.0


def fraction_done(run: Run) -> float:
    if run.spec.task != "train":
        return min(1.0, run.progress.step / run.progress.steps) if run.progress and run.progress.steps else 0.0
    return min(1.0, (len(run.epochs) + _within_epoch(run)) / run.spec.epochs)


def seconds_left(run: Run) -> float | None:
    """From the epochs since the warm-up; before there are any, from the pace of the one under way."""
    within = _within_epoch(run)
    if len(run.epochs) > 1:
        epoch_s = median(epoch.train_s + epoch.eval_s for epoch in run.epochs[1:])
    elif within and run.progress:
        epoch_s = run.progress.elapsed_s / within
    elif run.epochs:
        epoch_s = run.epochs[0].train_s + run.epochs[0].eval_s
    else:
        return None
    return epoch_s * (run.spec.epochs - len(run.epochs) - within)


def describe(run: Run) -> str:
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


def show_queue(*, besides: str = "") -> None:
    rows = queueing.queue()
    if all(row.id == besides for row in rows):
        return
    with st.card("Queue", icon=":material/list:", height="content"), st.container(gap=None):
        for row in rows[:QUEUE_SHOWN]:
            this = " (this run)" if row.id == besides else ""
            links.link("run", f"{badges.status(row.status)} {for_markdown(row.title)}{this}", id=row.id)
        if len(rows) > QUEUE_SHOWN:
            links.link("history", f"and {len(rows) - QUEUE_SHOWN:,} more, in History")
