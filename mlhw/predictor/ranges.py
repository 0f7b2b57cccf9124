"""The width of an 80% range: one that was fitted for a class of cases, and more for each gap in the readings.

A width is the logarithm of the factor from a prediction to either end of its range. Widths add in quadrature.
"""

from math import exp
from typing import Any, NamedTuple

from mlhw.time_range import TimeRange


class Gap(NamedTuple):
    """A way in which a case lies outside the published readings: the width that it adds, and what to tell the user."""

    log_width: float
    note: str


def class_log_width(fitted: dict[str, Any], range_class: str) -> float:
    """The width that a section of the coefficients has for a class. One with too few readings gets the widest."""
    widths: dict[str, float] = fitted["log_widths"]
    return widths.get(range_class, max(widths.values()))


def time_range(seconds: float, log_width: float) -> TimeRange:
    return TimeRange(seconds, seconds * exp(-log_width), seconds * exp(log_width))
