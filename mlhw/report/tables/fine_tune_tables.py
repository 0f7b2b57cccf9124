"""The advice on a language model's fine-tune as table rows and sentences, for the terminal and the dashboard alike."""

from mlhw import money
from mlhw.advisor.advice import Advice
from mlhw.advisor.answers import MemoryParts
from mlhw.advisor.language_records import FineTuneAdvice, Plan
from mlhw.advisor.offers import several, with_article
from mlhw.advisor.question import METHOD_TITLES
from mlhw.predictor.catalog import find_gpu
from mlhw.report.tables.advisor_tables import FIT_TEXT, MEMORY_PARTS, Rows, range_text
from mlhw.units import MISSING, and_joined, duration, figure, memory

NOTICEABLE_CHANGE = 0.05  # of a job's time
LOGITS = "Logits and loss"
GRID_CAPTION = (
    "Each cell has the mildest settings that fit. Its cost is the rent, or the electricity on a card of your own. "
    "Free means within one session of Colab or Kaggle."
)


def plan_cost(plan: Plan) -> str:
    """What one run costs, and on what terms."""
    if plan.free:
        return "free"
    if plan.run_usd is None:
        return MISSING if plan.job_s is None else "not for rent"
    return f"{money.price(plan.run_usd)} {'of electricity' if plan.owned else 'rented'}"


def plan_settings(plan: Plan) -> str:
    on_several = [f"{plan.n_gpus} GPUs"] if plan.n_gpus > 1 else []
    return ", ".join([*on_several, f"batch {plan.micro_batch:,}", *plan.changes])


def _card(plan: Plan) -> str:
    gpu = find_gpu(plan.gpu)
    size = "" if "GB" in gpu.title else f" ({gpu.vram_gb:g} GB)"
    return f"{'Your ' if plan.owned else ''}{gpu.title}{size}"


def _cell(plan: Plan) -> str:
    if plan.job_s is None:
        return FIT_TEXT["no"]
    parts = [duration(plan.job_s, 2) + (f" on {plan.n_gpus} GPUs" if plan.n_gpus > 1 else "")]
    if plan.free or plan.run_usd is not None:
        parts.append("free" if plan.free else money.price(plan.run_usd))
    if plan.fit == "tight":
        parts.append("tight")
    if plan.host_mib:
        parts.append("partly in RAM")
    return ", ".join(parts)


def grid_rows(advice: Advice) -> Rows:
    """A row for each card and a column for each method. A cell has the time and the cost, if the method fits."""
    rows: dict[str, dict[str, str]] = {}
    plans = advice.fine_tune.grid if advice.fine_tune else ()
    methods = {plan.method for plan in plans}
    blank = {title: "Not predicted" for method, title in METHOD_TITLES.items() if method in methods}
    for plan in plans:
        rows.setdefault(plan.gpu, {"GPU": _card(plan)} | blank)[METHOD_TITLES[plan.method]] = _cell(plan)
    return list(rows.values())


def plan_rows(advice: Advice) -> Rows:
    """The grid in full: a row for each of its cells, with the settings that make it fit."""
    return [
        {
            "GPU": _card(plan),
            "Method": METHOD_TITLES[plan.method],
            "Fit": FIT_TEXT[plan.fit],
            "Time": duration(plan.job_s, 2),
            "One run": plan_cost(plan),
            "Tokens/s": figure(plan.tokens_per_s, 2) if plan.tokens_per_s else MISSING,
            "Memory": ("at least " if plan.memory is None else "") + memory(plan.peak_mib),
            "Settings": MISSING if plan.fit == "no" else plan_settings(plan),
        }
        for plan in (advice.fine_tune.grid if advice.fine_tune else ())
    ]


def sizes_with_logits(parts: MemoryParts, logits_mib: float) -> dict[str, float]:
    """The parts' MiB by their titles, with the logits taken out of the activations."""
    sizes_mib = {}
    for part, title in MEMORY_PARTS.items():
        if part == "context_mib" and not parts.context_mib:  # a Mac has none
            continue
        sizes_mib[title] = getattr(parts, part)
        if part == "activations_mib":
            sizes_mib |= {title: parts.activations_mib - logits_mib, LOGITS: logits_mib}
    return sizes_mib


