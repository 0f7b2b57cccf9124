"""Find where each epoch ends in a log of scalars, which counts steps, and how long it took."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from mlhw.datasets.spelling import shown
from mlhw.errors import InputError
from mlhw.lab.exchange.logs import clocks, columns
from mlhw.lab.exchange.logs.records import LoggedEpoch, Remark, Stated, UnclearLogError, no_times
from mlhw.spec import MAX_EPOCHS, MAX_STUDY_RUNS
from mlhw.units import counted

_MOST_ASSUMED_EPOCHS = 300  # of a tag whose name does not say that it is logged once an epoch
_SHORTEST_EPOCH_S = 0.005  # values closer together were written in one go, after the training


class Point(NamedTuple):
    wall_s: float  # Unix time
    step: int
    value: float


class End(NamedTuple):
    """The end of an epoch."""

    wall_s: float
    step: float
    epoch: LoggedEpoch


class _Mark(NamedTuple):
    done: float  # the epochs done by then: 1.5 is the middle of the second
    wall_s: float
    step: int


def choose_clock(series: Mapping[str, Sequence[Point]], by_role: Mapping[str, str], stated: Stated) -> str:
    """The tag that best shows where the epochs end."""
    if (stated.steps_per_epoch or 1) > 1:
        return max(series, key=lambda tag: (max(point.step for point in series[tag]), -len(series[tag])))
    if "epoch" in by_role and not stated.steps_per_epoch:
        return by_role["epoch"]
    repeated = [tag for tag, points in series.items() if len({point.step for point in points}) > 1] or list(series)
    known = [tag for tag in repeated if tag in by_role.values() or columns.names_held_out(tag)] or repeated
    # The fewest values are the likeliest to be an epoch's. Of those, the last to be written ends it.
    return min(known, key=lambda tag: (len(series[tag]), series[tag][-1].step, -series[tag][-1].wall_s))


def find_ends(
    name: str,
    clock: str,
    series: Mapping[str, Sequence[Point]],
    by_role: Mapping[str, str],
    opened_s: Sequence[float],
    stated: Stated,
    remarks: list[Remark],
) -> list[End]:
    points = series[clock]
    if clock == by_role.get("epoch") and not stated.steps_per_epoch:
        if not all(0 <= point.value < 2**31 for point in points):
            raise InputError(f"{name} has a value under {shown(clock)} that is no epoch's number.")
        if any(point.value % 1 for point in points) or (clock == "train/epoch" and points[0].value):
            marks = _marks_by_progress(points, series.get(by_role.get("eval_s", ""), ()))
        else:
            marks = _marks_by_number(points, remarks)
    else:
        marks = _marks_by_step(points, stated.steps_per_epoch or _infer_steps(name, clock, points, remarks))
    if max(mark.done for mark in marks) - min(mark.done for mark in marks) > MAX_EPOCHS:
        raise InputError(f"{name} has over {MAX_EPOCHS:,} epochs, the limit. Check the steps in an epoch.")
    return _ends(marks, opened_s, remarks)


def check_timed(name: str, epochs: Sequence[LoggedEpoch]) -> None:
    if all(epoch.seconds is None for epoch in epochs):
        raise no_times(f"{name} has one timestamp, which cannot time an epoch.")
    seconds = [epoch.seconds for epoch in epochs[1:] if epoch.seconds is not None]
    if seconds and (median(seconds) < _SHORTEST_EPOCH_S or min(seconds) <= 0):
        raise no_times(f"The timestamps of {name} are too close to time its epochs: rounded, or written afterwards.")


def check_runs(n_runs: int) -> None:
    if n_runs > MAX_STUDY_RUNS:
        raise InputError(f"The log holds {n_runs:,} runs, and the limit is {MAX_STUDY_RUNS}. Import a part of it.")


def _marks_by_number(points: Sequence[Point], remarks: list[Remark]) -> list[_Mark]:
    """Marks from a tag that gives the epoch under way, as Lightning's does. Its last value in each is the end."""
    lasts = [list(same)[-1] for _, same in groupby(points, key=lambda point: point.value)]
    first = 1 if lasts[0].value == 0 else 0
    spans = [after.step - before.step for before, after in pairwise(lasts)]
    usual = median(spans[:-1]) if len(spans) > 1 else lasts[0].step / (lasts[0].value + first)
    if spans and spans[-1] < 0.75 * usual:
        text = f"Left out the log's epoch {lasts.pop().value:g}: it is unfinished, or a test after training."
        remarks.append(Remark(text))
        spans.pop()
    if len({span for span in spans if span > 0}) > 1:
        remarks.append(Remark("The epochs' last values are unevenly many steps apart, so their times are approximate."))
    return [_Mark(point.value + first, point.wall_s, point.step) for point in lasts]


def _marks_by_progress(points: Sequence[Point], evaluations: Sequence[Point]) -> list[_Mark]:
    """Marks from a tag that gives the epochs done so far, as transformers' does. A step ends with its evaluation."""
    marks = []
    for step, same in groupby(points, key=lambda point: point.step):
        first = next(same)
        marks.append(_Mark(round(first.value, 6), first.wall_s, step))
    evaluated: dict[int, list[float]] = {}
    for point in evaluations:
        evaluated.setdefault(point.step, []).append(point.wall_s)
    for n, mark in enumerate(marks):
        following_s = marks[n + 1].wall_s if n + 1 < len(marks) else math.inf
        later = [wall_s for wall_s in evaluated.get(mark.step, ()) if mark.wall_s - 1 < wall_s < following_s]
        marks[n] = mark._replace(wall_s=later[0]) if later else mark
    return marks


