"""The hardware guide's experiments: launch one, and see stored results beside the guide's figure."""

import streamlit as st

from mlhw.lab.benchmarks import launching
from mlhw.lab.benchmarks.guide_figures import guide_text
from mlhw.lab.benchmarks.readings import names_of
from mlhw.lab.estimates import background_forecast
from mlhw.lab.runs import history, queueing
from mlhw.results import RunRow
from mlhw.safe_text import for_markdown
from ui.auth import access
from ui.benchmarks import forms, readings
from ui.common import badges, errors, links, live, names, once
from ui.data import picker

MOST_LISTED = 200
MOST_SHOWN = 6


def label(row: RunRow) -> str:
    place = ", ".join(part for part in (row.device_name, row.machine) if part and part not in row.title)
    return " · ".join(filter(None, [row.title, place, names.local_time(row.created_at), row.id]))


def remember_choice(key: str) -> None:
    st.query_params["runs"] = ",".join(st.session_state[key])


st.title("Benchmarks")
titles = forms.TITLES
linked = st.query_params.get("bench", "")
if linked in titles and linked != st.session_state.get("benchmark-seen"):
    st.session_state["benchmark"] = linked
st.session_state.setdefault("benchmark", linked if linked in titles else "matmul")
name = st.pills(
    "Benchmark", titles, format_func=titles.__getitem__, key="benchmark", required=True, label_visibility="collapsed"
)
assert name is not None
if linked != name:
    st.query_params.from_dict({"bench": name})
st.session_state["benchmark-seen"] = name

with st.container(border=True), errors.shown():
    st.markdown(for_markdown(forms.DESCRIPTIONS[name]))
    specs = forms.ask(name)
    predicts = name == "memory" and not any(spec.device_kind == "cuda" for spec in specs)
    if st.button("Predict" if predicts else "Run", type="primary", icon=":material/play_arrow:", disabled=not specs):
        background_forecast.stop()
        with picker.progress_bar() as progress:
            started = launching.start(list(map(access.allowed_spec, specs)), key=once.key(*specs), progress=progress)
        st.query_params["runs"] = ",".join(run.id for run in started)

seen = history.store_version()
rows = {row.id: row for row in launching.stored(name)}
if not rows:
    st.info("No results yet. Run it to see this machine's figures.", icon=":material/info:")
    st.caption(for_markdown(guide_text(name)))
    st.stop()

asked = st.query_params.get("runs")
ids = [next(iter(rows))] if asked is None else [run_id for run_id in dict.fromkeys(asked.split(",")) if run_id in rows]
ids = ids[:MOST_SHOWN]
key = f"results-{name}-{','.join(ids)}"
st.multiselect(
    "Results to show side by side",
    list(dict.fromkeys([*list(rows)[:MOST_LISTED], *ids])),
    ids,
    format_func=lambda run_id: label(rows[run_id]),
    max_selections=MOST_SHOWN,
    key=key,
    on_change=remember_choice,
    args=(key,),
    help="The first is the baseline. Import a bundle on the History page to add another machine's.",
)
runs = history.get_runs(ids)
for run in runs:
    if run.status != "succeeded":
        with st.container(horizontal=True, vertical_alignment="center"):
            doing = run.error or (run.progress.activity if run.progress else "")
            st.markdown(f"{badges.status(run.status)} {for_markdown(run.title)}. {for_markdown(doing)}")
            if run.active and st.button("Cancel", key=f"cancel-{run.id}"):
                queueing.cancel(run.id)
                st.rerun()
# Charts wait for the end: drawing them would take processor time from the benchmark.
readings.show([run for run in runs if not run.active])
for run, run_name in zip(runs, names_of(runs), strict=True):
    links.link("run", f"Details of the run: {for_markdown(run_name)}", ":material/arrow_forward:", id=run.id)
if any(run.active for run in runs):
    live.redraw_on_change(history.store_version, seen)
