"""The downloads for a job that a free GPU can do."""

import streamlit as st

from mlhw.errors import InputError
from mlhw.lab import exchange
from mlhw.lab.estimates import Advice, Question
from ui.common import links
from ui.common.plain_text import caption

_LABELS = {"ipynb": "Notebook", "whl": "Package", "zip": "Script"}


def offer_notebook(advice: Advice, question: Question) -> None:
    if not exchange.has_free_notebook(advice):
        return
    try:
        notebook = exchange.free_notebook(advice, question)
    except InputError as error:
        caption(str(error))
        return
    with st.container(horizontal=True):
        for name, content in notebook.files.items():
            links.download(_LABELS[name.rpartition(".")[2]], content, name)
    asks = " It asks for the other download." if len(notebook.files) > 1 else ""
    caption(f"Open the notebook in Colab or Kaggle, choose a GPU and run all.{asks} {notebook.remark}")
