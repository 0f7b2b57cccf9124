"""The charts of runs. Each takes `analysis.grouping.series_of(runs)`, and may be empty."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import get_args

from mlhw.analysis.language import Text, phrase, quantity
from mlhw.analysis.pace import EPOCH, common_pace
from mlhw.analysis.scores.guessing import for_metric
from mlhw.analysis.series import STEP_PARTS, Series, by_place, mean_breakdown, steady_or_mean_s, training_s
from mlhw.analysis.speedup import PredictedSeries
from mlhw.report.charts.chart import Bar, Chart, Line, downsample, time_unit, wide, y_values
from mlhw.report.charts.colours import GREY, PARTS, Colour, device_colour, distinct_colours
from mlhw.results import Epoch, Metric, PhaseName, Run

MAX_REPEATS_DRAWN = 5
MAX_CURVES_OF_ONE_COLOUR = 5
_SCALE = {"accuracy": 100, "r2": 1}  # only an accuracy is drawn as a percentage
_TELEMETRY = ("cpu_cores", "ram_mib", "gpu_percent", "gpu_memory_mib", "gpu_power_w", "gpu_temperature_c")


def colour_of(one: Series | PredictedSeries) -> Colour:
    """The colour of a series' hardware, which is the same in every chart of one comparison."""
    if isinstance(one, PredictedSeries):
        measured = [place.device for place in one.measured.hardware]
        return distinct_colours([*measured, *["cuda:0"] * (one.turn + 1)])[-1]
    colours = dict(zip(one.hardware, distinct_colours(place.device for place in one.hardware), strict=True))
    return colours.get(one.place) or device_colour(one.spec.device)


def styled(series: Sequence[Series]) -> Iterator[tuple[Series, Colour, int]]:
    """Each series with its device's colour, and its turn among the series of that colour."""
    seen: Counter[Colour] = Counter()
    for one in series:
        colour = colour_of(one)
        yield one, colour, seen[colour]
        seen[colour] += 1


def legible(series: Sequence[Series]) -> list[Series]:
    """The series to draw by epoch. Where one device has too many, only its first, its last and any that is running."""
    with_epochs = [one for one in series if any(run.epochs for run in one.runs)]
    crowded = [here for here in by_place(with_epochs).values() if len(here) > MAX_CURVES_OF_ONE_COLOUR]
    between = [one for here in crowded for one in here[1:-1]]
    return [one for one in series if one not in between or any(run.status == "running" for run in one.runs)]


def accuracy(series: Sequence[Series]) -> Chart:
    return _scores_by_epoch(series, "accuracy")


def r2(series: Sequence[Series]) -> Chart:
    return _scores_by_epoch(series, "r2")


def _scores_by_epoch(series: Sequence[Series], metric: Metric) -> Chart:
    """The test score after each epoch, of the series in this metric. A result that has no epochs is a level line."""
    last, scale = _last_epoch(series), _SCALE[metric]

    def drawn(epoch: Epoch) -> float | None:
        score = epoch.r2 if metric == "r2" else epoch.accuracy
        return None if score is None else scale * score

    lines = _by_epoch(series, drawn)
    for one, colour, variant in styled(series):
        if lines and one.metric == metric and one.score is not None and not one.lead.epochs:
            name = phrase("label.final_accuracy" if one.classical else "label.best_accuracy", name=one.marked_label)
            lines.append(Line(name, (1, last), (scale * one.score,) * 2, colour, variant, one.provenance))
    chart = _epoch_chart(for_metric("accuracy", metric), phrase(for_metric("axis.accuracy", metric)), lines, last)
    return replace(chart, from_zero=False)


def loss(series: Sequence[Series]) -> Chart:
    lines = _by_epoch(series, lambda epoch: epoch.loss)
    chart = _epoch_chart("loss", phrase("axis.loss"), lines, _last_epoch(series))
    return replace(chart, log_y=wide(y_values(lines), 1000))


