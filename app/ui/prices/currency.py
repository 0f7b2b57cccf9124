"""The Prices page's choice of currency."""

import re

import streamlit as st

from mlhw import money
from mlhw.errors import InputError
from ui.common.fields import Rule
from ui.common.plain_text import caption
from ui.prices import saving

RATE_LABEL = "For one US dollar"
_COMMA_MAY_GROUP = re.compile(r"[1-9]\d{0,2},\d{3}")


def choose_currency(own: money.Currency) -> None:
    caption(
        "Every price, budget and report is in this currency. mlhw fetches no rate: give today's. A price that you "
        "typed in this currency keeps its amount when you change the rate."
    )
    with st.form("currency"):
        with st.grid(min_column_width=200):
            st.text_input("Currency", own.code, help="Its three letters, such as EUR or MXN.", key="currency-code")
            rate = "" if own.code == money.US_DOLLAR.code else f"{own.rate:.10g}"
            st.text_input(RATE_LABEL, rate, autocomplete="off", key="currency-rate")
        saving.show_outcome("currency")
        st.form_submit_button("Use this currency", on_click=saving.attempt, args=("currency", _save))
    if own.code != money.US_DOLLAR.code:
        caption(f"At your rate of {own.as_of}, 100 US dollars are {money.price(100)}.")


def _save() -> None:
    code, typed = st.session_state["currency-code"].strip().upper(), st.session_state["currency-rate"].strip()
    # A price has two decimals, so its 1,085 is a thousand. A rate has any number.
    if _COMMA_MAY_GROUP.fullmatch(typed):
        either = f"{typed.replace(',', '')} or {typed.replace(',', '.')}0"
        raise InputError(f"{RATE_LABEL} cannot be {typed!r}: the comma may mark thousands or decimals. Type {either}.")
    has_rate = typed and code != money.US_DOLLAR.code
    money.set_currency(code, saving.read(RATE_LABEL, typed, Rule(money.MIN_RATE, money.MAX_RATE)) if has_rate else None)
    saving.forget_edits()
