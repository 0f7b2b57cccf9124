"""A time with a range: the one record for every prediction and every summary of repeated measurements."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class TimeRange:
    """`low_s` and `high_s` bound an 80% range for a prediction, and are the extremes seen for a measurement."""

    seconds: float
    low_s: float
    high_s: float

    @classmethod
    def of_measurements(cls, seconds: Sequence[float]) -> "TimeRange":
        return cls(median(seconds), min(seconds), max(seconds))

    def __add__(self, other: "TimeRange") -> "TimeRange":
        return TimeRange(self.seconds + other.seconds, self.low_s + other.low_s, self.high_s + other.high_s)

    def __mul__(self, factor: float) -> "TimeRange":
        return TimeRange(self.seconds * factor, self.low_s * factor, self.high_s * factor)