def fine_tune_memory_rows(advice: Advice) -> Rows:
    """The peak by part on each GPU in focus: as asked and, where there is a remedy, with it."""
    focus, tune = advice.focus, advice.fine_tune
    if focus is None or tune is None:
        return []
    remedy = tune.remedy
    columns = {"As asked" if remedy else "Memory": (focus.memory, focus.peak_mib, tune.logits_mib, tune.host_mib)}
    if remedy and remedy.memory:
        columns["With the changes"] = (remedy.memory, remedy.peak_mib, remedy.logits_mib, remedy.host_mib)
    rows: dict[str, dict[str, str]] = {}
    for column, (parts, peak_mib, logits_mib, host_mib) in columns.items():
        sizes = sizes_with_logits(parts, logits_mib) | {"Peak": peak_mib, "Usable": focus.usable_mib}
        if tune.host_mib or (remedy and remedy.host_mib):
            sizes["Offloaded to RAM"] = host_mib
        for title, size_mib in sizes.items():
            rows.setdefault(title, {"Part": title})[column] = memory(size_mib)
    return list(rows.values())


def fine_tune_remedy_rows(advice: Advice) -> Rows:
    """The remedy as one row, or none if the job needs none."""
    plan = advice.fine_tune.remedy if advice.fine_tune else None
    if plan is None:
        return []
    return [
        {
            "Changes": ", ".join(plan.changes),
            "Fit": FIT_TEXT[plan.fit],
            "Memory": memory(plan.peak_mib),
            "Time": duration(plan.job_s, 2),
            "Against the unchanged job": _against(plan),
        }
    ]


def _against(plan: Plan) -> str:
    if plan.slowdown is None:
        return MISSING
    if abs(plan.slowdown - 1) < NOTICEABLE_CHANGE:
        return "about as long"
    if plan.slowdown >= 2:
        return f"{figure(plan.slowdown, 2)}× as long"
    return f"{abs(plan.slowdown - 1):.0%} {'more' if plan.slowdown > 1 else 'less'} time"


def fine_tune_fit_sentence(advice: Advice) -> str:
    """Whether the job as asked fits the GPUs in focus, and what it would take there."""
    focus, tune = advice.focus, advice.fine_tune
    if focus is None or focus.time is None or tune is None:
        return ""
    card = with_article(several(find_gpu(focus.name).title, focus.time.n_gpus))
    verdict = {"yes": "fits", "tight": "may or may not fit", "no": "does not fit"}[focus.fit]
    text = f"{'Unchanged, it' if tune.remedy else 'It'} {verdict} {card}: "
    text += (
        f"{memory(focus.peak_mib)} of {memory(focus.usable_mib)} usable{' on each' if focus.time.n_gpus > 1 else ''}"
    )
    if focus.fit != "no" and tune.remedy is None:
        text += f", in about {duration(focus.time.job_s, 2)} ({range_text(focus.time)})"
    return f"{text}."


def remedy_sentence(tune: FineTuneAdvice) -> str:
    """The mildest changes that make the job fit, and what they cost in time. Empty if there is no remedy."""
    plan = tune.remedy
    if plan is None:
        return ""
    text = f"With {and_joined(plan.changes)}, it fits at batch {plan.micro_batch:,}: {memory(plan.peak_mib)}"
    if plan.n_gpus > 1:
        text += " on each GPU"
    if plan.host_mib:
        text += f" and {memory(plan.host_mib)} of RAM"
    text += f", in about {duration(plan.job_s, 2)} ({duration(plan.job_low_s, 2)} to {duration(plan.job_high_s, 2)})."
    return text if plan.slowdown is None else f"{text} Against the unchanged job, had it fitted: {_against(plan)}."


def fine_tune_sentence(advice: Advice) -> str:
    """How much is trained, on how many tokens, and how fast that goes on the GPU in focus."""
    tune = advice.fine_tune
    if tune is None or advice.parameters is None:
        return ""
    trained = f"{tune.trainable_parameters:,} parameters beside {advice.parameters:,} frozen ones"
    text = f"It trains {f'all {tune.trainable_parameters:,} parameters' if tune.method == 'full' else trained}"
    text += f", on {tune.tokens:,} tokens"
    tokens_per_s = tune.remedy.tokens_per_s if tune.remedy and tune.remedy.method == tune.method else tune.tokens_per_s
    if tokens_per_s and advice.focus:
        text += f", at about {figure(tokens_per_s, 2)} a second on the {find_gpu(advice.focus.name).title}"
    job = advice.work.job
    at_once = tune.remedy.micro_batch if tune.remedy else job.part_size
    if tokens_per_s and at_once < job.batch_size:
        text += f'. "At batch {at_once:,}" is what the GPU holds at once; a step still has {job.batch_size:,} samples'
    if tune.active_parameters < advice.parameters:
        text += f". A token of text passes through {tune.active_parameters:,} parameters"
    return f"{text}."
