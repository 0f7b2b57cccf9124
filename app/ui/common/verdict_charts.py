"""Charts on a page, in the reader's theme."""

from collections.abc import Iterable

import streamlit as st

from mlhw.analysis.language import say
from mlhw.report.charts.chart import Chart
from mlhw.report.charts.figures import plot
from mlhw.safe_text import for_markdown
from ui.common import charts


def show(chart: Chart, key: str) -> None:
    """A chart under its title. An empty one takes no room."""
    if not chart.empty:
        st.markdown(f"**{for_markdown(say(chart.title))}**")
        figure = plot(chart, dark=st.context.theme.type == "dark")
        charts.show(figure, key=key, alt=say(chart.title))


def grid(some: Iterable[Chart], key: str) -> None:
    """The charts that have something to show, two to a row."""
    drawn = [chart for chart in some if not chart.empty]
    for start in range(0, len(drawn), 2):
        columns = st.columns(2, gap="medium")
        for at, chart in enumerate(drawn[start : start + 2]):
            with columns[at]:
                show(chart, f"{key}-{start + at}-{say(chart.title)}")
