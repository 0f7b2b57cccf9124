"""The three things that one does with a model, which the Advisor and Accuracy pages ask about alike."""

from collections.abc import Callable

import streamlit as st

TRAIN, FINE_TUNE, RUN = "Train", "Fine-tune", "Run"


def choose(label: str, on_change: Callable[[], None] | None = None) -> str:
    """Draw the choice, which is kept in the address as `task`."""
    task = st.segmented_control(
        label,
        [TRAIN, FINE_TUNE, RUN],
        default=TRAIN,
        required=True,
        help="Train takes any model. Fine-tune and Run are for language models, such as Llama or Qwen.",
        on_change=on_change,
        key="task",
        bind="query-params",
    )
    return task or TRAIN
