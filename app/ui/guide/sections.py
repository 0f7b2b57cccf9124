"""The sections of the Hardware guide page."""

from collections.abc import Sequence

import streamlit as st

from mlhw import money, units
from mlhw.lab import estimates
from mlhw.lab.estimates import IMAGENET_BATCH, guide
from mlhw.report.tables import range_text
from mlhw.safe_text import for_markdown
from ui.common import badges, links
from ui.common.plain_text import bullets, paragraph, table


def _cpu_or_gpu() -> None:
    rules = guide().rules
    lists = {
        "A CPU is enough for": rules.cpu_is_enough,
        "A CPU is better when": rules.cpu_is_better,
        "A GPU is needed for": rules.gpu_is_needed,
    }
    for column, (title, lines) in zip(st.columns(3), lists.items(), strict=True):
        with column:
            st.markdown(f"**{title}**")
            bullets(lines)
    st.caption("To try the claim about GANs, time the small one in mlhw's source folder, and predict it on a GPU:")
    st.code("mlhw measure examples/gan.py\nmlhw advise --script examples/gan.py", "bash")


def _gpu_memory() -> None:
    vram = guide().vram
    paragraph(f"VRAM: {_levels(vram.levels)} or more. Its formula is {vram.formula}. {vram.example}.")
    rows = []
    for stated, inference, training, mixed in estimates.vram_checks():
        count = f"{stated.parameters / 1e9:g}B" if stated.parameters >= 1e9 else f"{stated.parameters / 1e6:g}M"
        rows.append(
            {
                "Model": stated.name + (f", {stated.seq_len:,} tokens" if stated.seq_len else ""),
                "Parameters": count,
                "Inference: guide": f"{stated.inference_gb:g} GB",
                "Inference: predicted": _peak(inference),
                "Training: guide": stated.training_text or f"{stated.training_gb:g} GB",
                "Training: predicted": _peak(training),
                "In mixed precision": _peak(mixed),
            }
        )
    table(rows)
    card = estimates.find_gpu(estimates.MEMORY_GPU)
    _ours(
        f"What nvidia-smi would show on an {card.title}, in float32: inference on one sample, "
        f"and training at batch {vram.training_batch} with Adam. The guide gives no input sizes, so images are 224 px "
        "and the token counts are ours. BERT has its pre-training head. Only DALL-E's size is known, hence its bounds."
    )
    paragraph(f"Its five remedies for running out: {', '.join(vram.remedies).lower()}.")
    _mistakes("memory")


def _speed() -> None:
    st.markdown("**An epoch of ResNet-50 on ImageNet**")
    rows = []
    for stated, batch, fp32, mixed in estimates.epoch_checks():
        if stated.gpu:
            ours = _epoch(fp32) + (f", batch {batch}" if batch != IMAGENET_BATCH else "")
        else:
            here = estimates.epoch_on_this_cpu()
            ours = "Not here to probe" + (f". This machine's CPU: {_epoch(here)}" if here else "")
        row = {"Device": stated.device, "Guide": _stated(stated.epoch_s), "Predicted, float32": ours}
        rows.append(row | {"Predicted, mixed precision": _epoch(mixed)})
    table(rows)
    _ours(
        f"{estimates.IMAGENET_SAMPLES:,} images of 224 px, batch {IMAGENET_BATCH} on each GPU, SGD with momentum, "
        "with 80% ranges. The A100s are the SXM4 ones. The data is assumed to keep up: decoding ImageNet's JPEGs "
        "takes many cores, and with too few the loader sets the pace."
    )
    st.markdown("**Its CPU and GPU times**")
    table(
        {"Task": row.task, "CPU": _stated(row.cpu_s), "GPU": _stated(row.gpu_s), "Speed-up": f"{row.speedup:g}×"}
        for row in guide().speedups
    )
    _mistakes("speed")


def _gpus() -> None:
    table(
        {
            "Tier": tier.name,
            "Memory": f"{_span(tier.vram_gb)} GB",
            "Batch": tier.batch,
            "For": tier.use,
            "Examples": ", ".join(tier.examples),
            "CUDA cores": _span(tier.cuda_cores),
            "Bandwidth": f"{_span(tier.bandwidth_gb_s)} GB/s",
        }
        for tier in guide().gpu_tiers
    )
    paragraph(" ".join(guide().gpu_notes))
    table({"Budget": pick.budget, "Its pick": pick.pick} for pick in guide().gpu_picks)
    _mistakes("gpus")


