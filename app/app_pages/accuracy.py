"""How far predictions have been from measurements that the fit never saw."""

import streamlit as st

from mlhw.lab import estimates
from mlhw.report import charts
from ui.common import links, plots

LEFT_OUT = {"families": "Unseen model families", "gpus": "Unseen GPUs"}
SECTIONS = {
    "time": (
        "Step time",
        "Fast GPUs often wait for their host, whose speed no table gives. AMD cards are far less sure.",
    ),
    "memory": ("Peak memory", "As nvidia-smi shows it. All readings are from three large cards, most from an A100."),
    "scaling": (
        "Several GPUs",
        "Given the step on one GPU, whose own error comes on top. Wiring varies between machines.",
    ),
}

figures = estimates.accuracy()
time = {name: trial["sources"]["all"] for name, trial in figures["time"].items()}
peak = {name: trial["sources"]["all"] for name, trial in figures["memory"].items()}

st.title("How accurate is this?")
st.markdown(
    f"**Step time is typically off by {time['families']['median_error']:.0%} for a new kind of model and by "
    f"{time['gpus']['median_error']:.0%} for a new GPU. Peak memory is off by "
    f"{peak['families']['median_error']:.0%} and {peak['gpus']['median_error']:.0%}.** "
    f"One step time in ten is off by more than {time['families']['p90_error']:.0%}, so go by the range."
)
st.caption(
    "Each published reading was predicted by a fit that left out its whole model family, or its whole GPU. "
    "Milabench is the only source with ordinary code on a recent PyTorch, so its row says most about your own job."
)
links.link("advisor", "Get an answer for your own job", ":material/lightbulb:")

for part, (title, caveat) in SECTIONS.items():
    st.header(title)
    st.caption(caveat)
    trials = [name for name in LEFT_OUT if name in figures[part]]
    for name, tab in zip(trials, st.tabs([LEFT_OUT[name] for name in trials]), strict=True):
        summary = figures[part][name]
        left, right = tab.columns([5, 6], gap="medium")
        bins = figures["bins_per_decade"]
        figure = charts.predicted_against_measured(summary, bins, of_memory=part == "memory", dark=plots.dark())
        with left:
            alt = f"{title}: predicted against measured. {LEFT_OUT[name]}."
            plots.show_figure(figure, key=f"{part}-{name}", alt=alt)
        right.dataframe(charts.error_rows(summary), hide_index=True, height="content")

st.header("What no reading covers")
st.markdown(
    "Predictions for these carry a note and a wider range, whose width is our judgement:\n"
    "- Recurrent networks, models as small as those for MNIST, inference and gradient checkpointing.\n"
    "- The CUDA context on cards smaller than an A100, and on AMD cards.\n"
    "- Architectures that no source timed, such as RDNA 4.\n\n"
    "No source timed an RTX 3060: its figures come from other cards of its architecture. "
    "A CPU's time comes from a few seconds' probe of this machine. "
    "Once you have runs on a GPU, the advisor sets them beside its predictions and corrects by them."
)
