"""The list of runs, and its filters. It stays quick with tens of thousands, so it works a column at a time."""

from collections.abc import Sequence
from typing import get_args

import pandas as pd
import streamlit as st

from mlhw.results import RunRow, Status
from mlhw.workloads import titles
from ui.common import badges, links, names

_STATUSES = {status: status.capitalize() for status in get_args(Status)}
_SEARCHED = ("id", "title", "note", "model", "dataset", "device", "device_name", "machine")
ROW_PX = 35


def filtered(rows: Sequence[RunRow]) -> list[RunRow]:
    """Draw the filters, which live in the page's address, and return the runs that pass them."""
    facets = {
        "status": str.capitalize,
        "model": titles.model_title,
        "dataset": titles.dataset_title,
        "device": names.device,
    }
    with st.grid(5, min_column_width=150):
        search = st.text_input(
            "Search", type="search", live=True, placeholder="Name, note or machine", key="q", bind="query-params"
        )
        wanted = {
            field: st.multiselect(
                field.capitalize(),
                sorted({getattr(row, field) for row in _having(field, rows)}),
                format_func=shown,
                placeholder="Any",
                key=f"by_{field}",
                bind="query-params",
            )
            for field, shown in facets.items()
        }
    kept = list(rows)
    for field, values in wanted.items():
        if values:
            kept = [row for row in _having(field, kept) if getattr(row, field) in values]
    if words := search.casefold().split():
        texts = (" ".join(getattr(row, field) or "" for field in _SEARCHED).casefold() for row in kept)
        kept = [row for row, text in zip(kept, texts, strict=True) if all(word in text for word in words)]
    return kept


def _having(field: str, rows: Sequence[RunRow]) -> Sequence[RunRow]:
    """The rows in which a field means something. A benchmark's model and dataset are only the spec's defaults."""
    return [row for row in rows if row.task in ("train", "probe")] if field in ("model", "dataset") else rows


def show(rows: Sequence[RunRow]) -> list[RunRow]:
    """Draw the table, and return the ticked runs."""
    ids = [row.id for row in rows]
    columns = st.column_config
    seconds = "%.3g s"
    devices = {pair: names.device(*pair) for pair in {(row.device, row.device_name) for row in rows}}
    table = pd.DataFrame(
        {
            "Open": "Open",
            "Run": [row.title for row in rows],
            "Status": [[_STATUSES[row.status]] for row in rows],
            "Device": [devices[row.device, row.device_name] for row in rows],
            "Epochs": pd.array([row.epochs_done or None for row in rows], "Int64"),
            "Steady epoch": pd.array([row.steady_epoch_s for row in rows], "Float64"),
            "Best accuracy": 100 * pd.array([row.best_accuracy for row in rows], "Float64"),
            "Whole run": pd.array([row.wall_s for row in rows], "Float64"),
            "Launched": pd.to_datetime([row.created_at for row in rows], utc=True),
            "Machine": [row.machine for row in rows],
            "Figures": [row.provenance.capitalize() for row in rows],
            "Note": [row.note for row in rows],
        }
    )
    uniform = {"Figures": all(row.provenance == "measured" for row in rows), "Note": not any(row.note for row in rows)}
    event = st.dataframe(
        table.drop(columns=[column for column, same in uniform.items() if same]),
        column_config={
            "Open": columns.ButtonColumn("", type="tertiary", width=60, key="open-run", on_click=_open, args=(ids,)),
            "Status": columns.MultiselectColumn(
                options=list(_STATUSES.values()), color=[badges.STATUS[status].colour for status in _STATUSES]
            ),
            "Steady epoch": columns.NumberColumn(format=seconds, help="The median epoch after the first."),
            "Best accuracy": columns.NumberColumn(format="%.1f%%"),
            "Whole run": columns.NumberColumn(format=seconds, help="With start-up and evaluation."),
            "Launched": columns.DatetimeColumn(format="D MMM YYYY, HH:mm", timezone=names.time_zone().key),
        },
        hide_index=True,
        placeholder="–",
        row_height=ROW_PX,
        height=ROW_PX * (min(len(rows), 15) + 1) + 3,
        on_select="rerun",
        lazy=False,
        # Ticks are kept by position, so a different list must start without any.
        key=f"runs-{hash(tuple(ids))}",
        alt="Runs, newest first. Tick some to compare, export or delete them.",
    )
    return [rows[position] for position in event.selection.rows]


def _open(ids: Sequence[str]) -> None:
    links.go("run", id=ids[st.session_state["open-run"].row])
