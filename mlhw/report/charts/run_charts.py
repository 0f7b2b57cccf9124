"""The charts of runs. Each takes `analysis.series.series_of(runs)`; draw it with `figures.plot`, unless it is empty."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import get_args

from mlhw.analysis.language import Text, phrase, quantity
from mlhw.analysis.prediction import Prediction
from mlhw.analysis.series import Series, training_s
from mlhw.report.charts.chart import Bar, Chart, Line, downsample, time_unit, wide
from mlhw.report.charts.colours import PARTS, Colour, device_colour
from mlhw.results import Breakdown, Epoch, PhaseName, Run

MAX_REPEATS_DRAWN = 5
MAX_CURVES_OF_ONE_COLOUR = 5
PREDICTED_DEVICE = "cuda:0"
_TELEMETRY = ("cpu_cores", "ram_mib", "gpu_percent", "gpu_memory_mib", "gpu_power_w", "gpu_temperature_c")


def styled(series: Sequence[Series]) -> Iterator[tuple[Series, Colour, int]]:
    """Each series with its device's colour, and its turn among the series of that colour."""
    seen: Counter[Colour] = Counter()
    for one in series:
        colour = device_colour(one.spec.device)
        yield one, colour, seen[colour]
        seen[colour] += 1


def legible(series: Sequence[Series]) -> list[Series]:
    """Of more curves on one device than the eye can tell apart: the first, the last, and any that is growing."""
    kept = []
    for place in dict.fromkeys(one.place for one in series):
        here = [one for one in series if one.place == place and any(run.epochs for run in one.runs)]
        growing = [one for one in here if any(run.status == "running" for run in one.runs)]
        kept += here if len(here) <= MAX_CURVES_OF_ONE_COLOUR else [here[0], here[-1], *growing]
    return [one for one in series if one in kept or not any(run.epochs for run in one.runs)]


def marked(one: Series) -> Text:
    """A series' name in a chart, which always says so when it is not measured."""
    word = phrase(f"provenance.{one.provenance}")
    if one.provenance == "measured" or str(word) in str(one.label):
        return one.label
    return phrase("label.marked", name=one.label, mark=word)


def accuracy(series: Sequence[Series]) -> Chart:
    """Test accuracy after each epoch. A result that has no epochs is a level line."""
    last = _last_epoch(series)
    lines = _by_epoch(series, lambda epoch: None if epoch.accuracy is None else 100 * epoch.accuracy)
    for one, colour, variant in styled(series):
        if lines and one.accuracy is not None and not one.lead.epochs:
            name = phrase("label.final_accuracy" if one.classical else "label.best_accuracy", name=marked(one))
            lines.append(Line(name, (1, last), (100 * one.accuracy,) * 2, colour, variant, one.provenance))
    return _epoch_chart("accuracy", phrase("axis.accuracy"), lines, last, from_zero=False)


def loss(series: Sequence[Series]) -> Chart:
    lines = _by_epoch(series, lambda epoch: epoch.loss)
    chart = _epoch_chart("loss", phrase("axis.loss"), lines, _last_epoch(series))
    return replace(chart, log_y=wide((y for line in lines for y in line.y), 1000))


def epoch_times(series: Sequence[Series], predictions: Sequence[Prediction] = ()) -> Chart:
    """Training time of each epoch, with the first marked as the warm-up."""
    last = _last_epoch(series)
    times = [epoch.train_s for one in series for run in one.runs for epoch in run.epochs]
    size, unit = time_unit(times)
    lines = _by_epoch(series, lambda epoch: epoch.train_s / size)
    for variant, guess in enumerate(predictions if lines and last > 1 else ()):
        level = (guess.epoch_s / size,) * 2
        lines.append(Line(guess.label, (2, last), level, device_colour(PREDICTED_DEVICE), variant, "predicted"))
    log = wide(y for line in lines for y in line.y)
    title = phrase("axis.epoch_time_log" if log else "axis.epoch_time", unit=unit)
    chart = _epoch_chart("epoch_times", title, lines, last)
    return replace(chart, log_y=log, band=(0.5, 1.5, phrase("label.warm_up")))


def time_bars(series: Sequence[Series], predictions: Sequence[Prediction] = ()) -> Chart:
    """The steady epoch of each series; the mean one if any has no steady state. Whiskers span the repeats."""
    timed = [one for one in series if one.epoch_s]
    if any(one.steady_s for one in timed) and all(one.steady_s or one.lead.summary for one in timed):
        named = [one if one.steady_s else replace(one, label=phrase("label.its_mean", name=one.label)) for one in timed]
        return _time_bars("steady_bars", named, lambda run: run.steady_epoch_s or run.mean_epoch_s, predictions)
    return _time_bars("mean_bars", timed, lambda run: run.mean_epoch_s, predictions)


def total_bars(series: Sequence[Series]) -> Chart:
    """All of training, with the warm-up; for a classical model, its fit. A run cut short would only look fast."""
    return _time_bars("total_bars", [one for one in series if one.finished], training_s, ())