def epoch_times(series: Sequence[Series], predictions: Sequence[PredictedSeries] = ()) -> Chart:
    """Training time of each epoch, with the first marked as the warm-up."""
    last = _last_epoch(series)
    times = [epoch.train_s for one in series for run in one.runs for epoch in run.timed_epochs]
    size, unit = time_unit(times)
    lines = _by_epoch(series, lambda epoch: epoch.train_s / size, paused_too=False)
    if lines and last > 1:
        for variant, prediction in enumerate(_in_order(predictions)):
            level, colour = prediction.epoch.seconds / size, colour_of(prediction)
            lines.append(Line(prediction.label, (2, last), (level, level), colour, variant, "predicted"))
    log = wide(y_values(lines))
    title = phrase("axis.epoch_time_log" if log else "axis.epoch_time", unit=unit)
    chart = _epoch_chart("epoch_times", title, lines, last)
    return replace(chart, log_y=log, band=(0.5, 1.5, phrase("label.warm_up")))


def time_bars(series: Sequence[Series], predictions: Sequence[PredictedSeries] = ()) -> Chart:
    """Bars of each series' steady epoch, or of the mean one if any has no steady state. Whiskers span the repeats.

    With a script among them, the bars are of what they are compared by, such as a step.
    """
    if (pace := common_pace(series)) is not EPOCH:
        return _time_bars(f"{pace.unit}_bars", series, pace.seconds, ())
    timed = [one for one in series if one.epoch_s]
    if any(one.steady_s for one in timed) and all(one.steady_s or one.lead.summary for one in timed):
        named = [one if one.steady_s else replace(one, label=phrase("label.its_mean", name=one.label)) for one in timed]
        return _time_bars("steady_bars", named, steady_or_mean_s, predictions)
    return _time_bars("mean_bars", timed, lambda run: run.mean_epoch_s, predictions)


def total_bars(series: Sequence[Series]) -> Chart:
    """Bars of all training time, warm-up included. Runs cut short are left out, since they would only look fast."""
    return _time_bars("total_bars", [one for one in series if one.finished], training_s, ())


def score_bars(series: Sequence[Series], metric: Metric) -> Chart:
    """The best score of each series in this metric, for results that have no epochs to draw."""
    unit = "r2" if metric == "r2" else "percent"
    bars = [
        Bar(one.marked_label, _SCALE[metric] * one.score, colour, one.provenance, quantity(one.score, unit))
        for one, colour, _ in styled(series)
        if one.metric == metric and one.score is not None
    ]
    guesses = [one.baseline_accuracy for one in series if one.baseline_accuracy]
    on_one_dataset = len({one.fingerprint for one in series if one.baseline_accuracy}) == 1
    if metric == "accuracy" and on_one_dataset:
        bars.append(Bar(phrase("label.guessing"), 100 * fmean(guesses), GREY, text=quantity(fmean(guesses), unit)))
    title, axis = (phrase(for_metric(key, metric)) for key in ("chart.accuracy_bars", "axis.accuracy"))
    return Chart(title, axis, bars=tuple(bars))


def phases(series: Sequence[Series]) -> Chart:
    """Where a whole run's time went, as the mean of the repeats. A script that was cut short has no whole."""
    rows = {}
    for one in series:
        if one.spec.script and not one.spec.script.whole:
            continue
        if runs := [run for run in one.timed or one.runs if run.phases and not run.source]:
            rows[one] = {name: fmean(run.phases.get(name, 0) for run in runs) for name in get_args(PhaseName)}
    return _stacked(phrase("chart.phases"), "phase", get_args(PhaseName), rows)


def step_breakdown(series: Sequence[Series]) -> Chart:
    """The parts of one step, from the profiled pass or from a script's split."""
    rows = {one: mean_breakdown(one.timed or one.runs) for one in series}
    return _stacked(phrase("chart.step"), "step", STEP_PARTS, rows)


def step_parts(one: Series) -> Chart:
    """The parts of one series' step, each as a bar of its own with its time and its share."""
    seconds = mean_breakdown(one.timed or one.runs)
    size, unit = time_unit(seconds.values())
    bars = []
    for part, colour in zip(STEP_PARTS, PARTS, strict=False):
        if seconds.get(part):
            text = phrase("number.with_share", value=seconds[part], share=seconds[part] / sum(seconds.values()))
            bars.append(Bar(phrase(f"step.{part}"), seconds[part] / size, colour, text=text))
    return Chart(phrase("chart.step"), phrase("axis.time", unit=unit), bars=tuple(bars))


