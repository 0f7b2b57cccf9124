"""Every run: find, compare, rename, delete, export and import."""

from collections.abc import Callable

import streamlit as st

from mlhw import units
from mlhw.lab import exchange, runs
from mlhw.results import ACTIVE, RunRow
from ui.common import imports, links, run_actions
from ui.history import filters, following, table

MOST_COMPARED = 50
# The browser takes about a second to read in ten thousand rows, and again after each tick.
LATEST_LISTED = 1_000


def offer_downloads(chosen: Callable[[], list[RunRow]], *, none_ended: bool) -> None:
    def bundle() -> bytes:
        return exchange.bundle_bytes([row.id for row in chosen() if row.status not in ACTIVE])

    about = "A line for each ticked run, or for all that match."
    # With the mark by which Excel knows UTF-8.
    links.download("CSV", lambda: runs.runs_csv(chosen()).encode("utf-8-sig"), "mlhw-runs.csv", help=about)
    about = "The ticked runs, or all that match, to import on another machine."
    links.download("Bundle", bundle, "mlhw-runs.zip", disabled=none_ended, help=about)


st.title("History")
seen, kinds = following.look(), runs.stored_kinds()
n_stored = sum(kind.n_runs for kind in kinds)
listed: list[RunRow] = []

with st.container():
    if not n_stored:
        st.info("No runs yet. Each one that you launch or import is kept here.")
        links.link("train", "Launch the first one", ":material/play_arrow:")
    elif any(wanted := filters.ask(kinds)) and not (listed := filters.passing(wanted)):
        st.info(f"None of the {units.counted(n_stored, 'run')} matches. Clear the search or a filter.")
    else:
        n_passing = len(listed) if any(wanted) else n_stored
        toolbar = st.container(horizontal=True, vertical_alignment="center")
        listing = st.container()
        whole = n_passing <= LATEST_LISTED or st.toggle(
            f"List all {n_passing:,}, not only the latest {LATEST_LISTED:,}",
            help="Search, filters and downloads cover every run either way. Sorting covers those listed.",
            key="list-all",
        )
        limit = None if whole else LATEST_LISTED
        # With nothing to look for, the runs that are not listed are not read either.
        listed = listed[:limit] if any(wanted) else runs.list_runs(limit=limit)
        with listing:
            ticked = table.show(listed)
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
            all_in_view = bool(ticked) or whole
            none_ended = all_in_view and all(row.status in ACTIVE for row in ticked or listed)
            offer_downloads(lambda: ticked or filters.passing(wanted), none_ended=none_ended)
            count = units.counted(n_stored, "run")
            if n_passing < n_stored:
                count = f"{n_passing:,} of {count}"
            st.caption(f"{count}, {len(ticked):,} ticked." if ticked else f"{count}. Tick some to compare them.")

with st.expander("Import", icon=":material/upload:", key="import", on_change="rerun") as importing:
    imports.uploader("A bundle from another machine, or a training log", "history-import")
    if importing.open:  # for its code, the browser would load a highlighter of 1.5 MB before it drew the table
        imports.explain_own_runs()

following.follow(seen, listed, n_stored)
