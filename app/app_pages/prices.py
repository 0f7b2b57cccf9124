"""The prices behind the advice: dated, sourced, and yours to change."""

import streamlit as st

from mlhw.advisor import prices
from ui.common import errors, links
from ui.common.plain_text import caption
from ui.prices import editors

st.title("Prices")
st.markdown(
    "**The advice is only as good as these prices.** Card prices are launch prices, which shops may not match, and "
    "rentals change weekly. Type what you would really pay: it is saved at once, and the advisor uses it."
)
links.link("advisor", "Back to the advisor", ":material/lightbulb:", **st.session_state.get("advisor-query", {}))

now = None
with errors.shown():
    now = prices.load_prices()

editors.show_outcome()
if now:
    cards, rentals, running, parts = st.tabs(["Cards", "Rentals", "Electricity", "Parts"])
    with cards:
        editors.cards(now)
    with rentals:
        editors.rentals(now)
    with running:
        editors.running(now)
    with parts:
        editors.parts(now)

if prices.edits_path().exists():
    caption("Your edits are in prices.json, in mlhw's home folder. The command line uses them too.")
    with st.popover("Return to the shipped prices"):
        caption("Your edits are set aside as prices.json.old.")
        st.button("Set my edits aside", on_click=editors.reset)
