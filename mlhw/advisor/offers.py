"""The ways to get a job done, each with its time and cost, and when owning overtakes renting."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from mlhw import money
from mlhw.advisor.answers import CpuAnswer, GpuAnswer, Timing
from mlhw.advisor.builds import host_for, host_usd
from mlhw.advisor.price_ages import DAYS_IN_A_YEAR, age_text, likely_change
from mlhw.advisor.prices import Prices, Rental, Running
from mlhw.advisor.question import HOURS_IN_A_WEEK, Question, Workload
from mlhw.advisor.tutorial.guide import recommended_vram_gb
from mlhw.predictor.catalog import GpuSpec, find_gpu
from mlhw.spec import Record
from mlhw.units import and_joined, duration

SET_UP_S = 600  # a rented machine is billed while it starts and the data is copied; weekly use pays that only once
WEEKS_IN_A_YEAR = DAYS_IN_A_YEAR / 7
# Shops often ask more than the launch price, so such a card must leave this much of its price spare in the budget.
LAUNCH_PRICE_MARGIN = 0.2
SPEED_DOUBT = 0.2
WORTH_RETUNING = 1.3  # times as fast

IN_HAND = ("cpu", "own")  # the kinds of offer, and of decision, that use what the asker has

Terms = Literal["on demand", "spot", "marketplace", "free"]


class Offer(Record):
    kind: Literal["cpu", "own", "rent", "buy"]
    title: str
    gpu: str | None = None
    time: Timing
    split: bool = False  # it fits only with more accumulation than was asked for, or with `time.changes`
    run_usd: float  # one run: the rental's bill, or electricity and that run's share of a purchase
    usd_per_hour: float
    upfront_usd: float = 0
    within_budget: bool = True
    provider: str | None = None
    terms: Terms | None = None
    price_note: str = ""  # whose price, of what age
    likely_change: float = 0  # the share by which that price could well have moved since
    roomy: bool = True  # it has the memory that the guide recommends to a buyer
    unlike: str = ""  # a phrase on how its loop or arithmetic differs from the GPUs', if it does
    retuned: bool = False  # it needs mlhw's tuned loop in place of the one asked about

    @property
    def work_usd(self) -> float:
        """The cost of one run among many, which share the set-up."""
        return self.usd_per_hour * self.time.job_s / 3600


def cards_to_buy(offers: Iterable[Offer]) -> list[Offer]:
    """The cards within the budget. A card outlasts the job, so only those with memory to spare, if there are any."""
    cards = [offer for offer in offers if offer.kind == "buy" and offer.within_budget]
    cards = [card for card in cards if not card.split] or cards
    return [card for card in cards if card.roomy] or cards


def is_free(offer: Offer | None) -> bool:
    """Whether it is a notebook's free GPU."""
    return offer is not None and offer.terms == "free"


def needs(offer: Offer) -> str:
    """What a `split` offer takes in order to fit, as a phrase to follow "with"."""
    return and_joined(offer.time.changes) or f"each batch accumulated in {offer.time.accumulation} parts"


def several(title: str, n_gpus: int) -> str:
    return title if n_gpus == 1 else f"{n_gpus}× {title}"


def with_article(title: str) -> str:
    if "×" in title:
        return title
    # Card names are read letter by letter: "an RTX", "an H100", "a T4".
    return f"{'an' if title[0] in 'AHILR' and not title.startswith('Radeon') else 'a'} {title}"


class _Rate(NamedTuple):
    usd_per_hour: float
    terms: Terms
    rental: Rental


class BreakEven(Record):
    """A purchase against a rental that does the same work. Hours a week are the rental's, as in the question."""

    buy: Offer
    rent: Offer
    rent_usd_per_hour: float  # for the work that the card does in an hour
    years: float
    hours: float | None  # of work on the card, until it is repaid. None where electricity alone costs more than renting
    hours_per_week_needed: float | None  # to pay off within `years`
    saving_usd: float  # over `years`, at the stated use; negative where renting is cheaper
    worth_up_to_usd: float  # the price at which the two are level, at the stated use
    is_close: bool  # the saving is within what an error in the two GPUs' relative speed could undo


def same_work_h(hours: float, on: Offer, instead: Offer) -> float:
    """The hours that `instead` takes over the work that `on` does in `hours`."""
    return hours * instead.time.job_s / on.time.job_s


