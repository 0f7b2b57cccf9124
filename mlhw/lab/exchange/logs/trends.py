"""Judge how much a column of times, one an epoch, looks like a running total."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise
from statistics import median

from mlhw.lab.exchange.logs.columns import Hint

_LAST_DIGITS = (1, 0.1, 0.01, 0.001)


class Total(IntEnum):
    """How likely it is that the values are a running total."""

    NO = 0
    POSSIBLE = 1  # worth a note
    LIKELY = 2  # worth a question
    CERTAIN = 3


def judge(values: Sequence[float], hint: Hint) -> Total:
    rises = [after - before for before, after in pairwise(values) if after > before]
    if not rises or len(rises) < 2 / 3 * (len(values) - 1):
        return Total.NO
    # A total falls at a resume. Each of its stretches begins with about one epoch's time, or more after a slow start.
    starts = [values[0], *(after for before, after in pairwise(values) if after <= before)]
    typical = median(rises)
    from_zero = all(typical / 2 <= start <= 3 * typical for start in starts)
    if len(starts) == 1:
        return _judge_unbroken(values, rises, hint, from_zero=from_zero)
    if not _are_even(rises) or _is_slight(typical, values[0]):
        return Total.NO
    # Noisy durations zigzag too, so two or three rises prove little.
    many = len(rises) >= max(4, 0.75 * (len(values) - 1))
    if hint == "epoch":
        return Total.LIKELY if many and from_zero else Total.NO
    if from_zero and (len(rises) >= 4 or hint == "elapsed" or max(starts) < 1.25 * typical):
        return Total.CERTAIN
    if many:
        return Total.LIKELY
    return Total.POSSIBLE if from_zero or len(rises) > 2 else Total.NO


def _judge_unbroken(values: Sequence[float], rises: Sequence[float], hint: Hint, *, from_zero: bool) -> Total:
    """Judge values that only rise. A few durations do so by chance, or as a device warms up, but unevenly."""
    n, typical, even = len(values), median(rises), _are_even(rises)
    slight = _is_slight(typical, values[0])
    steep = values[-1] > 1.5 * values[0] and max(rises) < 2 * min(rises)
    if hint == "epoch":
        if n == 2 or slight:
            return Total.NO
        return Total.LIKELY if steep else Total.POSSIBLE
    if from_zero and (n >= 6 or (n >= 4 and even) or (n >= 3 and hint == "elapsed" and min(rises) > typical / 10)):
        return Total.CERTAIN
    if steep or n >= 7 or (n >= 5 and (even or not slight)):
        return Total.LIKELY
    if slight:
        return Total.NO
    # Rises of one in the last digit are even by rounding alone.
    telling = n > 2 and even and round(typical, 9) not in _LAST_DIGITS
    if telling and (typical > 0.05 * values[0] or max(rises) < 1.15 * min(rises)):
        return Total.LIKELY
    return Total.POSSIBLE


def _is_slight(rise: float, first: float) -> bool:
    return rise < min(0.05 * first, 1.0)


def _are_even(rises: Sequence[float]) -> bool:
    typical = median(rises)
    return sum(abs(rise - typical) <= typical / 4 for rise in rises) > 0.6 * len(rises)
