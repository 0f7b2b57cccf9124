"""Use what you have, rent or buy: the choice, and its reason in a sentence."""

import math
from collections.abc import Container, Sequence
from typing import Literal

from mlhw import money
from mlhw.advisor import reasons
from mlhw.advisor.offers import (
    IN_HAND,
    SET_UP_S,
    WEEKS_IN_A_YEAR,
    BreakEven,
    Offer,
    break_even,
    cards_to_buy,
    needs,
    same_work_h,
    with_article,
)
from mlhw.advisor.question import HOURS_IN_A_WEEK, Question
from mlhw.advisor.reasons import SET_UP_TEXT, takes
from mlhw.advisor.rentals import LONGEST_S, PATIENCE_S, SPEED_PREMIUM, best_rental, weekly_rental
from mlhw.predictor.calibration import HOST_BOUNDS
from mlhw.spec import Record
from mlhw.units import duration

Action = Literal["cpu", "own", "rent", "buy", "none"]

# These are judgements, and docs/advisor.md states each.
CPU_ONCE_S = 15 * 60  # renting a machine and copying the data takes about as long
CPU_OFTEN_S = 2 * 60
OWN_ONCE_S = 12 * 3600  # a night
OWN_OFTEN_S = 3600
WORTHWHILE_SPEEDUP = 2.0
SMALL_SAVING_S = 1800

PREDICTED = "Times are predicted."


class Decision(Record):
    action: Action
    headline: str
    reason: str
    choice: Offer | None = None
    rent: Offer | None = None  # the best of each kind, chosen or not
    buy: Offer | None = None
    break_even: BreakEven | None = None
    caveats: tuple[str, ...] = ()


def decide(offers: Sequence[Offer], question: Question, years: float, launch_priced: Container[str] = ()) -> Decision:
    """Choose among the offers. `launch_priced` names the cards whose only known price is their launch price."""
    hours = question.hours_per_week or 0
    timely = [offer for offer in offers if offer.time.job_s <= LONGEST_S]
    rentals = [offer for offer in timely if offer.kind == "rent"]
    rent, rented = best_rental(rentals, often=hours > 0), weekly_rental(offers)
    cards = cards_to_buy(timely)
    deals = [break_even(card, rented, hours, years) for card in cards] if rented else []
    deal = _best_deal(deals, hours)
    buy = deal.buy if deal else min(cards, key=lambda card: card.upfront_usd, default=None)
    found = Decision(action="none", headline="", reason="", rent=rent, buy=buy, break_even=deal)

    if buy and (rent is None or (deal and deal.saving_usd > 0)):
        paid, reason = buy, reasons.why_buy(buy, deal, hours)
    elif rent and rent.within_budget:
        too_slow = any(offer.kind == "buy" and offer.within_budget for offer in offers)
        paid, reason = rent, reasons.why_rent(rent, deal, question, cards_too_slow=too_slow)
    else:
        paid, reason = None, ""

    in_hand = [offer for offer in timely if offer.kind in IN_HAND]
    in_hand.sort(key=lambda offer: (offer.retuned, offer.time.job_s))  # what needs no other loop comes first
    for offer in in_hand:
        keeps_up = rented is None or same_work_h(hours, rented, offer) <= HOURS_IN_A_WEEK
        if why := _why_keep(offer, paid or rent, question, keeps_up=keeps_up):
            headline = "Your CPU is enough" if offer.kind == "cpu" else f"Use the {offer.title} that you have"
            return chosen(found, offer, headline, why, [])
    if paid is None:
        return _nothing_to_pay_for(found, offers, in_hand, question)
    if paid.kind == "buy":
        caveats = reasons.purchase_caveats(paid, deal, at_launch_price=paid.gpu in launch_priced)
    else:
        caveats = reasons.rental_caveats(paid, deal, offers)
    caveats += reasons.turning_prices(paid, deal, question)
    if hours and rented:
        caveats.insert(0, reasons.weekly_use(paid, rented, question))
    return chosen(found, paid, f"{paid.kind.capitalize()} {with_article(paid.title)}", reason, caveats)


def _best_deal(deals: Sequence[BreakEven], hours: float) -> BreakEven | None:
    """Of the cards that beat renting, the fastest near the lowest cost. If none does, the one that pays off soonest."""
    paying = [deal for deal in deals if deal.saving_usd > 0]
    if not paying:
        return min(deals, key=lambda deal: (deal.hours_per_week_needed or math.inf, deal.buy.upfront_usd), default=None)
    renting_usd = paying[0].rent.usd_per_hour * hours * WEEKS_IN_A_YEAR * paying[0].years
    limit_usd = SPEED_PREMIUM * (renting_usd - max(deal.saving_usd for deal in paying))
    near = [deal for deal in paying if renting_usd - deal.saving_usd <= limit_usd]
    return min(near, key=lambda deal: deal.buy.time.job_s)


def _on_it(mine: Offer, question: Question) -> str:
    what = "Inference" if question.inference else "Training"
    return f"{what} takes {takes(mine)} on it" + (f" ({mine.unlike})" if mine.unlike else "")