def _marks_by_step(points: Sequence[Point], steps_per_epoch: int) -> list[_Mark]:
    steps = [point.step for point in points]
    # Where steps count from 0, step 49 is the fiftieth.
    on_end, before_end = (sum((step + shift) % steps_per_epoch == 0 for step in steps) for shift in (0, 1))
    shift = 1 if before_end > on_end or steps[:2] == [0, 1] or (steps[0] == 0 and steps_per_epoch == 1) else 0
    lasts = [list(same)[-1] for _, same in groupby(points, key=lambda point: point.step)]
    return [_Mark((point.step + shift) / steps_per_epoch, point.wall_s, point.step) for point in lasts]


def _infer_steps(name: str, clock: str, points: Sequence[Point], remarks: list[Remark]) -> int:
    """The steps in an epoch, where the tag can be taken to have one value an epoch."""
    steps = sorted({point.step for point in points})
    strides = [after - before for before, after in pairwise(steps)]
    stride = min(strides, default=1)
    named = columns.names_held_out(clock) or "epoch" in columns.words(clock)
    quick = len(steps) > 50 and points[-1].wall_s - points[0].wall_s < len(steps)
    few = len(steps) <= _MOST_ASSUMED_EPOCHS and not quick
    even = all(one % stride == 0 for one in strides) and -steps[0] % stride <= 1
    # People log every 2 epochs or every 500 steps. An epoch's own steps are seldom so few or so round.
    like_epochs = stride == 1 or (stride > 10 and stride % 5 != 0)
    if not (even and like_epochs and (named or few)) or not strides:
        text = (
            f"{name} counts steps, and does not say how many make an epoch. {shown(clock)} has "
            f"{counted(len(steps), 'value')}, from step {steps[0]:,} to step {steps[-1]:,}."
        )
        raise UnclearLogError(text, "State them with --steps-per-epoch: 1 if the steps are epochs.", "steps_per_epoch")
    if stride > 1 or not named:
        each = "each step" if stride == 1 else f"every {stride:,} steps"
        remarks.append(Remark(f"Took {each} of {shown(clock)} for an epoch.", "If not, give --steps-per-epoch."))
    return stride


def _ends(marks: Sequence[_Mark], opened_s: Sequence[float], remarks: list[Remark]) -> list[End]:
    """The end of each epoch. One that a resume does again counts the second time."""
    stretches: list[list[_Mark]] = []
    for before, mark in zip([None, *marks], marks, strict=False):
        reopened = before and bisect_right(opened_s, before.wall_s) != bisect_right(opened_s, mark.wall_s)
        if before is None or reopened or mark.done <= before.done:
            stretches.append([])
        stretches[-1].append(mark)
    if sum(stretch[-1].done - stretch[0].done for stretch in stretches) > 10 * MAX_EPOCHS:
        raise InputError(f"The log has over {MAX_EPOCHS:,} epochs, the limit. Check the steps in an epoch.")
    ends: dict[int, End] = {}
    openings: dict[int, float | None] = {}  # for each stretch's first epoch, the time since its log was opened
    previous_s = None
    for stretch in stretches:
        done, moments, steps = zip(*stretch, strict=True)
        numbers = range(math.ceil(done[0]), math.floor(done[-1]) + 1)
        if not set(numbers) <= set(done):
            remarks.append(Remark("Nothing was logged at the end of some epochs, so their times are interpolated."))
        opened = bisect_right(opened_s, moments[0])
        began_s = opened_s[opened - 1] if opened and (previous_s is None or opened_s[opened - 1] > previous_s) else None
        at_ends = zip(numbers, np.interp(numbers, done, moments), np.interp(numbers, done, steps), strict=True)
        for number, wall_s, step in at_ends:
            while ends and next(reversed(ends)) >= number:
                openings.pop(ends.popitem()[0], None)
            if number == numbers[0] and number > 0:
                openings[number] = None if began_s is None else round(wall_s - began_s, 6)
            gap = None if previous_s is None else round(float(wall_s - previous_s), 6)
            if number > 0:  # and not a validation before the training
                ends[number] = End(float(wall_s), float(step), LoggedEpoch(gap))
            previous_s = float(wall_s)
    if len(stretches) > 1:
        remarks.append(Remark("The run was resumed. An epoch that was done twice counts the second time."))
    _time_openings(ends, openings)
    return list(ends.values())


def _time_openings(ends: Mapping[int, End], openings: Mapping[int, float | None]) -> None:
    """Time each process's first epoch from when it opened the log, unless it did so only to write that epoch's end."""
    others = [end.epoch.seconds for number, end in ends.items() if number not in openings and end.epoch.seconds]
    shortest_s = min(others) / 2 if others else _SHORTEST_EPOCH_S
    opened = {number: seconds for number, seconds in openings.items() if seconds and seconds > shortest_s}
    gaps = {number: end.epoch for number, end in ends.items() if number not in opened}
    clocks.mark_pauses(list(gaps.values()), [number in openings for number in gaps])
    for number, seconds in opened.items():
        ends[number].epoch.seconds = float(seconds)
