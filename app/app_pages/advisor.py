"""Will a job fit, how long will it take, and should one rent or buy?"""

import streamlit as st

from mlhw.errors import MlhwError
from mlhw.lab import estimates
from mlhw.safe_text import for_markdown, for_terminal
from mlhw.spec import RunSpec
from ui.advisor import answer, detail, fine_tuning, form, running
from ui.common import errors, links, live

with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
    st.title("Advisor", width="content")
    task = form.choose_task()
left, aside = st.columns([3, 2], gap="large")
try:
    with aside:
        question = form.ask(task)
    with left, st.spinner("Predicting. A model that is new here takes a few seconds."):
        found = estimates.answer(question, measure=False)
except estimates.NotTracedError as untraced:
    with left:
        st.info(for_markdown(untraced.reason), icon=":material/terminal:")
        st.code(for_terminal(untraced.command), None, wrap_lines=True)
        links.link("advisor", "Start afresh, without the run", ":material/restart_alt:")
    st.stop()
except MlhwError as error:
    with left:
        errors.show(error)
    st.stop()

st.session_state["advisor-query"] = st.query_params.to_dict()  # for the way back from Prices
prices = estimates.load_prices()
if found.fine_tune:
    with left:
        fine_tuning.show_answer(found, found.fine_tune, question)
    fine_tuning.show_detail(found, found.fine_tune, question, prices)
elif found.running:
    with left:
        running.show_answer(found, found.running, question)
    running.show_detail(found, found.running)
else:
    with left:
        answer.show_answer(found, question, prices)
        if found.offers and found.cpu is None:
            # The answer does not wait for the CPU, which joins it once timed. Any shipped job gets it timed.
            live.await_forecast(RunSpec())
    answer.show_choices(found, question, prices.running.years)
    detail.show_detail(found, question, prices)
terminal = st.expander("The same question in a terminal", icon=":material/terminal:", key="terminal", on_change="rerun")
if terminal.open:
    terminal.code(for_terminal(estimates.advise_command(question)), "bash", wrap_lines=True)
