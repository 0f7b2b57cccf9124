import pytest

from mlhw.advisor import prices
from tests.app.pages import drawn, named, text_of


def add(app, provider, usd, button="Add", code="USD"):
    named(app.text_input, "Provider").set_value(provider)
    named(app.selectbox, "GPU").set_value("L40S")
    named(app.text_input, f"{code} an hour").set_value(usd)
    return drawn(named(app.button, button).click())


def my_rates():
    return {key: rental.usd_per_hour for key, rental in prices.load_prices().edits.rentals.items()}


def test_a_rental_added_twice_is_replaced_only_on_request(open_page):
    app = add(open_page("prices"), "Campus", "$0.125")
    assert "Campus already has the L40S, at $0.125 an hour" in text_of(add(app, " campus ", "0,9"))
    assert my_rates() == {"Campus/L40S/": 0.125}
    assert not add(app, " campus ", "0,9", "Replace its price").error
    assert my_rates() == {"Campus/L40S/": 0.9}


@pytest.mark.parametrize(("usd", "message"), [("", "needs a provider"), ("€2", "cannot be"), ("0", "cannot be")])
def test_a_refused_rental_has_its_error_in_the_form(open_page, usd, message):
    form, _ = add(open_page("prices"), "Campus", usd).get("form")
    assert message in form.error[0].value
    assert my_rates() == {}


def test_cells_take_prices_as_people_write_them_and_name_those_that_they_refuse(open_page, monkeypatch):
    editors = []
    monkeypatch.setattr("streamlit.data_editor", lambda frame, **options: editors.append((frame, options)))
    open_page("prices")
    cards, options = editors[0]
    typed = ["599.99", "2,499", "$350", "2.499", "cheap"]
    state = {options["key"]: {"edited_rows": {row: {"Your price": text} for row, text in enumerate(typed)}}}
    monkeypatch.setattr("streamlit.session_state", state)
    options["on_change"](*options["args"])
    assert [price.usd for price in prices.load_prices().edits.cards.values()] == [599.99, 2499, 350]
    refusal = str(state["prices-outcome-cards"])
    assert f"{cards['Card'][3]} cannot be '2.499'" in refusal and f"{cards['Card'][4]} cannot be 'cheap'" in refusal


def use_currency(app, code, rate):
    named(app.text_input, "Currency").set_value(code)
    named(app.text_input, "For one US dollar").set_value(rate)
    return drawn(named(app.button, "Use this currency").click())


def test_prices_are_typed_in_the_chosen_currency(open_page):
    app = use_currency(open_page("prices"), "chf", "1,085")
    assert "Type 1085 or 1.0850" in text_of(app)
    app = use_currency(app, "eur", "0,8")
    assert "100 US dollars are €80.00" in text_of(app)
    assert named(app.text_input, "Electricity (EUR a kWh)").value == "0.136"
    assert "cannot be" in add(app, "Campus", "$2", code="EUR").error[0].value
    add(app, "Campus", "2 €", code="EUR")
    assert my_rates() == {"Campus/L40S/": 2.5}


def test_a_free_sessions_limit_is_saved_with_its_date(open_page):
    app = open_page("prices")
    app = drawn(next(field for field in app.text_input if field.label == "Hours a session").set_value("3,5 h"))
    assert [host.session_h for host in prices.load_prices().free] == [3.5, 12]
    assert "from today. Source: your edit" in text_of(app)
