"""From a question about running a language model to the job to predict, with every gap filled and named."""

from mlhw.advisor.assumptions import assumed_terms
from mlhw.advisor.question import PRECISION_TEXT, Question, Workload
from mlhw.errors import InputError
from mlhw.predictor.catalog import GpuSpec, assumed_of_chip
from mlhw.predictor.language.generation.engines import LLAMA_CPP, why_not_on, without_backend
from mlhw.predictor.language.generation.formats import engine_for, format_for_precision
from mlhw.predictor.language.generation.setting import Setting, setting_of
from mlhw.predictor.language.jobs import Generation
from mlhw.units import counted
from mlhw.workloads.language.shape import LanguageModel

ANSWERS = 1000
_STATED = ("batch_size", "seq_len", "new_tokens", "n_gpus", "images", "attention")
_IN_32_BITS = ("fp32", "tf32")


def workload_of(question: Question, model: LanguageModel, named: GpuSpec | None) -> Workload:
    """The job, and as its samples the prompts to answer. `named` is the GPU asked about."""
    stated = {field: value for field in _STATED if (value := getattr(question, field)) is not None}
    quantisation = question.quantisation or format_for_precision(question.precision)
    engine = question.engine or engine_for(quantisation, model).name
    if named and question.engine and (refusal := why_not_on(engine, named)):
        raise InputError(refusal)
    job = Generation.parse(
        stated | {"model": model.name, "engine": without_backend(engine), "quantisation": quantisation}
    )
    if named and not (question.engine or quantisation) and setting_of(model, job).refusal(named):
        job = job.but(engine=LLAMA_CPP.name)  # the published weights' engine does not run there
    samples = question.samples or max(ANSWERS, job.batch_size)
    job = job.but(batch_size=min(job.batch_size, samples))
    return Workload(job=job, title=model.title, samples=samples, epochs=1, dataset_gb=question.dataset_gb)


def summary_of(setting: Setting, work: Workload) -> str:
    job = setting.job
    prompt = counted(job.seq_len, "token") + (f" and {counted(setting.images, 'image')}" if setting.images else "")
    parts = [f"{work.title} in {setting.format.name}", setting.engine.name, f"a prompt of {prompt}"]
    parts.append(f"an answer of {job.new_tokens:,}")
    if job.batch_size > 1:
        parts.append(f"{job.batch_size:,} sequences at once")
    if job.n_gpus > 1:
        parts.append(f"on {job.n_gpus} GPUs")
    return f"{', '.join(parts)}; {counted(work.samples, 'answer')}"


def assumed_for_running(question: Question, setting: Setting, work: Workload) -> tuple[str, ...]:
    """What the question left open, as phrases."""
    job = setting.job
    is_open = {
        setting.engine.name: question.engine is None,
        f"weights in {setting.format.name}": (question.quantisation or "").lower() != setting.format.name.lower(),
        f"a prompt of {job.seq_len:,} tokens": question.seq_len is None,
        f"an answer of {job.new_tokens:,} tokens": question.new_tokens is None,
        f"{counted(setting.images, 'image')} in each prompt": setting.images > 0 and question.images is None,
        "one sequence at a time": question.batch_size is None,
        "a 16-bit cache": True,
        f"{work.samples:,} answers, for the costs": question.samples is None,
    }
    phrases = [phrase for phrase, applies in is_open.items() if applies]
    return (*assumed_of_chip(question.gpu or ""), *phrases, *assumed_terms(question))


def passed_over(question: Question, setting: Setting) -> list[str]:
    """Sentences on the stated settings that do not count."""
    notes = []
    if question.precision and (question.quantisation or question.precision in _IN_32_BITS):
        stated = PRECISION_TEXT[question.precision]
        notes.append(f"The precision, {stated}, does not count here: the weights are in {setting.format.name}.")
    if question.attention == "eager" and not setting.engine.eager:
        notes.append(f"Eager attention does not count here: {setting.engine.name} has kernels of its own.")
    if question.batch_size and question.batch_size > setting.job.batch_size:
        notes.append(f"There are only {counted(setting.job.batch_size, 'answer')} to give at once.")
    return notes
