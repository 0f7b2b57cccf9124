"""The editors of the Prices page. Each edit is saved as it is made."""

from functools import partial

import streamlit as st

from mlhw import money
from mlhw.errors import InputError
from mlhw.lab import estimates
from mlhw.lab.estimates import Prices, Rental, guide
from ui.common.fields import Rule
from ui.common.plain_text import caption
from ui.prices import saving
from ui.prices.saving import Changes

MOST_USD = 10_000_000
MOST_USD_AN_HOUR = 999  # below a thousand, so that $2.499 can mean only one thing
YOURS, GUIDES, ON_DEMAND, SPOT = "Your price", "The guide's price", "On demand", "Spot"
_MARKET_ORDER = ("new", "used")


def cards(prices: Prices) -> None:
    caption(
        "Only a card that is still made can be recommended at its launch price. Give a second-hand card a price, and "
        "it competes too. Empty the cell to undo an edit."
    )
    listed = [gpu for gpu in estimates.gpus() if gpu.buyable and gpu.supported]
    listed.sort(key=lambda gpu: (_MARKET_ORDER.index(gpu.market), not gpu.name.startswith("GeForce"), gpu.title))
    rows = []
    for gpu in listed:
        mine = prices.edits.cards.get(gpu.name)
        rows.append(
            {
                "Card": gpu.title,
                YOURS: mine.usd if mine else None,
                "Launch price": gpu.launch_price_usd,
                "Launched": _dated(str(gpu.launch_year)),
                "Memory": f"{gpu.vram_gb:g} GB",
                "Market": estimates.MARKET_TEXT[gpu.market],
                "Launch price from": gpu.price_source,
                "Edited on": _dated(mine.as_of) if mine else None,
            }
        )

    def save(changes: Changes) -> None:
        estimates.set_card_prices({listed[row].name: cells[YOURS] for row, cells in changes.items()})

    saving.price_table("cards", rows, {YOURS: MOST_USD}, save)


def rentals(prices: Prices) -> None:
    caption(
        "Prices are for one GPU for an hour. Spot machines can be taken back, and a marketplace price is one host's "
        "ask, so the advisor counts those only when asked to. Empty a price to withdraw the offer. "
        "A least number of GPUs is assumed from the instance's name."
    )
    titles = {gpu.name: gpu.title for gpu in estimates.gpus()}
    listed = sorted(prices.rentals, key=lambda rental: (titles[rental.gpu], rental.provider, rental.instance))
    rows = [
        {
            "GPU": titles[rental.gpu],
            "Provider": f"{rental.provider} {rental.instance}".strip(),
            ON_DEMAND: rental.usd_per_hour,
            SPOT: rental.spot_usd_per_hour,
            "Terms": _terms(rental),
            "As of": _dated(rental.as_of),
            "Source": rental.source,
        }
        for rental in listed
    ]

    def save(changes: Changes) -> None:
        fields = {ON_DEMAND: "usd_per_hour", SPOT: "spot_usd_per_hour"}
        edited = ((listed[row], {fields[name]: usd for name, usd in cells.items()}) for row, cells in changes.items())
        estimates.set_rentals([rental.but(**changed) for rental, changed in edited])

    saving.price_table("rentals", rows, dict.fromkeys((ON_DEMAND, SPOT), MOST_USD_AN_HOUR), save)
    _rental_form()


def _rental_form() -> None:
    with st.form("new-rental"):
        st.markdown("**Add a rental**")
        with st.grid(min_column_width=160):
            st.text_input("Provider", key="rental-provider")
            supported = sorted(gpu.title for gpu in estimates.gpus() if gpu.supported)
            st.selectbox("GPU", supported, index=None, key="rental-gpu")
            st.text_input(_rate_label(), key="rental-usd", autocomplete="off")
        saving.show_outcome("new-rental")  # where the button was when it was clicked, so it is in view
        with st.container(horizontal=True):
            st.form_submit_button("Add", on_click=saving.attempt, args=("new-rental", _add_rental))
            if listed := st.session_state.get("rental-listed"):
                replace = partial(_add_rental, replacing=listed)
                st.form_submit_button("Replace its price", on_click=saving.attempt, args=("new-rental", replace))


