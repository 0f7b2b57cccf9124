"""The Compare page once its runs are known: progress, the reader's choices, and each experiment."""

from collections.abc import Sequence

import streamlit as st

from mlhw.analysis.findings import Findings
from mlhw.analysis.language import say
from mlhw.errors import InputError
from mlhw.lab.estimates import background_forecast
from mlhw.lab.machines import overview
from mlhw.lab.runs import history, queueing
from mlhw.lab.studies import comparisons
from mlhw.predictor.catalog import gpus
from mlhw.results import Run, SavedStudy
from mlhw.safe_text import for_markdown, message_for_markdown
from mlhw.spec import RunSpec
from ui.auth import access
from ui.benchmarks import readings
from ui.common import errors, links, live
from ui.compare import saved, verdict
from ui.run import progress
from ui.train import forecast

# Past this, one experiment is shown at a time, since each draws half a dozen charts.
MOST_EXPERIMENTS_AT_ONCE = 3
MOST_GPUS = 6
LEAST_TARGET = 0.1


def show(runs: Sequence[Run], study: SavedStudy | None) -> None:
    under_way = any(run.active for run in runs)
    toolbar = st.container(horizontal=True, vertical_alignment="center")
    # The same place whether it is filled or not, so that the charts below stay mounted when the last run ends.
    with st.container():
        if under_way:
            _progress(runs)
    target = _target()
    baseline = st.query_params.get("baseline")
    found = comparisons.analyse(runs, study, baseline=baseline, target_accuracy=target and target / 100)
    wanted = _wanted_gpus(found)
    untraced = None
    if wanted and not under_way:
        untraced = next(filter(_needs_trace, comparisons.jobs_to_trace(found)), None)
        found = comparisons.with_predictions(found, wanted, trace=False, allow=access.allowed_spec)
    with st.container():
        if untraced:
            forecast.prepared(untraced)
    with toolbar:
        if study is None:
            first = next((one.series[0].lead.id for one in found.experiments), None)
            saved.save(sorted((run.id for run in runs), key=lambda run_id: run_id != (baseline or first)))
        saved.downloads(found, study)
        if found.experiments:
            _options(found, wanted, target)
        if study:
            saved.manage(study)
    shown = list(enumerate(found.experiments))
    if len(shown) > MOST_EXPERIMENTS_AT_ONCE:
        at = st.selectbox("Experiment", range(len(shown)), format_func=lambda at: say(found.experiments[at].title))
        shown = [shown[at]]
    for at, one in shown:
        verdict.show(one, f"experiment-{at}", live=under_way, tracing=untraced is not None)
    if found.benchmarks:
        st.header("Benchmarks", anchor=False)
        readings.show(list(found.benchmarks))
    _failures(runs)


def _needs_trace(spec: RunSpec) -> bool:
    """Tracing takes seconds, so it is done in the background, and the page is drawn again when it ends."""
    try:
        access.allowed_spec(spec)
        return not background_forecast.is_traced(spec)
    except InputError:
        return False  # the prediction will meet the same error, and say so


def _progress(runs: Sequence[Run]) -> None:
    """The bar moves by itself. The page, which costs far more, is redrawn only for a new epoch or status."""
    seen = {(run.id, run.status, len(run.epochs)) for run in runs if run.active}
    ids, pace_s = {run.id for run in runs}, live.pace_s(runs)
    running = next((run for run in runs if run.status == "running"), None)
    current = running or next(run for run in runs if run.active)
    ended = len(runs) - len(seen)
    drawing_page = True

    def stage() -> object:
        return {(row.id, row.status, row.epochs_done) for row in queueing.queue() if row.id in ids}, live.pace_s(runs)

    @st.fragment(run_every=pace_s)
    def bar() -> None:
        if not drawing_page and live.changed(stage, (seen, pace_s)):
            st.rerun()
        with errors.shown():
            latest = current if drawing_page else history.get_run(current.id)
            doing = progress.describe(latest) if running else overview.why_waiting(current.id)
            text = f"**{ended} of {len(runs)} runs finished.** {for_markdown(latest.title)}: "
            text += message_for_markdown(doing or "Starting…")
            st.progress(min(1.0, (ended + progress.fraction_done(latest)) / len(runs)), text)

    bar()
    drawing_page = False
    with st.container(horizontal=True, vertical_alignment="center"):
        links.link("run", "Watch this run" if running else "See the queue", ":material/monitoring:", id=current.id)
        with st.popover("Cancel the rest", icon=":material/cancel:", type="tertiary"):
            st.markdown("Finished runs and finished epochs are kept.")
            if st.button("Cancel remaining runs", type="primary"):
                with errors.shown():
                    # The queued ones first, or the worker would start the next as soon as one is cancelled.
                    for run in sorted((run for run in runs if run.active), key=lambda run: run.status == "running"):
                        queueing.cancel(run.id)
                    st.rerun()


def _failures(runs: Sequence[Run]) -> None:
    for run in {run.error: run for run in reversed(runs) if run.status == "failed"}.values():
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
        return comparisons.default_gpus(found)
    known = {gpu.name for gpu in gpus()}
    return [name for name in dict.fromkeys(st.query_params["gpu"].split(",")) if name in known][:MOST_GPUS]


def _options(found: Findings, wanted: Sequence[str], target: float | None) -> None:
    """Each choice goes into the address, so that a link shows the same thing."""

    def keep(name: str) -> None:
        value = st.session_state[f"compare-{name}"]
        if value is None:
            st.query_params.pop(name, None)
        else:
            st.query_params[name] = (",".join(value) or "none") if isinstance(value, list) else str(value)

    several = len(found.experiments) > 1
    series = {
        one.lead.id: f"{experiment.title}: {one.label}" if several else say(one.label)
        for experiment in found.experiments
        for one in experiment.series
    }
    baseline = st.query_params.get("baseline")
    st.session_state["compare-gpu"] = list(wanted)
    st.session_state["compare-baseline"] = baseline if baseline in series else None
    st.session_state["compare-accuracy"] = target
    with st.popover("Options", icon=":material/tune:"):
        st.multiselect(
            "Add GPUs as predictions",
            [gpu.name for gpu in gpus()],
            key="compare-gpu",
            on_change=keep,
            args=("gpu",),
            max_selections=MOST_GPUS,
            select_all=False,
            wrap=True,
        )
        st.selectbox(
            "Baseline",
            list(series),
            index=None,
            format_func=lambda run_id: series.get(run_id, run_id),
            placeholder="Like against like, CPU first",
            key="compare-baseline",
            on_change=keep,
            args=("baseline",),
        )
        st.number_input(
            "Target accuracy (%)",
            LEAST_TARGET,
            100.0,
            None,
            0.5,
            placeholder="The best that every run reached",
            key="compare-accuracy",
            on_change=keep,
            args=("accuracy",),
        )
