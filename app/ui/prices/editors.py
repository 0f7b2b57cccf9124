"""The editors of the Prices page. Each edit is saved as it is made."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from mlhw.errors import InputError, MlhwError
from mlhw.lab import estimates
from mlhw.lab.estimates import Prices, guide
from ui.common import errors
from ui.common.plain_text import caption

Changes = dict[int, dict[str, Any]]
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
                "Launched": str(gpu.launch_year),
                "Memory": f"{gpu.vram_gb:g} GB",
                "Market": estimates.MARKET_TEXT[gpu.market],
                "Launch price from": gpu.price_source,
                "Edited on": mine.as_of if mine else None,
            }
        )

    def save(changes: Changes) -> None:
        estimates.set_card_prices({listed[row].name: cells[YOURS] for row, cells in changes.items()})

    _editor("cards", rows, {YOURS: _usd(), "Launch price": _usd()}, [YOURS], save)


def rentals(prices: Prices) -> None:
    caption(
        "US dollars for one GPU for an hour. Spot machines can be taken back, and a marketplace price is one host's "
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
            "As of": rental.as_of,
            "Source": rental.source,
        }
        for rental in listed
    ]

    def save(changes: Changes) -> None:
        fields = {ON_DEMAND: "usd_per_hour", SPOT: "spot_usd_per_hour"}
        edited = ((listed[row], {fields[name]: usd for name, usd in cells.items()}) for row, cells in changes.items())
        estimates.set_rentals([rental.but(**changed) for rental, changed in edited])

    _editor("rentals", rows, {ON_DEMAND: _usd(3), SPOT: _usd(3)}, [ON_DEMAND, SPOT], save)
    with st.form("new-rental"):
        st.markdown("**Add a rental**")
        with st.grid(min_column_width=160):
            st.text_input("Provider", max_chars=60, key="rental-provider")
            supported = sorted(gpu.title for gpu in estimates.gpus() if gpu.supported)
            st.selectbox("GPU", supported, index=None, key="rental-gpu")
            st.number_input("US dollars an hour", 0.001, 1000.0, None, format="%.3f", key="rental-usd")
        st.form_submit_button("Add", on_click=_attempt, args=(_add_rental,))


def _terms(rental: estimates.Rental) -> str:
    if rental.marketplace:
        return "one host's ask"
    return f"{rental.min_gpus} GPUs at least" if rental.min_gpus > 1 else ""


def running(prices: Prices) -> None:
    caption("These are assumptions, not quotes. They decide when buying overtakes renting.")
    with st.grid(min_column_width=200):
        for field, label, low, high, step in (
            ("usd_per_kwh", "Electricity (US dollars a kWh)", 0.0, 10.0, 0.01),
            ("host_w", "The rest of the computer (W)", 0.0, 5000.0, 10.0),
            ("years", "Years that a purchase has to pay off", 0.25, 20.0, 0.5),
        ):
            key, value = f"price-{field}-{_round()}", float(getattr(prices.running, field))
            save = partial(_save_running, field, key)
            st.number_input(label, low, high, value, step, format="%g", key=key, on_change=_attempt, args=(save,))


def _save_running(field: str, key: str) -> None:
    estimates.set_running(estimates.load_prices().running.but(**{field: st.session_state[key]}))


def parts(prices: Prices) -> None:
    caption(f"The parts of the guide's four builds. {guide().price_caveat} Empty the cell to undo an edit.")
    keys, rows = [], []
    for build in guide().builds:
        for part in build.parts:
            keys.append(estimates.part_key(build.name, part.kind))
            mine = prices.edits.parts.get(keys[-1])
            row = {"Part": f"{part.kind}: {part.name}", YOURS: mine.usd if mine else None, GUIDES: part.usd}
            rows.append(row | {"Build": build.name, "Edited on": mine.as_of if mine else None})

    def save(changes: Changes) -> None:
        estimates.set_part_prices({keys[row]: cells[YOURS] for row, cells in changes.items()})

    _editor("parts", rows, {YOURS: _usd(), GUIDES: _usd()}, [YOURS], save)


def reset() -> None:
    _attempt(estimates.reset_prices)
    st.session_state["prices-round"] = _round() + 1


def show_outcome() -> None:
    """Say whether the last edit was saved. The container is always there, so that the tabs keep their state."""
    outcome = st.session_state.pop("prices-outcome", None)
    with st.container():
        if isinstance(outcome, MlhwError):
            errors.show(outcome)
        elif outcome:
            st.toast("Saved.", icon=":material/check:")


def _add_rental() -> None:
    provider, gpu, usd = (st.session_state[f"rental-{field}"] for field in ("provider", "gpu", "usd"))
    if not (provider.strip() and gpu and usd):
        raise InputError("A rental needs a provider, a GPU and a price.")
    estimates.set_rentals([estimates.Rental.parse({"provider": provider.strip(), "gpu": gpu, "usd_per_hour": usd})])
    # The new row moves the others, so the editor must forget its edits, which it keeps by row number.
    st.session_state["prices-round"] = _round() + 1


def _attempt(save: Callable[[], None]) -> None:
    try:
        save()
        st.session_state["prices-outcome"] = True
    except MlhwError as error:
        st.session_state["prices-outcome"] = error


def _round() -> int:
    """A number in each editor's key. Raising it gives new editors, which have forgotten their edits."""
    return int(st.session_state.get("prices-round", 0))


def _usd(decimals: int = 0) -> Any:
    step = 10**-decimals
    return st.column_config.NumberColumn(format=f"$%,.{decimals}f", min_value=step, max_value=10_000_000, step=step)


def _editor(
    name: str, rows: list[dict[str, Any]], config: dict[str, Any], editable: list[str], save: Callable[[Changes], None]
) -> None:
    key = f"prices-{name}-{_round()}"
    frame = pd.DataFrame(rows).astype(dict.fromkeys(config, float))

    def save_changed() -> None:
        # The editor reports all its edits each time. Saving only the new ones keeps the dates of the others.
        edited = {int(row): cells for row, cells in st.session_state[key]["edited_rows"].items()}
        save({row: cells for row, cells in edited.items() if any(rows[row][name] != cells[name] for name in cells)})

    st.data_editor(
        frame,
        hide_index=True,
        height=480,
        column_config=config,
        disabled=[column for column in frame if column not in editable],
        placeholder="–",
        key=key,
        on_change=_attempt,
        args=(save_changed,),
    )
