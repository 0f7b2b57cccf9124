"""The advisor's question. Every field is in the page's address, and an empty one shows what is assumed for it."""

from typing import Any

import streamlit as st

from mlhw import workloads
from mlhw.errors import InputError
from mlhw.lab import data, estimates, runs
from mlhw.lab.estimates import Question, Workload
from mlhw.safe_text import for_markdown
from mlhw.spec import MAX_BATCH_SIZE, MAX_EPOCHS, RunSpec, help_for
from ui.auth import access
from ui.common import links

FIRST_MODEL = "ResNet-50"
PRECISIONS = {"float32": "fp32", "TF32": "tf32", "Mixed": "amp", "16-bit weights": "fp16"}
OPTIMIZERS = {title: name for name, title in estimates.OPTIMIZER_TEXT.items() if name != "none"}
CLASSES_BY_TASK = {"Fine-tune a classifier": 2, "Pre-train": None}


def ask() -> Question:
    """Draw the form and return its question. `InputError` comes only after the last field, so it can be corrected."""
    run_id = st.query_params.get("run")
    offered = list(estimates.offered_models().values())
    model = st.selectbox(
        "Model",
        offered,
        index=None if run_id else offered.index(FIRST_MODEL),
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
            help=help_for("dataset", Question),
            key="data",
            bind="query-params",
        )
        own = bool(dataset) and dataset not in data.BUILT_IN
        target = (
            st.text_input("Target column", help=help_for("target", Question), key="column", bind="query-params")
            if own
            else ""
        )
    stated: dict[str, Any] = {"model": model, "run": run_id, "dataset": dataset, "target": target or None}
    problem, usual = None, None
    try:
        usual = _allowed_workload(Question.parse(stated))
    except InputError as error:
        problem = error
    assumed = {**dict(usual.job), "samples": usual.samples, "epochs": usual.epochs} if usual else {}
    with fields:
        stated |= _main_fields(usual, assumed)
    with more:
        stated |= _other_fields(assumed)
    if run_id:
        links.link("advisor", "Start afresh, without the run", ":material/restart_alt:")
    if problem:
        raise problem
    return Question.parse(stated)


def _allowed_workload(question: Question) -> Workload:
    """The job that the question means. What a link, a field or a run names is checked before any file is opened."""
    spec = runs.get_run(question.run).spec if question.run else RunSpec()
    if not question.model and not question.run:
        raise InputError("Choose a model.")
    access.allowed_spec(spec.but(model=question.model or spec.model, dataset=question.dataset or spec.dataset))
    return estimates.workload_for(question)


def _number(label: str, field: str, low: int, high: int, assumed: object, key: str | None = None) -> dict[str, Any]:
    """Draw an empty number field that shows what is assumed, and return its value under the question's field."""
    shown = f"{assumed:,}" if isinstance(assumed, int) else str(assumed or "")
    value = st.number_input(
        label, low, high, None, placeholder=shown, help=help_for(field, Question), key=key or field, bind="query-params"
    )
    return {field: value}


def _main_fields(usual: Workload | None, assumed: dict[str, Any]) -> dict[str, Any]:
    with st.grid(min_column_width=130):
        stated = _size_field(usual)
        stated |= _number("Batch size", "batch_size", 1, MAX_BATCH_SIZE, assumed.get("batch_size"), "batch")
        stated |= _number("Samples", "samples", 1, estimates.MAX_SAMPLES, assumed.get("samples"))
        stated |= _number("Epochs", "epochs", 1, MAX_EPOCHS, assumed.get("epochs"), "passes")
        stated |= _number("Budget (USD)", "budget", 0, estimates.MAX_BUDGET_USD, "No limit")
        stated |= _number("Hours a week", "hours_per_week", 0, estimates.HOURS_IN_A_WEEK, "One run", "hours")
    usual_precision = estimates.PRECISION_TEXT[assumed.get("precision", "fp32")]
    precision = st.segmented_control(
        "Precision",
        list(PRECISIONS),
        help=f"Mixed is autocast to 16 bits. With none chosen: {usual_precision}.",
        key="numbers",
        bind="query-params",
    )
    stated["precision"] = PRECISIONS.get(precision or "")
    if usual and workloads.is_like_bert(usual.job.model) and usual.job.n_classes is None:
        task = st.segmented_control(
            "Task",
            list(CLASSES_BY_TASK),
            default="Fine-tune a classifier",
            required=True,
            help="Pre-training predicts a word at every position, which takes more memory and time.",
            key="head",
            bind="query-params",
        )
        stated["classes"] = CLASSES_BY_TASK[task]
    gpu = st.selectbox(
        "A GPU to check",
        sorted(gpu.title for gpu in estimates.predictable_gpus()),
        index=None,
        placeholder="The recommended one",
        accept_new_options=True,
        help=help_for("gpu", Question),
        key="gpu",
        bind="query-params",
    )
    if gpu:
        stated["owned"] = st.checkbox(f"I already have the {for_markdown(gpu)}", key="owned", bind="query-params")
    return stated | {"gpu": gpu}


def _size_field(usual: Workload | None) -> dict[str, Any]:
    """The field for the size of one sample: tokens or pixels, whichever the model reads."""
    if usual is None or usual.parameters:
        return {}
    job = usual.job
    takes = workloads.model_info(job.model).takes
    if "tokens" in takes and len(job.input_shape or ()) < 2:
        tokens = job.input_shape[0] if job.input_shape else estimates.DEFAULT_SEQ_LEN
        return _number("Tokens", "seq_len", 2, 131_072, tokens, "tokens")
    if job.input_shape and len(job.input_shape) != 3:
        return {}
    listed = workloads.torchvision_models().get(job.model.removeprefix("torchvision:"))
    own_side = listed.image_size if listed else "Its own"
    side = job.input_shape[-1] if job.input_shape else own_side
    return _number("Image size (px)", "image_size", 8, 2048, side, "pixels")


def _other_fields(assumed: dict[str, Any]) -> dict[str, Any]:
    with st.grid(min_column_width=130):
        optimizer = st.selectbox(
            "Optimizer",
            list(OPTIMIZERS),
            index=None,
            placeholder=estimates.OPTIMIZER_TEXT[assumed.get("optimizer", "adam")],
            key="opt",
            bind="query-params",
        )
        stated: dict[str, Any] = {"optimizer": OPTIMIZERS.get(optimizer or "")}
        stated |= _number("Accumulation", "accumulation", 1, 4096, assumed.get("accumulation"), "parts")
        stated |= _number("Dataset (GB)", "dataset_gb", 1, 10**9, "Unknown", "gb")
    for field, label, default, key in (
        ("checkpointing", "Gradient checkpointing", assumed.get("checkpointing", False), "recompute"),
        ("inference", "Inference only", False, "inference"),
        ("whole_computer", "I would need a whole computer", False, "computer"),
        ("spot", "Count spot and marketplace prices", False, "spot"),
    ):
        stated[field] = st.checkbox(label, default, help=help_for(field, Question), key=key, bind="query-params")
    return stated