def _why_keep(mine: Offer, other: Offer | None, question: Question, *, keeps_up: bool) -> str | None:
    """The reason to stay with hardware in hand, or None if `other` is worth paying for.

    `keeps_up` is whether it can do a week's work in a week.
    """
    often = bool(question.hours_per_week)
    once_s, often_s = (CPU_ONCE_S, CPU_OFTEN_S) if mine.kind == "cpu" else (OWN_ONCE_S, OWN_OFTEN_S)
    short = mine.time.job_s <= (often_s if often else once_s)
    job = _on_it(mine, question)
    if other is None:
        return f"{job}." if short else None
    rival = f"{'renting' if other.kind == 'rent' else 'buying'} {with_article(other.title)}"
    if mine.time.job_s <= 1.1 * other.time.job_s:
        if other.time.bound == "input" and other.time.input_wait:
            return f"{job}, and {rival} would be no faster: the script's loader sets the pace."
        if mine.kind == "cpu" and other.time.bound in HOST_BOUNDS:
            return f"{job}, and {rival} would be no faster: the job is too small to keep a GPU busy."
        return f"{job}, and {rival} would be no faster."
    if not keeps_up:
        return None
    set_up_s = SET_UP_S if other.kind == "rent" and not often else 0
    other_s = other.time.job_s + set_up_s
    if mine.time.job_s <= other_s:
        return f"{job}. A rented {other.title} would take {takes(other)}, but only after {SET_UP_TEXT} to set it up."
    counting = ", counting its set-up" if set_up_s else ""
    if short:
        saved_s = mine.time.job_s - other_s
        saving = f"{duration(saved_s, 2)} a run{counting}"
        if saved_s <= SMALL_SAVING_S:
            return f"{job}, and {rival} would save only {saving}."
        return f"{job}, which is short enough to wait for. If you cannot wait, {rival} would save {saving}."
    if mine.time.job_s < WORTHWHILE_SPEEDUP * other_s and mine.time.job_s <= PATIENCE_S:
        return f"{job}, and {rival} would be only {mine.time.job_s / other_s:.1f}× as fast{counting}."
    return None


def chosen(found: Decision, choice: Offer, advice: str, reason: str, caveats: list[str]) -> Decision:
    """The decision for `choice`. Its headline is `advice`, and what the choice needs in order to fit."""
    if choice.time.changes:
        advice += f", with {needs(choice)}"
    elif choice.split:
        advice += f", and accumulate each batch in {choice.time.accumulation} parts"
    if choice.retuned:
        advice += ", with a better loop"
    measured = choice.time.provenance == "measured"
    reason += " This CPU's time is measured, and any other is predicted." if measured else f" {PREDICTED}"
    return found.but(action=choice.kind, headline=f"{advice}.", reason=reason, choice=choice, caveats=caveats)


def _nothing_to_pay_for(
    found: Decision, offers: Sequence[Offer], in_hand: Sequence[Offer], question: Question
) -> Decision:
    """The answer where no rental or card holds the job, finishes it in time and is within the budget."""
    on_offer = [offer for offer in offers if offer.kind in ("rent", "buy")]
    fastest = min(on_offer, key=lambda offer: offer.time.job_s, default=None)
    if fastest and fastest.time.job_s > LONGEST_S and not in_hand:
        return _too_large(found, fastest)
    timely = [offer for offer in on_offer if offer.time.job_s <= LONGEST_S]
    cheapest = min(timely, key=lambda offer: offer.upfront_usd or offer.run_usd, default=None)
    if cheapest is None:
        why = "No GPU that can be rented or bought can do it"
    else:
        way = f"{'renting' if cheapest.kind == 'rent' else 'buying'} {with_article(cheapest.title)}"
        within = f" to finish within {duration(LONGEST_S, 2)}" if len(timely) < len(on_offer) else ""
        why = (
            f"The cheapest way{within}, {way}, would cost {money.about_price(cheapest.upfront_usd or cheapest.run_usd)}"
        )
    mine = min(in_hand, key=lambda offer: offer.time.job_s, default=None)
    if mine and (mine.time.job_s <= PATIENCE_S or mine.kind == "own"):
        headline = "Use your CPU, and be patient" if mine.kind == "cpu" else f"Use the {mine.title} that you have"
        return chosen(found, mine, headline, f"{_on_it(mine, question)}. {why}.", [])
    if cheapest is None:
        tried = " at this batch size" if question.inference else ", even with its batch accumulated"
        reason = (
            f"No GPU that can be rented or bought holds it{tried}: it needs less memory, or its weights sharded over "
            "several GPUs."
        )
        return found.but(headline="This job fits no single GPU on offer.", reason=reason)
    headline = f"{money.price(question.budget_usd)} is not enough for this job."
    return found.but(headline=headline, reason=f"{why} and take {takes(cheapest)}. {PREDICTED}")


def _too_large(found: Decision, fastest: Offer) -> Decision:
    reason = (
        f"Even {with_article(fastest.title)} would take {takes(fastest)}. Check the samples and the epochs. If they "
        f"are right, it needs a smaller model, less data or a cluster. {PREDICTED}"
    )
    return found.but(headline="This job is too long for one machine.", reason=reason)
