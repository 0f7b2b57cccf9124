"""The list of runs. It stays quick with tens of thousands, so it works a column at a time."""

from collections.abc import Sequence
from typing import Any, get_args

import pandas as pd
import streamlit as st

from mlhw.lab import runs
from mlhw.results import RunRow, Status
from mlhw.spec import SCRIPT_DATA
from ui.common import badges, links, names

_STATUSES = {status: status.capitalize() for status in get_args(Status)}
ROW_PX = 35


def show(rows: Sequence[RunRow]) -> list[RunRow]:
    """Draw the table, and return the ticked runs."""
    ids = [row.id for row in rows]
    # A column has one unit, so that it sorts by number.
    epoch_unit = "ms" if all((row.steady_epoch_s or 0) < 1 for row in rows) else "s"
    table = _table(rows, epoch_unit)
    remembered = st.session_state.get("ticked-runs", set())
    key = f"runs-{hash(tuple(ids))}"
    _send_ticks_again(key, hash(tuple(rows)))
    event = st.dataframe(
        table.drop(columns=_columns_with_nothing_to_say(table, rows)),
        column_config=_formats(rows, epoch_unit),
        hide_index=True,
        placeholder="–",
        row_height=ROW_PX,
        height=ROW_PX * (min(len(rows), 15) + 1) + 3,
        on_select="rerun",
        lazy=False,
        # The table holds ticks by position, so a different list is a new table, ticked afresh by the runs' ids.
        selection_default={"selection": {"rows": [at for at, run_id in enumerate(ids) if run_id in remembered]}},
        key=key,
        alt="Runs, newest first. Tick some to compare, export or delete them.",
    )
    ticked = [rows[position] for position in event.selection.rows]
    st.session_state["ticked-runs"] = remembered.difference(ids) | {row.id for row in ticked}
    return ticked


def _table(rows: Sequence[RunRow], epoch_unit: str) -> pd.DataFrame:
    captions = runs.captions(rows)
    per_s = 1000 if epoch_unit == "ms" else 1
    return pd.DataFrame(
        {
            "Open": "Open",
            "Run": [row.title for row in rows],
            "Job": [shown.job for shown in captions],
            "Status": [[_STATUSES[row.status]] for row in rows],
            "Device": [shown.device for shown in captions],
            "Epochs": pd.array([row.epochs_done or None for row in rows], "Int64"),
            "Step": 1000 * pd.array([shown.step_s for shown in captions], "Float64"),
            "Steady epoch": per_s * pd.array([row.steady_epoch_s for row in rows], "Float64"),
            "Best accuracy": 100 * pd.array([row.best_accuracy for row in rows], "Float64"),
            "Guessing": 100 * pd.array([shown.baseline_accuracy for shown in captions], "Float64"),
            "Best R²": pd.array([shown.best_r2 for shown in captions], "Float64"),
            "Wall time": pd.array([row.wall_s for row in rows], "Float64"),
            "Created": pd.to_datetime([row.created_at for row in rows], utc=True),
            "Machine": [row.machine for row in rows],
            "Figures": [row.provenance.capitalize() for row in rows],
            "Study": [shown.study for shown in captions],
            "Note": [row.note for row in rows],
        }
    )


def _columns_with_nothing_to_say(table: pd.DataFrame, rows: Sequence[RunRow]) -> list[str]:
    unsaid = [column for column in ("Job", "Study", "Note") if not any(table[column])]
    unsaid += [column for column in ("Step", "Guessing", "Best R²") if table[column].isna().all()]
    if "Best R²" not in unsaid and table["Best accuracy"].isna().all():
        unsaid.append("Best accuracy")
    if all(row.dataset == SCRIPT_DATA for row in rows):
        unsaid += [column for column in ("Epochs", "Steady epoch", "Best accuracy") if table[column].isna().all()]
    if all(row.provenance == "measured" for row in rows):
        unsaid.append("Figures")
    return unsaid


def _formats(rows: Sequence[RunRow], epoch_unit: str) -> dict[str, Any]:
    columns, ids = st.column_config, [row.id for row in rows]
    return {
        "Open": columns.ButtonColumn("", type="tertiary", width=60, key="open-run", on_click=_open, args=(ids,)),
        # Sized by its content, a column that is mostly empty would cut off a script's arguments.
        "Job": columns.TextColumn(width="medium" if any(row.dataset == SCRIPT_DATA for row in rows) else None),
        "Status": columns.MultiselectColumn(
            options=list(_STATUSES.values()), color=[badges.STATUS[status].colour for status in _STATUSES]
        ),
        "Step": columns.NumberColumn(format="%.4g ms", help="The mean step of a script of your own."),
        "Steady epoch": columns.NumberColumn(format=f"%.3g {epoch_unit}", help="The median epoch after the first."),
        "Best accuracy": columns.NumberColumn(format="%.1f%%"),
        "Guessing": columns.NumberColumn(format="%.1f%%", help="The accuracy of always naming the commonest class."),
        "Best R²": columns.NumberColumn(format="%.3f", help="Of a regression. Always guessing the mean gives 0."),
        "Wall time": columns.NumberColumn(format="%.3g s", help="With start-up and evaluation."),
        "Created": columns.DatetimeColumn(format="D MMM YYYY, HH:mm", timezone=names.time_zone().key),
    }


def _send_ticks_again(key: str, content: int) -> None:
    """When a sorted table's figures change, its rows move but its ticks do not, unless they are set again."""
    if st.session_state.get("runs-content") != content and key in st.session_state:
        ticked = list(st.session_state[key]["selection"]["rows"])
        if ticked:
            st.session_state[key] = {"selection": {"rows": ticked}}
    st.session_state["runs-content"] = content


def _open(ids: Sequence[str]) -> None:
    links.go("run", id=ids[st.session_state["open-run"].row])
