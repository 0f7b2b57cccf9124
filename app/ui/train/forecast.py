"""Before a launch: how long it should take, whether it fits, and whether a GPU would help."""

from collections.abc import Sequence
from contextlib import suppress

import streamlit as st

from mlhw import units, workloads
from mlhw.errors import InputError
from mlhw.lab import estimates, runs
from mlhw.lab.estimates import Advice, Forecast, Question
from mlhw.report import charts
from mlhw.safe_text import for_markdown
from mlhw.spec import RunSpec
from ui.common import badges, links, names, plots

# Colab's free card, a desktop card and a rented one.
YARDSTICKS = ("Tesla T4", "GeForce RTX 4090", "A100 SXM4 80 GB")
_ASKED = sorted(RunSpec.model_fields.keys() & Question.model_fields.keys())


def show_times(cells: Sequence[RunSpec]) -> list[Forecast]:
    """Show the forecast of each device and loop that has one, and return them."""
    found = []
    for cell in cells:
        with suppress(InputError):
            forecast = estimates.forecast(cell, trace=False)
            found.append(forecast)
            st.markdown(_lines(cell, forecast), help="\n\n".join(map(for_markdown, forecast.notes)) or None)
    if any(forecast.fit == "no" for forecast in found):
        st.warning("It is not expected to fit. Under Advanced, lower the batch size or raise the accumulation.")
    return found


def _lines(cell: RunSpec, forecast: Forecast) -> str:
    """Two lines of Markdown: the device, the loop and the time, then the detail."""
    label, each = names.device(cell.device, forecast.device_name), ""
    if not workloads.is_classical(cell.model):
        label += f", {cell.preset}"
        each = f", at {units.duration(forecast.epoch_s, 2)} an epoch"
    low, high = units.duration(forecast.job_low_s, 2), units.duration(forecast.job_high_s, 2)
    basis = "Going by its earlier runs" if forecast.provenance == "measured" else f"{low} to {high} with set-up"
    detail = f"{basis}{each}."
    if forecast.fit:
        fit = {"yes": "Fits", "tight": "A tight fit", "no": "Does not fit"}[forecast.fit]
        detail += f" {fit}: {units.memory(forecast.peak_mib)} of {units.memory(forecast.usable_mib)}."
    about = f"{for_markdown(label)}: about **{units.duration(forecast.job_s, 2)}**"
    return f"{about} {badges.provenance(forecast.provenance)}  \n:small[:gray[{detail}]]"


def show_whether_a_gpu_helps(job: RunSpec) -> None:
    """Show the advisor's own answer, so that the two pages cannot disagree, once the model has been traced."""
    if not estimates.is_traced(job):
        return
    question = Question.parse({field: getattr(job, field) for field in _ASKED})
    found = _answer(question.model_dump_json(), runs.store_version(), estimates.cached_cpu_rates() is None)
    times = {gpu.name: gpu.time for gpu in found.gpus if gpu.time}
    yardsticks = {name: times[name] for name in YARDSTICKS if name in times}
    with st.card("Would a GPU help?", icon=":material/memory:", height="content"):
        if found.cpu or found.decision.action == "cpu":
            st.markdown(f"**{for_markdown(found.decision.headline)}** {for_markdown(found.decision.reason)}")
        else:
            st.caption("The answer follows once this CPU has been timed.")
        plots.show(charts.job_times(found.cpu, yardsticks, job.epochs), "train-yardsticks")
        if yardsticks and all(time.bound in ("launch", "input") for time in yardsticks.values()):
            st.caption("A step this small cannot fill a GPU, so a larger card is no faster.")
        links.link("advisor", "Every GPU, with prices, in the advisor", ":material/lightbulb:", **_advisor_query(job))


def _advisor_query(job: RunSpec) -> dict[str, str]:
    """The job as the parameters of the Advisor page's address."""
    query = {"net": job.model, "data": job.dataset, "passes": job.epochs, "batch": job.batch_size}
    query |= {"column": job.target, "pixels": job.image_size, "tokens": job.seq_len}
    query |= {"opt": names.OPTIMIZERS[job.optimizer], "parts": job.accumulation if job.accumulation > 1 else None}
    query |= {"numbers": {"fp32": "float32", "tf32": "TF32"}.get(job.precision, "Mixed")}
    query |= {"recompute": "true" if job.checkpointing else None}
    return {key: str(value) for key, value in query.items() if value}


@st.cache_resource(ttl="5m", max_entries=20, show_spinner=False)
def _answer(question: str, store_version: object, untimed: bool) -> Advice:
    """Cached advice. The last two arguments are only part of the key: a new run or a first CPU timing changes it."""
    return estimates.answer(Question.model_validate_json(question), measure=False)
