"""The Advisor page's detail: one GPU, every GPU, buying against renting, builds, and this machine."""

from typing import Any

import streamlit as st

from mlhw.advisor.advice import Advice
from mlhw.advisor.answers import GPU_COUNTS, GpuAnswer
from mlhw.advisor.builds import BuildPlan
from mlhw.advisor.prices import Prices
from mlhw.advisor.question import Question
from mlhw.predictor.catalog import MARKET_TEXT, TORCH_TEXT, find_gpu
from mlhw.report.charts import advisor_figures as figures
from mlhw.report.tables import advisor_tables as tables
from mlhw.safe_text import for_markdown
from mlhw.units import duration, figure, memory
from ui.common import badges, charts, links
from ui.common.plain_text import caption, dark, say, table

_MARKS = {True: ":green[:material/check_circle:]", False: ":red[:material/cancel:]", None: ":gray[:material/info:]"}
_TIME_UNITS = (("days", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def show_detail(advice: Advice, question: Question, prices: Prices) -> None:
    if advice.focus is None:
        table(tables.rating_rows(advice.machine))
        return
    one, every, deal, builds, machine = st.tabs(
        ["Memory and time", "Every GPU", "Buy or rent", "Builds", "This machine"]
    )
    with one:
        _one_gpu(advice, advice.focus)
    with every:
        _every_gpu(advice, prices)
    with deal:
        _buy_or_rent(advice, question, prices)
    with builds:
        _builds(advice, question, prices)
    with machine:
        _this_machine(advice)


def _one_gpu(advice: Advice, answer: GpuAnswer) -> None:
    gpu = find_gpu(answer.name)
    st.markdown(f"**{for_markdown(tables.fit_sentence(answer))}**")
    if advice.remedies:
        st.markdown("**Five remedies, each taken alone**")
        table(tables.remedy_rows(advice))
        say(tables.cheapest_card_sentence(advice))
    chart, parts = st.columns([3, 2], gap="large")
    with chart:
        charts.show(figures.memory_bar(answer, dark=dark()), key="memory", alt="The parts of the peak memory.")
        caption(
            f"The peak is what nvidia-smi would show. Of this card's {gpu.vram_gb:g} GB, {memory(answer.usable_mib)} "
            "is left to a process, and less if it drives a display."
        )
    with parts:
        table(tables.memory_rows(answer))
    if rows := tables.scaling_rows(answer):
        st.markdown("**On one GPU or several, with that batch on each**")
        table(rows)
    support = () if gpu.supported else (f"This card: {TORCH_TEXT[gpu.torch_support]}.",)
    if notes := (*support, *answer.notes):
        caption(" ".join(notes))


def _every_gpu(advice: Advice, prices: Prices) -> None:
    answers = sorted(advice.gpus, key=lambda answer: (answer.fit == "no", answer.step_ms or answer.usable_mib))
    times_s = sorted(answer.time.job_s for answer in answers if answer.time)
    # Sorting by a column needs numbers, so each has one unit, chosen for the faster cards.
    fast_s = times_s[len(times_s) // 10] if times_s else 0
    unit, unit_s = next(((name, size) for name, size in _TIME_UNITS if fast_s >= 3 * size), ("s", 1))
    rates = {
        offer.gpu: offer.usd_per_hour for offer in advice.offers if offer.kind == "rent" and offer.time.n_gpus == 1
    }

    def in_unit(seconds: float | None) -> float | None:
        return None if seconds is None else float(f"{seconds / unit_s:.2g}")

    rows = []
    for answer in answers:
        gpu, time = find_gpu(answer.name), answer.time if answer.fit != "no" else None
        row: dict[str, Any] = {"GPU": gpu.title, "Fit": tables.fit_text(answer)}
        row |= {"Needs (GiB)": round(answer.peak_mib / 1024, 1), "Usable (GiB)": round(answer.usable_mib / 1024, 1)}
        if answer.time:
            several = {timing.n_gpus: timing.job_s for timing in answer.scaling if time}
            row["Largest batch"] = answer.largest_batch
            row["Step (ms)"] = time and float(f"{time.step_ms:.2g}")
            row[f"Epoch ({unit})"] = in_unit(time.epoch_s if time else None)
            row[f"Job ({unit})"] = in_unit(time.job_s if time else None)
            row["Rent ($/h)"] = rates.get(gpu.name)
            row["80% range"] = time and tables.range_text(time)
            row |= {f"On {count} ({unit})": in_unit(several.get(count)) for count in GPU_COUNTS}
            row["Limited by"] = time and tables.BOUND_TEXT.get(time.bound or "")
        price = prices.cards.get(gpu.name)
        row["Price"] = price and f"{tables.whole_dollars(price.usd)} ({price.label})"
        remarks = [MARKET_TEXT[gpu.market], *([] if gpu.supported else [TORCH_TEXT[gpu.torch_support]])]
        rows.append(row | {"Remarks": "; ".join(remarks + ["corrected by your runs"] * bool(answer.correction))})
    caption("All predicted. “Tight” means that the card's usable memory lies within the 80% range of the job's peak.")
    config = {
        "GPU": st.column_config.TextColumn(pinned=True),
        "Rent ($/h)": st.column_config.NumberColumn(format="%.2f"),
    }
    config |= {name: st.column_config.NumberColumn(format="%.1f") for name in ("Needs (GiB)", "Usable (GiB)")}
    st.dataframe(rows, hide_index=True, height=520, column_config=config, placeholder="–")


def _buy_or_rent(advice: Advice, question: Question, prices: Prices) -> None:
    deal = advice.decision.break_even
    if deal is None:
        say("There is nothing to compare: that needs a card within the budget and a rental that both hold the job.")
        return
    st.markdown(f"**{for_markdown(tables.break_even_sentence(deal))}**")
    chart = figures.buy_against_rent(deal, question.hours_per_week, dark=dark())
    charts.show(chart, key="break-even", alt="Money spent on buying and on renting, by hours of work.")
    running = prices.running
    caption(
        f"Buying: {tables.price_text(deal.buy)}, the card's rated power plus {running.host_w:g} W, "
        f"at ${running.usd_per_kwh:g} a kWh. Renting: {tables.price_text(deal.rent)}. "
        "Left out, and all in favour of buying: resale value, a rental's storage, and its idle hours."
    )
    links.link("prices", "Change these prices", ":material/sell:")


def _builds(advice: Advice, question: Question, prices: Prices) -> None:
    cheapest = min(build.total_usd for build in prices.builds)
    if question.budget is None:
        caption("Give a budget to see the guide's best build for it.")
    elif question.budget < cheapest:
        say(f"The guide's cheapest build comes to {tables.whole_dollars(cheapest)}, which is over the budget.")
    for column, plan in zip(st.columns(2, gap="large"), advice.builds, strict=False):
        with column:
            _build(plan)
    caption("Choose “A GPU to check” above to try another card in the build.")
    links.link("guide", "All four of the guide's builds", ":material/menu_book:")


def _build(plan: BuildPlan) -> None:
    st.markdown(f"**{for_markdown(plan.name)}**")
    table(tables.build_rows(plan))
    lines = (f"{_MARKS[check.passed]} **{check.part}.** {for_markdown(check.text)}" for check in plan.checks)
    st.markdown("  \n".join(lines))
    caption(plan.price_note)


def _this_machine(advice: Advice) -> None:
    if cpu := advice.cpu:
        text = (
            f"On this CPU, with {cpu.threads} {'thread' if cpu.threads == 1 else 'threads'}: "
            f"{duration(cpu.time.step_ms / 1000, 2)} a step, {duration(cpu.time.epoch_s, 2)} an epoch and "
            f"{duration(cpu.time.job_s, 2)} for the job ({tables.range_text(cpu.time)})."
        )
        if cpu.fit != "yes":
            text += f" Its {memory(cpu.peak_mib)} of tensors {'do not' if cpu.fit == 'no' else 'barely'} fit the RAM."
        if advice.focus and advice.focus.time and advice.focus.fit != "no":
            gain = figure(cpu.time.job_s / advice.focus.time.job_s, 2)
            text += f" The {find_gpu(advice.focus.name).title} is {gain}× as fast."
        st.markdown(f"{badges.provenance(cpu.time.provenance)} {for_markdown(' '.join([text, *cpu.notes]))}")
    if advice.rule_of_thumb:
        say(advice.rule_of_thumb)
    table(tables.rating_rows(advice.machine))
    st.markdown("**Your GPU runs, against their predictions**")
    table(tables.observation_rows(advice.observations))
    if advice.observations:
        caption(
            "These runs correct the times predicted for their GPUs. Memory is the allocator's peak without the CUDA "
            "context; the measured figure also holds any data kept on the GPU."
        )
    else:
        caption("None yet. A GPU run of two or more epochs, made here or imported, corrects that GPU's predictions.")
