"""Choose a job and launch it."""

import streamlit as st

from mlhw import workloads
from mlhw.lab.runs import checks, queueing
from mlhw.lab.studies import saved_studies
from mlhw.machine.snapshot import machine_name
from mlhw.workloads import titles
from ui.common import errors, launch, links
from ui.train import forecast as train_forecast
from ui.train import form as train_form

st.title("Train")
st.caption("Time a training job on the devices you have, and learn whether a GPU would help.")
queueing.warm_up()

form, aside = st.columns([6, 5], gap="large")
plan, specs = None, []
# In a container of its own, so that the button keeps its place however the form changes.
with form.container(), errors.shown():
    if asked := train_form.ask():
        specs = saved_studies.plan_runs(asked)
        cells = [checks.check(spec) for spec in specs[: len(specs) // asked.repeats]]
        plan = asked

with form.container(horizontal=True, vertical_alignment="center"):
    launched = st.button("Launch", type="primary", icon=":material/play_arrow:", size="large", disabled=plan is None)
    if plan is None:
        st.stop()
    st.caption(f"{len(specs)} runs, one after another, then their comparison." if len(specs) > 1 else "One run.")

job = cells[0]
# Before anything slow: the click must not wait for a forecast.
with form, errors.shown():
    if launched:
        is_named = plan.name != titles.job_title(job.model, job.dataset)
        launch.runs(specs, plan.name if is_named or len(specs) > 1 else "")

with aside, errors.shown():
    with st.card("How long will it take?", icon=":material/schedule:", height="content"):
        forecasts = train_forecast.show_times(cells)
        ready = train_forecast.prepared(job)
        if ready and not forecasts:
            st.caption("This job cannot be predicted here. Launch it once, and its time is known from then on.")
        is_long = any(forecast.job_s > train_forecast.WORTH_A_PROBE_S for forecast in forecasts)
        if is_long:
            st.info("That is a long run. A probe times a few batches and projects the whole from them.")
        can_help = (is_long or (ready and not forecasts)) and not workloads.is_classical(job.model)
        if can_help and st.button("Probe first", icon=":material/timer:"):
            launch.runs([cell.but(task="probe", nproc=1) for cell in cells])
    if all(cell.device == "cpu" for cell in cells) and job.machine in (None, machine_name()):
        train_forecast.show_whether_a_gpu_helps(job)
    links.link("studies", "Writing a lab report? Run the whole lab study", ":material/science:")
