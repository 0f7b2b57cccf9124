"""Draw a chart with Plotly, for the dashboard: `plot(run_charts.accuracy(series_of(runs)), dark=False)`."""

import html
from itertools import cycle
from typing import Any

import plotly.graph_objects as go

from mlhw.analysis.language import Text, say
from mlhw.report.charts.chart import Chart, Line, log_ticks, tick_text, wrapped, y_values
from mlhw.report.charts.colours import GREY, SLATE

_SYMBOLS = ("circle", "square", "triangle-up", "diamond", "x", "triangle-down", "star", "cross")
_DASHES = ("solid", "dash", "longdash")
_OTHER_DASH = {"predicted": "dot", "published": "dashdot"}
_PATTERN = {"measured": "", "predicted": "/", "published": "x"}
# Room for the usual axes and a legend of one row. Whenever Plotly has to widen a margin, it draws the chart again.
_LINE_MARGINS = {"l": 76, "r": 22, "t": 46, "b": 66}


def plain(text: str) -> str:
    """Escape text, so that Plotly finds no tag and no formula in it."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def plot(chart: Chart, *, dark: bool = False) -> go.Figure:
    """The chart's figure. It has no title: show `chart.title` above it, where the legend cannot meet it."""
    traces, layout = _bars(chart, dark) if chart.bars else _lines(chart, dark)
    layout["xaxis"]["title"] = {"text": _label(chart.x_title)}
    layout.update(uirevision=say(chart.title), paper_bgcolor="rgba(0,0,0,0)", plot_bgcolor="rgba(0,0,0,0)")
    figure = styled_figure(traces, layout, right_margin=12)
    if not chart.bars:
        figure.layout.margin.update(_LINE_MARGINS)
    return figure


