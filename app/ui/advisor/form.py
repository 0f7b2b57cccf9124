"""The advisor's question: what one wants to do, and then only that task's fields."""

import streamlit as st

from mlhw.lab.estimates import Question
from ui.advisor import language_form, training_form
from ui.common import tasks


def choose_task() -> str:
    """Draw the choice of a task. A stored run's job is always trained."""
    if st.query_params.get("run"):
        return tasks.TRAIN
    return tasks.choose("What do you want to do?", on_change=_keep_a_model_that_suits)


def ask(task: str) -> Question:
    """Draw the form and return its question. `InputError` comes only after the last field, so it can be corrected."""
    if task == tasks.FINE_TUNE:
        return language_form.ask_to_fine_tune()
    if task == tasks.RUN:
        return language_form.ask_to_run()
    return training_form.ask(st.query_params.get("run"))


def _keep_a_model_that_suits() -> None:
    """A language model that was chosen follows the task. Any other, or a default, gives way to the new task's."""
    model = st.session_state.get("net")
    if st.session_state["task"] == tasks.TRAIN:
        if model == language_form.FIRST_MODEL:
            st.session_state["net"] = training_form.FIRST_MODEL
    elif language_form.read_model(model).model is None:
        st.session_state["net"] = language_form.FIRST_MODEL
