"""The user's currency, and the age of prices, in the advice."""

from datetime import timedelta

import pytest

from mlhw import money
from mlhw.advisor import prices
from mlhw.advisor.price_ages import age_text, likely_change
from mlhw.advisor.question import Question
from mlhw.lab import estimates
from mlhw.report import charts, tables

CARD = "GeForce RTX 4090"


def asked(**settings):
    return estimates.answer(Question(model="bert-base", hours_per_week=40, **settings), measure=False)


def test_a_budget_is_in_the_users_currency_and_the_records_stay_in_dollars():
    in_dollars = asked(budget=800)
    money.set_currency("JPY", 150)
    in_yen = asked(budget=120_000)
    assert in_yen.decision.choice.upfront_usd == in_dollars.decision.choice.upfront_usd > 0
    assert f"¥{150 * in_yen.decision.choice.upfront_usd:,.0f}" in in_yen.recommendation
    assert asked(budget=800).decision.buy is None
    assert "Prices are in JPY, at your rate of 150 to the US dollar (from today)." in in_yen.notes


def test_no_dollar_is_left_in_any_advice_table_or_chart():
    money.set_currency("EUR", 0.9)
    found = asked(budget=3000, whole_computer=True)
    deal = found.decision.break_even
    shown = [found.model_dump_json(), tables.shortlist_rows(found), tables.every_gpu_rows(found, prices.load_prices())]
    shown += [tables.break_even_sentence(deal), *map(tables.build_rows, found.builds)]
    shown += [str(chart.to_dict()) for chart in (charts.cost_against_time(found), charts.buy_against_rent(deal, 40))]
    tune = estimates.answer(Question(model="Llama 3.1 8B"), measure=False)
    running = estimates.answer(Question(model="Llama 3.1 8B", inference=True), measure=False)
    shown += [
        tune.recommendation,
        tables.grid_rows(tune),
        running.recommendation,
        tables.every_running_gpu_rows(running),
    ]
    for text in map(str, shown):
        assert "€" in text and "$" not in text and "&#36;" not in text


def test_a_typed_price_keeps_its_amount_when_the_rate_changes():
    prices.set_card_prices({"GeForce RTX 3090": 700})
    euro = money.set_currency("EUR", 0.92)
    prices.set_card_prices({CARD: euro.to_usd(1549)})
    euro = money.set_currency("EUR", 0.8)
    cards = prices.load_prices().cards
    assert cards[CARD].usd == euro.to_usd(1549)
    assert money.price(cards["GeForce RTX 3090"].usd) == "€560"


def test_a_price_is_told_by_its_age_and_an_older_one_may_have_moved_more():
    days = [str(money.today() - timedelta(days=n)) for n in (0, 1, 21, 183, 1100)]
    assert list(map(age_text, days)) == ["from today", "1 day old", "3 weeks old", "6 months old", "3 years old"]
    assert list(map(likely_change, days)) == pytest.approx([0.1, 0.1, 0.11, 0.2, 0.5], abs=0.002)
    assert (age_text(str(money.today().year - 2)), age_text("")) == ("about 2 years old", "undated")
