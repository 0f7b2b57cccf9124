"""One run, live or finished."""

import streamlit as st

from mlhw.analysis.series import series_of
from mlhw.errors import InputError
from mlhw.lab.runs import commands, history, queueing
from mlhw.report.charts import run_charts
from mlhw.safe_text import for_markdown
from ui.common import badges, errors, launch, links, names, run_actions, verdict_charts
from ui.run import details, progress

# The notices that put a run's figures in doubt. The others only explain them.
WARNINGS = ("disturbed", "throttled", "fallback", "precision", "shared_memory", "unconverged")

if not st.query_params.get("id"):
    latest = queueing.queue() or history.list_runs(limit=1)
    if not latest:
        st.title("Run")
        st.info("Nothing has run yet. A run's charts grow here while it trains.")
        links.link("train", "Launch the first one", ":material/play_arrow:")
        st.stop()
    st.query_params["id"] = latest[0].id

try:
    run = history.get_run(st.query_params["id"])
except InputError as error:
    st.title("Run")
    errors.show(error)
    links.link("history", "See the runs that there are", ":material/history:")
    st.stop()

spec = run.spec
is_ours = run.source is None
is_stored = run.provenance != "published"

st.title(for_markdown(run.title), anchor=False)
where = [
    names.device(spec.device, run.setup.device_name if run.setup else None),
    run.machine.name if run.machine else None,
]
about = [" on ".join(filter(None, where)), names.local_time(run.created_at) if is_stored else None, run.source]
marks = f"{badges.status(run.status)} {badges.provenance(run.provenance)}"
st.markdown(f"{marks} &nbsp; :gray[{for_markdown(' · '.join(filter(None, about)))}]")

with st.container(horizontal=True, vertical_alignment="center"):
    cancelled = run.active and st.button("Cancel", icon=":material/stop:")
    repeated = not run.active and is_ours and st.button("Run again", icon=":material/replay:")
    if is_stored:
        run_actions.rename(run.id)
    if is_stored and not run.active:
        run_actions.delete({run.id: run.title})
    if run.study_id:
        links.link("compare", "Its comparison", ":material/compare_arrows:", study=run.study_id)
    else:
        links.link("compare", "Compare", ":material/compare_arrows:", runs=run.id)
    if spec.task in ("train", "probe"):
        links.link("advisor", "What should it run on?", ":material/lightbulb:", run=run.id)
with errors.shown():
    if cancelled:
        with st.spinner("Stopping…"):
            queueing.cancel(run.id)
        st.rerun()
    if repeated:
        launch.runs([spec], run.name)

# Each part is in a container that is always there, so that a redraw finds the parts below in their old places.
with st.container():
    if run.active:
        progress.follow(run)
    elif run.status == "cancelled":
        st.info(f"Cancelled after {names.counted(len(run.epochs), 'epoch')}." if run.epochs else "Cancelled.")
    elif run.error:
        errors.show(run.error)
    if run.error_kind == "out_of_memory":
        from ui.run import remedies

        remedies.offer(run)
    for notice in run.notices if spec.task == "train" else ():  # a benchmark's stand with its readings
        if notice.code in WARNINGS:
            st.warning(for_markdown(notice.text), icon=":material/warning:")
        else:
            st.caption(f":material/info: {for_markdown(notice.text)}")
    if run.note:
        st.text(run.note)

series = series_of([run])
with st.container():
    if spec.task != "train":
        from ui.benchmarks import readings

        readings.show([run])
    elif run.epochs or run.fit or run.summary or run.active:
        details.show_figures(run)
    if run.epochs:
        verdict_charts.grid([run_charts.accuracy(series), run_charts.epoch_times(series)], "run")

# The rest waits for the end: every chart drawn meanwhile takes processor time from the run.
if not run.active and (run.epochs or run.phases):
    st.header("Where the time went")
    from ui.compare import verdict

    verdict.show_why(run)
    verdict_charts.grid([run_charts.phases(series), run_charts.step_breakdown(series)], "time")
    more = st.expander("Loss and telemetry", icon=":material/monitor_heart:", key="more", on_change="rerun")
    if more.open:
        with more:
            verdict_charts.grid([run_charts.loss(series), *run_charts.telemetry(series)], "more")

progress.show_queue(besides=run.id)

if is_ours:
    st.subheader("Repeat it")
    st.code(commands.command_for(spec), "bash", wrap_lines=True)
settings, machine = st.columns(2, gap="large")
with settings:
    st.subheader("Settings")
    details.show_facts(details.settings_of(run), "The run's settings")
if run.machine:
    with machine:
        st.subheader("Machine")
        details.show_facts(details.facts_of(run.machine), "The machine that ran it")
