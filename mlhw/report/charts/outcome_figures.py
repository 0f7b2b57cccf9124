"""How a finished model did on the test part, drawn with Plotly: its confusion matrix, or predicted against true."""

from typing import Any

import plotly.graph_objects as go

from mlhw import units
from mlhw.analysis.scores.classes import ClassResult, class_results, lowest_recall_first
from mlhw.report.charts.colours import GREY, device_colour
from mlhw.report.charts.figures import plain, styled_figure
from mlhw.results import Run
from mlhw.safe_text import shortened

MOST_CLASSES_DRAWN = 20  # more leave no room for the counts
_LABEL_CHARS = 30
_LEVEL_LABELS_CHARS = 45  # of all the columns together
_HOVER_CHARS = 100
_OTHER = "(any other)"


def confusion(run: Run, *, dark: bool = False) -> go.Figure:
    """Counts, with a row for each true class and its recall. Of many classes, those with the lowest recall."""
    matrix, every = run.confusion or (), class_results(run)
    drawn = every if len(every) <= MOST_CLASSES_DRAWN else lowest_recall_first(every)[:MOST_CLASSES_DRAWN]
    counts = [[matrix[true.number][predicted.number] for predicted in drawn] for true in drawn]
    columns = [one.name for one in drawn]
    if len(drawn) < len(every):
        columns.append(_OTHER)
        counts = [[*row, true.n_test - sum(row)] for true, row in zip(drawn, counts, strict=True)]
    rows = list(zip(drawn, counts, strict=True))
    cells = go.Heatmap(
        x=list(range(len(columns))),
        # Shaded by the share of the row, or a common class would leave every other pale.
        z=[[count / true.n_test if count else 0 for count in row] for true, row in rows],
        zmin=0,
        zmax=1,
        colorscale=["#1B222C", "#1C72AD"] if dark else ["#F3F6F9", "#005A8C"],
        showscale=False,
        xgap=2,
        ygap=2,
        text=[[f"{count:,}" if count else "" for count in row] for row in counts],
        texttemplate="%{text}",
        hovertext=[[_hover(true, name, count) for name, count in zip(columns, row, strict=True)] for true, row in rows],
        hoverinfo="text",
    )
    beside = {"xref": "paper", "x": 1, "xanchor": "left", "xshift": 6, "showarrow": False}
    recalls = [{**beside, "y": at, "text": units.percent(one.recall)} for at, one in enumerate(drawn)]
    heading = {**beside, "yref": "paper", "y": 1, "yanchor": "bottom", "text": "<b>Recall</b>"}
    longest = min(max(map(len, columns)), _LABEL_CHARS)
    # Plotly's own slant runs to the right, where it drops a label that would leave the figure.
    slant = {"tickangle": -35} if len(columns) * longest > _LEVEL_LABELS_CHARS else {}
    layout = {
        "xaxis": {**_class_axis("Predicted class", columns), **slant},
        "yaxis": {**_class_axis("True class", columns[: len(drawn)]), "autorange": "reversed"},
        "annotations": [*recalls, heading],
        "height": 90 + max(160, 26 * len(drawn)) + 3 * longest,
    }
    return styled_figure([cells], layout, right_margin=60).update_layout(margin_t=24)


def _hover(true: ClassResult, predicted: str, count: int) -> str:
    row, column = (plain(shortened(name, _HOVER_CHARS)) for name in (true.name, predicted))
    return f"True: {row}<br>Predicted: {column}<br>{count:,} of {true.n_test:,}"


def _class_axis(title: str, names: list[str]) -> dict[str, Any]:
    """An axis by position, since Plotly would take names such as 1 and 10 for numbers, and merge equal ones."""
    labels = [shortened(name, _LABEL_CHARS) for name in names]
    # Names that differ only in their middle get their place, which is the same on both axes.
    labels = [f"{label} ({at})" if labels.count(label) > 1 else label for at, label in enumerate(labels, 1)]
    ticks = {"tickvals": list(range(len(names))), "ticktext": list(map(plain, labels))}
    return {"title": {"text": title}, **ticks, "showgrid": False, "zeroline": False, "fixedrange": True}


def predicted_against_true(run: Run, *, dark: bool = False) -> go.Figure:
    """A point for each test sample that was kept. Exact predictions would lie on the diagonal."""
    true, predicted = zip(*run.predictions or (), strict=True)
    ends = [min(true), max(true)]
    target = plain(shortened(run.spec.target or "value", 40))
    points = go.Scatter(
        x=true,
        y=predicted,
        name="Test sample",
        mode="markers",
        marker={"color": device_colour(run.spec.device).on(dark=dark), "size": 6, "opacity": 0.6},
        hovertemplate="True: %{x:,.6~g}<br>Predicted: %{y:,.6~g}<extra></extra>",
    )
    line = {"color": GREY.on(dark=dark), "dash": "dash", "width": 1.5}
    exact = go.Scatter(x=ends, y=ends, name="Exact prediction", mode="lines", line=line, hoverinfo="skip")
    axis = {"zeroline": False, "exponentformat": "SI"}
    layout = {
        "xaxis": {**axis, "title": {"text": f"True {target}"}},
        "yaxis": {**axis, "title": {"text": f"Predicted {target}"}},
        "height": 400,
    }
    return styled_figure([points, exact], layout, right_margin=12)
