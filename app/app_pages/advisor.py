"""Will a job fit, how long will it take, and should one rent or buy?"""

import streamlit as st

from mlhw.advisor.prices import load_prices
from mlhw.errors import MlhwError
from mlhw.lab.estimates import advice
from mlhw.spec import RunSpec
from ui.advisor import answer, detail
from ui.advisor import form as advisor_form
from ui.common import errors
from ui.train import forecast

st.title("Advisor")
top, form = st.columns([3, 2], gap="large")
try:
    with form:
        question = advisor_form.ask()
    with top, st.spinner("Tracing the model. The first time takes a few seconds."):
        found = advice.answer(question, measure=False)
except MlhwError as error:
    with top:
        errors.show(error)
    st.stop()

st.session_state["advisor-query"] = st.query_params.to_dict()  # for the way back from Prices
prices = load_prices()
with top:
    answer.show_answer(found, question)
    if found.offers and found.cpu is None:
        # The answer does not wait for the CPU, which joins it once timed. Any shipped job gets it timed.
        forecast.prepared(RunSpec())
answer.show_choices(found, question, prices.running.years)
detail.show_detail(found, question, prices)
