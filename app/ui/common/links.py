"""Links from one page to another. What a page shows is in its address, so a link survives a reload."""

from typing import Literal, NoReturn
from urllib.parse import urlencode

import streamlit as st

PageName = Literal[
    "train", "run", "history", "compare", "studies", "benchmarks",
    "advisor", "guide", "prices", "accuracy", "data", "machines",
]  # fmt: skip


def go(page: PageName, **query: str) -> NoReturn:
    """Leave for a page now: `go("run", id=run.id)`."""
    st.switch_page(f"app_pages/{page}.py", query_params=query)


def link(page: PageName, label: str, icon: str | None = None, **query: str) -> None:
    """Draw a link that opens in this tab. The label is Markdown: escape users' text."""
    st.page_link(f"app_pages/{page}.py", label=label, icon=icon, query_params=query)


def url(page: PageName, **query: str) -> str:
    """A relative address, for a table's link column."""
    return f"./{page}?{urlencode(query, safe=',')}" if query else f"./{page}"


def keep_in_address(name: str, value: str | None) -> None:
    """Set a parameter of this page's address, or remove it if the value is empty."""
    if not value:
        st.query_params.pop(name, None)
    elif st.query_params.get(name) != value:
        st.query_params[name] = value


def listed_in_address(name: str) -> list[str]:
    """The comma-separated values of a parameter of this page's address, each once."""
    return [value for value in dict.fromkeys(st.query_params.get(name, "").split(",")) if value]