def break_even(buy: Offer, rent: Offer, hours_per_week: float, years: float) -> BreakEven:
    rent_usd_per_hour = rent.usd_per_hour * same_work_h(1, buy, rent)
    margin = rent_usd_per_hour - buy.usd_per_hour
    hours = buy.upfront_usd / margin if margin > 0 else None
    # Work that the card has no hours left for is rented either way, and saves nothing.
    life_hours = min(same_work_h(hours_per_week, rent, buy), HOURS_IN_A_WEEK) * WEEKS_IN_A_YEAR * years
    worth = margin * life_hours
    return BreakEven(
        buy=buy,
        rent=rent,
        rent_usd_per_hour=rent_usd_per_hour,
        years=years,
        hours=hours,
        hours_per_week_needed=None if hours is None else same_work_h(hours, buy, rent) / (WEEKS_IN_A_YEAR * years),
        saving_usd=worth - buy.upfront_usd,
        worth_up_to_usd=max(0.0, worth),
        is_close=abs(worth - buy.upfront_usd) < SPEED_DOUBT * rent_usd_per_hour * life_hours,
    )


def can_pay_off(deal: BreakEven) -> bool:
    """Whether a week has enough hours, on the card and on the rental, for the purchase to be repaid in time."""
    if deal.hours is None or deal.hours_per_week_needed is None:
        return False
    return max(deal.hours / (WEEKS_IN_A_YEAR * deal.years), deal.hours_per_week_needed) <= HOURS_IN_A_WEEK


def cpu_offers(cpu: CpuAnswer | None, tuned: CpuAnswer | None, running: Running) -> list[Offer]:
    """This CPU in the loop that was asked about, and as a choice of its own in a tuned one that is clearly faster."""
    offers = []
    if cpu and cpu.fit != "no":
        offers.append(at_home("cpu", "This CPU", None, cpu.time, running).but(unlike=cpu.unlike))
    if tuned and tuned.fit != "no" and (cpu is None or cpu.time.job_s >= WORTH_RETUNING * tuned.time.job_s):
        unlike = "in mlhw's tuned loop, which the GPUs' times are not for"
        offers.append(at_home("cpu", "This CPU, tuned", None, tuned.time, running).but(unlike=unlike, retuned=True))
    return offers


def own_offers(answers: Sequence[GpuAnswer], running: Running) -> list[Offer]:
    """The cards already in hand that can do the job, with its batch split if it must be."""
    offers = []
    for answer in answers:
        gpu = find_gpu(answer.name)
        if answer.workable and gpu.torch_support != "no":
            offers.append(at_home("own", gpu.title, gpu, answer.workable[0], running).but(split=answer.fit != "yes"))
    return offers


def doubt_about(choice: Offer | None) -> list[str]:
    """A sentence, where the advice rests on a kind of GPU in hand that few readings or none cover."""
    if choice is None or choice.kind != "own" or choice.gpu is None:
        return []
    gpu, time = find_gpu(choice.gpu), choice.time
    if not (gpu.mobile or gpu.vendor in ("Apple", "Intel")):
        return []
    spread = f"{duration(time.job_low_s, 2)} to {duration(time.job_high_s, 2)}"
    return [f"Its time is less sure than most: {spread}. Time a few steps on it before you rely on that."]


def rental_offers(answers: Sequence[GpuAnswer], work: Workload, question: Question, prices: Prices) -> list[Offer]:
    """For each GPU and count, the cheapest rate on the terms that the question allows."""
    offers = []
    for answer, gpu in _runnable(answers, work):
        for time in answer.workable:
            if offer := rental_of(gpu, time, question, prices):
                offers.append(offer if answer.fit == "yes" else offer.but(split=True))
    return offers


