"""Any runs side by side, verdict first: compare?runs=a,b or compare?study=ID."""

import streamlit as st

from mlhw.errors import InputError
from mlhw.lab.runs import history
from mlhw.lab.studies import saved_studies
from mlhw.results import Run, SavedStudy
from mlhw.safe_text import for_markdown
from mlhw.spec import MAX_STUDY_RUNS
from ui.common import errors, links
from ui.compare import experiments, saved


def linked_runs(ids: list[str]) -> list[Run]:
    """The runs that still exist. A link outlives a deleted run, and the others are still worth showing."""
    try:
        return history.get_runs(ids)
    except InputError:
        found = []
        for run_id in ids:
            with errors.shown():
                found.append(history.get_run(run_id))
        return found


def linked_study() -> SavedStudy | None:
    if "study" in st.query_params:
        try:
            return saved_studies.get_study(st.query_params["study"])
        except InputError:
            errors.show("This link's comparison is not here. It may have been deleted; the others are listed below.")
    return None


study = linked_study()
linked = list(dict.fromkeys(filter(None, st.query_params.get("runs", "").split(","))))
ids = list(study.runs) if study else linked[:MAX_STUDY_RUNS]
runs = linked_runs(ids) if ids else []

if study:
    st.title(for_markdown(study.name), anchor=False)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption(saved.describe(study), width="content")
        links.link("compare", "All comparisons", ":material/list:")
        if runs and len(runs) <= saved.LATEST_RUNS:
            links.link("compare", "Add or remove runs", ":material/playlist_add:", runs=",".join(ids))
    if about := " ".join(filter(None, [study.plan.aim if study.plan else "", study.note])):
        st.markdown(for_markdown(about))
else:
    st.title("Compare", anchor=False)
    saved.pick_runs(runs)
    if len(linked) > MAX_STUDY_RUNS:
        st.warning(f"Only the first {MAX_STUDY_RUNS} of the {len(linked):,} runs in this link are compared.")

if runs:
    experiments.show(runs, study)
elif study:
    st.info("Every run of this comparison has been deleted.", icon=":material/info:")
    saved.manage(study)
else:
    saved.browse()