def _add_rental(replacing: Rental | None = None) -> str | None:
    """Add the form's rental. One that is listed already changes only if it is `replacing`, which the user has seen."""
    provider, gpu, typed = (st.session_state[f"rental-{field}"] for field in ("provider", "gpu", "usd"))
    st.session_state["rental-listed"] = None
    if not (provider.strip() and gpu and typed.strip()):
        raise InputError("A rental needs a provider, a GPU and a price.")
    usd = saving.read_price(_rate_label(), typed, MOST_USD_AN_HOUR)
    new = Rental.parse({"provider": " ".join(provider.split()), "gpu": estimates.find_gpu(gpu).name})
    listed = next((old for old in estimates.load_prices().rentals if old.key.casefold() == new.key.casefold()), None)
    was = saving.written(listed.usd_per_hour) if listed and listed.usd_per_hour else None
    if listed and was and listed != replacing:
        st.session_state["rental-listed"] = listed
        raise InputError(
            f"{listed.provider} already has the {gpu}, at {was} an hour. Replace its price, or give another provider's "
            "name to keep both."
        )
    estimates.set_rentals([(listed or new).but(usd_per_hour=usd)])
    saving.forget_edits()  # a new row moves the others
    return f"Saved, in place of {was}." if was else None


def _rate_label() -> str:
    return f"{money.currency().code} an hour"


def _dated(as_of: str) -> str:
    return f"{as_of} ({estimates.age_text(as_of)})"


def _terms(rental: Rental) -> str:
    if rental.marketplace:
        return "one host's ask"
    return f"{rental.min_gpus} GPUs at least" if rental.min_gpus > 1 else ""


def running(prices: Prices) -> None:
    caption("These are assumptions, not quotes. They decide when buying overtakes renting.")
    own, stored = money.currency(), prices.running
    with st.grid(min_column_width=200):
        for field, label, shown in (
            ("usd_per_kwh", f"Electricity ({own.code} a kWh)", f"{own.from_usd(stored.usd_per_kwh):.10g}"),
            ("host_w", "The rest of the computer (W)", f"{stored.host_w:.10g}"),
            ("years", "Years that a purchase has to pay off", f"{stored.years:.10g}"),
        ):
            save = partial(_save_running, field, label)
            st.text_input(label, shown, key=saving.key_for(field), on_change=saving.attempt, args=("running", save))
    saving.show_outcome("running")


def _save_running(field: str, label: str) -> None:
    typed = st.session_state[saving.key_for(field)]
    if field == "usd_per_kwh":
        number = saving.read_price(label, typed, most_usd=10, may_be_free=True)
    else:
        number = saving.read(label, typed, Rule(0, 5000, unit="W") if field == "host_w" else Rule(0.25, 20))
    estimates.set_running(estimates.load_prices().running.but(**{field: number}))


def parts(prices: Prices) -> None:
    caption(f"The parts of the guide's four builds. {guide().price_caveat} Empty the cell to undo an edit.")
    keys, rows = [], []
    for build in guide().builds:
        for part in build.parts:
            keys.append(estimates.part_key(build.name, part.kind))
            mine = prices.edits.parts.get(keys[-1])
            row = {"Part": f"{part.kind}: {part.name}", YOURS: mine.usd if mine else None, GUIDES: part.usd}
            rows.append(row | {"Build": build.name, "Edited on": _dated(mine.as_of) if mine else None})

    def save(changes: Changes) -> None:
        estimates.set_part_prices({keys[row]: cells[YOURS] for row, cells in changes.items()})

    saving.price_table("parts", rows, {YOURS: MOST_USD}, save)


def reset() -> str | None:
    kept = estimates.reset_prices()
    saving.forget_edits()
    return f"Your edits are in {kept.name}." if kept else None
