"""The Compare page once its runs are known: progress, the reader's choices, and each experiment."""

from collections.abc import Sequence

import streamlit as st

from mlhw.errors import InputError
from mlhw.lab import estimates, machines, runs, studies
from mlhw.lab.studies import Findings
from mlhw.results import ComparisonOptions, Run, SavedStudy
from mlhw.safe_text import for_markdown, message_for_markdown
from mlhw.spec import RunSpec
from ui.auth import access
from ui.common import errors, links, live, progress, readings
from ui.common.plain_text import plain
from ui.compare import options, saved, saving, verdict

# Past this, one experiment is shown at a time, since each draws half a dozen charts.
MOST_EXPERIMENTS_AT_ONCE = 3


def show(compared: Sequence[Run], study: SavedStudy | None, *, editing: bool) -> None:
    """Show the runs, as the study's if there is one. While `editing`, they are those that it is about to hold."""
    under_way = any(run.active for run in compared)
    toolbar = st.container(horizontal=True, vertical_alignment="center")
    # The same place whether it is filled or not, so that the charts below stay mounted when the last run ends.
    notices = st.container()
    with notices:
        if under_way:
            _progress(compared)
    stored = study.options if study else ComparisonOptions()
    chosen, problem = options.chosen(stored), options.problem()
    if chosen.baseline != stored.baseline or editing:
        chosen = chosen.but(baseline=next((run.id for run in compared if run.id == chosen.baseline), None))
    found, run_ids = _analysed(compared, study, chosen)
    wanted = studies.default_gpus(found) if chosen.gpus is None else chosen.gpus
    untraced = None
    if wanted and not under_way:
        untraced = next((job for job in studies.jobs_to_trace(found) if _needs_trace(job)), None)
        found = studies.with_predictions(found, wanted, trace=False, allow=access.allowed_spec)
    with st.container():
        if untraced:
            live.await_forecast(untraced)
    with toolbar:
        kept = saving.Shown(run_ids, chosen, valid=problem is None)
        if study is None:
            saving.save_new(kept)
        elif editing:
            saving.save_edits(study, kept)
        saved.downloads(found, study, whole=not editing)
        if found.experiments:
            options.menu(found, chosen, wanted, stored)
        if study and not editing:
            saving.manage(study)
            saving.save_options(study, kept)
    with notices:
        if problem:
            errors.show(problem)
        if study and found.gaps:
            _gaps(found, study)
    shown = list(enumerate(found.experiments))
    if len(shown) > MOST_EXPERIMENTS_AT_ONCE:
        at = st.selectbox("Experiment", range(len(shown)), format_func=lambda at: str(found.experiments[at].title))
        shown = [shown[at]]
    for at, one in shown:
        verdict.show(one, f"experiment-{at}", live=under_way, tracing=untraced is not None)
    if found.benchmarks:
        st.header("Benchmarks", anchor=False)
        readings.show(list(found.benchmarks))
    _failures(compared)


def _analysed(
    compared: Sequence[Run], study: SavedStudy | None, chosen: ComparisonOptions
) -> tuple[Findings, tuple[str, ...]]:
    """The findings, and the runs' ids in the order that keeps them so: a saved comparison's baseline is its first."""
    ids = [run.id for run in compared]
    if study and study.plan:
        return studies.analyse(compared, study.but(options=chosen)), tuple(ids)
    first = chosen.baseline
    if study and not first and study.options.baseline:  # it was moved to the front, and has now been cleared
        first = _usual_baseline(studies.analyse(compared))
    ordered = sorted(compared, key=lambda run: run.id != first)
    if study:
        return studies.analyse(ordered, study.but(options=chosen)), tuple(run.id for run in ordered)
    found = studies.analyse(compared, baseline=chosen.baseline, target_accuracy=chosen.target_accuracy)
    first = first or _usual_baseline(found)
    return found, tuple(sorted(ids, key=lambda run_id: run_id != first))


def _usual_baseline(found: Findings) -> str | None:
    return found.experiments[0].series[0].lead.id if found.experiments else None


def _gaps(found: Findings, study: SavedStudy) -> None:
    st.warning(plain(*found.gaps), icon=":material/delete:")
    about = "Removes this warning from the page and the report."
    if st.button("Accept the comparison as it is now", type="tertiary", icon=":material/check:", help=about):
        with errors.shown():
            studies.forget_deleted(study.id)
            st.rerun()


def _needs_trace(spec: RunSpec) -> bool:
    """Whether the job must be traced before it is predicted. That takes seconds, so it is done in the background."""
    try:
        access.allowed_spec(spec)
        return not estimates.is_traced(spec)
    except InputError:
        return False  # the prediction will meet the same error, and say so


def _progress(compared: Sequence[Run]) -> None:
    """Draw the runs' bar, which moves by itself. The page costs far more, and is redrawn for a new status or epochs."""
    active = [run for run in compared if run.active]
    ids, pace_s = {run.id for run in compared}, live.pace_s(compared)
    has_grown = {run.id: live.growth_check(run) for run in active}
    running = next((run for run in active if run.status == "running"), None)
    current = running or active[0]
    ended = len(compared) - len(active)

    def is_stale() -> bool:
        rows = [row for row in runs.queue() if row.id in ids]
        if {(row.id, row.status) for row in rows} != {(run.id, run.status) for run in active}:
            return True
        return live.pace_s(compared) != pace_s or any(has_grown[row.id](row.epochs_done) for row in rows)

    def bar(drawing_page: bool) -> None:
        if not drawing_page and live.changed(is_stale, False):
            st.rerun()
        with errors.shown():
            latest = current if drawing_page else runs.get_run(current.id)
            doing = machines.why_waiting(current.id) or (progress.describe(latest) if running else None)
            text = f"**{ended} of {len(compared)} runs finished.** {for_markdown(latest.title)}: "
            text += message_for_markdown(doing or "Starting…")
            st.progress(min(1.0, (ended + progress.fraction_done(latest)) / len(compared)), text)

    live.repeat(bar, pace_s)
    with st.container(horizontal=True, vertical_alignment="center"):
        links.link("run", "Watch this run" if running else "See the queue", ":material/monitoring:", id=current.id)
        with st.popover("Cancel the rest", icon=":material/cancel:", type="tertiary"):
            st.markdown("Finished runs and finished epochs are kept.")
            if st.button("Cancel remaining runs", type="primary"):
                with errors.shown():
                    # The queued ones first, or the worker would start the next as soon as one is cancelled.
                    for run in sorted(active, key=lambda run: run.status == "running"):
                        runs.cancel(run.id)
                    st.rerun()


def _failures(compared: Sequence[Run]) -> None:
    """Show each cause of failure once, with the first run that met it."""
    first_by_error = {run.error: run for run in reversed(compared) if run.status == "failed"}
    for run in first_by_error.values():
        errors.show_failure(run, f"{run.title} failed: ")
        links.link("run", "Open the failed run", ":material/monitoring:", id=run.id)
