"""The advisor's question. Every field is in the page's address, and an empty one shows what is assumed for it."""

from typing import Any

import streamlit as st

from mlhw import datasets, workloads
from mlhw.advisor import models
from mlhw.advisor.answers import predictable_gpus
from mlhw.advisor.question import (
    HOURS_IN_A_WEEK,
    MAX_BUDGET_USD,
    MAX_SAMPLES,
    OPTIMIZER_TEXT,
    PRECISION_TEXT,
    Question,
    Workload,
)
from mlhw.advisor.question_help import HELP
from mlhw.errors import InputError
from mlhw.lab import data
from mlhw.lab.estimates import questions
from mlhw.lab.runs import history
from mlhw.predictor.profiles import DEFAULT_SEQ_LEN
from mlhw.safe_text import for_markdown
from mlhw.spec import MAX_BATCH_SIZE, MAX_EPOCHS, RunSpec
from mlhw.workloads.titles import short_name
from ui.auth import access
from ui.common import links

FIRST_MODEL = "ResNet-50"
PRECISIONS = {"float32": "fp32", "TF32": "tf32", "Mixed": "amp", "16-bit weights": "fp16"}
OPTIMIZERS = {title: name for name, title in OPTIMIZER_TEXT.items() if name != "none"}
FINE_TUNE_CLASSES = 2


def ask() -> Question:
    """Draws the whole form before it raises `InputError`, so that a bad value can be corrected."""
    run_id = st.query_params.get("run")
    titles = list(models.offered().values())
    model = st.selectbox(
        "Model",
        titles,
        index=None if run_id else titles.index(FIRST_MODEL),
        placeholder="The run's model" if run_id else "Choose or type a model",
        accept_new_options=True,
        help="Choose one, or type torchvision:NAME, timm:NAME, transformers:HUB_ID, or a size such as 7B.",
        key="net",
        bind="query-params",
    )
    fields, more = st.container(), st.expander("More settings")
    with more:
        dataset = st.selectbox(
            "Dataset",
            [entry.name for entry in data.list_datasets()],
            index=None,
            placeholder="The run's data" if run_id else "None: the model's usual input",
            accept_new_options=True,
            help=HELP["dataset"],
            key="data",
            bind="query-params",
        )
        own = dataset and dataset not in datasets.BUILT_IN
        target = st.text_input("Target column", help=HELP["target"], key="column", bind="query-params") if own else ""
    stated: dict[str, Any] = {"model": model, "run": run_id, "dataset": dataset, "target": target or None}
    problem, usual = None, None
    try:
        usual = _allowed_workload(Question.parse(stated))
    except InputError as error:
        problem = error
    with fields:
        stated |= _main_fields(usual)
    with more:
        stated |= _other_fields(usual)
    if run_id:
        links.link("advisor", "Start afresh, without the run", ":material/restart_alt:")
    if problem:
        raise problem
    return Question.parse(stated)


def _allowed_workload(question: Question) -> Workload:
    """Whatever a link, a field or a stored run names is checked before any file is opened."""
    spec = history.get_run(question.run).spec if question.run else RunSpec()
    if not question.model and not question.run:
        raise InputError("Choose a model.")
    access.allowed_spec(spec.but(model=question.model or spec.model, dataset=question.dataset or spec.dataset))
    return questions.workload_for(question)


def _number(label: str, field: str, low: int, high: int, assumed: object, key: str | None = None) -> int | None:
    shown = f"{assumed:,}" if isinstance(assumed, int) else str(assumed or "")
    return st.number_input(
        label, low, high, None, placeholder=shown, help=HELP[field], key=key or field, bind="query-params"
    )


