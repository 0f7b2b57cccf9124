import pytest

from mlhw import money
from mlhw.errors import InputError
from mlhw.paths import home


def test_amounts_are_in_us_dollars_until_a_currency_is_set():
    amounts = [money.price(usd) for usd in (-250.2, 1234.4, 0.271, 0.001, 0, None)]
    assert amounts == ["-$250", "$1,234", "$0.27", "under $0.01", "$0.00", "–"]


@pytest.mark.parametrize(
    ("code", "rate", "card", "run"),
    [
        (" eur", 0.9, "€540", "about €0.45"),
        ("JPY", 150, "¥90,000", "about ¥75.00"),
        ("CHF", 0.8, "CHF\xa0480", "about CHF\xa00.40"),
    ],
)
def test_amounts_are_converted_at_the_users_rate(code, rate, card, run):
    money.set_currency(code, rate)
    assert (money.price(600), money.whole_price(600), money.about_price(0.5)) == (card, card, run)
    money.set_currency("USD", None)
    assert money.price(600) == "$600"


@pytest.mark.parametrize(
    ("code", "rate", "message"),
    [
        ("EURO", 0.9, "not a currency's code"),
        ("EUR", None, "needs a rate"),
        ("EUR", 0, "rate cannot be"),
        ("USD", 2, "worth 1"),
    ],
)
def test_a_refused_currency_leaves_the_last_one(code, rate, message):
    money.set_currency("MXN", 18)
    with pytest.raises(InputError, match=message):
        money.set_currency(code, rate)
    assert money.price(100) == "MX$1,800"


def test_a_damaged_file_is_named_and_setting_the_currency_mends_it():
    money.set_currency("EUR", 0.9)
    (home() / "currency.json").write_text("{")
    with pytest.raises(InputError, match=r"currency\.json cannot be read"):
        money.price(1)
    money.set_currency("EUR", 0.5)
    assert money.price(1) == "€0.50"
