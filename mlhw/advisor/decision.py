"""Use what you have, rent or buy: the choice, and its reason in a sentence."""

from collections.abc import Container, Sequence
from typing import Literal

from mlhw.advisor.offers import WEEKS_IN_A_YEAR, BreakEven, Offer, break_even
from mlhw.advisor.question import HOURS_IN_A_WEEK, Question
from mlhw.advisor.tutorial.guide import recommended_vram_gb
from mlhw.predictor.calibration import HOST_BOUNDS
from mlhw.spec import Record
from mlhw.units import dollars, duration, figure

Action = Literal["cpu", "own", "rent", "buy", "none"]

# These are judgements, and docs/advisor.md states each.
CPU_ONCE_S = 15 * 60  # renting a machine and copying the data takes about as long
CPU_OFTEN_S = 2 * 60
OWN_ONCE_S = 12 * 3600  # a night
OWN_OFTEN_S = 3600
WORTHWHILE_SPEEDUP = 2.0
SPEED_PREMIUM = 1.25  # a faster rental may cost this much more than the cheapest
PATIENCE_S = 3 * 86_400
SPLIT_SAVING, SPLIT_SAVING_USD = 2.0, 10.0  # what accumulation must save to be worth a change to the script

PREDICTED = "Times are predicted."
_CLOSE = "Buying and renting are close here: an error in the predicted speeds could turn the answer."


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
    rentals = [offer for offer in offers if offer.kind == "rent"]
    rent = best_rental(rentals, often=hours > 0)
    cards = [offer for offer in offers if offer.kind == "buy" and offer.within_budget]
    # A card outlasts the job, so it should have memory to spare.
    cards = [card for card in cards if not card.split] or cards
    cards = [card for card in cards if card.roomy] or cards
    # A purchase has to beat the cheapest way to rent the same work, whichever rental is advised for one run.
    rival = min(rentals, key=lambda offer: offer.work_usd, default=None)
    deal = max((break_even(card, rival, hours, years) for card in cards), key=_merit, default=None) if rival else None
    buy = deal.buy if deal else min(cards, key=lambda card: card.upfront_usd, default=None)
    found = Decision(action="none", headline="", reason="", rent=rent, buy=buy, break_even=deal)

    if buy and (rent is None or (deal and deal.saving_usd > 0)):
        paid, reason = buy, _why_buy(buy, deal, hours)
    elif rent and rent.within_budget:
        paid, reason = rent, _why_rent(rent, deal, question)
    else:
        paid, reason = None, ""

    in_hand = [offer for offer in offers if offer.kind in ("cpu", "own")]
    for offer in sorted(in_hand, key=lambda offer: offer.time.job_s):
        if why := _why_keep(offer, paid or rent, often=hours > 0):
            headline = "Your CPU is enough" if offer.kind == "cpu" else f"Use the {offer.title} that you have"
            return _chosen(found, offer, headline, why, [])
    if paid is None:
        return _nothing_affordable(found, rentals, in_hand, question)
    if paid.kind == "buy":
        caveats = _purchase_caveats(paid, deal, at_launch_price=paid.gpu in launch_priced)
        return _chosen(found, paid, f"Buy {with_article(paid.title)}", reason, caveats)
    return _chosen(found, paid, f"Rent {with_article(paid.title)}", reason, _rental_caveats(paid, deal, offers))


def best_rental(rentals: Sequence[Offer], *, often: bool) -> Offer | None:
    """The best rental that runs the job unchanged, unless accumulating its batch saves real money."""
    pool = [offer for offer in rentals if offer.within_budget] or list(rentals)
    whole, best = _good_value([offer for offer in pool if not offer.split]), _good_value(pool)
    if whole is None or best is None:
        return best
    saves = whole.work_usd >= SPLIT_SAVING * best.work_usd and (
        often or whole.run_usd - best.run_usd >= SPLIT_SAVING_USD
    )
    return best if saves else whole


