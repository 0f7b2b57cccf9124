"""The advice on running a language model: the answer, its memory, each engine's rates, and formats against cards."""

from collections import defaultdict

import streamlit as st

from mlhw import units
from mlhw.lab.estimates import Advice, Question, RunningAdvice
from mlhw.report import charts, tables
from mlhw.safe_text import for_markdown
from ui.advisor import answer, fit_grid
from ui.common import plots, tasks
from ui.common.plain_text import bullets, caption, paragraph, table


def show_answer(advice: Advice, running: RunningAdvice, question: Question) -> None:
    with st.container(border=True):
        st.header(for_markdown(advice.decision.headline), anchor=False)
        _figures(running)
        paragraph(advice.decision.reason)
        bullets(advice.notes)
    answer.show_terms(advice, question, task=tasks.RUN)


def show_detail(advice: Advice, running: RunningAdvice) -> None:
    st.header("Speed by engine", anchor=False)
    if sentence := tables.running_speed_sentence(advice):
        paragraph(sentence)
    if notes := tables.running_notes(advice):
        caption(" ".join(notes))
    table(tables.engine_rows(advice))
    refusals = [serving.refusal for serving in running.engines if serving.refusal]
    caption(" ".join([*refusals, tables.RUNNING_COST_CAPTION]))

    st.header("Quantisation against card", anchor=False)
    fits: dict[str, dict[str, str]] = defaultdict(dict)
    for serving in running.grid:
        fits[serving.gpu][serving.quantisation] = serving.fit
    fit_grid.show(tables.running_grid_rows(advice), fits.values())
    caption(f"{tables.RUNNING_GRID_CAPTION} All are for {running.focus.engine}.")

    st.header("Memory", anchor=False)
    chart, parts = st.columns(2, gap="large")
    with chart:
        figure = charts.running_memory(running, dark=plots.dark())
        plots.show_figure(figure, key="memory", alt="The parts of the peak memory, against the usable memory.")
    with parts:
        table(tables.running_memory_rows(advice))

    with st.expander(f"Every GPU and Mac ({len(running.gpus)})"):
        config = {"GPU": st.column_config.TextColumn(pinned=True)}
        rows = tables.every_running_gpu_rows(advice)
        st.dataframe(rows, hide_index=True, height=520, column_config=config, placeholder="–")


def _figures(running: RunningAdvice) -> None:
    """Those of the way that the headline says it runs: as asked, or else with the remedy."""
    serving = running.remedy if running.remedy and running.focus.fit == "no" else running.focus
    each = f", on each of {serving.n_gpus} GPUs" if serving.n_gpus > 1 else ""
    sequences = f"{serving.sequences:,} × " if serving.sequences > 1 else ""
    with st.container(horizontal=True, gap="medium"):
        answer.metric("Weights", units.memory(serving.weights_mib), serving.quantisation + each)
        answer.metric("Key-value cache", units.memory(serving.cache_mib), f"for {sequences}{serving.context:,} tokens")
        if serving.longest_context:
            answer.metric("Longest context", f"{serving.longest_context:,}", "tokens")
