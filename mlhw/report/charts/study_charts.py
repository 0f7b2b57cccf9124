"""The charts of a whole experiment: the comparison, its sweeps and its ladder."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from mlhw.analysis.findings import Experiment
from mlhw.analysis.labels import label_for, rung_title
from mlhw.analysis.language import Text, phrase, quantity
from mlhw.analysis.series import Series, metrics_of, steady_or_mean_s
from mlhw.analysis.sweeps import Sweep
from mlhw.analysis.verdict import APART
from mlhw.report.charts import run_charts
from mlhw.report.charts.chart import Bar, Chart, Line, time_unit, wide, y_values
from mlhw.report.charts.colours import GREY, Colour


def comparison(experiment: Experiment, *, sparing: bool = False) -> list[Chart]:
    """The charts that show the verdict: sweeps or a ladder where there are any, and else bars.

    `sparing` leaves out the bars of all training where they would have the shape of the epoch's.
    """
    series = experiment.series
    drawn = [chart for one in experiment.sweeps for chart in sweep(one)] if experiment.swept else []
    drawn += [ladder(rungs, series) for rungs in experiment.ladders]
    predictions = [prediction for prediction in experiment.beside if prediction.fits]
    if any(one.classical for one in series):
        scores = [run_charts.score_bars(series, metric) for metric in metrics_of(series)]
        return [*drawn, run_charts.total_bars(series), *scores]
    lengths = [one.training_s / one.epoch_s for one in series if one.training_s and one.epoch_s]
    totals = [] if sparing and not wide(lengths, APART) else [run_charts.total_bars(series)]
    return drawn or [run_charts.time_bars(series, predictions), *totals]


def sweep(found: Sweep) -> list[Chart]:
    """Epoch time along the axis; for threads and processes, speed-up and efficiency too."""
    ticks = tuple(sorted({point.x for curve in found.curves for point in curve.points}))
    size, unit = time_unit(point.epoch.seconds for curve in found.curves for point in curve.points)
    variants: Counter[Colour] = Counter()
    times, gains, efficiencies = [], [], []
    for curve in found.curves:
        x, epochs = [point.x for point in curve.points], [point.epoch for point in curve.points]
        y = [epoch.seconds / size for epoch in epochs]
        colour = run_charts.colour_of(curve.points[0].prediction or curve.points[0].series)
        line = Line(curve.label, x, y, colour, variants[colour], curve.provenance)
        variants[colour] += 1
        low, high = [epoch.low_s / size for epoch in epochs], [epoch.high_s / size for epoch in epochs]
        times.append(replace(line, low=low, high=high))
        if len(x) > 1:
            gains.append(replace(line, y=curve.speedups))
            efficiencies.append(replace(line, y=[100 * share for share in curve.efficiencies]))

    def chart(key: str, y_title: Text, lines: Sequence[Line]) -> Chart:
        title = phrase(key, axis=phrase(f"name.{found.axis}"))
        return Chart(title, phrase(f"axis.{found.axis}"), y_title, tuple(lines), log_x=True, x_ticks=ticks)

    log_y = wide(y_values(times))
    time_title = phrase("axis.epoch_time_log" if log_y else "axis.epoch_time", unit=unit)
    markers = tuple(
        (one.x, phrase("label.overtakes" if one.clear else "label.crosses", name=one.ahead.label))
        for one in found.crossings
    )
    drawn = [replace(chart("chart.sweep", time_title, times), log_y=log_y, markers=markers)]
    if found.parallel:
        ideal = Line(phrase("label.ideal"), ticks, [x / ticks[0] for x in ticks], GREY, 3, "predicted")
        drawn.append(chart("chart.scaling", phrase("axis.speedup"), [*gains, ideal]))
        drawn.append(chart("chart.efficiency", phrase("axis.efficiency"), efficiencies))
    return drawn


def ladder(rungs: Sequence[Series], among: Sequence[Series]) -> Chart:
    """Speed over the textbook script as each option is added. Whiskers span the repeats."""
    bottom_s = rungs[0].epoch_s or 1
    bars = []
    for rung in rungs:
        gain = bottom_s / (rung.epoch_s or bottom_s)
        repeats = [bottom_s / seconds for seconds in rung.values(steady_or_mean_s)]
        low, high = (min(repeats), max(repeats)) if len(repeats) > 1 else (None, None)
        name = rung_title(rung.spec.options) or rung.label
        bars.append(Bar(name, gain, run_charts.colour_of(rung), text=quantity(gain, "times"), low=low, high=high))
    return Chart(phrase("chart.ladder", device=label_for(rungs[0], among)), phrase("axis.speedup"), bars=tuple(bars))
