"""The prices behind the advice: dated, sourced, and yours to change."""

import streamlit as st

from mlhw import money
from mlhw.lab import estimates
from ui.common import errors, links
from ui.common.plain_text import caption
from ui.prices import currency, editors, free, saving

st.title("Prices")
st.markdown(
    "**The advice is only as good as these prices.** Card prices are launch prices, which shops may not match, and "
    "rentals change weekly. Type what you would really pay: it is saved at once, and the advisor uses it."
)
links.link("advisor", "Back to the advisor", ":material/lightbulb:", **st.session_state.get("advisor-query", {}))

prices = None
with errors.shown():
    prices = estimates.load_prices()

saving.show_outcome("reset", may_be_out_of_view=True)
if prices:
    cards, rentals, no_cost, running, parts, own = st.tabs(
        ["Cards", "Rentals", "Free", "Electricity", "Parts", "Currency"]
    )
    with cards:
        editors.cards(prices)
    with rentals:
        editors.rentals(prices)
    with no_cost:
        free.free_gpus(prices)
    with running:
        editors.running(prices)
    with parts:
        editors.parts(prices)
    with own:
        currency.choose_currency(money.currency())
else:  # the fault may be the currency's
    currency.choose_currency(money.US_DOLLAR)

if estimates.edits_path().exists():
    caption("Your edits are in prices.json, in mlhw's home folder. The command line uses them too.")
    with st.popover("Return to the shipped prices"):
        caption("Your edits are set aside as prices.json.old, beside any that were set aside before.")
        st.button("Set my edits aside", on_click=saving.attempt, args=("reset", editors.reset))
