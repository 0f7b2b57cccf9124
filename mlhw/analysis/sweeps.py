"""Epoch time along one setting, and where one curve overtakes another."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, NamedTuple, get_args

from mlhw.analysis import likeness
from mlhw.analysis.experiments import width
from mlhw.analysis.labels import label_for, setting_text
from mlhw.analysis.language import Text, phrase, sentence
from mlhw.analysis.series import Place, Series, differing, steady_or_mean_s
from mlhw.analysis.speedup import PredictedSeries, contrast
from mlhw.results import Provenance
from mlhw.time_range import TimeRange

Axis = Literal["nproc", "threads", "batch_size", "width"]


class Point(NamedTuple):
    x: int
    epoch: TimeRange
    series: Series  # for a prediction, the series whose job it is
    prediction: PredictedSeries | None = None


@dataclass(frozen=True, eq=False)
class Curve:
    label: Text
    provenance: Provenance
    points: tuple[Point, ...]

    @property
    def place(self) -> Place:
        return self.points[0].series.place

    @property
    def speedups(self) -> list[float]:
        return [self.points[0].epoch.seconds / point.epoch.seconds for point in self.points]

    @property
    def efficiencies(self) -> list[float]:
        """Speed-up for each multiple of the first point's threads or processes."""
        return [gain * self.points[0].x / point.x for gain, point in zip(self.speedups, self.points, strict=True)]


@dataclass(frozen=True)
class Crossing:
    """Between two neighbouring points, `ahead` becomes the faster curve."""

    ahead: Curve
    behind: Curve
    after: int
    by: int
    x: float  # where the lines cross on logarithmic axes
    clear: bool  # whether the lead at `by` is more than noise


@dataclass(frozen=True)
class Sweep:
    axis: Axis
    curves: tuple[Curve, ...]
    crossings: tuple[Crossing, ...]

    @property
    def parallel(self) -> bool:
        return self.axis in ("threads", "nproc")


def position(series: Series, axis: Axis) -> int | None:
    return width(series) if axis == "width" else series.setting(axis)


def sweeps(series: Sequence[Series], predictions: Sequence[PredictedSeries] = ()) -> list[Sweep]:
    """A sweep for each axis along which some curve has several points."""
    varied = differing(series)
    found = []
    for axis in get_args(Axis):
        setting = "model" if axis == "width" else axis
        curves = _curves(series, axis, [name for name in varied if name != setting])
        if setting in varied and any(len(curve.points) > 1 for curve in curves):
            curves += _predicted_curves(predictions, axis)
            crossings = [crossing for first, second in _rivals(curves) for crossing in _crossings(first, second)]
            found.append(Sweep(axis, tuple(curves), tuple(crossings)))
    return found


def _rivals(curves: Sequence[Curve]) -> Iterator[tuple[Curve, Curve]]:
    """Pair each curve of other hardware with the curve of the first device that has its settings."""
    home = [curve for curve in curves if curve.provenance != "predicted" and curve.place == curves[0].place]
    others = [curve for curve in curves if curve not in home]
    for curve in others:
        for first in home:
            shared = _shared(first, curve)
            if shared and not differing([point.series for point in shared[0]]):
                yield first, curve
                break


def measured_sentences(sweep: Sweep) -> list[Text]:
    """What the measured curves show: first against each other, then each along the axis."""
    curves = [curve for curve in sweep.curves if curve.provenance != "predicted"]
    return [*_rivalries(sweep, predicted=False), *(_course(curve, sweep) for curve in curves if len(curve.points) > 1)]


def predicted_sentences(sweep: Sweep) -> list[Text]:
    """What the predicted curves add."""
    texts = list(_rivalries(sweep, predicted=True))
    for curve in sweep.curves:
        if curve.provenance == "predicted" and sweep.axis == "nproc":
            most = setting_text(sweep.axis, curve.points[-1].x)
            figures = {"speedup": curve.speedups[-1], "efficiency": curve.efficiencies[-1]}
            texts.append(phrase("sweep.scales_predicted", name=curve.label, to=most, **figures))
    return texts


