"""Choosing what to compare, and keeping it: the picker, the saved comparisons, and the downloads."""

import math
from collections.abc import Sequence
from functools import partial

import streamlit as st

from mlhw import units
from mlhw.lab import exchange, runs, studies
from mlhw.lab.studies import Findings, Language
from mlhw.report import tables
from mlhw.results import Run, SavedStudy
from mlhw.safe_text import for_markdown
from mlhw.spec import MAX_NAME_CHARS, MAX_NOTE_CHARS
from ui.common import errors, links, names

# Ten thousand options would take seconds to draw. History can search them all.
LATEST_RUNS = 300
SAVED_PER_PAGE = 12
_LANGUAGES: dict[Language, str] = {"en": "English", "es": "Español"}


def pick_runs(chosen: Sequence[Run]) -> None:
    """Draw the picker of runs, which keeps its choice in the page's address."""
    rows = runs.list_runs(limit=LATEST_RUNS)
    labels = {row.id: f"{row.title} · {names.local_time(row.created_at)} · {row.id[:4]}" for row in rows}
    labels |= {run.id: f"{run.title} · published" for run in studies.published_runs()}
    labels |= {run.id: f"{run.title} · {run.id[:4]}" for run in chosen if run.id not in labels}
    st.session_state["compare-runs"] = [run.id for run in chosen]
    st.multiselect(
        "Runs",
        list(labels),
        format_func=lambda run_id: labels.get(run_id, run_id),
        key="compare-runs",
        on_change=_show_picked,
        placeholder="Choose two or more runs",
        select_all=False,
        wrap=True,
        help=f"Runs that differ only by seed count as repeats. For runs older than the latest {LATEST_RUNS}, "
        "select them in History.",
    )
    if not rows and not chosen:
        st.info("You have no runs yet. Train something, or open the published study below.", icon=":material/info:")
        links.link("train", "Train a model", ":material/play_arrow:")


def _show_picked() -> None:
    if picked := st.session_state["compare-runs"]:
        st.query_params["runs"] = ",".join(picked)
    else:
        st.query_params.clear()


def browse() -> None:
    st.subheader("Saved comparisons and studies", anchor=False)
    every = studies.list_studies()
    if len(every) > SAVED_PER_PAGE:
        words = (st.text_input("Find by name or note", icon=":material/search:") or "").casefold().split()
        every = [one for one in every if all(word in f"{one.name} {one.note}".casefold() for word in words)]
        pages = math.ceil(len(every) / SAVED_PER_PAGE)
        page = st.number_input(f"Page, of {pages}", 1, pages, width=160) if pages > 1 else 1
        every = every[(page - 1) * SAVED_PER_PAGE : page * SAVED_PER_PAGE]
        if not every:
            st.caption("No saved comparison has those words.")
    for one in every:
        with st.container(border=True, horizontal=True, vertical_alignment="center"):
            links.link("compare", f"**{for_markdown(one.name)}**", ":material/compare_arrows:", study=one.id)
            st.caption(describe(one), text_alignment="right")


def is_published(study: SavedStudy) -> bool:
    return any(study.id == one.id for one in studies.published_studies())


def describe(study: SavedStudy) -> str:
    count = len(study.runs)
    if is_published(study):
        return f"Published · {count} results"
    kind = "Study" if study.plan else "Comparison"
    return f"{kind} · {units.counted(count, 'run')} · {names.local_time(study.created_at)}"


def save(run_ids: Sequence[str], baseline: str | None) -> None:
    """Draw the button that saves these runs as a comparison."""
    run_ids = sorted(run_ids, key=lambda run_id: run_id != baseline)  # a saved comparison's baseline is its first run
    with st.popover("Save", icon=":material/bookmark_add:", type="primary"), st.form("save-comparison", border=False):
        name = st.text_input("Name", max_chars=MAX_NAME_CHARS)
        note = st.text_area("Aim or note, for the report", max_chars=MAX_NOTE_CHARS)
        if st.form_submit_button("Save comparison", type="primary"):
            with errors.shown():
                links.go("compare", study=studies.save_comparison(name, run_ids, note=note).id)


def manage(study: SavedStudy) -> None:
    if is_published(study):
        return
    with st.popover("Rename", icon=":material/edit:"), st.form(f"rename-{study.id}", border=False):
        name = st.text_input("Name", study.name, max_chars=MAX_NAME_CHARS)
        note = st.text_area("Aim or note, for the report", study.note, max_chars=MAX_NOTE_CHARS)
        if st.form_submit_button("Save changes", type="primary"):
            with errors.shown():
                studies.annotate_study(study.id, name=name, note=note)
                st.rerun()
    with st.popover("Delete", icon=":material/delete:"):
        st.markdown(f"Delete **{for_markdown(study.name)}**? Its runs stay in History.")
        if st.button("Delete comparison", type="primary"):
            with errors.shown():
                studies.delete_study(study.id)
                links.go("compare")


def downloads(found: Findings, study: SavedStudy | None) -> None:
    """Draw the Download menu. Each file is made when it is asked for, from what the page shows."""
    button = partial(links.download, icon=None, width="stretch")
    with st.popover("Download", icon=":material/download:"):
        lang: Language = st.segmented_control(
            "Report language", list(_LANGUAGES), default="en", required=True, format_func=_LANGUAGES.__getitem__
        )
        stem = "informe" if lang == "es" else "report"
        button(f"{stem.capitalize()} (HTML)", lambda: studies.html(found, study, lang), f"{stem}.html")
        button(f"{stem.capitalize()} (Markdown, zip)", lambda: studies.markdown_zip(found, study, lang), f"{stem}.zip")
        no_epochs = not any(run.epochs for run in found.runs)
        button("Series (CSV)", lambda: tables.series_csv(found), "series.csv", disabled=not found.experiments)
        button("Epochs (CSV)", lambda: tables.epochs_csv(found), "epochs.csv", disabled=no_epochs)
        ended = [run.id for run in found.runs if not run.active and run.provenance != "published"]
        ids = [study.id] if study else ended
        button("Bundle for another machine", lambda: exchange.bundle_bytes(ids), "results.zip", disabled=not ended)
