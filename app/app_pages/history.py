"""Every run: find, compare, rename, delete, export and import."""

import streamlit as st

from mlhw import units
from mlhw.lab import exchange, runs
from mlhw.results import ACTIVE, RunRow
from ui.common import imports, links, run_actions
from ui.history import filters, following, table

MOST_COMPARED = 50
# The browser takes about a second to read in ten thousand rows, and again after each tick.
LATEST_LISTED = 1_000

st.title("History")
rows = runs.list_runs()
listed: list[RunRow] = []

with st.container():
    if not rows:
        st.info("No runs yet. Each one that you launch or import is kept here.")
        links.link("train", "Launch the first one", ":material/play_arrow:")
    elif not (shown := filters.filtered(rows)):
        st.info(f"None of the {units.counted(len(rows), 'run')} matches. Clear the search or a filter.")
    else:
        toolbar = st.container(horizontal=True, vertical_alignment="center")
        listing = st.container()
        whole = len(shown) <= LATEST_LISTED or st.toggle(
            f"List all {len(shown):,}, not only the latest {LATEST_LISTED:,}",
            help="Search, filters and downloads cover every run either way. Sorting covers those listed.",
            key="list-all",
        )
        listed = shown if whole else shown[:LATEST_LISTED]
        with listing:
            ticked = table.show(listed)
        exported = ticked or shown
        ended = [row.id for row in exported if row.status not in ACTIVE]
        with toolbar:
            # Oldest first: among equals, the first is the baseline.
            ids = ",".join(row.id for row in sorted(ticked, key=lambda row: row.created_at))
            too_many = len(ticked) > MOST_COMPARED
            if st.button(
                "Compare",
                type="primary",
                icon=":material/compare_arrows:",
                disabled=not ticked or too_many,
                help=f"Up to {MOST_COMPARED} runs at once." if too_many else None,
            ):
                links.go("compare", runs=ids)
            run_actions.rename(ticked[0].id if len(ticked) == 1 else None)
            run_actions.delete({row.id: row.title for row in ticked})
            about = "A line for each ticked run, or for all that match."
            # With the mark by which Excel knows UTF-8.
            links.download("CSV", lambda: runs.runs_csv(exported).encode("utf-8-sig"), "mlhw-runs.csv", help=about)
            about = "The ticked runs, or all that match, to import on another machine."
            links.download(
                "Bundle", lambda: exchange.bundle_bytes(ended), "mlhw-runs.zip", disabled=not ended, help=about
            )
            count = units.counted(len(rows), "run")
            if len(shown) < len(rows):
                count = f"{len(shown):,} of {count}"
            st.caption(f"{count}, {len(ticked):,} ticked." if ticked else f"{count}. Tick some to compare them.")

with st.expander("Import", icon=":material/upload:", key="import"):
    imports.uploader("A bundle from another machine, or a training log", "history-import")
    imports.explain_own_runs()

following.follow(rows, listed)
