"""The decision's rules, on offers with round figures."""

import pytest

from mlhw.advisor.answers import Timing
from mlhw.advisor.decision import decide
from mlhw.advisor.offers import WEEKS_IN_A_YEAR, Offer, break_even, with_article
from mlhw.advisor.question import Question


def offer(kind, title, hours, usd_per_hour=0.1, n_gpus=1, **more):
    job_s = hours * 3600
    time = Timing(n_gpus=n_gpus, step_ms=1, epoch_s=1, job_s=job_s, job_low_s=job_s, job_high_s=job_s, bound="compute")
    return Offer(kind=kind, title=title, time=time, run_usd=hours * usd_per_hour, usd_per_hour=usd_per_hour, **more)


RENT = offer("rent", "RTX R", hours=5, usd_per_hour=1.0)
CARD = offer("buy", "RTX B", hours=10, upfront_usd=1000)


def decided(*offers, **question):
    return decide(offers, Question(**question), years=3)


def test_break_even_compares_the_same_work_and_counts_electricity():
    # The rental is twice as fast, so an hour of it, at $1, is two hours at home, at $0.20.
    deal = break_even(CARD, RENT, hours_per_week=20, years=3)
    assert deal.hours == pytest.approx(2500)
    assert deal.saving_usd == pytest.approx(0.8 * 20 * 3 * WEEKS_IN_A_YEAR - 1000)
    assert break_even(CARD.but(usd_per_hour=0.6), RENT, 168, 3).hours is None


@pytest.mark.parametrize(("hours", "action"), [(None, "rent"), (7.5, "rent"), (8.5, "buy")])
def test_buying_wins_only_above_the_break_even_of_8_rented_hours_a_week(hours, action):
    found = decided(RENT, CARD, hours_per_week=hours)
    assert found.action == action
    assert ("only above 8 hours a week on a rented RTX R" in found.reason) == (action == "rent")


def test_an_answer_near_the_break_even_is_called_close():
    close = [any("close" in text for text in decided(RENT, CARD, hours_per_week=h).caveats) for h in (3, 7.5, 8.5, 30)]
    assert close == [False, True, True, False]


def test_every_sentence_counts_the_hours_on_the_same_rental():
    found = decided(RENT, CARD, offer("rent", "Slow", 9, 0.5), hours_per_week=25)
    assert "Against 25 hours a week on a rented RTX R" in found.reason
    assert found.caveats[0] == (
        "Renting an RTX R for 25 hours a week costs about $25.00 each week. The same work takes 50 hours on an RTX B, "
        "for about $5.00 of electricity."
    )
    assert found.break_even.saving_usd == pytest.approx((25 - 5) * 3 * WEEKS_IN_A_YEAR - 1000)


def test_hardware_saves_only_the_work_that_it_has_hours_for():
    found = decided(RENT, CARD, hours_per_week=168)
    assert found.break_even.saving_usd == decided(RENT, CARD, hours_per_week=84).break_even.saving_usd
    assert "does 50% of that work" in found.caveats[0]
    slow = [offer("rent", "R", 0.1, 1.0), offer("own", "RTX O", 0.9)]
    assert [decided(*slow, hours_per_week=hours).action for hours in (10, 30)] == ["own", "rent"]


def test_a_purchase_is_not_flattered_by_a_rental_that_is_dear_for_speed():
    offers = [offer("rent", "R", 200, 0.2), offer("rent", "Dear", 50, 6.0), offer("buy", "B", 200, upfront_usd=1000)]
    found = decided(*offers, hours_per_week=10)
    assert (found.choice.title, found.break_even.rent.title) == ("Dear", "R")


def test_a_faster_card_is_worth_a_little_more_but_not_a_lot():
    cards = [offer("buy", "Faster", 5, upfront_usd=1600), offer("buy", "Fastest", 4, upfront_usd=3000)]
    assert decided(RENT, CARD, *cards, hours_per_week=25).choice.title == "Faster"


def test_a_rentals_set_up_is_said_and_counted():
    brief = offer("rent", "R", 24 / 3600, 0.3)
    assert "Setting the machine up takes about 10 min more" in decided(brief).reason
    assert "costs under $0.01" in decided(brief, hours_per_week=1).reason
    assert "only after about 10 min to set it up" in decided(brief, offer("cpu", "This CPU", 0.1)).reason
    assert [decided(brief, offer("cpu", "This CPU", hours)).action for hours in (0.3, 1)] == ["cpu", "rent"]


