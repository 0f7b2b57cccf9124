"""Draw a chart with Matplotlib, as the SVG or PNG of a report. Unlike Plotly, this needs no browser."""

import io
import math
import threading
import warnings
from itertools import cycle
from typing import Any, Literal

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from mlhw.analysis.language import Language, say
from mlhw.report.charts.chart import Chart, log_ticks, tick_text, wrapped, y_values
from mlhw.report.charts.colours import GREY, SLATE

FULL_WIDTH_IN = 7.0
_MARKERS = "os^DXv*P"
_DASHES: tuple[Any, ...] = ("-", (0, (4, 2)), (0, (8, 2)))
_OTHER_DASH: dict[str, Any] = {"predicted": (0, (1, 1.5)), "published": "-."}
_HATCH = {"measured": "", "predicted": "////", "published": "xxx"}
_STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.parse_math": False,  # a name with dollar signs is not a formula
    "text.usetex": False,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.edgecolor": "#9AA1AC",
    "xtick.color": SLATE.light,
    "ytick.color": SLATE.light,
    "grid.color": "#E4E7EB",
    "legend.frameon": False,
    "legend.fontsize": 8,
}
# Matplotlib's settings are global, and the dashboard makes reports on several threads.
_DRAWING = threading.Lock()

Legend = list[tuple[Artist, str]]


def draw(chart: Chart, lang: Language, kind: Literal["svg", "png"], *, half: bool = False, salt: str = "") -> bytes:
    """Draw a chart. `half` is for two side by side, and `salt` keeps apart the ids of SVGs that share a page."""
    with _DRAWING, mpl.rc_context({**_STYLE, "svg.hashsalt": salt}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # in SVG the reader's own fonts supply it
        figure = Figure(layout="constrained")
        axes = figure.add_subplot()
        legend, height_in = _bars(axes, chart, lang, half) if chart.bars else _lines(axes, chart, lang)
        axes.set_xlabel(say(chart.x_title, lang))
        width_in = FULL_WIDTH_IN / 2 if half else FULL_WIDTH_IN
        if legend:
            names = ["\n".join(wrapped(name, 46)) for _, name in legend]
            longest = max(len(line) for name in names for line in name.splitlines())
            columns = max(1, min(len(legend), int(width_in / (0.55 + 0.066 * longest))))
            order = sorted(range(len(legend)), key=lambda at: at % columns)  # it fills columns, and we read rows
            handles, names = [legend[at][0] for at in order], [names[at] for at in order]
            figure.legend(handles, names, loc="outside upper left", ncols=columns, columnspacing=1.2, handlelength=2.4)
            height_in += 0.1 + 0.17 * math.ceil(sum(name.count("\n") + 1 for name in names) / columns)
        figure.set_size_inches(width_in, height_in)
        file = io.BytesIO()
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type")) if kind == "svg" else None
        figure.savefig(file, format=kind, dpi=160, metadata=no_metadata)
    return file.getvalue()


def _lines(axes: Axes, chart: Chart, lang: Language) -> tuple[Legend, float]:
    legend: Legend = []
    for line in chart.lines:
        colour, y = line.colour.light, [float("nan") if value is None else value for value in line.y]
        (drawn,) = axes.plot(
            line.x,
            y,
            color=colour,
            linestyle=_OTHER_DASH.get(line.provenance, _DASHES[line.variant % len(_DASHES)]),
            linewidth=0.7 if line.echo else 1.4,
            alpha=0.4 if line.echo else 1,
            marker="" if line.echo and len(y) > 1 else _MARKERS[line.variant % len(_MARKERS)],
            markersize=4,
            markevery=max(1, len(y) // 15),
            markerfacecolor=colour if line.provenance == "measured" else "white",
        )
        if line.low:
            axes.vlines(line.x, line.low, line.high, color=colour, linewidth=0.7)
        if not line.echo:
            legend.append((drawn, say(line.name, lang)))
    if chart.band:
        start, end, name = chart.band
        legend.append((axes.axvspan(start, end, color=GREY.light, alpha=0.18, linewidth=0), say(name, lang)))
    for (x, name), dash in zip(chart.markers, cycle(("-", "--", ":"))):
        legend.append((axes.axvline(x, color=GREY.light, linestyle=dash, linewidth=1), say(name, lang)))
    axes.set_xscale("log" if chart.log_x else "linear")
    axes.set_yscale("log" if chart.log_y else "linear")
    axes.xaxis.set_major_locator(FixedLocator(chart.x_ticks) if chart.x_ticks else MaxNLocator(6, steps=[1, 2, 5, 10]))
    if chart.log_y:
        axes.yaxis.set_major_locator(FixedLocator(log_ticks(y_values(chart.lines))))
    elif chart.from_zero:
        axes.set_ylim(0, axes.get_ylim()[1] * 1.06)
    if chart.x_range:
        axes.set_xlim(chart.x_range)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(lambda value, _: tick_text(value, lang)))
    axes.set_ylabel("\n".join(wrapped(say(chart.y_title, lang), 26)))
    axes.grid(axis="y")
    return legend, 2.2


def _bars(axes: Axes, chart: Chart, lang: Language, half: bool) -> tuple[Legend, float]:
    rows = list(dict.fromkeys(say(bar.row, lang) for bar in chart.bars))
    ends = [0.0] * len(rows)
    parts: dict[str, Artist] = {}
    for bar in chart.bars:
        row, colour = rows.index(say(bar.row, lang)), bar.colour.light
        fill = colour if bar.provenance == "measured" else "white"
        look = {"facecolor": fill, "edgecolor": colour, "linewidth": 0 if bar.part else 0.8}
        axes.barh(row, bar.value, 0.6, ends[row], hatch=_HATCH[bar.provenance], **look)  # type: ignore[arg-type]
        ends[row] = max(ends[row] + bar.value, bar.high or 0)
        if bar.low is not None and bar.high is not None:
            axes.plot((bar.low, bar.high), (row, row), color="black", linewidth=0.9, marker="|", markersize=5)
        if bar.text:
            axes.annotate(say(bar.text, lang), (ends[row], row), (4, 0), textcoords="offset points", va="center")
        if bar.part:
            parts.setdefault(say(bar.part, lang), Patch(facecolor=colour))
    labels = [wrapped(row, 18 if half else 36) for row in rows]
    axes.set_yticks(range(len(rows)), ["\n".join(label) for label in labels])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    least = min(0, *(bar.value for bar in chart.bars))  # an R² may be negative
    axes.set_xlim(least, least + (max(ends) - least) * (1.3 if half else 1.14) if least or max(ends) else 1)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: tick_text(value, lang)))
    axes.grid(axis="x")
    row_in = 0.16 + 0.14 * max(map(len, labels))
    return [(patch, name) for name, patch in parts.items()], 0.55 + row_in * len(rows)
