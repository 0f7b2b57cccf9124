"""A language model's memory by part, against the card's: as asked and, where there is one, with the remedy."""

from collections.abc import Mapping, Sequence

import plotly.graph_objects as go

from mlhw.advisor.answers import GpuAnswer
from mlhw.advisor.language_records import FineTuneAdvice, RunningAdvice, Serving
from mlhw.report.charts.colours import PARTS, SLATE
from mlhw.report.charts.figures import styled_figure
from mlhw.report.tables.advisor_tables import MEMORY_PARTS
from mlhw.report.tables.fine_tune_tables import LOGITS, sizes_with_logits
from mlhw.units import memory

AS_ASKED, CHANGED = "As asked", "With the changes"
CACHE, BUFFERS = "Key-value cache", "Engine's buffers"
# The parts that any model has keep the colours of `memory_bar`.
_COLOURS = dict(zip(MEMORY_PARTS.values(), (*PARTS[1:6], PARTS[0]), strict=True))
_COLOURS |= {LOGITS: PARTS[6], CACHE: PARTS[4], BUFFERS: PARTS[5]}


def fine_tune_memory(focus: GpuAnswer, tune: FineTuneAdvice, *, dark: bool = False) -> go.Figure:
    bars = {AS_ASKED: sizes_with_logits(focus.memory, tune.logits_mib)}
    if tune.remedy and tune.remedy.memory:
        bars[CHANGED] = sizes_with_logits(tune.remedy.memory, tune.remedy.logits_mib)
    return _stacked(bars, [focus.usable_mib] * len(bars), dark=dark)


def running_memory(running: RunningAdvice, *, dark: bool = False) -> go.Figure:
    bars = {AS_ASKED: _parts_of(running.focus)}
    if running.remedy:
        bars[CHANGED] = _parts_of(running.remedy)
    usable_mib = [serving.usable_mib for serving in (running.focus, running.remedy) if serving]
    return _stacked(bars, usable_mib, dark=dark)


def _parts_of(serving: Serving) -> dict[str, float]:
    return {
        MEMORY_PARTS["weights_mib"]: serving.weights_mib,
        CACHE: serving.cache_mib,
        BUFFERS: serving.buffers_mib,
        MEMORY_PARTS["context_mib"]: serving.context_mib,
    }


def _stacked(bars: Mapping[str, Mapping[str, float]], usable_mib: Sequence[float], *, dark: bool) -> go.Figure:
    """A bar for each set of sizes in MiB, which all have the same parts, with a line at its card's usable memory."""
    places, traces = list(range(len(bars))), []
    for title in next(iter(bars.values())):
        sizes_mib = [parts[title] for parts in bars.values()]
        if any(sizes_mib):
            hover = {"hovertext": [f"{title}: {memory(mib)}" for mib in sizes_mib], "hoverinfo": "text"}
            look = {"orientation": "h", "name": title, "marker": {"color": _COLOURS[title].on(dark=dark)}}
            traces.append(go.Bar(x=[mib / 1024 for mib in sizes_mib], y=places, **look, **hover))
    line = {"color": SLATE.on(dark=dark), "dash": "dash"}
    x = [end for mib in usable_mib for end in (mib / 1024, mib / 1024, None)]
    y = [end for place in places for end in (place - 0.5, place + 0.5, None)]
    traces.append(go.Scatter(x=x, y=y, name="Usable", mode="lines", line=line, hoverinfo="name"))
    most_mib = max(*usable_mib, *(sum(parts.values()) for parts in bars.values()))
    x_axis = {"title": {"text": "GiB"}, "range": [0, 1.04 * most_mib / 1024], "zeroline": False}
    y_axis = {"tickvals": places, "ticktext": list(bars), "autorange": "reversed", "visible": len(bars) > 1}
    layout = {"xaxis": x_axis, "yaxis": y_axis | {"zeroline": False, "showgrid": False}, "barmode": "stack"}
    return styled_figure(traces, layout | {"height": 170 + 60 * len(bars)}, right_margin=16)
