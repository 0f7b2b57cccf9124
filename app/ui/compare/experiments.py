"""The Compare page once its runs are known: progress, the reader's choices, and each experiment."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from mlhw.errors import InputError
from mlhw.lab import estimates, machines, runs, studies
from mlhw.lab.studies import Findings
from mlhw.results import Run, SavedStudy
from mlhw.safe_text import for_markdown, message_for_markdown
from mlhw.spec import RunSpec
from ui.auth import access
from ui.common import errors, links, live, progress, readings
from ui.compare import saved, verdict

# Past this, one experiment is shown at a time, since each draws half a dozen charts.
MOST_EXPERIMENTS_AT_ONCE = 3
MOST_GPUS = 6
LEAST_TARGET = 0.1


def show(compared: Sequence[Run], study: SavedStudy | None) -> None:
    under_way = any(run.active for run in compared)
    toolbar = st.container(horizontal=True, vertical_alignment="center")
    # The same place whether it is filled or not, so that the charts below stay mounted when the last run ends.
    with st.container():
        if under_way:
            _progress(compared)
    target = _target()
    baseline = st.query_params.get("baseline")
    found = studies.analyse(compared, study, baseline=baseline, target_accuracy=target / 100 if target else None)
    wanted = _wanted_gpus(found)
    untraced = None
    if wanted and not under_way:
        untraced = next((job for job in studies.jobs_to_trace(found) if _needs_trace(job)), None)
        found = studies.with_predictions(found, wanted, trace=False, allow=access.allowed_spec)
    with st.container():
        if untraced:
            live.await_forecast(untraced)
    with toolbar:
        if study is None:
            usual_baseline = found.experiments[0].series[0].lead.id if found.experiments else None
            saved.save([run.id for run in compared], baseline or usual_baseline)
        saved.downloads(found, study)
        if found.experiments:
            _options(found, wanted, target)
        if study:
            saved.manage(study)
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


def _needs_trace(spec: RunSpec) -> bool:
    """Whether the job must be traced before it is predicted. That takes seconds, so it is done in the background."""
    try:
        access.allowed_spec(spec)
        return not estimates.is_traced(spec)
    except InputError:
        return False  # the prediction will meet the same error, and say so


def _progress(compared: Sequence[Run]) -> None:
    """Draw the runs' bar, which moves by itself. The page costs far more, and is redrawn for a new epoch or status."""
    active = [run for run in compared if run.active]
    seen = {(run.id, run.status, len(run.epochs)) for run in active}
    ids, pace_s = {run.id for run in compared}, live.pace_s(compared)
    running = next((run for run in active if run.status == "running"), None)
    current = running or active[0]
    ended = len(compared) - len(seen)

    def stage() -> object:
        return {(row.id, row.status, row.epochs_done) for row in runs.queue() if row.id in ids}, live.pace_s(compared)

    def bar(drawing_page: bool) -> None:
        if not drawing_page and live.changed(stage, (seen, pace_s)):
            st.rerun()
        with errors.shown():
            latest = current if drawing_page else runs.get_run(current.id)
            doing = progress.describe(latest) if running else machines.why_waiting(current.id)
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
        st.error(for_markdown(f"{run.title} failed: {run.error or 'no cause was recorded.'}"), icon=":material/error:")
        links.link("run", "Open the failed run", ":material/monitoring:", id=run.id)


def _target() -> float | None:
    """The accuracy in the address, in per cent, if it is one."""
    try:
        target = float(st.query_params.get("accuracy", ""))
    except ValueError:
        return None
    return target if LEAST_TARGET <= target <= 100 else None


def _wanted_gpus(found: Findings) -> list[str]:
    if "gpu" not in st.query_params:
        return studies.default_gpus(found)
    known = {gpu.name for gpu in estimates.gpus()}
    return [name for name in links.listed_in_address("gpu") if name in known][:MOST_GPUS]


def _options(found: Findings, wanted: Sequence[str], target: float | None) -> None:
    """Draw the Options menu. Each choice goes into the address, so that a link shows the same thing."""
    several = len(found.experiments) > 1
    series = {
        one.lead.id: f"{experiment.title}: {one.label}" if several else str(one.label)
        for experiment in found.experiments
        for one in experiment.series
    }
    baseline = st.query_params.get("baseline")
    with st.popover("Options", icon=":material/tune:"):
        st.multiselect(
            "Add GPUs as predictions",
            [gpu.name for gpu in estimates.gpus()],
            max_selections=MOST_GPUS,
            select_all=False,
            wrap=True,
            **_bound_to("gpu", list(wanted)),
        )
        st.selectbox(
            "Baseline",
            list(series),
            index=None,
            format_func=lambda run_id: series.get(run_id, run_id),
            placeholder="Like against like, CPU first",
            **_bound_to("baseline", baseline if baseline in series else None),
        )
        unset, bound = "The best that every run reached", _bound_to("accuracy", target)
        st.number_input("Target accuracy (%)", LEAST_TARGET, 100.0, None, 0.5, placeholder=unset, **bound)


def _bound_to(parameter: str, value: object) -> dict[str, Any]:
    """A widget's arguments to show `value`, and to write a change to this parameter of the address."""
    key = f"compare-{parameter}"
    st.session_state[key] = value

    def keep() -> None:
        chosen = st.session_state[key]
        if isinstance(chosen, list):
            chosen = ",".join(chosen) or "none"
        links.keep_in_address(parameter, None if chosen is None else str(chosen))

    return {"key": key, "on_change": keep}
