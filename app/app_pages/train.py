"""Choose a job and launch it."""

import streamlit as st

from mlhw import workloads
from mlhw.errors import MlhwError
from mlhw.lab import machines, runs, studies
from ui.common import errors, launch, links, live, typed_script
from ui.train import forecast, form, own_script

WORTH_A_PROBE_S = 600
JOBS = BUILT_IN, OWN_SCRIPT = ("A model and a dataset", typed_script.OPTION)

# Beside the title, so that Launch stays on the first screen.
with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
    st.title("Train", width="content")
    kind = st.segmented_control(
        "Job", JOBS, default=BUILT_IN, required=True, label_visibility="collapsed", key="job", bind="query-params"
    )
st.caption("Time a training job on the devices you have, and learn whether a GPU would help.")
if kind == OWN_SCRIPT:
    own_script.show()
    st.stop()
runs.warm_up()

left, aside = st.columns([6, 5], gap="large")
plan, specs = None, []
# In a container of its own, so that the button keeps its place however the form changes.
with left.container(), errors.shown():
    if asked := form.ask():
        specs = studies.plan_runs(asked)
        cells = [runs.check(spec) for spec in specs[: len(specs) // asked.repeats]]
        plan = asked

with left.container(horizontal=True, vertical_alignment="center"):
    launched = st.button("Launch", type="primary", icon=":material/play_arrow:", size="large", disabled=plan is None)
    if plan is None:
        st.stop()
    st.caption(f"{len(specs)} runs, one after another, then their comparison." if len(specs) > 1 else "One run.")

job = cells[0]
# Before anything slow: the click must not wait for a forecast.
with left:
    if launched:
        run_names = form.run_names(specs)
        st.session_state.pop("train-refusal", None)
        try:
            launch.start_runs(specs, plan.name if run_names or len(specs) > 1 else "", run_names)
        except MlhwError as error:
            st.session_state["train-refusal"] = (plan, error)
    # Kept until the form changes, since a forecast that arrives meanwhile redraws the page.
    refused, refusal = st.session_state.get("train-refusal", (None, ""))
    if refused == plan:
        errors.show(refusal)
    else:
        st.session_state.pop("train-refusal", None)

with aside, errors.shown():
    with st.card("How long will it take?", icon=":material/schedule:", height="content"):
        forecasts = forecast.show_times(cells)
        is_unpredictable = live.await_forecast(job) and not forecasts
        if is_unpredictable:
            st.caption("This job cannot be predicted here. Launch it once, and its time is known from then on.")
        is_long = any(each.job_s > WORTH_A_PROBE_S for each in forecasts)
        if is_long:
            st.info("That is a long run. A probe times a few batches and projects the whole from them.")
        can_help = (is_long or is_unpredictable) and not workloads.is_classical(job.model)
        if can_help and st.button("Probe first", icon=":material/timer:"):
            launch.start_runs([cell.but(task="probe", nproc=1) for cell in cells])
    if all(cell.device == "cpu" for cell in cells) and job.machine in (None, machines.machine_name()):
        forecast.show_whether_a_gpu_helps(job)
    links.link("studies", "Writing a lab report? Run the whole lab study", ":material/science:")
