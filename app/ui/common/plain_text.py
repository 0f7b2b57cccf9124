"""Plain text and small tables on the advisor's pages. Nothing in them is read as Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from textwrap import wrap

import streamlit as st

from mlhw.safe_text import for_markdown


def say(text: str) -> None:
    st.markdown(for_markdown(text))


def caption(text: str) -> None:
    st.caption(for_markdown(text))


def bullets(lines: Iterable[str]) -> None:
    if listed := "\n".join(f"- {for_markdown(line)}" for line in lines):
        st.markdown(listed)


def table(rows: Sequence[Mapping[str, str]]) -> None:
    if rows:
        columns = {name: [_cell(row[name]) for row in rows] for name in rows[0]}
        st.table(columns, border="horizontal", hide_index=True)


def _cell(text: str) -> str:
    """Lines may break only every few words, so that on a phone the table scrolls instead of growing tall."""
    return " ".join(
        for_markdown(line).replace(" ", "\N{NO-BREAK SPACE}")
        for line in wrap(text, 26, break_long_words=False, break_on_hyphens=False)
    )


def dark() -> bool:
    return st.context.theme.type == "dark"