def accuracy_bars(series: Sequence[Series]) -> Chart:
    """Best accuracy, for results that have no epochs to draw."""
    bars = [
        Bar(marked(one), 100 * one.accuracy, colour, one.provenance, quantity(one.accuracy, "percent"))
        for one, colour, _ in styled(series)
        if one.accuracy is not None
    ]
    return Chart(phrase("chart.accuracy_bars"), phrase("axis.accuracy"), bars=tuple(bars))


def phases(series: Sequence[Series]) -> Chart:
    """Where a whole run's time went, as the mean of the repeats."""
    names = get_args(PhaseName)
    rows = []
    for one in series:
        runs = [run for run in one.timed or one.runs if run.phases and not run.source]
        rows.append((one, [fmean(run.phases.get(name, 0) for run in runs) for name in names] if runs else []))
    return _stacked("phases", [phrase(f"phase.{name}") for name in names], rows)


def step_breakdown(series: Sequence[Series]) -> Chart:
    """The parts of one step, from the profiled pass."""
    names = list(Breakdown.model_fields)
    rows = []
    for one in series:
        steps = [run.breakdown for run in one.runs if run.breakdown]
        rows.append((one, [fmean(getattr(step, name) for step in steps) for name in names] if steps else []))
    return _stacked("step", [phrase(f"step.{name}") for name in names], rows)


def telemetry(series: Sequence[Series]) -> list[Chart]:
    """One chart for each quantity that was sampled, from one repeat of each series."""
    charts = []
    for name in _TELEMETRY:
        lines = []
        for one, colour, variant in styled(series):
            samples = [sample for sample in one.lead.telemetry if getattr(sample, name) is not None]
            if len(samples) > 1:
                x, y = downsample([sample.t_s for sample in samples], [getattr(sample, name) for sample in samples])
                lines.append(Line(marked(one), x, y, colour, variant, one.provenance))
        if lines:
            charts.append(Chart(phrase(f"chart.{name}"), phrase("axis.elapsed"), phrase(f"axis.{name}"), tuple(lines)))
    return charts


def _last_epoch(series: Sequence[Series]) -> int:
    """The axis holds the epochs still to come, so that it stands still while a run grows."""
    runs = [run for one in series for run in one.runs]
    return max(
        (run.spec.epochs if run.active else run.epochs[-1].epoch if run.epochs else 1 for run in runs), default=1
    )


def _by_epoch(series: Sequence[Series], value: Callable[[Epoch], float | None]) -> list[Line]:
    lines = []
    for one, colour, variant in styled(series):
        runs = sorted((run for run in one.runs if run.epochs), key=lambda run: run is not one.lead)
        for repeat, run in enumerate(runs[:MAX_REPEATS_DRAWN]):
            x, y = downsample([epoch.epoch for epoch in run.epochs], [value(epoch) for epoch in run.epochs])
            if any(point is not None for point in y):
                lines.append(Line(marked(one), x, y, colour, variant, one.provenance, echo=repeat > 0))
    return lines


def _epoch_chart(name: str, y_title: Text, lines: list[Line], last: int, *, from_zero: bool = True) -> Chart:
    step = next(step * 10**power for power in range(10) for step in (1, 2, 5) if last <= 10 * step * 10**power)
    ticks = tuple(range(1, last + 1, step) if step <= 2 else (1, *range(step, last + 1, step)))
    margin = max(0.5, last / 50)
    return Chart(
        phrase(f"chart.{name}"),
        phrase("axis.epoch"),
        y_title,
        tuple(lines),
        from_zero=from_zero,
        x_ticks=ticks,
        x_range=(1 - margin, last + margin),
    )


def _time_bars(
    name: str, series: Sequence[Series], seconds: Callable[[Run], float | None], predictions: Sequence[Prediction]
) -> Chart:
    size, unit = time_unit([*(one.typical(seconds) for one in series), *(guess.epoch_s for guess in predictions)])
    bars = []
    for one, colour, _ in styled(series):
        if typical := one.typical(seconds):
            bar = Bar(marked(one), typical / size, colour, one.provenance, quantity(typical, "duration"))
            repeats = one.values(seconds)
            bars.append(replace(bar, low=min(repeats) / size, high=max(repeats) / size) if len(repeats) > 1 else bar)
    for guess in predictions:
        text = phrase("number.about", value=guess.epoch_s)
        bar = Bar(guess.label, guess.epoch_s / size, device_colour(PREDICTED_DEVICE), "predicted", text)
        bars.append(replace(bar, low=guess.low_s / size, high=guess.high_s / size))
    return Chart(phrase(f"chart.{name}"), phrase("axis.time", unit=unit), bars=tuple(bars))


def _stacked(name: str, parts: Sequence[Text], rows: Sequence[tuple[Series, list[float]]]) -> Chart:
    rows = [(one, seconds) for one, seconds in rows if sum(seconds) > 0]
    size, unit = time_unit(sum(seconds) for _, seconds in rows)
    used = [at for at in range(len(parts)) if any(seconds[at] > 0 for _, seconds in rows)]
    bars = [
        Bar(
            marked(one),
            seconds[at] / size,
            PARTS[at],
            part=parts[at],
            text=quantity(sum(seconds), "duration") if at == used[-1] else "",
        )
        for one, seconds in rows
        for at in used
    ]
    return Chart(phrase(f"chart.{name}"), phrase("axis.time", unit=unit), bars=tuple(bars))
