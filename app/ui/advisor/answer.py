"""The top of the Advisor page: the answer, and the chart behind it."""

import streamlit as st

from mlhw import money, units
from mlhw.lab import estimates
from mlhw.lab.estimates import Advice, Prices, Question
from mlhw.report import charts, tables
from mlhw.safe_text import for_markdown
from ui.advisor.notebook import offer_notebook
from ui.common import badges, links, plots
from ui.common.plain_text import bullets, caption, paragraph, table


def show_answer(advice: Advice, question: Question, prices: Prices) -> None:
    decision = advice.decision
    with st.container(border=True):
        st.header(for_markdown(decision.headline), anchor=False)
        paragraph(decision.reason)
        if decision.choice:
            _figures(advice, decision.choice, prices)
        bullets(advice.notes)
        offer_notebook(advice, question)
    if advice.focus and question.gpu:
        box = {"yes": st.success, "tight": st.warning, "no": st.error}[advice.focus.fit]
        see_below = " Its remedies are below." if advice.remedies else ""
        box(for_markdown(tables.fit_sentence(advice.focus) + see_below))
    elif advice.focus and advice.focus.time and decision.action != "cpu":
        fitting = sum(answer.fit == "yes" for answer in advice.gpus)
        paragraph(f"It fits {fitting} of {len(advice.gpus)} GPUs. {tables.cheapest_card_sentence(advice)}")
    show_terms(advice, question)


def show_terms(advice: Advice, question: Question, **accuracy_query: str) -> None:
    """What was asked and assumed, and the links to the errors and the prices behind the answer."""
    choice = advice.decision.choice
    badge = badges.provenance(choice.time.provenance if choice else "predicted")
    st.caption(f"{badge if advice.gpus or advice.running else ''} {for_markdown(advice.summary)}")
    if advice.assumptions:
        caption(f"Assumed, as you did not say: {'; '.join(advice.assumptions)}.")
    with st.container(horizontal=True):
        links.link("accuracy", "How accurate is this?", ":material/target:", **accuracy_query)
        links.link("prices", "Use your own prices", ":material/sell:")
        if question.run:
            links.link("run", "The run", ":material/monitoring:", id=question.run)


def _figures(advice: Advice, choice: estimates.Offer, prices: Prices) -> None:
    answer = next((answer for answer in advice.gpus if answer.name == choice.gpu), None)
    with st.container(horizontal=True, gap="medium"):
        if answer and not choice.split:
            metric("Memory", units.memory(answer.peak_mib), f"fits in {units.memory(answer.usable_mib)}")
        metric("Time", units.duration(choice.time.job_s, 2), tables.range_text(choice.time))
        if choice.kind == "buy" and choice.gpu:
            metric("Price", money.price(choice.upfront_usd), prices.cards[choice.gpu].label)
        elif estimates.is_free(choice):
            metric("One run", "Free", choice.price_note)
        else:
            metric("One run", money.price(choice.run_usd), choice.price_note or "electricity")


def metric(label: str, value: str, under: str) -> None:
    st.metric(label, for_markdown(value), for_markdown(under), delta_color="off", delta_arrow="off", width="content")


def show_choices(advice: Advice, question: Question, years: float, *, titled: bool = True) -> None:
    rows = tables.shortlist_rows(advice)
    if not rows:
        return
    if titled:
        st.header("Cost against time", anchor=False)
    hours = question.hours_per_week
    figure = charts.cost_against_time(advice, dark=plots.dark())
    plots.show_figure(figure, key="cost-time", alt="The cost of one run against its time, for each GPU to rent or buy.")
    terms = "a rental includes ten minutes of set-up, and a card bears its whole price"
    if hours:
        terms = f"a card's price is spread over {years:g} years of the work that you would rent for"
    is_cpu_left_out = any(charts.is_off_the_chart(offer, advice) for offer in advice.offers)
    caption(
        f"Lower and further left is better, and bars are 80% ranges. In the cost of a run, {terms}. "
        f"Times leave out evaluation.{' This CPU is too slow to draw here.' if is_cpu_left_out else ''}"
    )
    table([row | {"Why": f"{number}. {row['Why']}"} for number, row in enumerate(rows, start=1)])
