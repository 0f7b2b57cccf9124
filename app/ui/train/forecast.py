"""Before a launch: how long it should take, whether it fits, and whether a GPU would help."""

from collections.abc import Sequence
from contextlib import suppress

import streamlit as st

from mlhw import units, workloads
from mlhw.advisor.advice import Advice
from mlhw.advisor.answers import Timing
from mlhw.advisor.question import Question
from mlhw.errors import InputError
from mlhw.lab.estimates import advice, background_forecast, cpu_rates, forecasts
from mlhw.lab.estimates.forecasts import Forecast
from mlhw.lab.runs import history
from mlhw.predictor.catalog import find_gpu
from mlhw.report.charts.chart import Bar, Chart, time_unit
from mlhw.report.charts.colours import device_colour
from mlhw.safe_text import for_markdown
from mlhw.spec import RunSpec
from ui.common import badges, links, live, names, verdict_charts

WORTH_A_PROBE_S = 600
# Colab's free card, a desktop card and a rented one.
YARDSTICKS = ("Tesla T4", "GeForce RTX 4090", "A100 SXM4 80 GB")
_ASKED = sorted(RunSpec.model_fields.keys() & Question.model_fields.keys())


def prepared(job: RunSpec) -> bool:
    """Whether predictions can be had at once. Otherwise this says why not, and redraws the page when they can."""

    def state() -> bool | str:
        try:
            return background_forecast.is_ready(job)
        except InputError as error:
            return str(error)

    seen = state()
    if seen is not True:
        st.caption(
            for_markdown(seen) if seen else ":material/hourglass_top: Working out a prediction. No need to wait."
        )
        live.redraw_on_change(state, seen, every_s=5 if seen else 1)
    return seen is True


def show_times(cells: Sequence[RunSpec]) -> list[Forecast]:
    """A forecast for each device and loop that has one."""
    found = []
    for cell in cells:
        with suppress(InputError):
            found.append(forecast := forecasts.forecast(cell, trace=False))
            loop = "" if workloads.is_classical(cell.model) else f", {cell.preset}"
            st.markdown(
                _lines(names.device(cell.device, forecast.device_name) + loop, forecast, epochs=bool(loop)),
                help="\n\n".join(map(for_markdown, forecast.notes)) or None,
            )
    if any(forecast.fit == "no" for forecast in found):
        st.warning("It is not expected to fit. Under Advanced, lower the batch size or raise the accumulation.")
    return found


def _lines(label: str, forecast: Forecast, *, epochs: bool) -> str:
    each = f", at {units.duration(forecast.epoch_s, 2)} an epoch" if epochs else ""
    if forecast.provenance == "measured":
        detail = f"Going by its earlier runs{each}."
    else:
        detail = (
            f"{units.duration(forecast.job_low_s, 2)} to {units.duration(forecast.job_high_s, 2)} with set-up{each}."
        )
    if forecast.fit:
        fit = {"yes": "Fits", "tight": "A tight fit", "no": "Does not fit"}[forecast.fit]
        detail += f" {fit}: {units.memory(forecast.peak_mib)} of {units.memory(forecast.usable_mib)}."
    about = f"{for_markdown(label)}: about **{units.duration(forecast.job_s, 2)}**"
    return f"{about} {badges.provenance(forecast.provenance)}  \n:small[:gray[{detail}]]"


def show_whether_a_gpu_helps(job: RunSpec) -> None:
    """The advisor's own answer, so that the two pages cannot disagree. Nothing until the model has been traced."""
    if not background_forecast.is_traced(job):
        return
    question = Question.parse({field: getattr(job, field) for field in _ASKED})
    found = _answer(question.model_dump_json(), history.store_version(), cpu_rates.cached_cpu_rates() is None)
    timings = [("This CPU", "cpu", found.cpu.time)] if found.cpu else []
    times = {gpu.name: gpu.time for gpu in found.gpus}
    timings += [(find_gpu(name).title, "cuda:0", time) for name in YARDSTICKS if (time := times.get(name))]
    with st.card("Would a GPU help?", icon=":material/memory:", height="content"):
        if found.cpu or found.decision.action == "cpu":
            st.markdown(f"**{for_markdown(found.decision.headline)}** {for_markdown(found.decision.reason)}")
        else:
            st.caption("The answer follows once this CPU has been timed.")
        verdict_charts.show(_bars(timings, job.epochs), "train-yardsticks")
        if timings and all(time.bound in ("launch", "input") for _, device, time in timings if device != "cpu"):
            st.caption("A step this small cannot fill a GPU, so a larger card is no faster.")
        links.link("advisor", "Every GPU, with prices, in the advisor", ":material/lightbulb:", **_advisor_query(job))


def _advisor_query(job: RunSpec) -> dict[str, str]:
    query = {"net": job.model, "data": job.dataset, "passes": job.epochs, "batch": job.batch_size}
    query |= {"column": job.target, "pixels": job.image_size, "tokens": job.seq_len}
    query |= {"opt": names.OPTIMIZERS[job.optimizer], "parts": job.accumulation if job.accumulation > 1 else None}
    query |= {"numbers": {"fp32": "float32", "tf32": "TF32"}.get(job.precision, "Mixed")}
    query |= {"recompute": "true" if job.checkpointing else None}
    return {key: str(value) for key, value in query.items() if value}


@st.cache_resource(ttl="5m", max_entries=20, show_spinner=False)
def _answer(question: str, store_version: object, untimed: bool) -> Advice:
    """The last two are only part of the cache's key: a new run, or the CPU's first timing, changes the answer."""
    return advice.answer(Question.model_validate_json(question), measure=False)


def _bars(timings: Sequence[tuple[str, str, Timing]], epochs: int) -> Chart:
    unit_s, unit = time_unit(timing.job_high_s for _, _, timing in timings)
    bars = tuple(
        Bar(
            row=f"{name}, {timing.provenance}",
            value=timing.job_s / unit_s,
            low=timing.job_low_s / unit_s,
            high=timing.job_high_s / unit_s,
            colour=device_colour(device),
            provenance=timing.provenance,
            text=units.duration(timing.job_s, 2),
        )
        for name, device, timing in timings
    )
    return Chart(f"Training time for {names.counted(epochs, 'epoch')}", f"Time ({unit})", bars=bars)
