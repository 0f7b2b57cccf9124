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
from ui.common import fields, links
from ui.common.fields import Numbers

FIRST_MODEL = "ResNet-50"
PRECISIONS = {"float32": "fp32", "TF32": "tf32", "Mixed": "amp", "16-bit weights": "fp16"}
OPTIMIZERS = {title: name for name, title in estimates.OPTIMIZER_TEXT.items() if name != "none"}
FINE_TUNE, PRE_TRAIN = "Fine-tune a classifier", "Pre-train"


def ask() -> Question:
    """Draw the form and return its question. `InputError` comes only after the last field, so it can be corrected."""
    run_id = st.query_params.get("run")
    if run_id and _is_scripts(run_id):
        return _ask_about_script(run_id)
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
    main, more = st.container(), st.expander("More settings")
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
    assumed = _assumed(usual) if usual else {}
    with fields.numbers() as numbers:
        with main:
            stated |= _main_fields(numbers, usual, assumed)
        with more:
            stated |= _other_fields(numbers, assumed, inference=True)
        if run_id:
            links.link("advisor", "Start afresh, without the run", ":material/restart_alt:")
    if problem:
        raise problem
    return Question.parse(stated)


def _ask_about_script(run_id: str) -> Question:
    """The form for a measured script, which decides its own model and data. Without a trace there is none."""
    stated: dict[str, Any] = {"run": run_id}
    usual = estimates.workload_for(Question.parse(stated))
    st.markdown(f"**Script:** {for_markdown(usual.title)}")
    assumed = _assumed(usual)
    main, more = st.container(), st.expander("More settings")
    with fields.numbers() as numbers:
        with main:
            stated |= _main_fields(numbers, None, assumed)
        with more:
            stated |= _other_fields(numbers, assumed, inference=False)
        links.link("advisor", "Start afresh, without the run", ":material/restart_alt:")
    return Question.parse(stated)


def _is_scripts(run_id: str) -> bool:
    try:
        return runs.get_run(run_id).spec.script is not None
    except InputError:  # the usual form says so, once it is drawn
        return False


def _assumed(usual: Workload) -> dict[str, Any]:
    return {**dict(usual.job), "samples": usual.samples, "epochs": usual.epochs}


def _allowed_workload(question: Question) -> Workload:
    """The job that the question means. What a link, a field or a run names is checked before any file is opened."""
    spec = runs.get_run(question.run).spec if question.run else RunSpec()
    if not question.model and not question.run:
        raise InputError("Choose a model.")
    access.allowed_spec(spec.but(model=question.model or spec.model, dataset=question.dataset or spec.dataset))
    return estimates.workload_for(question)


def _looks(field: str, assumed: object, key: str) -> dict[str, Any]:
    """The arguments of a field that shows what is assumed, and is kept in the address."""
    shown = f"{assumed:,}" if isinstance(assumed, int) else str(assumed or "")
    kept = {"key": key, "bind": "query-params", "persist_state": "page"}  # also while a mistyped model hides it
    return {"placeholder": shown, "help": help_for(field, Question), **kept}


def _main_fields(numbers: Numbers, usual: Workload | None, assumed: dict[str, Any]) -> dict[str, Any]:
    with st.grid(min_column_width=130):
        stated = _size_field(numbers, usual)
        for label, field, most, key in (
            ("Batch size", "batch_size", MAX_BATCH_SIZE, "batch"),
            ("Samples", "samples", estimates.MAX_SAMPLES, "samples"),
            ("Epochs", "epochs", MAX_EPOCHS, "passes"),
        ):
            stated[field] = numbers.whole(label, 1, most, None, **_looks(field, assumed.get(field), key))
        looks = _looks("budget", "No limit", "budget")
        stated["budget"] = numbers.decimal("Budget (USD)", 0, estimates.MAX_BUDGET_USD, None, unit="$", **looks)
        looks = _looks("hours_per_week", "One run", "hours")
        stated["hours_per_week"] = numbers.decimal("Hours a week", 0, estimates.HOURS_IN_A_WEEK, None, **looks)
    st.caption("Hours a week are those that you would rent a GPU for. A card to buy is given the same work.")
    usual_precision = estimates.PRECISION_TEXT[assumed.get("precision", "fp32")]
    precision = st.segmented_control(
        "Precision",
        list(PRECISIONS),
        help=f"Mixed is autocast to 16 bits. With none chosen: {usual_precision}.",
        key="numbers",
        bind="query-params",
    )
    stated["precision"] = PRECISIONS.get(precision or "")
    if usual and workloads.is_like_bert(usual.job.model) and usual.dataset is None:
        task = st.segmented_control(
            "Task",
            [FINE_TUNE, PRE_TRAIN],
            default=FINE_TUNE,
            required=True,
            help="Pre-training predicts a word at every position, which takes more memory and time.",
            key="head",
            bind="query-params",
        )
        stated["pretraining"] = task == PRE_TRAIN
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


def _size_field(numbers: Numbers, usual: Workload | None) -> dict[str, Any]:
    """The field for the size of one sample: tokens or pixels, whichever the model reads."""
    if usual is None or usual.parameters:
        return {}
    job = usual.job
    takes = workloads.model_info(job.model).takes
    if "tokens" in takes and len(job.input_shape or ()) < 2:
        tokens = job.input_shape[0] if job.input_shape else estimates.DEFAULT_SEQ_LEN
        return {"seq_len": numbers.whole("Tokens", 2, 131_072, None, **_looks("seq_len", tokens, "tokens"))}
    if job.input_shape and len(job.input_shape) != 3:
        return {}
    listed = workloads.torchvision_models().get(job.model.removeprefix("torchvision:"))
    own_side = listed.image_size if listed else "Its own"
    side = job.input_shape[-1] if job.input_shape else own_side
    return {"image_size": numbers.whole("Image size (px)", 8, 2048, None, **_looks("image_size", side, "pixels"))}


def _other_fields(numbers: Numbers, assumed: dict[str, Any], *, inference: bool) -> dict[str, Any]:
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
        looks = _looks("accumulation", assumed.get("accumulation"), "parts")
        stated["accumulation"] = numbers.whole("Accumulation", 1, 4096, None, **looks)
        looks = _looks("dataset_gb", "Unknown", "gb")
        stated["dataset_gb"] = numbers.decimal("Dataset (GB)", 0, 10**9, None, above=True, unit="GB", **looks)
    for field, label, default, key in (
        ("checkpointing", "Gradient checkpointing", assumed.get("checkpointing", False), "recompute"),
        ("inference", "Inference only", False, "inference"),
        ("whole_computer", "I would need a whole computer", False, "computer"),
        ("spot", "Count spot and marketplace prices", False, "spot"),
    ):
        if inference or field != "inference":
            stated[field] = st.checkbox(label, default, help=help_for(field, Question), key=key, bind="query-params")
    return stated
