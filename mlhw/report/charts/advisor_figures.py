"""The advisor's charts: cost against time, buying against renting, memory by part, and time by device."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import plotly.graph_objects as go

from mlhw import money
from mlhw.advisor.advice import Advice
from mlhw.advisor.answers import CpuAnswer, GpuAnswer, Timing
from mlhw.advisor.offers import WEEKS_IN_A_YEAR, BreakEven, Offer, is_free, same_work_h
from mlhw.advisor.question import HOURS_IN_A_WEEK
from mlhw.predictor.catalog import find_gpu
from mlhw.report.charts.chart import Bar, Chart, time_unit
from mlhw.report.charts.colours import BLUE, GREEN, GREY, PARTS, SLATE, VERMILION, device_colour
from mlhw.report.charts.figures import plain, styled_figure
from mlhw.report.tables.advisor_tables import MEMORY_PARTS, offer_title, price_text, range_text, shortlist
from mlhw.units import counted, duration, figure, memory

_KINDS = {
    "rent": ("Rent", VERMILION, "circle"),
    "buy": ("Buy", GREEN, "square"),
    "own": ("Your GPU", SLATE, "star"),
    "cpu": ("This CPU", BLUE, "diamond"),
}
_TIME_TICKS: dict[float, str] = {
    **{10.0**power: f"{10 ** (power + 3)} ms" for power in range(-3, 0)},
    **{seconds: f"{seconds} s" for seconds in (1, 3, 10, 30)},
    **{60 * minutes: f"{minutes} min" for minutes in (1, 3, 10, 30)},
    **{3600 * hours: f"{hours} h" for hours in (1, 3, 10)},
    **{86_400 * days: f"{days:,} d" for days in (1, 3, 10, 30, 100)},
    **{31_557_600 * 10**power: f"{10**power:,} y" for power in range(10)},
}
LEAST_USD = 0.001  # a log axis has no zero, and nobody weighs tenths of a cent


def is_off_the_chart(offer: Offer, advice: Advice) -> bool:
    """Whether this is a CPU so far behind that drawing it would squeeze every GPU into one corner."""
    slowest_s = max((other.time.job_s for other in advice.offers if other.gpu and not other.split), default=math.inf)
    return offer.kind == "cpu" and offer != advice.decision.choice and offer.time.job_s > 10 * slowest_s


def cost_against_time(advice: Advice, *, dark: bool = False) -> go.Figure:
    """Each way to run the job. The shortlist's choices are large and numbered, in its order."""
    numbers = {offer: number for number, (_, offer) in enumerate(shortlist(advice), start=1)}
    numbers = {offer: number for offer, number in numbers.items() if not is_off_the_chart(offer, advice)}
    several = bool(advice.decision.choice and advice.decision.choice.time.n_gpus > 1)
    whole = any(offer.gpu and not offer.split for offer in numbers)
    affordable = [offer for offer in advice.offers if offer.gpu and offer.within_budget and not is_free(offer)]
    # Offers of several GPUs, or with a split batch, are drawn only where the shortlist comes down to such offers.
    rivals = {offer for offer in affordable if (several or offer.time.n_gpus == 1) and not (whole and offer.split)}
    offers = [offer for offer in advice.offers if offer in numbers or offer in rivals]
    own = money.currency()
    cost = {offer: own.from_usd(max(LEAST_USD, offer.run_usd)) for offer in offers if not is_free(offer)}
    free_at = min(cost.values(), default=1) / 4  # under all that is paid for, at a tick of its own
    cost = {offer: cost.get(offer, free_at) for offer in offers}

    def points(some: Sequence[Offer], **style: Any) -> go.Scatter:
        hover = [
            f"<b>{plain(offer_title(offer))}</b><br>{duration(offer.time.job_s, 2)} ({range_text(offer.time)})<br>"
            + f"{plain(money.price(offer.run_usd))} a run<br>{plain(price_text(offer))}"
            for offer in some
        ]
        x, y = [offer.time.job_s for offer in some], [cost[offer] for offer in some]
        return go.Scatter(x=x, y=y, hovertext=hover, hoverinfo="text", cliponaxis=False, **style)

    traces = []
    for kind, (name, colour, symbol) in _KINDS.items():
        if some := [offer for offer in offers if offer.kind == kind]:
            marker = {"color": colour.on(dark=dark), "symbol": symbol, "size": 9, "opacity": 0.55}
            traces.append(points(some, name=name, mode="markers", marker=marker))
    paper = "#11161D" if dark else "#FFFFFF"
    for offer, number in reversed(numbers.items()):
        ink, time = _KINDS[offer.kind][1].on(dark=dark), offer.time
        ring = {"color": SLATE.on(dark=dark), "width": 3} if offer == advice.decision.choice else {"width": 0}
        spread = {"array": [time.job_high_s - time.job_s], "arrayminus": [time.job_s - time.job_low_s]}
        whiskers = {**spread, "color": ink, "thickness": 1, "width": 3}
        marker = {"color": ink, "size": 19, "line": ring, "symbol": "square" if offer.kind == "buy" else "circle"}
        text = {"text": [f"<b>{number}</b>"], "textfont": {"color": paper, "size": 11}}
        traces.append(points([offer], mode="markers+text", marker=marker, error_x=whiskers, showlegend=False, **text))
    times_s = [time for offer in offers for time in (offer.time.job_low_s, offer.time.job_high_s)]
    x_axis = _log_axis("Time for the job", times_s, _TIME_TICKS)
    amounts = [step * 10.0**power for power in range(-3, 18) for step in (1, 3)]
    y_ticks = {tick: plain(own.prefix + _tick_text(tick)) for tick in amounts}
    if any(map(is_free, offers)):
        y_ticks = {free_at: "Free"} | {tick: text for tick, text in y_ticks.items() if tick > 2 * free_at}
    chart = _figure(traces, x_axis, _log_axis("Cost of one run", list(cost.values()), y_ticks), height=400)
    if choice := advice.decision.choice:
        place = {"x": math.log10(choice.time.job_s), "y": math.log10(cost[choice]), "yshift": -20}
        chart.add_annotation(**place, text=f"<b>{plain(offer_title(choice))}</b>", showarrow=False)
    return chart


