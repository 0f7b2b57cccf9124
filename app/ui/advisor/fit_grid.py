"""A grid of ways to do a job against cards. Each cell says whether it fits by a mark as well as by a colour."""

import re
from collections.abc import Iterable, Mapping

import streamlit as st

from mlhw.safe_text import for_markdown

_SPACE = "\N{NO-BREAK SPACE}"
_MARKS = {"yes": ":green[:material/check_circle:]", "tight": ":orange[:material/warning:]"}


def show(rows: Iterable[Mapping[str, str]], fits: Iterable[Mapping[str, str]]) -> None:
    """`fits` has, for each row, the fit of those of its columns that have one."""
    cells = [
        {column: _cell(text, fit.get(column)) for column, text in row.items()}
        for row, fit in zip(rows, fits, strict=True)
    ]
    if cells:
        st.table(cells, border="horizontal", hide_index=True)


def _cell(text: str, fit: str | None) -> str:
    """The text with its first figure in bold. No line breaks between a figure and its unit."""
    first, *rest = (re.sub(r"(?<=\d) ", _SPACE, for_markdown(part)) for part in text.split(", "))
    if fit == "no":
        first = f":gray[:material/close:{_SPACE}{first}]"
    elif fit:
        first = f"{_MARKS[fit]}{_SPACE}**{first}**"
    return ", ".join([first, *rest])
