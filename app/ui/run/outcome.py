"""The Run page's account of what the model learnt: its score against guessing, and its right and wrong answers."""

import streamlit as st

from mlhw import units
from mlhw.lab import studies
from mlhw.report import charts
from mlhw.results import Run
from ui.common import plots
from ui.common.plain_text import heading, plain


def show_score(run: Run) -> None:
    about = "On the test data, which training never sees."
    label, value, guess = "Best accuracy", units.percent(run.best_score), None
    if run.metric == "r2":
        label, value = "Best R²", units.r2(run.best_score)
        about += " 1 is exact, 0 is always guessing the mean, and below 0 is worse."
    elif run.active and run.setup is None:
        label = "Best score"  # the data is not read yet, so the metric is unknown
    elif run.baseline_accuracy:
        guess = f"Guessing: {units.percent(run.baseline_accuracy)}"
        about += " Guessing is always naming the commonest class."
    st.metric(label, value, guess, delta_color="off", delta_arrow="off", help=about, border=True, height="stretch")


def show_doubt(run: Run) -> None:
    if doubt := studies.guessing_doubt(run):
        st.warning(plain(doubt), icon=":material/warning:")


def show_data_notes(run: Run) -> None:
    """Repeat what was said of the data before the run, such as a column that may give the target away."""
    if notes := run.setup.data.warnings if run.setup and run.setup.data else ():
        st.caption("  \n".join(f":material/database: {plain(note)}" for note in notes))


def show(run: Run) -> None:
    """Draw a classifier's confusion matrix, or a regression's predictions against the true values."""
    if not (run.confusion or run.predictions):
        return
    st.header("What it got right", anchor=False)
    when = "after fitting" if run.fit else "at the last epoch"
    last = run.fit or (run.epochs[-1] if run.epochs else None)
    if last and last.score is not None:
        score = f"R² {units.r2(last.r2)}" if run.metric == "r2" else f"accuracy {units.percent(last.accuracy)}"
        when += f" ({score})"
    if run.confusion:
        _show_confusion(run, when)
    else:
        _show_predictions(run, when)


def _show_confusion(run: Run, when: str) -> None:
    classes = studies.lowest_recall_first(studies.class_results(run))
    too_many = len(classes) > charts.MOST_CLASSES_DRAWN
    title = "Confusion matrix"
    if too_many:
        title += f" of the {charts.MOST_CLASSES_DRAWN} classes with the lowest recall, out of {len(classes):,}"
    # A few classes would be stretched into stripes across a wide page.
    with st.container(width=500 + 40 * len(classes)):
        heading(title)
        plots.show_figure(charts.confusion(run, dark=plots.dark()), key="confusion", alt=title)
    st.caption(f"Counts of test samples, {when}. Recall is the share of a class's samples that the model recognised.")
    if not too_many:
        return
    rows = [
        {"Class": one.name, "Test samples": one.n_test, "Recall": one.recall, "Most often taken for": one.taken_for}
        for one in classes
    ]
    with st.expander(f"All {len(classes):,} classes", icon=":material/table_rows:"):
        recall = st.column_config.ProgressColumn(format="percent", min_value=0, max_value=1)
        st.dataframe(
            rows, hide_index=True, column_config={"Recall": recall}, placeholder="–", alt="Each class's recall"
        )


def _show_predictions(run: Run, when: str) -> None:
    title, n_drawn = "Predicted against true", len(run.predictions or ())
    with st.container(width=720):
        heading(title)
        plots.show_figure(charts.predicted_against_true(run, dark=plots.dark()), key="predictions", alt=title)
    n_test = run.setup.data.n_test if run.setup and run.setup.data else n_drawn
    drawn = f"{n_drawn:,} of the {n_test:,} test samples" if n_drawn < n_test else units.counted(n_drawn, "test sample")
    st.caption(f"{drawn}, {when}, in the target's own unit.")