def buy_against_rent(deal: BreakEven, hours_per_week: float | None, *, dark: bool = False) -> go.Figure:
    """Money spent as the hours that would be rented add up, with the break-even and the asker's own use marked."""
    own_hours = (hours_per_week or 0) * WEEKS_IN_A_YEAR * deal.years
    most_hours = HOURS_IN_A_WEEK * WEEKS_IN_A_YEAR * deal.years
    level_h = same_work_h(deal.hours, deal.buy, deal.rent) if deal.hours else None
    electricity_usd = deal.buy.usd_per_hour * same_work_h(1, deal.rent, deal.buy)
    end = 1.2 * max(own_hours, min(1.3 * (level_h or most_hours), most_hours))
    hours = [end * step / 50 for step in range(51)]
    own = money.currency()
    rent, card, electricity = map(own.from_usd, (deal.rent.usd_per_hour, deal.buy.upfront_usd, electricity_usd))
    lines = (
        (f"Rent {deal.rent.title}", VERMILION, "solid", [rent * h for h in hours]),
        (f"Buy {deal.buy.title}", GREEN, "dash", [card + electricity * h for h in hours]),
    )
    traces = [
        go.Scatter(
            x=hours,
            y=spent,
            name=plain(name),
            mode="lines",
            line={"color": colour.on(dark=dark), "dash": dash},
            hovertemplate="%{x:,.0f} h: " + plain(own.prefix) + "%{y:,.0f}",
        )
        for name, colour, dash, spent in lines
    ]
    if level_h and level_h <= end:
        name, marker = f"Level at {figure(level_h, 2)} h", {"color": SLATE.on(dark=dark), "size": 10}
        x, y = [level_h], [level_h * rent]
        traces.append(go.Scatter(x=x, y=y, name=name, mode="markers", marker=marker, hoverinfo="name"))
    if own_hours:
        top = max(spent[-1] for *_, spent in lines)
        traces.append(_upright(f"Your use in {deal.years:g} years", own_hours, [0, top], GREY.on(dark=dark), "dot"))
    x_axis = {"title": {"text": "Work, in hours of renting"}, "tickformat": ",.0f", "range": [0, end]}
    y_axis = {
        "title": {"text": "Spent so far"},
        "tickprefix": plain(own.prefix),
        "tickformat": ",.0f",
        "rangemode": "tozero",
    }
    return _figure(traces, x_axis, y_axis, height=360)