def _good_value(pool: Sequence[Offer]) -> Offer | None:
    """The fastest single GPU near the lowest cost. If that is too long a wait, the cheapest that is not."""
    singles = [offer for offer in pool if offer.time.n_gpus == 1] or pool
    if not singles:
        return None
    limit = SPEED_PREMIUM * min(offer.run_usd for offer in singles)
    pick = min((offer for offer in singles if offer.run_usd <= limit), key=lambda offer: offer.time.job_s)
    if pick.time.job_s <= PATIENCE_S or not pick.within_budget:
        return pick
    quick = [offer for offer in pool if offer.time.job_s <= PATIENCE_S]
    return min(quick, key=lambda offer: offer.run_usd) if quick else min(pool, key=lambda offer: offer.time.job_s)


def with_article(title: str) -> str:
    if "×" in title:
        return title
    # Card names are read letter by letter: "an RTX", "an H100", "a T4".
    return f"{'an' if title[0] in 'AHILR' and not title.startswith('Radeon') else 'a'} {title}"


def _merit(deal: BreakEven) -> tuple[float, float, float]:
    """A key that ranks purchases: by saving; where nothing saves, by how soon they pay off; and then by price."""
    return max(0.0, deal.saving_usd), -(deal.hours or float("inf")), -deal.buy.upfront_usd


def _takes(offer: Offer) -> str:
    return f"about {duration(offer.time.job_s, 2)}"


def _why_keep(mine: Offer, other: Offer | None, *, often: bool) -> str | None:
    """The reason to stay with hardware in hand, or None if `other` is worth paying for."""
    once_s, often_s = (CPU_ONCE_S, CPU_OFTEN_S) if mine.kind == "cpu" else (OWN_ONCE_S, OWN_OFTEN_S)
    short = mine.time.job_s <= (often_s if often else once_s)
    takes = f"The job takes {_takes(mine)} on it"
    if other is None:
        return f"{takes}." if short else None
    speedup = mine.time.job_s / other.time.job_s
    rival = f"{'renting' if other.kind == 'rent' else 'buying'} {with_article(other.title)}"
    if speedup <= 1.1:
        if mine.kind == "cpu" and other.time.bound in HOST_BOUNDS:
            return f"{takes}, and {rival} would be no faster: the job is too small to keep a GPU busy."
        return f"{takes}, and {rival} would be no faster."
    if short:
        return f"{takes}, and {rival} would save only {duration(mine.time.job_s - other.time.job_s, 2)} a run."
    if speedup < WORTHWHILE_SPEEDUP and mine.time.job_s <= PATIENCE_S:
        return f"{takes}, and {rival} would be only {speedup:.1f}× as fast."
    return None


def _why_rent(rent: Offer, deal: BreakEven | None, question: Question) -> str:
    rate = f"{dollars(rent.usd_per_hour)} an hour at {rent.provider}"
    run = f"The job takes {_takes(rent)} and costs about {dollars(rent.run_usd)} ({rate})"
    if deal is None:
        on_sale = "on sale" if question.budget is None else "on sale within the budget"
        return f"{run}, and no card that holds it is {on_sale}."
    card = f"{with_article(deal.buy.title)} for {dollars(deal.buy.upfront_usd)}"
    if deal.buy.split:
        card += ", with its batch accumulated,"
    needed = deal.hours_per_week_needed
    if needed is None or needed > HOURS_IN_A_WEEK:
        return f"{run}; buying {card} would not pay off in {deal.years:g} years, even running day and night."
    return f"{run}; buying {card} pays off only above {needed:,.0f} hours a week for {deal.years:g} years."


