"""Show a failure as its message, never as a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st

from mlhw.errors import DownloadError, MlhwError
from mlhw.results import Run
from mlhw.safe_text import for_terminal, message_for_markdown
from ui.common import links


def show(error: Exception | str) -> None:
    """Show an error's message as plain text, since it may quote users' names and paths."""
    st.error(message_for_markdown(str(error)), icon=":material/error:")
    if isinstance(error, DownloadError):
        links.link("data", "Add a copy on the Data page", ":material/database:", dataset=error.dataset)


def show_failure(run: Run, lead: str = "") -> None:
    """Show why a run failed. A script's own last lines follow the message's first, and keep their layout."""
    error = run.error or "no cause was recorded."
    message, _, last_lines = error.partition("\n") if run.spec.script else (error, "", "")
    show(lead + message)
    if last_lines:
        st.code(for_terminal(last_lines), None)


@contextmanager
def shown() -> Iterator[None]:
    """Show an `MlhwError` in place, and go on after the block.

    `main.py` has one round every page. Fragments, dialogs and callbacks run outside it and need their own.
    """
    try:
        yield
    except MlhwError as error:
        show(error)
