"""Make runs of a log of scalars, such as TensorBoard's or MLflow's: values by tag, each with a step and a time."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from mlhw.datasets.spelling import shown
from mlhw.errors import InputError
from mlhw.lab.exchange.logs import boundaries, clocks, columns
from mlhw.lab.exchange.logs.boundaries import End, Point
from mlhw.lab.exchange.logs.records import Log, LoggedEpoch, LoggedRun, Remark, Stated, UnclearLogError, mean_loss

_PLACEHOLDER = "hp_metric"  # Lightning writes it beside the hyperparameters


@dataclass
class Scalars:
    """What one run logged."""

    name: str
    series: dict[str, list[Point]] = field(default_factory=dict)  # by tag
    opened_s: list[float] = field(default_factory=list)  # when each process, the first or a resumed one, began to log
    settings: dict[str, Any] = field(default_factory=dict)


def read(logged: Sequence[Scalars], stated: Stated, name: str) -> Log:
    """The runs of all of them. One that cannot be read, as after a crash, is left out, unless none can."""
    tags = tuple(dict.fromkeys(tag for one in logged for tag in one.series))
    log, refusals = Log([], tags), []
    for one in logged:
        try:
            log.runs += _runs(one, stated)
        except InputError as error:
            if isinstance(error, UnclearLogError):
                error.columns = tags
            refusals.append(error)
            log.remarks.append(Remark(f"Left out a run. {error}", kept=False))
    if not log.runs:
        raise refusals[0] if refusals else InputError(f"{name} holds no scalars, so it has no epochs to read.")
    return log


def _runs(logged: Scalars, stated: Stated) -> list[LoggedRun]:
    series = {tag: _in_order(points) for tag, points in logged.series.items() if points and tag != _PLACEHOLDER}
    if not series:
        raise InputError(f"{logged.name} holds no scalars, so it has no epochs to read.")
    counts = {tag: len(points) for tag, points in series.items()}
    by_role = columns.identify(logged.name, counts, stated)
    by_role = {role: by_role[role] for role in ("epoch", "time", "eval_s", "loss", "accuracy", "r2") if role in by_role}
    if (tag := by_role.get("time")) and not stated.time_column:
        is_an_epochs = columns.time_of(tag, {}).hint in ("documented", "epoch") and counts[tag] > 1
        if not is_an_epochs:
            del by_role["time"]  # the timestamps say more
    remarks = columns.assumed_held_out(by_role, counts, stated)
    if not by_role.keys() & {"accuracy", "r2"} and not remarks and not stated.accuracy_column:
        remedy = "If a tag holds one, name it with --accuracy-column."
        remarks.append(Remark("Found no held-out accuracy.", remedy, kept=False))
    clock = boundaries.choose_clock(series, by_role, stated)
    remarks += columns.left_out(counts, {**by_role, "clock": clock})
    runs = []
    for began, ended in pairwise([-math.inf, *_restarts(series[clock], logged.opened_s), math.inf]):
        part = {
            tag: [point for point in series[tag] if began <= point.wall_s < ended] for tag in {clock, *by_role.values()}
        }
        opened_s = [moment for moment in logged.opened_s if began <= moment < ended]
        run = LoggedRun([], dict(logged.settings), list(remarks), place=logged.name)
        ends = boundaries.find_ends(logged.name, clock, part, by_role, opened_s, stated, run.remarks)
        if ends:
            _fill(run, ends, {role: part[tag] for role, tag in by_role.items()}, by_role, stated)
            runs.append(run)
    if not runs:
        raise InputError(f"{logged.name} holds no finished epoch.")
    return runs


def _in_order(points: Sequence[Point]) -> list[Point]:
    """The values by time. Those that were logged with no step, and so all have step 0, are counted."""
    ordered = sorted(points, key=lambda point: point.wall_s)
    if len(ordered) > 2 and not any(point.step for point in ordered):
        return [point._replace(step=step) for step, point in enumerate(ordered)]
    return ordered


def _restarts(clock: Sequence[Point], opened_s: Sequence[float]) -> list[float]:
    """When training began anew in the same log, which makes another run."""
    moments = []
    for before, point in pairwise(clock):
        if before.step > point.step <= clock[0].step:
            opened = [moment for moment in opened_s if before.wall_s < moment <= point.wall_s]
            moments.append(opened[-1] if opened else (before.wall_s + point.wall_s) / 2)
    boundaries.check_runs(len(moments))
    return moments


def _fill(
    run: LoggedRun, ends: Sequence[End], points: dict[str, list[Point]], by_role: dict[str, str], stated: Stated
) -> None:
    run.epochs = [end.epoch for end in ends]
    values = {role: _by_epoch(its_points, ends) for role, its_points in points.items()}
    for epoch, losses in zip(run.epochs, values.get("loss", ()), strict=False):
        epoch.loss = mean_loss(losses)
    for epoch, seconds in zip(run.epochs, values.get("eval_s", ()), strict=False):
        epoch.eval_s = sum(value for value in seconds if 0 < value < math.inf) * columns.unit_s(by_role["eval_s"])
    for epoch, scores in zip(run.epochs, values.get("r2", ()), strict=False):
        epoch.r2 = scores[-1] if scores else None
    if "accuracy" in values:
        _fill_accuracies(run, by_role["accuracy"], values["accuracy"])
    if stated.epoch_seconds:
        return
    if "time" in values and (stated.time_column or all(len(times) == 1 for times in values["time"])):
        _time_by_tag(run, by_role["time"], values["time"], stated)
        return
    boundaries.check_timed(run.place, run.epochs)
    text = "Each epoch's time comes from the log's timestamps, and includes any evaluation that is not timed apart."
    if run.epochs[0].seconds:
        text += " The first counts from when the log was opened."
    run.remarks.insert(0, Remark(text))
    for epoch in run.epochs:
        if epoch.seconds and epoch.eval_s < epoch.seconds:
            epoch.seconds -= epoch.eval_s


def _fill_accuracies(run: LoggedRun, tag: str, by_epoch: Sequence[Sequence[float]]) -> None:
    lasts = [values[-1] if values and math.isfinite(values[-1]) else None for values in by_epoch]
    given = [value for value in lasts if value is not None]
    if wrong := [value for value in given if not 0 <= value <= 100]:
        raise InputError(f"{run.place} has {wrong[0]:g} under {shown(tag)}, which is no fraction or percentage.")
    percentages = any(value > 1 for value in given)
    if percentages:
        run.remarks.append(Remark(f"Read {shown(tag)} as percentages.", kept=False))
    for epoch, value in zip(run.epochs, lasts, strict=True):
        epoch.accuracy = None if value is None else columns.as_accuracy(tag, value, percentages=percentages)


def _time_by_tag(run: LoggedRun, tag: str, by_epoch: Sequence[Sequence[float]], stated: Stated) -> None:
    """Take the times that the script logged itself, in place of the timestamps."""
    if not all(values and 0 < values[-1] < math.inf for values in by_epoch):
        raise InputError(f"{run.place} has an epoch with no time above zero under {shown(tag)}.")
    time = columns.time_of(tag, {})
    lasts = [values[-1] * (time.unit_s or 1) for values in by_epoch]
    kind = stated.time_is or clocks.kind_of(time, [lasts], clocks.Steps(), run.place, run.remarks)
    numbers = range(1, len(lasts) + 1)
    if kind == "step":
        if not stated.steps_per_epoch:
            text = f"{shown(tag)} is the time of a step, and the steps in an epoch are not stated."
            raise UnclearLogError(text, "State them with --steps-per-epoch.", "steps_per_epoch")
        seconds = stated.steps_per_epoch * (time.unit_s or 1)
        timed = [LoggedEpoch(seconds * sum(values) / len(values)) for values in by_epoch]
    elif kind == "epoch":
        timed = [LoggedEpoch(value) for value in lasts]
    elif kind == "total":
        timed = clocks.from_totals(lasts, numbers, run.remarks)
    else:
        timed = clocks.from_stamps(lasts, numbers)
    for epoch, its_time in zip(run.epochs, timed, strict=True):
        epoch.seconds, epoch.paused_s = its_time.seconds, its_time.paused_s
    run.remarks[:0] = clocks.explain(time, kind, stated=bool(stated.time_is))


def _by_epoch(points: Sequence[Point], ends: Sequence[End]) -> list[list[float]]:
    """A tag's values in each epoch. They go by step if the tag counts steps as the ends do, and else by time."""
    latest = list({point.step: point for point in points}.values())  # a resume logs some steps again
    steps, moments = [end.step for end in ends], [end.wall_s for end in ends]
    stride = steps[-1] - steps[-2] if len(steps) > 1 else steps[0] + 1
    by_step = bool(latest) and steps[-1] / 2 <= max(point.step for point in latest) <= steps[-1] + stride
    if not by_step and len(latest) <= len(ends) + 1:
        # One value an epoch may be written just after the one that marks the end: take the nearest.
        moments = [*((before + after) / 2 for before, after in pairwise(moments)), math.inf]
    values: list[list[float]] = [[] for _ in ends]
    for point in latest:
        position = bisect_left(steps, point.step) if by_step else bisect_left(moments, point.wall_s)
        if position < len(ends):
            values[position].append(point.value)
    return values