def _why_buy(buy: Offer, deal: BreakEven | None, hours: float) -> str:
    run = f"It costs {dollars(buy.upfront_usd)} ({buy.price_note}) and runs the job in {_takes(buy)}"
    if deal is None or deal.hours is None:
        return f"{run}, and no listed rental holds the job."
    months = deal.hours / hours / WEEKS_IN_A_YEAR * 12
    return (
        f"{run}; at {hours:g} hours a week it pays for itself in {figure(months, 2)} months, electricity included, "
        f"and saves about ${figure(deal.saving_usd, 2)} over {deal.years:g} years of renting."
    )


def _chosen(found: Decision, choice: Offer, advice: str, reason: str, caveats: list[str]) -> Decision:
    headline = (
        f"{advice}, and accumulate each batch in {choice.time.accumulation} parts." if choice.split else f"{advice}."
    )
    measured = choice.time.provenance == "measured"
    reason += " This CPU's time is measured, and any other is predicted." if measured else f" {PREDICTED}"
    return found.but(action=choice.kind, headline=headline, reason=reason, choice=choice, caveats=caveats)


def _purchase_caveats(choice: Offer, deal: BreakEven | None, *, at_launch_price: bool) -> list[str]:
    caveats = []
    if deal:
        worth = f"It beats renting at any price up to ${figure(deal.worth_up_to_usd, 2)}."
        caveats.append(f"Shops may ask well over a launch price. {worth}" if at_launch_price else worth)
    if deal and deal.is_close:
        caveats.append(_CLOSE)
    if not choice.roomy:
        caveats.append(f"It has less than the {recommended_vram_gb():g} GB that the guide recommends for other jobs.")
    return caveats


def _rental_caveats(choice: Offer, deal: BreakEven | None, offers: Sequence[Offer]) -> list[str]:
    caveats = []
    if choice.terms == "spot":
        caveats.append("A spot machine can be taken back at any time: save checkpoints.")
    elif choice.terms == "marketplace":
        caveats.append("That price was one host's ask on a marketplace, and may be gone. The host can read your data.")
    if choice.time.n_gpus > 1:
        caveats.append("Several GPUs need data-parallel training, and multiply the batch by their number.")
    rentals = [offer for offer in offers if offer.kind == "rent" and offer.time.n_gpus == 1 and offer.within_budget]
    if cheaper := [offer for offer in rentals if offer.split and offer.run_usd * SPEED_PREMIUM < choice.run_usd]:
        other = min(cheaper, key=lambda offer: offer.run_usd)
        if not choice.split and other.time.job_s <= max(PATIENCE_S, choice.time.job_s):
            caveats.append(
                f"With each batch accumulated in {other.time.accumulation} parts, {with_article(other.title)} would "
                f"do it for {dollars(other.run_usd)}, in {_takes(other)}."
            )
    if deal and deal.is_close:
        caveats.append(_CLOSE)
    return caveats


def _nothing_affordable(
    found: Decision, rentals: Sequence[Offer], in_hand: Sequence[Offer], question: Question
) -> Decision:
    cheapest = min(rentals, key=lambda offer: offer.run_usd, default=None)
    if cheapest is None:
        why = "No GPU that can be rented or bought holds it"
    else:
        why = f"The cheapest rental, {with_article(cheapest.title)}, would cost about {dollars(cheapest.run_usd)}"
    mine = min(in_hand, key=lambda offer: offer.time.job_s, default=None)
    if mine and mine.time.job_s <= PATIENCE_S:
        headline = "Use your CPU, and be patient" if mine.kind == "cpu" else f"Use the {mine.title} that you have"
        return _chosen(found, mine, headline, f"{why}, and the job takes {_takes(mine)} here.", [])
    if cheapest is None:
        tried = " at this batch size" if question.inference else ", even with its batch accumulated"
        reason = f"{why}{tried}: it needs less memory, or its weights sharded over several GPUs."
        return found.but(headline="This job fits no single GPU on offer.", reason=reason)
    headline = f"{dollars(question.budget)} is not enough for this job."
    return found.but(headline=headline, reason=f"{why} and take {_takes(cheapest)}. {PREDICTED}")
