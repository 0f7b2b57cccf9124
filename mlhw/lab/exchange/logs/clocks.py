"""Tell what a log's times are, and turn running totals and timestamps into the epochs' durations."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from mlhw.datasets.spelling import shown
from mlhw.lab.exchange.logs.columns import Time
from mlhw.lab.exchange.logs.records import LoggedEpoch, Remark, TimeKind, UnclearLogError
from mlhw.lab.exchange.logs.trends import Total, judge

EARLIEST_STAMP_S = 1e9  # 2001 as a Unix time, and 31 years as a duration
_SLOWEST_STEP_S = 3.0  # beside a count of steps, a shorter time may well be one step's
_QUICKEST_STEP_S = 0.002  # of most loops
_PAUSE_FACTOR, _SHORTEST_PAUSE_S = 5, 5.0
_OTHERWISE = "If it is not, say what it is with --time-is."
_READINGS: dict[TimeKind, str] = {
    "epoch": "Read {} as each epoch's time, in seconds.",
    "total": "Read {} as a running total. Each epoch's time is its rise, with any evaluation that is not timed apart.",
    "timestamp": "Read {} as timestamps. An epoch's time includes any evaluation that is not timed apart.",
    "step": "Read {} as the time of one step, and multiplied it by the steps in the epoch.",
}


class Steps(NamedTuple):
    """The signs that a log's time may be a step's."""

    per_epoch: float = 0
    as_iterations: bool = False  # the count's name, in the tools that time single steps
    loader: bool = False  # it times the wait for data, as those tools do


def kind_of(time: Time, runs: Sequence[Sequence[float]], steps: Steps, name: str, remarks: list[Remark]) -> TimeKind:
    """What a column's times are, from its name and each run's values in seconds, one an epoch.

    A small doubt is added to `remarks`, and a large one is raised as a question.
    """
    typical = median(value for values in runs for value in values)
    if typical > EARLIEST_STAMP_S or time.hint in ("timestamp", "start"):
        return "timestamp"
    if time.hint == "documented":
        return "epoch"
    if time.hint in ("total", "step"):
        return time.hint
    total = _judge_runs(runs, time)
    if total == Total.CERTAIN:
        return "total"
    if total == Total.LIKELY:
        raise UnclearLogError(
            f"The column {shown(time.column)} of {name} rises like a running total, but may be each epoch's time.",
            "Say which with --time-is total, epoch or timestamp.",
            "time_is",
        )
    if time.hint != "epoch" and _is_a_steps(time, typical, steps, name, remarks):
        return "step"
    if total == Total.POSSIBLE:
        text = f"Assumed that {shown(time.column)} is no running total, though it mostly rises."
        remarks.append(Remark(text, "If it is one, add --time-is total."))
    return "epoch"


def _judge_runs(runs: Sequence[Sequence[float]], time: Time) -> Total:
    """What most of the runs look like, since one short run among many rises by chance."""
    judged = sorted(verdict for values in runs for verdict in [judge(values, time.hint)] * len(values))
    most = judged[(len(judged) - 1) // 2]
    return max(most, Total.LIKELY) if judged[-1] == Total.CERTAIN else most


def _is_a_steps(time: Time, typical: float, steps: Steps, name: str, remarks: list[Remark]) -> bool:
    short, counted = typical < _SLOWEST_STEP_S, steps.per_epoch > 1
    telling = steps.as_iterations or typical < steps.per_epoch * _QUICKEST_STEP_S
    if counted and short and telling and steps.loader:
        return True
    if counted and short + telling + steps.loader > 1:
        raise step_or_epoch(time, name)
    if (counted and (short or steps.loader)) or (short and steps.loader):
        text = f"Assumed that {shown(time.column)} times a whole epoch, and not one step."
        remarks.append(Remark(text, "If it times a step, add --time-is step."))
    return False


def step_or_epoch(time: Time, name: str) -> UnclearLogError:
    text = f"{name} counts steps, so its column {shown(time.column)} may be the time of a step or of an epoch."
    return UnclearLogError(text, "Say which with --time-is step, epoch or total.", "time_is")


def explain(time: Time, kind: TimeKind, *, stated: bool) -> list[Remark]:
    if kind == "epoch" and (time.unit_s or stated):
        return []
    return [Remark(_READINGS[kind].format(shown(time.column)), "" if stated else _OTHERWISE, kept=kind != "epoch")]


def from_totals(totals: Sequence[float], numbers: Sequence[int], remarks: list[Remark]) -> list[LoggedEpoch]:
    """Each epoch's rise. At a resume the total goes on, starts again from zero, or returns to a checkpoint's."""
    rises = [after - before for before, after in pairwise(totals) if after > before]
    typical = median(rises) if rises else totals[0]
    by_number: dict[int, float] = {}
    epochs: list[LoggedEpoch] = []
    for number, (before, total) in zip(numbers, pairwise([0.0, *totals]), strict=True):
        seconds: float | None = total - before
        restored = total - by_number.get(number - 1, total)
        if not epochs:
            if number > 1 and total > (number - 1) * typical / 2:
                seconds = None  # it may hold the epochs before the log's first
        elif total <= before and number in by_number and typical / 2 < restored < 2 * typical:
            seconds = restored
        # A total that starts again after only one epoch need not fall.
        elif total <= before or (epochs[-1].seconds == before and total - before < typical / 2 < total < 3 * typical):
            seconds = total
            remarks.append(Remark(f"Took the total to start again at the log's epoch {number}, as after a resume."))
        by_number[number] = total
        epochs.append(LoggedEpoch(seconds))
    return epochs


def from_stamps(stamps: Sequence[float], numbers: Sequence[int], *, at_start: bool = False) -> list[LoggedEpoch]:
    """The time between stamps, which leaves one epoch untimed: the first, or the last if they mark the starts."""
    gaps = [LoggedEpoch(round(after - before, 6)) for before, after in pairwise(stamps)]
    mark_pauses(gaps, [after <= before for before, after in pairwise(numbers)])
    return [*gaps, LoggedEpoch()] if at_start else [LoggedEpoch(), *gaps]


def mark_pauses(gaps: Sequence[LoggedEpoch], resumed: Sequence[bool]) -> None:
    """Mark the gaps between timestamps that hold a stop: those known to span a resume, and any that is far too long."""
    ordinary = sorted(gap.seconds for gap, known in zip(gaps, resumed, strict=True) if gap.seconds and not known)
    if not ordinary:
        return
    typical = ordinary[(len(ordinary) - 1) // 2]
    for gap, known in zip(gaps, resumed, strict=True):
        excess = (gap.seconds or 0) - typical
        if excess > 0 and (known or excess > max((_PAUSE_FACTOR - 1) * typical, _SHORTEST_PAUSE_S)):
            gap.paused_s = excess