def rental_of(gpu: GpuSpec, time: Timing, question: Question, prices: Prices) -> Offer | None:
    """The cheapest way to rent `time.n_gpus` of this GPU for that time, if there is any."""
    rates = [rate for rental in prices.rentals if rental.gpu == gpu.name for rate in _rates(rental, question.spot)]
    # A marketplace ask is for one host's one card, and a whole machine is billed whole.
    usable = [rate for rate in rates if rate.rental.min_gpus <= time.n_gpus]
    usable = [rate for rate in usable if time.n_gpus == 1 or rate.terms != "marketplace"]
    if not usable:
        return None
    usd, terms, rental = min(usable, key=lambda rate: rate.usd_per_hour)
    bill = usd * time.n_gpus * (time.job_s + (0 if question.hours_per_week else SET_UP_S)) / 3600
    whole = f"; we assume {rental.min_gpus} GPUs at least" if rental.min_gpus > 1 else ""
    return Offer(
        kind="rent",
        title=several(gpu.title, time.n_gpus),
        gpu=gpu.name,
        time=time,
        run_usd=bill,
        usd_per_hour=usd * time.n_gpus,
        within_budget=question.budget_usd is None or bill <= question.budget_usd,
        provider=rental.provider,
        terms=terms,
        price_note=f"{terms}, {age_text(rental.as_of)}{whole}",
        likely_change=likely_change(rental.as_of),
    )


def purchase_offers(
    answers: Sequence[GpuAnswer], work: Workload, question: Question, prices: Prices, rented: Offer | None
) -> list[Offer]:
    """Desktop cards with a price that means something today: the launch price of one still made, or the user's.

    A card's price is spread over the work that `rented` does in the question's hours.
    """
    offers = []
    for answer, gpu in _runnable(answers, work):
        price = prices.cards.get(gpu.name)
        if not gpu.buyable or price is None or (price.kind == "launch" and gpu.market != "new"):
            continue
        count = answer.workable[0].n_gpus
        if count != (question.n_gpus or 1):
            continue  # several cards are advised only to someone who asked about several
        cards_usd = count * price.usd
        host = host_usd(host_for(prices.builds, gpu)) if question.whole_computer else 0
        spare = LAUNCH_PRICE_MARGIN * cards_usd if price.kind == "launch" else 0
        card = at_home("buy", gpu.title, gpu, answer.workable[0], prices.running)
        weekly_h = min(same_work_h(question.hours_per_week or 0, rented or card, card), HOURS_IN_A_WEEK)
        life_s = weekly_h * WEEKS_IN_A_YEAR * prices.running.years * 3600
        offers.append(
            card.but(
                run_usd=card.run_usd + (cards_usd + host) * card.time.job_s / max(life_s, card.time.job_s),
                split=answer.fit != "yes",
                upfront_usd=cards_usd + host,
                roomy=gpu.vram_gb >= recommended_vram_gb(),
                within_budget=question.budget_usd is None or cards_usd + spare + host <= question.budget_usd,
                price_note=price.label + (f", with {money.whole_price(host)} of other parts" if host else ""),
                likely_change=likely_change(price.as_of) * cards_usd / (cards_usd + host),
            )
        )
    return offers


def runs_on(answer: GpuAnswer, work: Workload) -> bool:
    """Whether the GPU holds the job, has its precision, and is one that PyTorch supports."""
    gpu, precision = find_gpu(answer.name), answer.precision or work.job.precision
    return bool(answer.workable) and gpu.supported and (gpu.has_bf16 or "bf16" not in precision)


def _runnable(answers: Sequence[GpuAnswer], work: Workload) -> Iterator[tuple[GpuAnswer, GpuSpec]]:
    return ((answer, find_gpu(answer.name)) for answer in answers if runs_on(answer, work))


def _rates(rental: Rental, spot: bool) -> Iterator[_Rate]:
    if rental.usd_per_hour and (spot or not rental.marketplace):
        yield _Rate(rental.usd_per_hour, "marketplace" if rental.marketplace else "on demand", rental)
    if rental.spot_usd_per_hour and spot:
        yield _Rate(rental.spot_usd_per_hour, "spot", rental)


def at_home(
    kind: Literal["cpu", "own", "buy"], title: str, gpu: GpuSpec | None, time: Timing, running: Running
) -> Offer:
    """A run on hardware at home, which costs its electricity."""
    # The card's full rated power: a little high for a job that leaves it waiting.
    card_w = time.n_gpus * gpu.tdp_w if gpu and gpu.tdp_w else 0
    usd_per_hour = (running.host_w + card_w) / 1000 * running.usd_per_kwh
    return Offer(
        kind=kind,
        title=several(title, time.n_gpus),
        gpu=gpu.name if gpu else None,
        time=time,
        run_usd=usd_per_hour * time.job_s / 3600,
        usd_per_hour=usd_per_hour,
    )
