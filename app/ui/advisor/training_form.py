"""The question about training any model, a stored run's job or a measured script."""

import streamlit as st

from mlhw import workloads
from mlhw.errors import InputError
from mlhw.lab import data, estimates, runs
from mlhw.lab.estimates import Question, Workload
from mlhw.safe_text import for_markdown
from mlhw.spec import RunSpec, help_for
from ui.advisor import shared_fields
from ui.advisor.shared_fields import MAX_TOKENS, Values, looks
from ui.auth import access
from ui.common import fields, links
from ui.common.fields import Numbers

FIRST_MODEL = "ResNet-50"
PRECISIONS = {"float32": "fp32", "TF32": "tf32", "Mixed": "amp", "16-bit weights": "fp16"}
FINE_TUNE, PRE_TRAIN = "Fine-tune a classifier", "Pre-train"


def ask(run_id: str | None) -> Question:
    if run_id and _is_scripts(run_id):
        return _ask_about_script(run_id)
    offered = list(estimates.offered_models().values())
    model = st.selectbox(
        "Model",
        offered,
        index=None if run_id else offered.index(FIRST_MODEL),
        placeholder="The run's model" if run_id else "Choose or type a model",
        accept_new_options=True,
        help="Choose one, or type torchvision:NAME, timm:NAME, a language model's name, an id on the Hugging Face Hub, "
        "or a size such as 7B.",
        key="net",
        bind="query-params",
    )
    main, more = st.container(), st.expander("More settings")
    with more:
        stated: Values = {"model": model, "run": run_id} | _dataset_fields(run_id)
    problem, usual = None, None
    try:
        _check_allowed(Question.parse(stated))
        if _is_language_model(stated):
            stated["method"] = "full"
        usual = estimates.workload_for(Question.parse(stated))
    except InputError as error:
        problem = error
    is_language, assumed = "method" in stated, shared_fields.assumed_by(usual)
    if is_language:
        assumed["checkpointing"] = False  # unless it is ticked, it is chosen for each GPU
    with fields.numbers() as numbers:
        with main:
            stated |= _main_fields(numbers, usual, assumed, is_language=is_language)
        with more:
            stated |= _other_fields(numbers, assumed, inference=True)
        if run_id:
            links.link("advisor", "Start afresh, without the run", ":material/restart_alt:")
    if problem:
        raise problem
    return Question.parse(_for_a_language_model(stated) if is_language else stated)


def _ask_about_script(run_id: str) -> Question:
    """The form for a measured script, which decides its own model and data. Without a trace there is none."""
    stated: Values = {"run": run_id}
    usual = estimates.workload_for(Question.parse(stated))
    st.markdown(f"**Script:** {for_markdown(usual.title)}")
    assumed = shared_fields.assumed_by(usual)
    main, more = st.container(), st.expander("More settings")
    with fields.numbers() as numbers:
        with main:
            stated |= _main_fields(numbers, None, assumed, is_language=False)
        with more:
            stated |= _other_fields(numbers, assumed, inference=False)
        links.link("advisor", "Start afresh, without the run", ":material/restart_alt:")
    return Question.parse(stated)


def _is_scripts(run_id: str) -> bool:
    try:
        return runs.get_run(run_id).spec.script is not None
    except InputError:  # the usual form says so, once it is drawn
        return False


def _check_allowed(question: Question) -> None:
    """Check what a link, a field or a run names, before any file is opened."""
    spec = runs.get_run(question.run).spec if question.run else RunSpec()
    if not question.model and not question.run:
        raise InputError("Choose a model.")
    access.allowed_spec(spec.but(model=question.model or spec.model, dataset=question.dataset or spec.dataset))


def _is_language_model(stated: Values) -> bool:
    return estimates.language_model_of(Question.parse(stated)) is not None


def _for_a_language_model(stated: Values) -> Values:
    """To train one is to train every weight."""
    return stated | {"method": None if stated["inference"] else "full"}


def _dataset_fields(run_id: str | None) -> Values:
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
    if not dataset or dataset in data.BUILT_IN:
        return {"dataset": dataset}
    target = st.text_input("Target column", help=help_for("target", Question), key="column", bind="query-params")
    return {"dataset": dataset, "target": target or None}


def _main_fields(numbers: Numbers, usual: Workload | None, assumed: Values, *, is_language: bool) -> Values:
    with st.grid(min_column_width=130):
        stated = _tokens_field(numbers, assumed.get("seq_len")) if is_language else _size_field(numbers, usual)
        stated |= shared_fields.amounts(numbers, assumed) | shared_fields.budget(numbers) | shared_fields.hours(numbers)
    if stated["hours_per_week"] is not None:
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
    if usual and not is_language and workloads.is_like_bert(usual.job.model) and usual.dataset is None:
        head = st.segmented_control(
            "Objective",
            [FINE_TUNE, PRE_TRAIN],
            default=FINE_TUNE,
            required=True,
            help="Pre-training predicts a word at every position, which takes more memory and time.",
            key="head",
            bind="query-params",
        )
        stated["pretraining"] = head == PRE_TRAIN
    return stated | shared_fields.gpu()


def _size_field(numbers: Numbers, usual: Workload | None) -> Values:
    """The field for the size of one sample: tokens or pixels, whichever the model reads."""
    if usual is None or usual.parameters:
        return {}
    job = usual.job
    takes = workloads.model_info(job.model).takes
    if "tokens" in takes and len(job.input_shape or ()) < 2:
        return _tokens_field(numbers, job.input_shape[0] if job.input_shape else estimates.DEFAULT_SEQ_LEN)
    if job.input_shape and len(job.input_shape) != 3:
        return {}
    listed = workloads.torchvision_models().get(job.model.removeprefix("torchvision:"))
    own_side = listed.image_size if listed else "Its own"
    side = job.input_shape[-1] if job.input_shape else own_side
    return {"image_size": numbers.whole("Image size (px)", 8, 2048, None, **looks("image_size", side, "pixels"))}


def _tokens_field(numbers: Numbers, assumed: int | None) -> Values:
    return {"seq_len": numbers.whole("Tokens", 2, MAX_TOKENS, None, **looks("seq_len", assumed, "tokens"))}


def _other_fields(numbers: Numbers, assumed: Values, *, inference: bool) -> Values:
    with st.grid(min_column_width=130):
        stated = shared_fields.optimizer(assumed) | shared_fields.accumulation(numbers, assumed.get("accumulation"))
        options = looks("dataset_gb", "Unknown", "gb")
        stated["dataset_gb"] = numbers.decimal("Dataset (GB)", 0, 10**9, None, above=True, unit="GB", **options)
    for label, field, key in (
        ("Gradient checkpointing", "checkpointing", "recompute"),
        ("torch.compile", "compile", "compiled"),
        ("CUDA graphs", "cuda_graphs", "graphs"),
    ):
        usual = assumed.get(field, False)
        ticked = shared_fields.tick(label, field, key, default=usual)
        stated |= {} if ticked[field] == usual else ticked  # to say no to graphs also turns off mlhw's own replay
    if inference:
        stated |= shared_fields.tick("Inference only", "inference", "inference")
    return stated | shared_fields.whole_computer() | shared_fields.offers_counted()
