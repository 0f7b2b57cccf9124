"""Choosing what to compare, and taking it away: the picker, the saved comparisons, and the downloads."""

import math
from collections.abc import Sequence
from functools import partial

import streamlit as st

from mlhw import units
from mlhw.lab import exchange, runs, studies
from mlhw.lab.studies import Findings, Language
from mlhw.report import tables
from mlhw.results import Run, RunRow, SavedStudy
from mlhw.safe_text import for_markdown
from mlhw.workloads import titles
from ui.common import links, names

# Ten thousand options would take seconds to draw. History can search them all.
LATEST_RUNS = 300
SAVED_PER_PAGE = 12
# In a label that is not ASCII, Streamlit would look for an emoji, by a pattern that takes tenths of a second to build.
_LANGUAGES: dict[Language, str] = {"en": "English", "es": "Espa&ntilde;ol"}


def pick_runs(chosen: Sequence[Run]) -> None:
    """Draw the picker of runs, which keeps its choice in the page's address."""
    rows = runs.list_runs(limit=LATEST_RUNS)
    labels = _labels(rows)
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


def _labels(rows: Sequence[RunRow]) -> dict[str, str]:
    """Each run's line in the picker. Where there are several cards or machines, it names the run's."""
    cards = {row.id: titles.device_title(row.device, row.device_name) for row in rows if row.device != "cpu"}
    several_cards, several_machines = len({*cards.values()}) > 1, len({row.machine for row in rows} - {None}) > 1
    labels = {}
    for row in rows:
        card = cards.get(row.id, "") if several_cards else ""
        place = names.joined(" on ", "" if card in row.title else card, row.machine if several_machines else "")
        labels[row.id] = names.joined(" · ", row.title, place, names.local_time(row.created_at), row.id[:4])
    return labels


def _show_picked() -> None:
    if picked := st.session_state["compare-runs"]:
        st.query_params["runs"] = ",".join(picked)
    elif "edit" in st.query_params:
        st.query_params.pop("runs", None)
    else:
        st.query_params.clear()


def browse() -> None:
    st.subheader("Saved comparisons and studies", anchor=False)
    every = studies.list_studies()
    if len(every) > SAVED_PER_PAGE:
        search = st.text_input("Find by name or note", icon=":material/search:") or ""
        every = [one for one in every if runs.has_words(_words_of(one), search)]
        pages = math.ceil(len(every) / SAVED_PER_PAGE)
        page = st.selectbox(f"Page, of {pages}", range(1, pages + 1), width=160) if pages > 1 else 1
        every = every[(page - 1) * SAVED_PER_PAGE : page * SAVED_PER_PAGE]
        if not every:
            st.caption("No saved comparison has those words.")
    for one in every:
        with st.container(border=True, horizontal=True, vertical_alignment="center"):
            links.link("compare", f"**{for_markdown(one.name)}**", ":material/compare_arrows:", study=one.id)
            st.caption(describe(one), text_alignment="right")


def _words_of(study: SavedStudy) -> str:
    return names.joined(" ", study.name, study.plan.aim if study.plan else "", study.note)


def is_published(study: SavedStudy) -> bool:
    return any(study.id == one.id for one in studies.published_studies())


def describe(study: SavedStudy) -> str:
    count = len(study.runs)
    if is_published(study):
        return f"Published · {count} results"
    kind = f"Study of {units.counted(study.plan.repeats, 'repeat')}" if study.plan else "Comparison"
    gone = f"{len(study.deleted):,} deleted" if study.deleted else ""
    return names.joined(" · ", kind, units.counted(count, "run"), gone, names.local_time(study.created_at))


def downloads(found: Findings, study: SavedStudy | None, *, whole: bool) -> None:
    """Draw the Download menu. Each file is made when it is asked for, from what the page shows.

    `whole` says that the page shows the study's own runs, and no others.
    """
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
        ids = [study.id] if study and whole else ended
        button("Bundle for another machine", lambda: exchange.bundle_bytes(ids), "results.zip", disabled=not ended)
