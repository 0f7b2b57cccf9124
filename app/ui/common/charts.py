"""Draw `mlhw.report`'s Plotly figures in the page's theme."""

from typing import TYPE_CHECKING

import streamlit as st

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# Without Plotly's logo, which is a link out, and without the tools that these charts have no use for.
_CONFIG = {"displaylogo": False, "modeBarButtons": [["toImage", "resetScale2d"]], "toImageButtonOptions": {"scale": 2}}


def show(figure: "Figure", *, key: str, alt: str, height: int | None = None) -> None:
    """`key` tells equal charts apart; `alt` tells a screen reader what it shows."""
    figure.update_layout(paper_bgcolor="rgba(0,0,0,0)", plot_bgcolor="rgba(0,0,0,0)")
    st.plotly_chart(figure, key=key, alt=alt, config=_CONFIG, height=height or "content")
