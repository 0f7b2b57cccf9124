"""Tell what a log's times are, and turn running totals and timestamps into the epochs' durations."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from mlhw.datasets.spelling import shown
from mlhw.lab.exchange.logs.columns import Time
from mlhw.lab.exchange.logs.records import LoggedEpoch, Remark, TimeKind, UnclearLogError

EARLIEST_STAMP_S = 1e9  # 2001 as a Unix time, and 31 years as a duration
SLOWEST_STEP_S = 3.0  # beside a count of steps, a shorter time may well be one step's
_PAUSE_FACTOR, _SHORTEST_PAUSE_S = 5, 5.0
_OTHERWISE = "If it is not, say what it is with --time-is."
_READINGS: dict[TimeKind, str] = {
    "epoch": "Read {} as each epoch's time, in seconds.",
    "total": "Read {} as a running total. Each epoch's time is its rise, with any evaluation that is not timed apart.",
    "timestamp": "Read {} as timestamps. An epoch's time includes any evaluation that is not timed apart.",
    "step": "Read {} as the time of one step, and multiplied it by the steps in the epoch.",
}


def kind_of(time: Time, runs: Sequence[Sequence[float]], name: str, *, steps: bool, loader: bool) -> TimeKind:
    """What a column's times are, from its name and each run's values in seconds, one an epoch.

    `steps` says that the log counts steps, and `loader` that it times the wait for data, as logs of single steps do.
    """
    typical = median(value for values in runs for value in values)
    if typical > EARLIEST_STAMP_S or time.hint in ("timestamp", "start"):
        return "timestamp"
    if time.hint == "documented":
        return "epoch"
    if time.hint in ("total", "step"):
        return time.hint
    rising = [values for values in runs if _rises(values)]
    # One short run among many rises by chance.
    if 2 * sum(map(len, rising)) > sum(map(len, runs)):
        if time.hint != "epoch" and all(_is_total(values, named=time.hint == "elapsed") for values in rising):
            return "total"
        if time.hint != "epoch" or all(_is_total(values, named=True) for values in rising):
            raise UnclearLogError(
                f"The column {shown(time.column)} of {name} rises like a running total, but may be each epoch's time.",
                "Say which with --time-is total, epoch or timestamp.",
                "time_is",
            )
    if steps and time.hint != "epoch" and (loader or typical < SLOWEST_STEP_S):
        if loader and typical < SLOWEST_STEP_S:
            return "step"
        raise step_or_epoch(time, name)
    return "epoch"


def step_or_epoch(time: Time, name: str) -> UnclearLogError:
    text = f"{name} counts steps, so its column {shown(time.column)} may be the time of a step or of an epoch."
    return UnclearLogError(text, "Say which with --time-is step, epoch or total.", "time_is")


def explain(time: Time, kind: TimeKind, *, stated: bool) -> list[Remark]:
    if kind == "epoch" and (time.unit_s or stated):
        return []
    return [Remark(_READINGS[kind].format(shown(time.column)), "" if stated else _OTHERWISE, kept=kind != "epoch")]


def from_totals(totals: Sequence[float], numbers: Sequence[int]) -> list[LoggedEpoch]:
    """Each epoch's rise. At a resume the total goes on, starts again from zero, or returns to a checkpoint's."""
    rises = [after - before for before, after in pairwise(totals) if after > before]
    typical = median(rises) if rises else totals[0]
    by_number: dict[int, float] = {}
    epochs: list[LoggedEpoch] = []
    for number, (before, total) in zip(numbers, pairwise([0.0, *totals]), strict=True):
        seconds: float | None = total - before
        restored = total - by_number.get(number - 1, total)
        if not epochs and number > 2 and total > (number - 1) * typical / 2:
            seconds = None  # it holds the epochs before the log's first
        elif epochs and total <= before:
            seconds = restored if number in by_number and typical / 2 < restored < 2 * typical else total
        elif epochs and total - before < typical / 2 and typical / 2 < total < 3 * typical:
            seconds = total  # it started again after one epoch, and so did not fall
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


def _rises(values: Sequence[float]) -> bool:
    """Whether the values rise as durations hardly do, but for a few falls, which would be resumes."""
    rises = [after - before for before, after in pairwise(values) if after > before]
    if not rises:
        return False
    if len(rises) == len(values) - 1:
        # Three or four durations come in order by chance, but then they are close together.
        least = 0.5 if len(values) == 2 else 0.05
        return len(values) >= 5 or median(rises) > least * values[0] or (len(values) > 2 and values[0] > 3600)
    mostly = len(rises) >= 0.75 * (len(values) - 1) and len(rises) >= 4
    return (mostly and _are_even(rises)) or (len(rises) >= 2 / 3 * (len(values) - 1) and _is_total(values, named=False))


def _is_total(values: Sequence[float], *, named: bool) -> bool:
    """Whether rising values are a running total beyond doubt: each stretch begins with about one epoch's rise."""
    rises = [after - before for before, after in pairwise(values) if after > before]
    starts = [values[0], *(after for before, after in pairwise(values) if after <= before)]
    typical = median(rises)
    if not all(typical / 2 <= start <= 3 * typical for start in starts):
        return False
    if named:
        return len(values) >= 3
    return len(values) >= 4 and (_are_even(rises) or (len(starts) == 1 and len(values) >= 6))


def _are_even(rises: Sequence[float]) -> bool:
    typical = median(rises)
    return sum(abs(rise - typical) <= typical / 4 for rise in rises) > 0.6 * len(rises)
