"""Draw the charts of `mlhw.report` on a page, in the visitor's theme."""

from collections.abc import Iterable

import streamlit as st
from plotly.graph_objects import Figure

from mlhw.report import charts
from ui.common.plain_text import heading

# Without Plotly's logo, which is a link out, and without the tools that these charts have no use for.
_CONFIG = {"displaylogo": False, "modeBarButtons": [["toImage", "resetScale2d"]], "toImageButtonOptions": {"scale": 2}}


def dark() -> bool:
    return st.context.theme.type == "dark"


def show_figure(figure: Figure, *, key: str, alt: str) -> None:
    """Draw a Plotly figure. `key` tells equal figures apart; `alt` tells a screen reader what it shows."""
    figure.update_layout(paper_bgcolor="rgba(0,0,0,0)", plot_bgcolor="rgba(0,0,0,0)")
    st.plotly_chart(figure, key=key, alt=alt, config=_CONFIG, height="content")


def show(chart: charts.Chart, key: str) -> None:
    """Draw a chart under its title. An empty one takes no room."""
    if not chart.empty:
        heading(chart.title)
        show_figure(charts.plot(chart, dark=dark()), key=key, alt=str(chart.title))


def grid(candidates: Iterable[charts.Chart], key: str) -> None:
    """Draw the charts that have something to show, two to a row."""
    drawn = [chart for chart in candidates if not chart.empty]
    for start in range(0, len(drawn), 2):
        columns = st.columns(2, gap="medium")
        for at, chart in enumerate(drawn[start : start + 2]):
            with columns[at]:
                show(chart, f"{key}-{start + at}-{chart.title}")
