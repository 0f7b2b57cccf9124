"""Plan a study, and run it here, on Colab or on a cluster."""

import streamlit as st

from mlhw import units
from mlhw.lab import runs, studies
from mlhw.safe_text import for_markdown
from ui.common import errors, imports, launch, links
from ui.studies import elsewhere, form, preview

LATEST_SHOWN = 8

st.title("Studies")
st.caption("A grid of repeated runs that ends in a verdict and a report, on this machine or on several.")
runs.warm_up()

left, aside = st.columns([6, 5], gap="large")
plan = None
# A fault of the plan is shown where Launch would be: the form's end is below the first screen.
with aside, errors.shown(), left:
    plan = form.ask()

with aside, errors.shown():
    if plan:
        specs = studies.plan_runs(plan)
        cells = specs[: len(specs) // plan.repeats]
        with st.card("Run it here", icon=":material/play_circle:", height="content"), errors.shown():
            preview.show_size(plan, cells)
            expected = st.container()
            if st.button("Launch", type="primary", icon=":material/play_arrow:", size="large"):
                launch.start_study(plan)
            preview.show_cells(cells)
            with expected:
                preview.show_time(plan, cells)
        with st.card("Run it elsewhere", icon=":material/cloud:", height="content"), errors.shown():
            elsewhere.offer(plan)

saved, arriving = st.columns([6, 5], gap="large")
with saved:
    st.subheader("Results")
    every = studies.list_studies()
    with st.container(gap=None):
        for study in every[:LATEST_SHOWN]:
            label = f"{for_markdown(study.name)} :gray[· {units.counted(len(study.runs), 'run')}]"
            links.link("compare", label, ":material/compare_arrows:", study=study.id)
        if len(every) > LATEST_SHOWN:
            links.link("compare", f"All {len(every):,}, in Compare", ":material/more_horiz:")
with arriving:
    st.subheader("Bring results back")
    imports.uploader("A bundle or a log from Colab, a cluster or another machine", "studies-import")