def _rivalries(sweep: Sweep, *, predicted: bool) -> Iterator[Text]:
    """For each pair of rival curves, where one overtakes the other, or else by how much it leads."""
    suffix = "_predicted" if predicted else ""
    for first, second in _rivals(sweep.curves):
        shared = _shared(first, second)
        if len(shared) < 2 or (second.provenance == "predicted") != predicted:
            continue
        crossings = list(_crossings(first, second))
        unlike = [reason for points in shared for reason in _unlike(*points, (first.label, second.label))]
        for one in crossings:
            key = "sweep.overtakes" if one.clear else "sweep.overtakes_unclear"
            after, by = setting_text(sweep.axis, one.after), setting_text(sweep.axis, one.by)
            claim = phrase(key + suffix, ahead=one.ahead.label, behind=one.behind.label, after=after, by=by)
            yield sentence(likeness.qualified(claim, unlike))
        if not crossings:
            ratios = [ours.epoch.seconds / theirs.epoch.seconds for ours, theirs in shared]
            ahead, behind = (second, first) if ratios[0] > 1 else (first, second)
            leads = [max(ratio, 1 / ratio) for ratio in ratios]
            clear = [_clear(ours, theirs, predicted, len(shared)) for ours, theirs in shared]
            key = "sweep.level"
            if any(clear):
                key = "sweep.ahead" if all(clear) else "sweep.ahead_in_part"
            claim = phrase(key + suffix, ahead=ahead.label, behind=behind.label, low=min(leads), high=max(leads))
            yield sentence(likeness.qualified(claim, unlike))


def _unlike(ours: Point, theirs: Point, labels: tuple[Text, Text]) -> list[likeness.Unlike]:
    if theirs.prediction:
        return replace(theirs.prediction, measured=replace(ours.series, label=labels[0])).unlike
    return likeness.between(ours.series, theirs.series, labels)


def _course(curve: Curve, sweep: Sweep) -> Text:
    """A sentence on one curve: its first point against its fastest, or against its last on the width axis."""
    first = curve.points[0]
    later = curve.points[-1] if sweep.axis == "width" else min(curve.points[1:], key=lambda one: one.epoch.seconds)
    pair = contrast(first.series, later.series, len(curve.points) - 1)
    ratio = first.epoch.seconds / later.epoch.seconds
    kind = "scales" if pair.outcome == "faster" and sweep.parallel else pair.outcome
    start, to = setting_text(sweep.axis, first.x), setting_text(sweep.axis, later.x)
    figures = {"ratio": ratio if kind == "unclear" else max(ratio, 1 / ratio), "efficiency": ratio * first.x / later.x}
    text = phrase(f"sweep.{kind}", name=curve.label, start=start, to=to, **figures)
    return phrase("verdict.sentence" if pair.interval else "verdict.single", claim=text)


def _curves(series: Sequence[Series], axis: Axis, other_settings: Sequence[str]) -> list[Curve]:
    """A curve for each device and each combination of the other settings that vary."""
    groups: dict[Hashable, dict[int, Point]] = {}
    for one in series:
        if (x := position(one, axis)) and one.epoch_s and one.finished and not one.spec.script:
            times = one.values(steady_or_mean_s)
            key = (one.place, *(one.setting(name) for name in other_settings))
            groups.setdefault(key, {}).setdefault(x, Point(x, TimeRange(one.epoch_s, min(times), max(times)), one))
    curves = []
    for by_x in groups.values():
        points = tuple(by_x[x] for x in sorted(by_x))
        lead = points[0].series
        curves.append(Curve(label_for(lead, series, other_settings), lead.provenance, points))
    return curves


def _predicted_curves(predictions: Sequence[PredictedSeries], axis: Axis) -> list[Curve]:
    """A curve for each GPU that the job fits at several points."""
    labels = {one.gpu: one.label for one in predictions}
    by_gpu: dict[str, dict[int, Point]] = {}
    for one in predictions:
        if one.fits and (x := position(one.measured, axis)):
            by_gpu.setdefault(one.gpu, {}).setdefault(x, Point(x, one.epoch, one.measured, one))
    points = {gpu: tuple(by_x[x] for x in sorted(by_x)) for gpu, by_x in by_gpu.items() if len(by_x) > 1}
    return [Curve(labels[gpu], "predicted", points[gpu]) for gpu in points]


def _shared(first: Curve, second: Curve) -> list[tuple[Point, Point]]:
    by_x = {point.x: point for point in second.points}
    return [(point, by_x[point.x]) for point in first.points if point.x in by_x]


def _clear(first: Point, second: Point, predicted: bool, tests: int) -> bool:
    """Whether the gap between two points is more than noise, or lies outside the second's predicted range."""
    if predicted:
        return not second.epoch.low_s <= first.epoch.seconds <= second.epoch.high_s
    return contrast(first.series, second.series, tests).leader is not None


def _crossings(first: Curve, second: Curve) -> Iterator[Crossing]:
    shared = _shared(first, second)
    for left, right in pairwise(shared):
        lead_left, lead_right = (math.log(ours.epoch.seconds / theirs.epoch.seconds) for ours, theirs in (left, right))
        if (lead_left > 0) != (lead_right > 0):
            after, by = left[0].x, right[0].x
            x = after * (by / after) ** (lead_left / (lead_left - lead_right))
            ahead, behind = (second, first) if lead_right > 0 else (first, second)
            yield Crossing(ahead, behind, after, by, x, _clear(*right, second.provenance == "predicted", len(shared)))
