"""Links to other pages and to files. What a page shows is in its address, so a link survives a reload."""

from collections.abc import Callable
from typing import Any, Literal, NoReturn
from urllib.parse import urlencode

import streamlit as st

PageName = Literal[
    "train", "run", "history", "compare", "studies", "benchmarks",
    "advisor", "guide", "prices", "accuracy", "data", "machines",
]  # fmt: skip
_MIME_TYPES = {"html": "text/html", "zip": "application/zip", "csv": "text/csv"}


def go(page: PageName, **query: str) -> NoReturn:
    """Leave for a page now: `go("run", id=run.id)`."""
    st.switch_page(f"app_pages/{page}.py", query_params=query)


def link(page: PageName, label: str, icon: str | None = None, **query: str) -> None:
    """Draw a link that opens in this tab. The label is Markdown: escape users' text."""
    st.page_link(f"app_pages/{page}.py", label=label, icon=icon, query_params=query)


def download(label: str, content: str | Callable[[], str | bytes], file_name: str, **options: Any) -> None:
    """Draw a download button that does not rerun the page. A function makes the content only when it is asked for."""
    options.setdefault("icon", ":material/download:")
    mime = _MIME_TYPES.get(file_name.rpartition(".")[2])
    st.download_button(label, content, file_name, mime, on_click="ignore", **options)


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
