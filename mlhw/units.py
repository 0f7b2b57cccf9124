"""Format numbers for people: with a unit, and with no more digits than a timing justifies."""

import math
from collections.abc import Sequence

MISSING = "–"
# Each unit of time, its length, and the duration from which the next unit takes over, both in seconds.
_TIME_UNITS = (("µs", 1e-6, 1e-3), ("ms", 1e-3, 1), ("s", 1, 120), ("min", 60, 7200), ("h", 3600, 172_800))


def figure(value: float, digits: int = 3) -> str:
    """Round to significant digits, without an exponent: 1234.5 is "1,230" and 0.5 is "0.500"."""
    if not math.isfinite(value):
        return MISSING
    rounded = float(f"{value:.{digits}g}")
    if rounded == 0:
        return "0"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(rounded))))
    return f"{rounded:,.{decimals}f}"


def duration(seconds: float | None, digits: int = 3) -> str:
    if seconds is None or not math.isfinite(seconds):
        return MISSING
    if seconds == 0:
        return "0 s"
    rounded_s = float(f"{seconds:.{digits}g}")
    for unit, unit_s, limit_s in _TIME_UNITS:
        if abs(rounded_s) < limit_s:
            return f"{figure(seconds / unit_s, digits)} {unit}"
    days = seconds / 86_400
    return f"{figure(days, digits)} days" if abs(days) < 730 else f"{figure(days / 365.25, digits)} years"


def memory(mib: float | None) -> str:
    if mib is None or not math.isfinite(mib):
        return MISSING
    return f"{figure(mib / 1024)} GiB" if mib >= 1024 else f"{figure(mib)} MiB"


def times(ratio: float | None) -> str:
    """A ratio: "0.52×", "1.76×", "12.3×"."""
    if ratio is None or not math.isfinite(ratio):
        return MISSING
    rounded = float(f"{ratio:.2g}") if ratio < 1 else ratio
    return f"{figure(rounded, 2 if rounded < 1 else 3)}×"


def counted(number: int, noun: str) -> str:
    """A number of things with a regular plural: "1 run", "1,200 runs", "2 classes"."""
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"1 {noun}" if number == 1 else f"{number:,} {plural}"


def and_joined(phrases: Sequence[str]) -> str:
    """Phrases as a list in a sentence: "a", "a and b", "a, b and c"."""
    return f"{', '.join(phrases[:-1])} and {phrases[-1]}" if len(phrases) > 1 else "".join(phrases)


def percent(fraction: float | None, decimals: int = 1) -> str:
    return MISSING if fraction is None or not math.isfinite(fraction) else f"{fraction:.{decimals}%}"


def r2(value: float | None, decimals: int = 3) -> str:
    """R², which is no percentage: it has no lower bound."""
    if value is None or not math.isfinite(value):
        return MISSING
    return f"{value:z.{decimals}f}" if abs(value) < 100 else f"{value:.3g}"
