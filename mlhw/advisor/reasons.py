"""The sentences that explain a decision to rent or to buy, and its caveats."""

from collections.abc import Sequence

from mlhw import money
from mlhw.advisor.offers import (
    SET_UP_S,
    WEEKS_IN_A_YEAR,
    BreakEven,
    Offer,
    can_pay_off,
    cards_to_buy,
    needs,
    same_work_h,
    with_article,
)
from mlhw.advisor.question import HOURS_IN_A_WEEK, Question
from mlhw.advisor.rentals import PATIENCE_S, SPEED_PREMIUM
from mlhw.advisor.tutorial.guide import recommended_vram_gb
from mlhw.units import duration, figure

SET_UP_TEXT = f"about {duration(SET_UP_S, 2)}"
_SET_UP_MATTERS_BELOW_S = 20 * SET_UP_S
_CLOSE = "Buying and renting are close here: an error in the predicted speeds could turn the answer."


def takes(offer: Offer) -> str:
    return f"about {duration(offer.time.job_s, 2)}"


def hours_text(hours: float, *, exact: bool = False) -> str:
    """Hours as they were typed, or else rounded as befits a prediction."""
    shown = hours if exact else round(hours) if hours >= 10 else float(f"{hours:.2g}")
    return "1 hour" if shown == 1 else f"{shown:,g} hours"


def why_rent(rent: Offer, deal: BreakEven | None, question: Question, *, cards_too_slow: bool) -> str:
    rate = f"{money.price(rent.usd_per_hour)} an hour at {rent.provider}"
    run = f"Training takes {takes(rent)} and costs {money.about_price(rent.run_usd)} ({rate})"
    if rent.time.job_s < _SET_UP_MATTERS_BELOW_S:
        billed = "the first time" if question.hours_per_week else "and is in that bill"
        run += f". Setting the machine up takes {SET_UP_TEXT} more {billed}"
    if deal is None:
        on_sale = "on sale" if question.budget_usd is None else "on sale within the budget"
        lack = f"Any card {on_sale} would take months" if cards_too_slow else f"No card that holds it is {on_sale}"
        return f"{run}. {lack}."
    return f"{run}. {_when_buying_pays(deal)}"


def unspent_budget(offers: Sequence[Offer], deal: BreakEven | None, question: Question) -> list[str]:
    """For an owner who came with a budget and is told to keep their card: what it would buy, and when that pays."""
    mine_s = min(offer.time.job_s for offer in offers if offer.kind == "own")
    fastest = min(cards_to_buy(offers), key=lambda card: card.time.job_s, default=None)
    if question.budget_usd is None or fastest is None:
        return []
    keep = f"You need not spend your {money.price(question.budget_usd)}"
    if fastest.time.job_s >= mine_s:
        return [f"{keep}: no card within it is faster than yours."]
    price = f"{money.price(fastest.upfront_usd)} ({fastest.price_note})"
    card = f"{with_article(fastest.title)} at {price}"
    text = f"{keep}. The fastest card safely within it, {card}, takes {takes(fastest)}"
    text += f", with {needs(fastest)}." if fastest.time.changes else "."
    return [f"{text} {_when_buying_pays(deal)}" if deal and deal.saving_usd <= 0 else text]


def _when_buying_pays(deal: BreakEven) -> str:
    card = f"Buying {with_article(deal.buy.title)} for {money.price(deal.buy.upfront_usd)}"
    if deal.buy.split:
        card += f", with {needs(deal.buy)}," if deal.buy.time.changes else ", with its batch accumulated,"
    if deal.hours_per_week_needed is None or not can_pay_off(deal):
        return f"{card} would not pay off in {deal.years:g} years, even running day and night."
    needed = f"{hours_text(deal.hours_per_week_needed)} a week on a rented {deal.rent.title}"
    return f"{card} pays off only above {needed}, for {deal.years:g} years."


def why_buy(buy: Offer, deal: BreakEven | None, hours: float) -> str:
    run = f"It costs {money.price(buy.upfront_usd)} ({buy.price_note}) and trains the model in {takes(buy)}"
    if deal is None or deal.hours is None:
        return f"{run}, and no listed rental can do the job."
    months = deal.hours / min(same_work_h(hours, deal.rent, buy), HOURS_IN_A_WEEK) / WEEKS_IN_A_YEAR * 12
    return (
        f"{run}. Against {hours_text(hours, exact=True)} a week on a rented {deal.rent.title}, it pays for itself in "
        f"{figure(months, 2)} months, electricity included, and saves {money.about_price(deal.saving_usd)} over "
        f"{deal.years:g} years."
    )


