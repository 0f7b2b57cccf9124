"""One run, live or finished."""

import streamlit as st

from mlhw import units
from mlhw.errors import InputError
from mlhw.lab import runs, studies
from mlhw.report import charts
from mlhw.safe_text import for_markdown
from ui.common import badges, errors, launch, links, names, plots, progress, readings, run_actions
from ui.run import details, outcome, remedies, script

if not st.query_params.get("id"):
    latest = runs.queue() or runs.list_runs(limit=1)
    if not latest:
        st.title("Run")
        st.info("Nothing has run yet. A run's charts grow here while it trains.")
        links.link("train", "Launch the first one", ":material/play_arrow:")
        st.stop()
    st.query_params["id"] = latest[0].id

try:
    run = runs.get_run(st.query_params["id"])
except InputError as error:
    st.title("Run")
    errors.show(error)
    links.link("history", "See the runs that there are", ":material/history:")
    st.stop()

spec = run.spec
is_ours = run.source is None
is_stored = run.provenance != "published"

st.title(for_markdown(run.title), anchor=False)
device = names.device(spec.device, run.setup.device_name if run.setup else None)
where = names.joined(" on ", device, run.machine.name if run.machine else None)
about = names.joined(" · ", where, names.local_time(run.created_at) if is_stored else None, run.source)
marks = f"{badges.status(run.status)} {badges.provenance(run.provenance)}"
st.markdown(f"{marks} &nbsp; :gray[{for_markdown(about)}]")

with st.container(horizontal=True, vertical_alignment="center"):
    cancelled = run.active and st.button("Cancel", icon=":material/stop:")
    can_repeat = not run.active and is_ours
    repeated = can_repeat and not spec.script and st.button("Run again", icon=":material/replay:")
    if can_repeat and spec.script:
        script.offer_repeat(run)
    if is_stored:
        run_actions.rename(run.id)
    if is_stored and not run.active:
        run_actions.delete({run.id: run.title})
    run_actions.download_weights(run)
    details.offer_comparison(run)
    if spec.task in ("train", "probe"):
        details.offer_advice(run)
with errors.shown():
    if cancelled:
        with st.spinner("Stopping…"):
            runs.cancel(run.id)
        st.rerun()
    if repeated:
        launch.start_runs([spec], run.name)

# Each part is in a container that is always there, so that a redraw finds the parts below in their old places.
with st.container():
    if run.active:
        progress.follow(run)
    elif run.status == "cancelled":
        st.info(f"Cancelled after {units.counted(len(run.epochs), 'epoch')}." if run.epochs else "Cancelled.")
    elif run.error:
        errors.show_failure(run)
    if run.error_kind == "out_of_memory":
        remedies.offer(run)
    if spec.task == "train" and not spec.script:  # the others' notices stand with their figures
        outcome.show_doubt(run)
        details.show_notices(run)
    if run.note:
        st.text(run.note)

series = studies.series_of([run])
with st.container():
    if spec.task != "train":
        readings.show([run])
    elif spec.script:
        script.show_figures(run)
        details.show_notices(run)
    elif run.epochs or run.fit or run.summary or run.active:
        details.show_figures(run)
        outcome.show_data_notes(run)
    if run.epochs:
        plots.grid([charts.accuracy(series), charts.r2(series), charts.epoch_times(series)], "run")

# The rest waits for the end: every chart drawn meanwhile takes processor time from the run.
if not run.active:
    outcome.show(run)
if not run.active and (run.script_steps if spec.script else run.epochs or run.phases):
    st.header("Where the time went")
    details.show_bottleneck(run)
    if spec.script:
        plots.grid([charts.step_parts(series[0]), charts.phases(series)], "time")
    else:
        plots.grid([charts.phases(series), charts.step_breakdown(series)], "time")
    label = "Telemetry" if spec.script else "Loss and telemetry"
    more = st.expander(label, icon=":material/monitor_heart:", key="more", on_change="rerun")
    if more.open:
        with more:
            plots.grid([charts.loss(series), *charts.telemetry(series)], "more")

details.show_queue(besides=run.id)

if is_ours:
    st.subheader("Repeat it")
    st.code(runs.command_for(spec), "bash", wrap_lines=True)
settings, machine = st.columns(2, gap="large")
with settings:
    if found := script.found_in(run):
        st.subheader("Found in the script")
        details.show_facts(found, "What was found as the script ran")
    st.subheader("Settings")
    given = script.settings_of(run, spec.script) if spec.script else details.settings_of(run)
    details.show_facts(given, "The run's settings")
if run.machine:
    with machine:
        st.subheader("Machine")
        details.show_facts(details.facts_of(run.machine), "The machine that ran it")
