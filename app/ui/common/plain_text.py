"""Show plain text and small tables. Nothing in them is read as Markdown."""

from collections.abc import Iterable, Mapping
from textwrap import wrap

import streamlit as st

from mlhw.safe_text import for_markdown


def plain(*sentences: object) -> str:
    """Strings or the analysis's phrases as one text, escaped for Markdown."""
    return for_markdown(" ".join(map(str, sentences)))


def paragraph(text: str) -> None:
    st.markdown(for_markdown(text))


def heading(text: object) -> None:
    st.markdown(f"**{plain(text)}**")


def caption(text: str) -> None:
    st.caption(for_markdown(text))


def bullets(lines: Iterable[str]) -> None:
    if listed := "\n".join(f"- {for_markdown(line)}" for line in lines):
        st.markdown(listed)


def table(rows: Iterable[Mapping[str, str]]) -> None:
    if cells := [{column: _cell(text) for column, text in row.items()} for row in rows]:
        st.table(cells, border="horizontal", hide_index=True)


def _cell(text: str) -> str:
    """A cell whose lines break only every few words, so that on a phone the table scrolls instead of growing tall."""
    return " ".join(
        for_markdown(line).replace(" ", "\N{NO-BREAK SPACE}")
        for line in wrap(text, 26, break_long_words=False, break_on_hyphens=False)
    )
