"""The charts of a whole experiment: the comparison, its sweeps and its ladder."""

from collections import Counter
from collections.abc import Sequence

from mlhw.analysis.findings import Experiment
from mlhw.analysis.language import phrase, quantity
from mlhw.analysis.series import Series, hardware_label, rung_title
from mlhw.analysis.sweeps import Sweep
from mlhw.analysis.verdict import APART
from mlhw.report.charts import run_charts
from mlhw.report.charts.chart import Bar, Chart, Line, time_unit, wide
from mlhw.report.charts.colours import GREY, device_colour


def comparison(experiment: Experiment, *, sparing: bool = False) -> list[Chart]:
    """The charts that show the verdict: sweeps or a ladder where there are any, and else bars.

    `sparing` leaves out the bars of all training where they would have the shape of the epoch's.
    """
    series = experiment.series
    drawn = [chart for one in experiment.sweeps for chart in sweep(one)] if experiment.swept else []
    drawn += [ladder(rungs, series) for rungs in experiment.ladders]
    predictions = [guess for guess in experiment.beside if guess.fits]
    if any(one.classical for one in series):
        return [*drawn, run_charts.total_bars(series), run_charts.accuracy_bars(series)]
    lengths = [one.training_s / one.epoch_s for one in series if one.training_s and one.epoch_s]
    totals = [] if sparing and not wide(lengths, APART) else [run_charts.total_bars(series)]
    return drawn or [run_charts.time_bars(series, predictions), *totals]


def sweep(found: Sweep) -> list[Chart]:
    """Epoch time along the axis; for threads and processes, speed-up and efficiency too."""
    axis, x_title = phrase(f"name.{found.axis}"), phrase(f"axis.{found.axis}")
    ticks = tuple(sorted({point.x for curve in found.curves for point in curve.points}))
    size, unit = time_unit(point.epoch_s for curve in found.curves for point in curve.points)
    turns: Counter[str] = Counter()
    times, gains, efficiencies = [], [], []
    for curve in found.curves:
        x = [point.x for point in curve.points]
        look = (device_colour(curve.device), turns[curve.device], curve.provenance)
        turns[curve.device] += 1
        y = [point.epoch_s / size for point in curve.points]
        low, high = [point.low_s / size for point in curve.points], [point.high_s / size for point in curve.points]
        times.append(Line(curve.label, x, y, *look, low=low, high=high))
        if len(x) > 1:
            gains.append(Line(curve.label, x, curve.speedups, *look))
            efficiencies.append(Line(curve.label, x, [100 * share for share in curve.efficiencies], *look))
    log_y = wide(y for line in times for y in line.y)
    drawn = [
        Chart(
            phrase("chart.sweep", axis=axis),
            x_title,
            phrase("axis.epoch_time_log" if log_y else "axis.epoch_time", unit=unit),
            tuple(times),
            log_x=True,
            log_y=log_y,
            x_ticks=ticks,
            markers=tuple(
                (one.x, phrase("label.overtakes" if one.clear else "label.crosses", name=one.ahead.label))
                for one in found.crossings
            ),
        )
    ]
    if found.parallel:
        ideal = Line(phrase("label.ideal"), ticks, [x / ticks[0] for x in ticks], GREY, 3, "predicted")
        for name, y_name, lines in (
            ("scaling", "speedup", [*gains, ideal]),
            ("efficiency", "efficiency", efficiencies),
        ):
            title = phrase(f"chart.{name}", axis=axis)
            drawn.append(Chart(title, x_title, phrase(f"axis.{y_name}"), tuple(lines), log_x=True, x_ticks=ticks))
    return drawn


def ladder(rungs: Sequence[Series], among: Sequence[Series]) -> Chart:
    """Speed over the textbook script as each option is added. Whiskers span the repeats."""
    bottom_s = rungs[0].epoch_s or 1
    bars = []
    for rung in rungs:
        gain = bottom_s / (rung.epoch_s or bottom_s)
        repeats = [bottom_s / seconds for seconds in rung.values(lambda run: run.steady_epoch_s or run.mean_epoch_s)]
        low, high = (min(repeats), max(repeats)) if len(repeats) > 1 else (None, None)
        name = rung_title(rung.spec.options) or rung.label
        bars.append(Bar(name, gain, device_colour(rung.spec.device), text=quantity(gain, "times"), low=low, high=high))
    return Chart(
        phrase("chart.ladder", device=hardware_label(rungs[0], among)), phrase("axis.speedup"), bars=tuple(bars)
    )
