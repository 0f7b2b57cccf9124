"""The notebook that does an advised job on a free GPU."""

from typing import NamedTuple

from mlhw import workloads
from mlhw.advisor import free
from mlhw.advisor.advice import Advice
from mlhw.advisor.language_records import Plan
from mlhw.advisor.offers import IN_HAND, Offer, is_free
from mlhw.advisor.question import Question
from mlhw.errors import InputError
from mlhw.lab import estimates
from mlhw.lab.exchange import carried_scripts, colab
from mlhw.lab.runs import history
from mlhw.paths import shipped_toml
from mlhw.spec import RunSpec, Script, Study
from mlhw.workloads.titles import dataset_title

_TO_START_FROM = {"image": "cifar10", "tokens": "tokens", "tabular": "iris"}
_SETTINGS = ("target", "image_size", "seq_len", "precision", "optimizer", "checkpointing")


class FreeNotebook(NamedTuple):
    files: colab.Files  # the notebook is the first
    remark: str  # what it trains on, and which of the user's files go with it


def has_free_notebook(advice: Advice) -> bool:
    """Whether one session of a free GPU can do the training, and the advice is not to use hardware in hand."""
    is_wanted = advice.work.job.training and advice.decision.action not in IN_HAND
    return is_wanted and (_free_plan(advice) or _free_offer(advice)) is not None


def free_notebook(advice: Advice, question: Question, script: Script | None = None) -> FreeNotebook:
    """The notebook for the answer to this question. `script` is the one that was asked about, if any."""
    if advice.work.job.training and (plan := _free_plan(advice)):
        return _fine_tuning(plan, question)
    offer = _free_offer(advice)
    if offer is None or not advice.work.job.training:
        raise InputError("There is no notebook for this job: it is not training that fits one session of a free GPU.")
    spec = history.get_run(question.run).spec if question.run else RunSpec()
    if script := script or spec.script:
        spec = RunSpec.parse({"model": script.name, "script": script.but(whole=True)})
        remark = "It runs your script as it is, to its end. Download what it saves before the session closes."
    else:
        spec, remark = _training(spec, advice, question, offer)
    study = Study.parse({"name": advice.work.title[:60], "experiments": [spec], "repeats": 1})
    if (carried := carried_scripts.carry(study)).files:
        remark = " ".join([remark, *carried_scripts.contents(carried, colab.script_archive_name(study))])
    return FreeNotebook(colab.files(study, colab.installed_git_url(), gpu_only=True), remark)


def _free_offer(advice: Advice) -> Offer | None:
    return None if advice.fine_tune else next((offer for offer in advice.offers if is_free(offer)), None)


def _free_plan(advice: Advice) -> Plan | None:
    return free.free_plan(advice.fine_tune.grid, advice.fine_tune.method) if advice.fine_tune else None


def _training(base: RunSpec, advice: Advice, question: Question, offer: Offer) -> tuple[RunSpec, str]:
    work, job = advice.work, advice.work.job
    stated = {field: value for field in _SETTINGS if (value := getattr(question, field)) is not None}
    dataset = question.dataset or (base.dataset if question.run else work.dataset)
    if dataset:
        remark = f"It trains on {dataset_title(dataset)}."
    else:
        takes = workloads.model_info(job.model).takes
        dataset = next(name for kind, name in _TO_START_FROM.items() if kind in takes)
        remark = (
            f"You named no data, so it trains on {dataset_title(dataset)}, and its time will differ. Put your own in "
            "its plan."
        )
    if job.compile:
        stated["options"] = {"compile": True}
    sizes = {"epochs": work.epochs, "batch_size": job.batch_size, "accumulation": offer.time.accumulation}
    try:
        return base.but(model=job.model, dataset=dataset, device="cuda", **sizes, **stated), remark
    except InputError as error:
        raise InputError(f"There is no notebook for this job, which mlhw's own loop cannot train: {error}") from None


def _fine_tuning(plan: Plan, question: Question) -> FreeNotebook:
    def text() -> str:
        on_it = estimates.answer(question.but(gpu=plan.gpu, owned=False, method=plan.method), measure=False)
        assert on_it.fine_tune is not None
        texts = shipped_toml("fine_tune_notebook.toml")
        settings = f"DATA = 'train.jsonl'\nSEQ_LEN = {on_it.work.job.seq_len}\n"
        code = {"settings": settings, "install": texts["install"], "model": on_it.fine_tune.code}
        return colab.ipynb(texts["about"], code | {name: texts[name] for name in ("data", "train")})

    return FreeNotebook({"fine-tune.ipynb": text}, "It trains on a file of your texts, which you upload there.")
