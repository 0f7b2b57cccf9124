"""The top of the Advisor page: the answer, and the chart behind it."""

import streamlit as st

from mlhw.advisor.advice import Advice
from mlhw.advisor.offers import Offer
from mlhw.advisor.question import Question
from mlhw.report.charts import advisor_figures as figures
from mlhw.report.tables import advisor_tables as tables
from mlhw.safe_text import for_markdown
from mlhw.units import dollars, duration, memory
from ui.common import badges, charts, links
from ui.common.plain_text import bullets, caption, dark, say, table


def show_answer(advice: Advice, question: Question) -> None:
    decision = advice.decision
    with st.container(border=True):
        st.header(for_markdown(decision.headline), anchor=False)
        say(decision.reason)
        if decision.choice:
            _figures(advice, decision.choice)
        bullets(advice.notes)
    if advice.focus and question.gpu:
        box = {"yes": st.success, "tight": st.warning, "no": st.error}[advice.focus.fit]
        box(for_markdown(tables.fit_sentence(advice.focus) + " Its five remedies are below." * bool(advice.remedies)))
    elif advice.focus and advice.focus.time and decision.action != "cpu":
        fitting = sum(answer.fit == "yes" for answer in advice.gpus)
        say(f"It fits {fitting} of the catalogue's {len(advice.gpus)} GPUs. {tables.cheapest_card_sentence(advice)}")
    provenance = decision.choice.time.provenance if decision.choice else "predicted"
    st.caption(f"{badges.provenance(provenance) if advice.gpus else ''} {for_markdown(advice.summary)}")
    if advice.assumptions:
        caption(f"Assumed, as you did not say: {'; '.join(advice.assumptions)}.")
    with st.container(horizontal=True):
        links.link("accuracy", "How accurate is this?", ":material/target:")
        links.link("prices", "Use your own prices", ":material/sell:")
        if question.run:
            links.link("run", "The run", ":material/monitoring:", id=question.run)


def _figures(advice: Advice, choice: Offer) -> None:
    answer = next((answer for answer in advice.gpus if answer.name == choice.gpu), None)
    with st.container(horizontal=True, gap="medium"):
        if answer and not choice.split:
            _metric("Memory", memory(answer.peak_mib), f"fits in {memory(answer.usable_mib)}")
        _metric("Time", duration(choice.time.job_s, 2), tables.range_text(choice.time))
        if choice.kind == "buy":
            price, under = dollars(choice.upfront_usd), choice.price_note.partition(",")[0]
        else:
            price, under = dollars(choice.run_usd), choice.price_note or "electricity"
        _metric("Price" if choice.kind == "buy" else "One run", price, under)


def _metric(label: str, value: str, under: str) -> None:
    st.metric(label, for_markdown(value), for_markdown(under), delta_color="off", delta_arrow="off", width="content")


def show_choices(advice: Advice, question: Question, years: float) -> None:
    rows = tables.shortlist_rows(advice)
    if not rows:
        return
    st.header("Cost against time", anchor=False)
    hours = question.hours_per_week
    figure = figures.cost_against_time(advice, dark=dark())
    charts.show(figure, key="cost-time", alt="The cost of one run against its time, for each GPU to rent or buy.")
    terms = "a rental includes ten minutes of set-up, and a card bears its whole price"
    if hours:
        terms = f"a card's price is spread over {years:g} years at {hours:g} hours a week"
    slow_cpu = any(figures.is_off_the_chart(offer, advice) for offer in advice.offers)
    caption(
        f"Lower and further left is better, and bars are 80% ranges. In the cost of a run, {terms}. "
        f"Times leave out evaluation.{' This CPU is too slow to draw here.' * slow_cpu}"
    )
    table([row | {"Why": f"{number}. {row['Why']}"} for number, row in enumerate(rows, start=1)])