def styled_figure(traces: list[Any], layout: dict[str, Any], right_margin: int) -> go.Figure:
    """A figure in the dashboard's style: no template, narrow margins, and the legend in a row above."""
    for axis in ("xaxis", "yaxis"):
        layout[axis]["automargin"] = True
    margin = {"l": 8, "r": right_margin, "t": 12, "b": 8}
    legend = {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"}
    return go.Figure(traces, {**layout, "margin": margin, "legend": legend, "template": "none"})


def _label(text: Text, width: int = 60) -> str:
    return "<br>".join(map(plain, wrapped(say(text), width)))


def _ticks(values: list[float] | tuple[float, ...]) -> dict[str, Any]:
    return {"tickvals": list(values), "ticktext": [tick_text(value, "en") for value in values]}


def _lines(chart: Chart, dark: bool) -> tuple[list[Any], dict[str, Any]]:
    x_axis: dict[str, Any] = {"type": "log" if chart.log_x else "linear", "zeroline": False, "showgrid": False}
    y_axis: dict[str, Any] = {"title": {"text": _label(chart.y_title)}, "zeroline": False, "exponentformat": "SI"}
    if chart.x_ticks:
        x_axis.update(_ticks(chart.x_ticks))
    if chart.x_range:
        x_axis["range"] = chart.x_range
    if chart.log_y:
        y_axis.update(_ticks(log_ticks(y_values(chart.lines))), type="log")
    elif chart.from_zero:
        y_axis["rangemode"] = "tozero"
    grey = GREY.on(dark=dark)
    upright = {"yref": "paper", "y0": 0, "y1": 1, "layer": "below", "showlegend": True}
    shapes = [
        {**upright, "type": "line", "x0": x, "x1": x, "name": _label(name, 44), "line": {"color": grey, "dash": dash}}
        for (x, name), dash in zip(chart.markers, cycle(("solid", "dash", "dot")))
    ]
    if chart.band:
        start, end, name = chart.band
        fill = {"fillcolor": grey, "opacity": 0.2, "line": {"width": 0}}
        shapes.append({**upright, **fill, "type": "rect", "x0": start, "x1": end, "name": _label(name)})
    layout = {"xaxis": x_axis, "yaxis": y_axis, "shapes": shapes, "showlegend": True}
    layout["height"] = 320 + 10 * len([line for line in chart.lines if not line.echo])
    return [_scatter(line, dark) for line in chart.lines], layout


def _scatter(line: Line, dark: bool) -> go.Scatter:
    colour = line.colour.on(dark=dark)
    symbol = _SYMBOLS[line.variant % len(_SYMBOLS)] + ("" if line.provenance == "measured" else "-open")
    dash = _OTHER_DASH.get(line.provenance, _DASHES[line.variant % len(_DASHES)])
    spread = None
    if line.low:
        above = [high - (y or 0) for high, y in zip(line.high, line.y, strict=True)]
        below = [(y or 0) - low for low, y in zip(line.low, line.y, strict=True)]
        spread = {"array": above, "arrayminus": below, "thickness": 1, "width": 3, "color": colour}
    return go.Scatter(
        x=list(line.x),
        y=list(line.y),
        name=_label(line.name, 44),
        legendgroup=say(line.name),
        showlegend=not line.echo,
        opacity=0.4 if line.echo else 1,
        mode="lines" if line.echo and len(line.x) > 1 else "lines+markers",
        line={"color": colour, "dash": dash, "width": 1 if line.echo else 2},
        marker={"color": colour, "symbol": symbol, "size": 7, "maxdisplayed": 20 if len(line.x) > 30 else 0},
        error_y=spread,
        hovertemplate="%{fullData.name}<br>%{x}: %{y:,.4~r}<extra></extra>",
    )


def _bars(chart: Chart, dark: bool) -> tuple[list[Any], dict[str, Any]]:
    rows = list(dict.fromkeys(say(bar.row) for bar in chart.bars))
    traces, notes = [], []
    ends = dict.fromkeys(rows, 0.0)
    for part in dict.fromkeys(say(bar.part) for bar in chart.bars):
        bars = [bar for bar in chart.bars if say(bar.part) == part]
        colours = [bar.colour.on(dark=dark) for bar in bars]
        pattern = {"shape": [_PATTERN[bar.provenance] for bar in bars], "fgcolor": colours, "solidity": 0.25}
        above = [None if bar.high is None else bar.high - bar.value for bar in bars]
        below = [None if bar.low is None else bar.value - bar.low for bar in bars]
        whiskers = {"array": above, "arrayminus": below, "thickness": 1.5, "color": SLATE.on(dark=dark)}
        traces.append(
            go.Bar(
                orientation="h",
                y=[rows.index(say(bar.row)) for bar in bars],
                x=[bar.value for bar in bars],
                name=plain(part),
                showlegend=bool(part),
                marker={"color": colours, "pattern": pattern, "line": {"color": colours, "width": 1}},
                error_x=whiskers if any(bar.high is not None for bar in bars) else None,
                hovertemplate="%{fullData.name} %{x:,.3~r}<extra></extra>",
            )
        )
    for bar in chart.bars:
        row = say(bar.row)
        ends[row] = max(ends[row] + bar.value, bar.high or 0)
        if bar.text:
            place = {"x": ends[row], "y": rows.index(row), "xanchor": "left", "xshift": 3, "showarrow": False}
            notes.append({**place, "text": plain(say(bar.text))})
    labels = [_label(row, 22) for row in rows]
    row_px = 20 + 16 * max(label.count("<br>") + 1 for label in labels)
    y_axis = {"tickvals": list(range(len(rows))), "ticktext": labels, "autorange": "reversed", "ticksuffix": " "}
    layout = {
        "xaxis": {"rangemode": "tozero", "showgrid": True},
        "yaxis": {**y_axis, "showgrid": False, "zeroline": False},
        "annotations": notes,
        "barmode": "stack",
        "bargap": 0.35,
        "height": 80 + row_px * len(rows) + (70 if len(traces) > 1 else 0),
    }
    return traces, layout
