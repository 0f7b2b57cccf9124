"""A chart as plain data. Plotly draws it for the dashboard, and Matplotlib for reports."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mlhw.analysis.language import Language, Text, digits
from mlhw.report.charts.colours import Colour
from mlhw.results import Provenance

MAX_POINTS = 400


@dataclass(frozen=True)
class Line:
    name: Text
    x: Sequence[float]
    y: Sequence[float | None]
    colour: Colour
    variant: int = 0  # tells apart the lines of one colour
    provenance: Provenance = "measured"
    echo: bool = False  # a further repeat: fainter, and not in the legend
    low: Sequence[float] = ()
    high: Sequence[float] = ()


@dataclass(frozen=True)
class Bar:
    """A horizontal bar. Bars of one row are stacked, and `part` names each in the legend."""

    row: Text
    value: float
    colour: Colour
    provenance: Provenance = "measured"
    text: Text = ""
    part: Text = ""
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Chart:
    title: Text  # shown by the page or the report, outside the drawing
    x_title: Text
    y_title: Text = ""
    lines: tuple[Line, ...] = ()
    bars: tuple[Bar, ...] = ()
    log_x: bool = False
    log_y: bool = False
    from_zero: bool = True
    x_ticks: tuple[float, ...] = ()
    x_range: tuple[float, float] | None = None
    band: tuple[float, float, Text] | None = None  # a shaded stretch of x, named in the legend
    markers: tuple[tuple[float, Text], ...] = ()  # vertical lines, named in the legend

    @property
    def empty(self) -> bool:
        return not self.bars and all(y is None for y in y_values(self.lines))


def y_values(lines: Iterable[Line]) -> list[float | None]:
    return [y for line in lines for y in line.y]


def downsample(x: Sequence[float], y: Sequence[float | None]) -> tuple[list[float], list[float | None]]:
    """Thin a curve to its ends and the least and greatest point of each stretch, so that no spike is lost."""
    if len(x) <= MAX_POINTS:
        return list(x), list(y)
    stretch = math.ceil(len(x) / (MAX_POINTS // 2 - 1))
    kept = {0, len(x) - 1}
    for start in range(0, len(x), stretch):
        known = [(value, start + at) for at, value in enumerate(y[start : start + stretch]) if value is not None]
        kept.update((min(known)[1], max(known)[1]) if known else (start,))
    return [x[at] for at in sorted(kept)], [y[at] for at in sorted(kept)]


def time_unit(seconds: Iterable[float | None]) -> tuple[float, str]:
    """The unit that suits the longest of these times: its size in seconds, and its symbol."""
    longest = max((value for value in seconds if value is not None), default=1)
    if longest < 1:
        return 1e-3, "ms"
    return (1, "s") if longest < 600 else (60, "min")


def wide(values: Iterable[float | None], ratio: float = 25) -> bool:
    """Whether a linear axis would flatten the smaller values."""
    known = [value for value in values if value]
    return bool(known) and min(known) > 0 and max(known) / min(known) > ratio


def log_ticks(values: Iterable[float | None]) -> list[float]:
    """Round numbers for a logarithmic axis that spans these values."""
    known = [value for value in values if value and value > 0] or [1]
    least, most = math.floor(math.log10(min(known))), math.ceil(math.log10(max(known)))
    steps = (1, 2, 5) if most - least <= 3 else (1,)
    return [step * 10.0**power for power in range(least, most + 1) for step in steps]


def tick_text(value: float, lang: Language) -> str:
    plain = value == 0 or 1e-6 <= abs(value) < 1e9
    return digits(f"{value:,.6f}".rstrip("0").rstrip(".") if plain else f"{value:.3g}", lang)


def wrapped(label: str, width: int) -> list[str]:
    return textwrap.wrap(label, width, max_lines=3, placeholder="…") or [""]