def memory_bar(answer: GpuAnswer, *, dark: bool = False) -> go.Figure:
    """The parts of the peak, against the card's usable memory."""
    traces = []
    for (part, title), colour in zip(MEMORY_PARTS.items(), (*PARTS[1:6], PARTS[0]), strict=True):
        if mib := getattr(answer.memory, part):
            bar = go.Bar(x=[mib / 1024], y=[0], orientation="h", name=title, marker={"color": colour.on(dark=dark)})
            traces.append(bar.update(hovertext=f"{title}: {memory(mib)}", hoverinfo="text"))
    usable = answer.usable_mib / 1024
    traces.append(_upright("Usable", usable, [-0.6, 0.6], SLATE.on(dark=dark), "dash"))
    x_axis = {"title": {"text": "GiB"}, "range": [0, 1.04 * max(usable, answer.peak_mib / 1024)]}
    return _figure(traces, x_axis, {"visible": False}, height=230).update_layout(barmode="stack")


def job_times(cpu: CpuAnswer | None, by_gpu: Mapping[str, Timing], epochs: int) -> Chart:
    """A bar for the CPU, if it has been timed, and one for each catalogue GPU in `by_gpu`."""
    timings = [("This CPU", "cpu", cpu.time)] if cpu else []
    timings += [(find_gpu(name).title, "cuda:0", timing) for name, timing in by_gpu.items()]
    unit_s, unit = time_unit(timing.job_high_s for _, _, timing in timings)
    bars = tuple(
        Bar(
            row=f"{name}, {timing.provenance}",
            value=timing.job_s / unit_s,
            low=timing.job_low_s / unit_s,
            high=timing.job_high_s / unit_s,
            colour=device_colour(device),
            provenance=timing.provenance,
            text=duration(timing.job_s, 2),
        )
        for name, device, timing in timings
    )
    return Chart(f"Training time for {counted(epochs, 'epoch')}", f"Time ({unit})", bars=bars)


def _upright(name: str, x: float, y: list[float], colour: str, dash: str) -> go.Scatter:
    return go.Scatter(x=[x, x], y=y, name=name, mode="lines", line={"color": colour, "dash": dash}, hoverinfo="name")


def _tick_text(amount: float) -> str:
    if amount >= 1:
        return f"{amount:,.0f}"
    return f"{amount:.2f}" if amount >= 0.01 else f"{amount:.3f}"


def _log_axis(title: str, values: Sequence[float], ticks: dict[float, str]) -> dict[str, Any]:
    low, high = min(values) / (1.1 * (max(values) / min(values)) ** 0.15), max(values) * 1.5
    if high / low < 12:  # so that at least two ticks show
        low, high = math.sqrt(low * high / 12), math.sqrt(low * high * 12)
    inside = [tick for tick in ticks if low <= tick <= high]
    inside = inside[:: math.ceil(len(inside) / 7) or 1]
    return {
        "title": {"text": title},
        "type": "log",
        "range": [math.log10(low), math.log10(high)],
        "tickvals": inside,
        "ticktext": [ticks[tick] for tick in inside],
        "showgrid": True,
    }


def _figure(traces: list[Any], x_axis: dict[str, Any], y_axis: dict[str, Any], height: int) -> go.Figure:
    layout = {"xaxis": {**x_axis, "zeroline": False}, "yaxis": {**y_axis, "zeroline": False}, "height": height}
    return styled_figure(traces, layout, right_margin=16)