def weekly_use(choice: Offer, rented: Offer, question: Question) -> str:
    """What the question's hours cost on `rented`, and what the same work comes to on the choice if that differs."""
    hours = question.hours_per_week or 0
    text = f"Renting {with_article(rented.title)} for {hours_text(hours, exact=True)} a week costs "
    text += f"{money.about_price(hours * rented.usd_per_hour)} each week"
    own_h = same_work_h(hours, rented, choice)
    if choice.kind == "buy" and own_h > HOURS_IN_A_WEEK:
        share = HOURS_IN_A_WEEK / own_h
        return f"{text}. Running day and night, the {choice.title} does {share:.0%} of that work: rent for the rest."
    weekly_usd = own_h * choice.usd_per_hour
    if choice != rented:
        text += f". The same work takes {hours_text(own_h)} on {with_article(choice.title)}, for "
        text += money.about_price(weekly_usd) + (" of electricity" if choice.kind == "buy" else "")
    if choice.kind == "rent" and question.budget_usd and question.budget_usd < 100 * weekly_usd:
        text += f", so the budget lasts {duration(question.budget_usd / weekly_usd * 7 * 86_400, 2)}"
    return f"{text}."


def turning_prices(choice: Offer, deal: BreakEven | None, question: Question) -> list[str]:
    """Each likely change in one price that would overturn the choice."""
    turns = []
    if deal and deal.worth_up_to_usd > 0:
        # The rent that the card replaces is its worth, with its electricity added back.
        replaced_usd = deal.worth_up_to_usd * deal.rent_usd_per_hour / (deal.rent_usd_per_hour - deal.buy.usd_per_hour)
        other = "renting" if choice.kind == "buy" else "buying"
        changes = ((deal.buy, deal.saving_usd / deal.buy.upfront_usd), (deal.rent, -deal.saving_usd / replaced_usd))
        turns += [(offer, change, f"{other} would be cheaper") for offer, change in changes]
    if question.budget_usd is not None and choice.within_budget:
        spare = question.budget_usd / (choice.upfront_usd or choice.run_usd) - 1
        turns.append((choice, spare, "it would be over the budget"))
    return [_turn(offer, change, outcome) for offer, change, outcome in turns if abs(change) < offer.likely_change]


def _turn(offer: Offer, change: float, outcome: str) -> str:
    is_card = offer.kind == "buy"
    now = money.price(offer.upfront_usd) if is_card else f"{money.price(offer.usd_per_hour)} an hour"
    moved = f"{max(abs(change), 0.01):.0%} {'more' if change >= 0 else 'less'}"
    what = f"the {offer.title}" if is_card else f"renting {with_article(offer.title)}"
    return f"Check a price first: if {what} costs {moved} than {now} ({offer.price_note}), {outcome}."


def purchase_caveats(choice: Offer, deal: BreakEven | None, *, at_launch_price: bool) -> list[str]:
    caveats = []
    if deal:
        worth = f"It beats renting at any price up to {money.rough_price(deal.worth_up_to_usd)}."
        caveats.append(f"Shops may ask well over a launch price. {worth}" if at_launch_price else worth)
    if deal and deal.is_close:
        caveats.append(_CLOSE)
    if choice.time.n_gpus > 1:
        caveats.append("Several cards need a larger board and power supply than one does, which are not in that price.")
    if not choice.roomy:
        caveats.append(f"It has less than the {recommended_vram_gb():g} GB that the guide recommends for other jobs.")
    return caveats


def rental_caveats(choice: Offer, deal: BreakEven | None, offers: Sequence[Offer]) -> list[str]:
    caveats = []
    if choice.terms == "spot":
        caveats.append("A spot machine can be taken back at any time: save checkpoints.")
    elif choice.terms == "marketplace":
        caveats.append("That price was one host's ask on a marketplace, and may be gone. The host can read your data.")
    if choice.time.n_gpus > 1 and choice.time.changes:
        caveats.append("Each GPU takes a batch of its own, so several multiply the batch by their number.")
    elif choice.time.n_gpus > 1:
        caveats.append("Several GPUs need data-parallel training, and multiply the batch by their number.")
    rentals = [offer for offer in offers if offer.kind == "rent" and offer.time.n_gpus == 1 and offer.within_budget]
    if cheaper := [offer for offer in rentals if offer.split and offer.run_usd * SPEED_PREMIUM < choice.run_usd]:
        other = min(cheaper, key=lambda offer: offer.run_usd)
        if not choice.split and other.time.job_s <= max(PATIENCE_S, choice.time.job_s):
            caveats.append(
                f"With {needs(other)}, {with_article(other.title)} would "
                f"do it for {money.about_price(other.run_usd)}, in {takes(other)}."
            )
    if deal and deal.is_close:
        caveats.append(_CLOSE)
    return caveats