def _main_fields(usual: Workload | None) -> dict[str, Any]:
    job = usual and usual.job
    stated: dict[str, Any] = {}
    with st.grid(min_column_width=130):
        stated |= _size_field(usual)
        stated["batch_size"] = _number("Batch size", "batch_size", 1, MAX_BATCH_SIZE, job and job.batch_size, "batch")
        stated["samples"] = _number("Samples", "samples", 1, MAX_SAMPLES, usual and usual.samples)
        stated["epochs"] = _number("Epochs", "epochs", 1, MAX_EPOCHS, usual and usual.epochs, "passes")
        stated["budget"] = _number("Budget (USD)", "budget", 0, MAX_BUDGET_USD, "No limit")
        stated["hours_per_week"] = _number("Hours a week", "hours_per_week", 0, HOURS_IN_A_WEEK, "One run", "hours")
    precision = st.segmented_control(
        "Precision",
        list(PRECISIONS),
        help=f"Mixed is autocast to 16 bits. With none chosen: {PRECISION_TEXT[job.precision if job else 'fp32']}.",
        key="numbers",
        bind="query-params",
    )
    stated["precision"] = PRECISIONS.get(precision or "")
    if job and "bert" in short_name(job.model).lower() and job.n_classes is None:
        task = st.segmented_control(
            "Task",
            ["Fine-tune a classifier", "Pre-train"],
            default="Fine-tune a classifier",
            required=True,
            help="Pre-training predicts a word at every position, which takes more memory and time.",
            key="head",
            bind="query-params",
        )
        stated["classes"] = None if task == "Pre-train" else FINE_TUNE_CLASSES
    gpu = st.selectbox(
        "A GPU to check",
        sorted(gpu.title for gpu in predictable_gpus()),
        index=None,
        placeholder="The recommended one",
        accept_new_options=True,
        help=HELP["gpu"],
        key="gpu",
        bind="query-params",
    )
    owned = bool(gpu) and st.checkbox(f"I already have the {for_markdown(gpu or '')}", key="owned", bind="query-params")
    return stated | {"gpu": gpu, "owned": owned}


def _size_field(usual: Workload | None) -> dict[str, int | None]:
    if usual is None or usual.parameters:
        return {}
    job = usual.job
    takes = workloads.model_info(job.model).takes
    if "tokens" in takes and len(job.input_shape or ()) < 2:
        tokens = job.input_shape[0] if job.input_shape else DEFAULT_SEQ_LEN
        return {"seq_len": _number("Tokens", "seq_len", 2, 131_072, tokens, "tokens")}
    if job.input_shape and len(job.input_shape) != 3:
        return {}
    listed = workloads.torchvision_models().get(job.model.removeprefix("torchvision:"))
    side = job.input_shape[-1] if job.input_shape else listed.image_size if listed else "Its own"
    return {"image_size": _number("Image size (px)", "image_size", 8, 2048, side, "pixels")}


def _other_fields(usual: Workload | None) -> dict[str, Any]:
    job = usual and usual.job
    stated: dict[str, Any] = {}
    with st.grid(min_column_width=130):
        optimizer = st.selectbox(
            "Optimizer",
            list(OPTIMIZERS),
            index=None,
            placeholder=OPTIMIZER_TEXT[job.optimizer if job else "adam"],
            key="opt",
            bind="query-params",
        )
        stated["optimizer"] = OPTIMIZERS.get(optimizer or "")
        stated["accumulation"] = _number("Accumulation", "accumulation", 1, 4096, job and job.accumulation, "parts")
        stated["dataset_gb"] = _number("Dataset (GB)", "dataset_gb", 1, 10**9, "Unknown", "gb")
    checkpointed = bool(job and job.checkpointing)
    for field, label, default, key in (
        ("checkpointing", "Gradient checkpointing", checkpointed, "recompute"),
        ("inference", "Inference only", False, "inference"),
        ("whole_computer", "I would need a whole computer", False, "computer"),
        ("spot", "Count spot and marketplace prices", False, "spot"),
    ):
        stated[field] = st.checkbox(label, default, help=HELP[field], key=key, bind="query-params")
    return stated