def telemetry(series: Sequence[Series]) -> list[Chart]:
    """One chart for each quantity that was sampled, from one repeat of each series."""
    charts = []
    for name in _TELEMETRY:
        lines = []
        for one, colour, variant in styled(series):
            samples = [sample for sample in one.lead.telemetry if getattr(sample, name) is not None]
            if len(samples) > 1:
                x, y = downsample([sample.t_s for sample in samples], [getattr(sample, name) for sample in samples])
                lines.append(Line(one.marked_label, x, y, colour, variant, one.provenance))
        if lines:
            charts.append(Chart(phrase(f"chart.{name}"), phrase("axis.elapsed"), phrase(f"axis.{name}"), tuple(lines)))
    return charts


def _in_order(predictions: Sequence[PredictedSeries]) -> list[PredictedSeries]:
    """Each GPU's loops in the order of the measured ones."""
    return sorted(predictions, key=lambda one: (one.turn, one.measured.spec.preset))


def _last_epoch(series: Sequence[Series]) -> int:
    """The end of the epoch axis. It includes the epochs still to come, so that it stands still while a run grows."""
    runs = [run for one in series for run in one.runs]
    planned = [len(run.epochs) + 1 if run.spec.script else run.spec.epochs for run in runs if run.active]
    reached = [run.epochs[-1].epoch for run in runs if run.epochs and not run.active]
    return max(planned + reached, default=1)


def _by_epoch(
    series: Sequence[Series], value: Callable[[Epoch], float | None], *, paused_too: bool = True
) -> list[Line]:
    lines = []
    for one, colour, variant in styled(series):
        runs = sorted((run for run in one.runs if run.epochs), key=lambda run: run is not one.lead)
        for repeat, run in enumerate(runs[:MAX_REPEATS_DRAWN]):
            epochs = run.epochs if paused_too else run.timed_epochs
            x, y = downsample([epoch.epoch for epoch in epochs], [value(epoch) for epoch in epochs])
            if any(point is not None for point in y):
                lines.append(Line(one.marked_label, x, y, colour, variant, one.provenance, echo=repeat > 0))
    return lines


def _epoch_chart(name: str, y_title: Text, lines: list[Line], last: int) -> Chart:
    round_steps = (digit * 10**power for power in range(10) for digit in (1, 2, 5))
    step = next(step for step in round_steps if last <= 10 * step)
    ticks = tuple(range(1, last + 1, step) if step <= 2 else (1, *range(step, last + 1, step)))
    margin = max(0.5, last / 50)
    title, x_title = phrase(f"chart.{name}"), phrase("axis.epoch")
    return Chart(title, x_title, y_title, tuple(lines), x_ticks=ticks, x_range=(1 - margin, last + margin))


def _time_bars(
    name: str, series: Sequence[Series], seconds: Callable[[Run], float | None], predictions: Sequence[PredictedSeries]
) -> Chart:
    size, unit = time_unit([*(one.typical(seconds) for one in series), *(one.epoch.seconds for one in predictions)])
    bars = []
    for one, colour, _ in styled(series):
        if typical := one.typical(seconds):
            bar = Bar(one.marked_label, typical / size, colour, one.provenance, quantity(typical, "duration"))
            repeats = one.values(seconds)
            bars.append(replace(bar, low=min(repeats) / size, high=max(repeats) / size) if len(repeats) > 1 else bar)
    for prediction in _in_order(predictions):
        text = phrase("number.about", value=prediction.epoch.seconds)
        bar = Bar(prediction.label, prediction.epoch.seconds / size, colour_of(prediction), "predicted", text)
        bars.append(replace(bar, low=prediction.epoch.low_s / size, high=prediction.epoch.high_s / size))
    return Chart(phrase(f"chart.{name}"), phrase("axis.time", unit=unit), bars=tuple(bars))


def _stacked(title: Text, topic: str, parts: Sequence[str], rows: Mapping[Series, Mapping[str, float]]) -> Chart:
    """A stacked bar of seconds by part for each series. The phrase book names the parts, under `topic`."""
    rows = {one: seconds for one, seconds in rows.items() if sum(seconds.values()) > 0}
    size, unit = time_unit(sum(seconds.values()) for seconds in rows.values())
    colours = dict(zip(parts, PARTS, strict=False))
    used = [part for part in parts if any(seconds[part] > 0 for seconds in rows.values())]
    bars = []
    for one, seconds in rows.items():
        for part in used:
            bars.append(Bar(one.marked_label, seconds[part] / size, colours[part], part=phrase(f"{topic}.{part}")))
        bars[-1] = replace(bars[-1], text=quantity(sum(seconds.values()), "duration"))
    return Chart(title, phrase("axis.time", unit=unit), bars=tuple(bars))
