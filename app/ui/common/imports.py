"""Bring in runs from elsewhere: bundles, and tables of epochs from the user's own script."""

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from mlhw import units
from mlhw.errors import MlhwError
from mlhw.lab import exchange, studies
from mlhw.safe_text import for_markdown
from ui.common import errors, links
from ui.common.plain_text import caption

MOST_LINKED = 50


def uploader(label: str, key: str) -> None:
    """Draw an uploader that imports at once. A callback would lose the upload if a redraw cut it short."""
    turn = st.session_state.get(f"{key}-turn", 0)
    uploads = st.file_uploader(
        label,
        ["zip", "csv", "tsv", "xlsx", "parquet"],
        accept_multiple_files=True,
        key=f"{key}-{turn}",
        help="Runs that are here already are skipped, so importing twice adds nothing.",
    )
    if uploads:
        st.session_state[f"{key}-outcomes"] = [(upload.name, _import(upload)) for upload in uploads]
        st.session_state[f"{key}-turn"] = turn + 1  # a new, empty uploader
        st.rerun()  # so that the page above shows the new runs
    for file_name, outcome in st.session_state.get(f"{key}-outcomes", []):
        if isinstance(outcome, str):
            errors.show(outcome)
        else:
            _report(file_name, outcome)


def explain_own_runs() -> None:
    st.caption("A table from your own script has a line for each epoch, and some of these columns:")
    st.code(exchange.EXAMPLE_CSV, None, wrap_lines=True)
    st.caption("Or let your own loop write to this History:")
    st.code(exchange.RECORDER_SNIPPET)


def _import(upload: UploadedFile) -> exchange.Imported | str:
    """What was imported, or why nothing was."""
    try:
        return exchange.import_file(upload.getvalue(), name=upload.name)
    except MlhwError as error:
        return str(error)


def _report(file_name: str, outcome: exchange.Imported) -> None:
    skipped = f"; {len(outcome.skipped):,} already here" if outcome.skipped else ""
    st.success(f"{for_markdown(file_name)}: imported {units.counted(len(outcome.imported), 'run')}{skipped}.")
    for note in outcome.notes:
        caption(note)
    for study in studies.list_studies():
        if study.id in outcome.studies:
            links.link("compare", f"Open {for_markdown(study.name)}", ":material/compare_arrows:", study=study.id)
    if not outcome.studies and 0 < len(outcome.imported) <= MOST_LINKED:
        links.link("compare", "Open in Compare", ":material/compare_arrows:", runs=",".join(outcome.imported))
