"""The decision's rules, on offers with round figures."""

import pytest

from mlhw.advisor.answers import Timing
from mlhw.advisor.decision import decide, with_article
from mlhw.advisor.offers import WEEKS_IN_A_YEAR, Offer, break_even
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
    # The rental is twice as fast, so an hour of the card's work costs $0.50 rented and $0.10 at home.
    deal = break_even(CARD, RENT, hours_per_week=20, years=3)
    assert deal.hours == pytest.approx(2500)
    assert deal.saving_usd == pytest.approx(0.4 * 20 * 3 * WEEKS_IN_A_YEAR - 1000)
    assert break_even(CARD.but(usd_per_hour=0.6), RENT, 168, 3).hours is None


@pytest.mark.parametrize(("hours", "action"), [(None, "rent"), (15, "rent"), (17, "buy")])
def test_buying_wins_only_above_the_break_even_of_16_hours_a_week(hours, action):
    assert decided(RENT, CARD, hours_per_week=hours).action == action


def test_an_answer_near_the_break_even_is_called_close():
    close = [any("close" in text for text in decided(RENT, CARD, hours_per_week=h).caveats) for h in (5, 15, 17, 60)]
    assert close == [False, True, True, False]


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