def _cpus() -> None:
    rows = []
    for tier in guide().cpu_tiers:
        cores = f"{tier.min_cores}+" if tier.max_cores is None else _span((tier.min_cores, tier.max_cores))
        rows.append({"Tier": tier.name, "Cores": cores, "Examples": ", ".join(tier.examples)})
    table(rows)
    base, boost = guide().min_base_ghz, guide().min_boost_ghz
    paragraph(f"Clocks: a base of {base:.1f} GHz or more, and a boost of {boost} GHz or more.")
    table(
        {
            "Budget": pick.budget,
            "Its pick": pick.pick,
            "Cores / threads": f"{pick.cores} / {pick.threads}",
            "Base / boost": f"{pick.base_ghz} / {pick.boost_ghz} GHz",
        }
        for pick in guide().cpu_picks
    )


def _ram_and_storage() -> None:
    paragraph(f"RAM: {_levels(guide().ram_levels)} or more, and at least twice the largest dataset held in memory.")
    table(
        {"Storage": kind.name, "Speed": f"{_span(kind.mb_s)} MB/s", "A GB": f"${kind.usd_per_gb:.2f}", "For": kind.use}
        for kind in guide().storage_kinds
    )
    table(
        {"Capacity": level.name, "NVMe": _capacity(level.nvme_gb), "SATA SSD": _capacity(level.sata_gb)}
        for level in guide().storage_levels
    )


def _builds() -> None:
    builds = guide().builds
    rows = []
    for kind in (part.kind for part in builds[0].parts):
        parts = {build.name: build.part(kind) for build in builds}
        rows.append({"Part": kind} | {name: f"{part.name}, {_quoted(part.usd)}" for name, part in parts.items()})
    rows.append({"Part": "Sum of the parts"} | {build.name: _quoted(build.total_usd) for build in builds})
    rows.append({"Part": "Its headline"} | {build.name: _headline(build) for build in builds})
    rows.append({"Part": "For"} | {build.name: build.use for build in builds})
    table(rows)
    _mistakes("builds")


def _experiments() -> None:
    experiments = guide().experiments
    table({"Experiment": e.name, "Set-up": e.setup, "Its figures": e.figures or "None given"} for e in experiments)
    _mistakes("experiments")
    links.link("benchmarks", "Repeat them on this machine, or with these commands", ":material/speed:")
    st.code("\n".join(f"# {experiment.name}\n{experiment.command}" for experiment in experiments), "bash")


SECTIONS = {
    "CPU or GPU": _cpu_or_gpu,
    "GPU memory": _gpu_memory,
    "Speed": _speed,
    "GPUs": _gpus,
    "CPUs": _cpus,
    "RAM and storage": _ram_and_storage,
    "Four builds": _builds,
    "Its experiments": _experiments,
}


def _mistakes(topic: estimates.Topic) -> None:
    lines = [f"- {for_markdown(mistake.text)}" for mistake in guide().mistakes if mistake.topic == topic]
    st.warning("\n".join(lines), title="Where the guide is wrong", icon=":material/report:")


def _ours(text: str) -> None:
    st.caption(f"{badges.provenance('predicted')} {for_markdown(text)}")


def _peak(found: estimates.MemoryPrediction) -> str:
    return units.memory(found.peak_mib) if found.activations_mib else f"at least {units.memory(found.peak_mib)}"


def _epoch(time: estimates.Timing | None) -> str:
    return f"{units.duration(time.epoch_s, 2)} ({range_text(time)})" if time else ""


def _stated(seconds: float) -> str:
    """A time in the guide's own round units."""
    for name, size, least in (("days", 86_400, 3), ("h", 3600, 1), ("min", 60, 1)):
        if seconds >= least * size:
            return f"{seconds / size:g} {name}"
    return f"{seconds:g} s"


def _span(ends: tuple[int, int]) -> str:
    return f"{ends[0]:,}" if ends[0] == ends[1] else f"{ends[0]:,}–{ends[1]:,}"


def _levels(levels: Sequence[estimates.Level]) -> str:
    return ", ".join(f"{level.name.lower()} {level.gb:g} GB" for level in levels)


def _capacity(gb: int) -> str:
    return f"{gb // 1000} TB" if gb >= 1000 else f"{gb} GB"


def _quoted(usd: float) -> str:
    """A price as the guide gives it, whatever the user's currency."""
    return money.whole_price(usd, money.US_DOLLAR)


def _headline(build: estimates.Build) -> str:
    high = build.headline_high_usd
    return _quoted(build.headline_low_usd) + (f"–{high:,.0f}" if high else " or more")
