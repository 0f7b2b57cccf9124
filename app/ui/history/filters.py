"""History's search and filters, which live in the page's address."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import PurePath
from typing import NamedTuple, get_args

import streamlit as st

from mlhw.lab import runs
from mlhw.results import RunRow, Status
from mlhw.workloads import titles

_CARD = "card:"
_JOBS = ("train", "probe")  # a benchmark's model and dataset are only the spec's defaults


class Wanted(NamedTuple):
    """The search and the filters. An empty one lets every run pass."""

    search: str
    statuses: list[str]
    models: list[str]
    datasets: list[str]
    devices: list[str]


def ask(kinds: Sequence[runs.RunKind]) -> Wanted:
    """Draw the search and the filters."""
    jobs = [kind for kind in kinds if kind.task in _JOBS]
    with st.grid(5, min_column_width=150):
        search = st.text_input(
            "Search", type="search", live=True, placeholder="Name, note or machine", key="q", bind="query-params"
        )
        return Wanted(
            search,
            _choose("status", get_args(Status), str.capitalize),
            _choose("model", (kind.model for kind in jobs), titles.model_title),
            _choose("dataset", (kind.dataset for kind in jobs), titles.dataset_title),
            _choose("device", _devices(kinds), _device_title),
        )


def passing(wanted: Wanted) -> list[RunRow]:
    """Every stored run that passes, newest first."""
    kept = runs.list_runs()
    if wanted.statuses:
        kept = [row for row in kept if row.status in wanted.statuses]
    if wanted.models:
        kept = [row for row in kept if row.task in _JOBS and row.model in wanted.models]
    if wanted.datasets:
        kept = [row for row in kept if row.task in _JOBS and row.dataset in wanted.datasets]
    if wanted.devices:
        kept = [row for row in kept if row.device in wanted.devices or _card(row) in wanted.devices]
    return runs.matching(kept, wanted.search)


def _choose(field: str, values: Iterable[str], title_of: Callable[[str], str]) -> list[str]:
    """Draw one filter. What is chosen stays on offer when its last run goes, or the filter would vanish."""
    key = f"by_{field}"
    labels = _told_apart([*values, *st.session_state.get(key, [])], title_of)
    return st.multiselect(
        field.capitalize(),
        sorted(labels, key=lambda value: labels[value].casefold()),
        format_func=partial(_label, labels),
        placeholder="Any",
        key=key,
        bind="query-params",
    )


def _label(labels: dict[str, str], value: str) -> str:
    return labels.get(value, value)


def _told_apart(oldest_first: Iterable[str], title_of: Callable[[str], str]) -> dict[str, str]:
    """A different label for each value. A link holds the label, so the oldest of one title keeps it plain."""
    labels: dict[str, str] = {}
    taken: set[str] = set()
    for value in dict.fromkeys(oldest_first):
        title = title_of(value)
        choices = (title, f"{title} ({PurePath(value).parent.name or value})", value)
        labels[value] = next((label for label in choices if label not in taken), value)
        taken.add(labels[value])
    return labels


def _devices(kinds: Sequence[runs.RunKind]) -> list[str]:
    """Each device's id, and each model of card, since "GPU 0" may be another card on every machine."""
    return [*{kind.device for kind in kinds}, *{card for kind in kinds if (card := _card(kind))}]


def _card(row: RunRow | runs.RunKind) -> str | None:
    named = row.device.startswith("cuda") and row.device_name not in (None, "GPU", titles.UNKNOWN_DEVICE)
    return _CARD + titles.card_title(row.device_name or "") if named else None


def _device_title(value: str) -> str:
    return value.removeprefix(_CARD) if value.startswith(_CARD) else titles.device_title(value)
