"""Save what is typed on the Prices page, and say beside it what came of that."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
import streamlit as st

from mlhw import money
from mlhw.errors import InputError, MlhwError
from mlhw.safe_text import message_for_markdown
from ui.common import errors
from ui.common.fields import Rule

Changes = dict[int, dict[str, float | None]]
SAVED = "Saved."


def attempt(place: str, save: Callable[[], str | None]) -> None:
    """A widget's callback. `save` may return what to say in place of "Saved.", which `show_outcome(place)` shows."""
    try:
        st.session_state[f"prices-outcome-{place}"] = save() or SAVED
    except MlhwError as error:
        st.session_state[f"prices-outcome-{place}"] = error


def show_outcome(place: str, *, may_be_out_of_view: bool = False) -> None:
    """Say whether the last edit here was saved. The container is always there, so that what follows keeps its state."""
    outcome = st.session_state.pop(f"prices-outcome-{place}", None)
    with st.container():
        if isinstance(outcome, MlhwError):
            errors.show(outcome)
            if may_be_out_of_view:
                st.toast(message_for_markdown(str(outcome)), icon=":material/error:", duration="long")
        elif outcome:
            st.toast(message_for_markdown(outcome), icon=":material/check:")


def read(label: str, text: str, rule: Rule) -> float:
    number = rule.read(text.strip())
    if number is None:
        raise InputError(rule.fault(label, text.strip()))
    return number


def read_price(label: str, text: str, most_usd: float, *, may_be_free: bool = False) -> float:
    """The US dollars that a price typed in the user's currency comes to."""
    own = money.currency()
    rule = Rule(0, math.floor(own.from_usd(most_usd)) or own.from_usd(most_usd), above=not may_be_free, unit=own.symbol)
    return own.to_usd(read(label, text, rule))


def key_for(name: str) -> str:
    """A widget's key, until `forget_edits` is called."""
    return f"prices-{name}-{st.session_state.get('prices-round', 0)}"


def forget_edits() -> None:
    """Draw new editors. The old ones keep their edits by row number, and would put them back."""
    st.session_state["prices-round"] = st.session_state.get("prices-round", 0) + 1


def price_table(
    name: str, rows: list[dict[str, Any]], editable: Mapping[str, float], save: Callable[[Changes], None]
) -> None:
    """A table whose floats are US dollars, which are shown and typed in the user's currency.

    `editable` has the highest price of each column that is saved as it is typed. The cells are text: a number cell
    drops a "$", a comma or a decimal too many, and does not tell the server.
    """
    key = key_for(name)

    def save_changed() -> None:
        changes: Changes = {}
        problems = []
        for row, cells in st.session_state[key]["edited_rows"].items():
            stored = rows[int(row)]
            for column, text in cells.items():
                label = f"{column} for {next(iter(stored.values()))}"
                try:
                    usd = read_price(label, text, editable[column]) if (text or "").strip() else None
                except InputError as error:
                    problems.append(str(error))
                    continue
                # The editor reports all its edits each time. Saving only the new ones keeps the dates of the others.
                if _cell(usd) != _cell(stored[column]):
                    changes.setdefault(int(row), {})[column] = usd
        if changes:
            save(changes)
        if problems:
            raise InputError(f"Not saved: {' '.join(problems)}")

    shown = [{column: _cell(cell) for column, cell in row.items()} for row in rows]
    show_outcome(name, may_be_out_of_view=True)
    st.data_editor(
        pd.DataFrame(shown, dtype="string"),
        hide_index=True,
        height=480,
        column_config={column: st.column_config.TextColumn(alignment="right") for column in editable},
        disabled=[column for column in rows[0] if column not in editable],
        placeholder="–",
        key=key,
        on_change=attempt,
        args=(name, save_changed),
    )


def written(usd: float) -> str:
    """A price with the digits that may be edited and saved again: $2,499, $0.50, $0.125."""
    own = money.currency()
    amount = own.from_usd(usd)
    amount = round(amount, 2) if amount >= 10 else float(f"{amount:.4g}")
    if amount.is_integer():
        return f"{own.prefix}{amount:,.0f}"
    return f"{own.prefix}{amount:,.2f}" if round(amount, 2) == amount else f"{own.prefix}{amount:.4g}"


def _cell(value: object) -> object:
    return written(value) if isinstance(value, float) else value