def test_nobody_is_advised_to_wait_for_years():
    endless = [offer("rent", "R", 1e8, 1.0), offer("rent", "8× R", 1e7, 8.0, 8), offer("buy", "B", 1e8, upfront_usd=9)]
    found = decided(*endless, hours_per_week=40)
    assert (found.action, found.choice, found.buy) == ("none", None, None)
    assert "Even 8× R would take about 1,100 years" in found.reason
    dear = offer("rent", "8× R", 1000, 80.0, 8, within_budget=False)
    found = decided(offer("rent", "R", 7000, 0.1), dear, budget=1000)
    assert found.action == "none" and "within 90 days, renting 8× R, would cost about $80,000" in found.reason


def test_a_card_beyond_the_budget_is_never_advised():
    found = decided(RENT, CARD.but(within_budget=False), hours_per_week=100, budget=500)
    assert (found.action, found.buy) == ("rent", None)


def test_a_little_more_money_buys_speed_but_not_a_lot():
    offers = [RENT, offer("rent", "Faster", 2, 3.0), offer("rent", "Fastest", 1, 20.0)]
    assert decided(*offers).choice.title == "Faster"


def test_several_gpus_come_in_only_when_one_takes_days():
    assert decided(RENT, offer("rent", "4× R", 1.3, 4.0, n_gpus=4)).choice == RENT
    long = [offer("rent", "R", 200, 1.0), offer("rent", "4× R", 55, 4.0, 4), offer("rent", "8× R", 30, 8.0, 8)]
    assert decided(*long).choice.title == "4× R"


def test_a_batch_is_accumulated_only_to_save_real_money():
    assert decided(RENT, offer("rent", "Small", 10, 0.1, split=True)).choice == RENT
    dear = offer("rent", "Large", 5, 6.0)
    assert decided(dear, offer("rent", "Small", 10, 0.5, split=True)).choice.title == "Small"


def test_a_card_with_little_memory_is_the_last_resort():
    small = offer("buy", "Small", 10, upfront_usd=300, roomy=False)
    assert decided(RENT, CARD, small, hours_per_week=50).choice == CARD
    assert "12 GB" in decided(RENT, small, hours_per_week=50).caveats[-1]


def test_ten_minutes_on_a_cpu_is_enough_once_but_not_every_day():
    offers = [offer("cpu", "This CPU", 1 / 6), offer("rent", "R", 0.005, 1.0)]
    assert decided(*offers).headline == "Your CPU is enough."
    assert decided(*offers, hours_per_week=10).action == "rent"


def test_a_card_in_hand_is_kept_unless_it_is_slow_and_far_behind():
    assert decided(RENT, offer("own", "RTX O", 11)).action == "own"
    assert decided(RENT, offer("own", "RTX O", 30)).action == "rent"


def test_too_small_a_budget_is_said_so():
    found = decided(RENT.but(within_budget=False), offer("cpu", "This CPU", 1000), budget=2)
    assert (found.action, found.headline) == ("none", "$2.00 is not enough for this job.")
    assert "$5.00" in found.reason


def test_a_cards_name_takes_the_article_that_is_spoken():
    names = ["an RTX 4090", "a Radeon RX 6800", "an Instinct MI210", "a T4", "an L4"]
    assert [with_article(name.partition(" ")[2]) for name in names] == names


def test_only_a_small_saving_is_called_small():
    assert "would save only 14 min a run" in decided(offer("rent", "R", 0.1, 1.0), offer("own", "O", 0.5)).reason
    reason = decided(offer("rent", "R", 1, 1.0), offer("own", "O", 10)).reason
    assert "would save 8.8 h a run" in reason and "only" not in reason


def turns(**question):
    rent, card = RENT.but(likely_change=0.1, price_note="new"), CARD.but(likely_change=0.3, price_note="old")
    return [text for text in decided(rent, card, **question).caveats if text.startswith("Check a price")]


def test_a_likely_change_in_a_price_is_named_where_it_would_turn_the_decision():
    # At 10 hours a week the card saves 0.8 × 10 × 156.5 = $1,252 of $1,565 in rent, so rent must fall by 16%.
    assert turns(hours_per_week=10) == [
        "Check a price first: if the RTX B costs 25% more than $1,000 (old), renting would be cheaper."
    ]
    assert turns(hours_per_week=7.5) == [
        "Check a price first: if the RTX B costs 6% less than $1,000 (old), buying would be cheaper.",
        "Check a price first: if renting an RTX R costs 5% more than $1.00 an hour (new), buying would be cheaper.",
    ]
    assert turns(hours_per_week=30) == turns() == []
    assert turns(hours_per_week=30, budget=1100) == [
        "Check a price first: if the RTX B costs 10% more than $1,000 (old), it would be over the budget."
    ]
