"""The dashboard's entry point: who may enter, and which pages there are."""

import gc
from pathlib import Path

# Plotly takes these three from `sys.modules` without importing them, and fails on one that another tab's thread is
# still loading. An import waits until that is done.
import numpy  # noqa: F401
import pandas  # noqa: F401
import PIL.Image  # noqa: F401
import streamlit as st

from mlhw import __version__
from ui.auth import login
from ui.common import errors

HERE = Path(__file__).parent
SECTIONS = {
    "Measure": (
        ("train", "Train", "play_circle", "Train a model on one or several devices, and time it."),
        ("run", "Run", "monitoring", "One run, live: its charts, where the time went, and the queue."),
        ("history", "History", "history", "Every run: search, rename, delete, export and import."),
        ("compare", "Compare", "compare_arrows", "Runs side by side, with a verdict and a report."),
        ("studies", "Studies", "science", "A grid of repeated runs, here, on Colab or on a cluster."),
        ("benchmarks", "Benchmarks", "speed", "What a device can do, apart from any one job."),
    ),
    "Predict": (
        ("advisor", "Advisor", "lightbulb", "Which GPU fits a job, how long it takes, and whether to buy or rent."),
        ("guide", "Hardware guide", "menu_book", "What matters in a machine for deep learning."),
        ("prices", "Prices", "sell", "The prices behind the advice, and your own."),
        ("accuracy", "Accuracy", "target", "How far predictions have been from measurements."),
    ),
    "Set up": (
        ("data", "Data", "database", "Built-in datasets, and your own tables and pictures."),
        ("machines", "Machines", "dns", "Each machine's devices and queue, and why a GPU is not usable."),
    ),
}


@st.cache_resource(show_spinner=False)
def freeze_once() -> None:
    """Keep what the first page loaded from the garbage collector, which takes tenths of a second to look through it."""
    gc.freeze()


# The icon is a file because Streamlit would fetch a Material one from Google.
st.set_page_config(page_icon=str(HERE / "icon.svg"), layout="wide", initial_sidebar_state=230)
# The menu that holds the themes is shown only if it has an item of ours.
st.set_page_config(menu_items={"About": f"**mlhw {__version__}**: what should this ML job run on?"})
st.logo(str(HERE / "logo.svg"), size="large")
admitted = login.admitted()
page = st.navigation(
    {
        section: [
            st.Page(f"app_pages/{name}.py", title=title, icon=f":material/{icon}:", help=about)
            for name, title, icon, about in pages
        ]
        for section, pages in SECTIONS.items()
    },
    position="sidebar" if admitted else "hidden",
    expanded=True,
)
if admitted:
    login.show_account()
    with errors.shown():
        page.run()
else:
    login.ask()
freeze_once()
