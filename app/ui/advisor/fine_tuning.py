"""The advice on a language model's fine-tune: the answer, each method on a few cards, the memory and the settings."""

from collections import defaultdict

import streamlit as st

from mlhw.lab import estimates
from mlhw.lab.estimates import Advice, FineTuneAdvice, GpuAnswer, Prices, Question
from mlhw.report import charts, tables
from mlhw.safe_text import for_markdown, for_terminal
from ui.advisor import answer, detail, fit_grid
from ui.advisor.notebook import offer_notebook
from ui.common import plots, tasks
from ui.common.plain_text import bullets, caption, heading, paragraph, table


def show_answer(advice: Advice, tune: FineTuneAdvice, question: Question) -> None:
    with st.container(border=True):
        st.header(for_markdown(advice.decision.headline), anchor=False)
        paragraph(advice.decision.reason)
        bullets(advice.notes)
        offer_notebook(advice, question)
        if estimates.running_after(question):
            label = "Then run it, with any adapter merged in"
            st.button(label, icon=":material/arrow_forward:", type="tertiary", on_click=_turn_to_running)
    fits: dict[str, dict[str, str]] = defaultdict(dict)
    for plan in tune.grid:
        fits[plan.gpu][estimates.METHOD_TITLES[plan.method]] = plan.fit
    fit_grid.show(tables.grid_rows(advice), fits.values())
    caption(f"Times are for the whole job. {tables.GRID_CAPTION} A card that is not for rent has no cost.")
    answer.show_terms(advice, question, task=tasks.FINE_TUNE)


def _turn_to_running() -> None:
    """A link would not do: one to the same page leaves its fields as they are. The hours were those of fine-tuning."""
    st.session_state.update(task=tasks.RUN, hours="")


def show_detail(advice: Advice, tune: FineTuneAdvice, question: Question, prices: Prices) -> None:
    if advice.focus:
        _memory(advice, tune, advice.focus)
    if tune.code:
        st.header("The settings, for transformers", anchor=False)
        if tune.remedy:
            caption("They include the changes above.")
        st.code(for_terminal(tune.code), "python")
    st.header("More detail", anchor=False)
    labels = ["Each method", "Cost against time", "Every GPU", "Buy or rent", "Builds", "This machine"]
    methods, choices, every, deal, builds, machine = st.tabs(labels)
    with methods:
        table(tables.plan_rows(advice))
        if advice.focus:
            detail.show_scaling(advice.focus)
    with choices:
        answer.show_choices(advice, question, prices.running.years, titled=False)
    with every:
        detail.show_every_gpu(advice, prices)
    with deal:
        detail.show_buy_or_rent(advice, question, prices)
    with builds:
        detail.show_builds(advice, question, prices)
    with machine:
        table(tables.rating_rows(advice.machine))


def _memory(advice: Advice, tune: FineTuneAdvice, focus: GpuAnswer) -> None:
    st.header("Memory", anchor=False)
    chart, parts = st.columns([3, 2], gap="large")
    with chart:
        heading(tables.fine_tune_fit_sentence(advice))
        if tune.remedy:
            st.success(for_markdown(tables.remedy_sentence(tune)), icon=":material/build:")
        figure = charts.fine_tune_memory(focus, tune, dark=plots.dark())
        plots.show_figure(figure, key="memory", alt="The parts of the peak memory, against the card's usable memory.")
        is_nvidias = estimates.find_gpu(focus.name).vendor == "NVIDIA"
        shown = "what nvidia-smi would show" if is_nvidias else "all that the process holds"
        caption(f"The peak is {shown} on each GPU. {tables.fine_tune_sentence(advice)}")
    with parts:
        table(tables.fine_tune_memory_rows(advice))
