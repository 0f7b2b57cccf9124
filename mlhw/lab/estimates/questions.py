"""From a question to the work that it is about: look up its stored run, its model and its dataset."""

from mlhw import datasets, workloads
from mlhw.advisor import models, script_work
from mlhw.advisor.assumptions import workload_of
from mlhw.advisor.question import Question, Workload
from mlhw.errors import InputError
from mlhw.lab.estimates import script_profiles
from mlhw.lab.runs import history
from mlhw.results import Run
from mlhw.spec import RunSpec
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.registry import Model


def workload_for(question: Question) -> Workload:
    """The job that a question means. Nothing is traced."""
    run = history.get_run(question.run) if question.run else None
    if run and run.spec.script:
        script_work.check_question(question)
        return script_work.script_workload(question, script_profiles.profile_of_run(run, may_trace=False), run)
    name = workloads.with_absolute_path(models.name_of(_model_named(question, run)))
    if models.parameter_count(name):
        return workload_of(question, name, None, None)
    model = workloads.model_info(name)
    if question.seq_len and "tokens" not in model.takes:
        raise InputError(f"{model.title} does not read tokens, so a sequence length does not apply. Leave it out.")
    if question.image_size and "image" not in model.takes:
        raise InputError(f"{model.title} does not read images, so an image size does not apply. Leave it out.")
    data = _data_of_run(question, run) if run and not question.dataset else _data_named(question, model)
    if data:
        workloads.check_pair(RunSpec(model=name), data)
    return workload_of(question, name, data, run)


def _model_named(question: Question, run: Run | None) -> str:
    if run and run.spec.task not in ("train", "probe"):
        raise InputError(f"Run {run.id} is a benchmark, not a training job. Name a model instead.")
    if question.model:
        return question.model
    if run is None:
        raise InputError("Name a model, such as --model torchvision:resnet50, a --script, or a stored run with --run.")
    if workloads.is_users_code(run.spec.model):
        raise InputError(
            f"Run {run.id} used a Python file, which a stored run may not start. Add --model {run.spec.model}."
        )
    return run.spec.model


def _data_of_run(question: Question, run: Run) -> DatasetInfo:
    """As the run recorded it, where it did: it may come from another machine, so its dataset need not be here."""
    data = run.setup.data if run.setup else None
    if data is None:
        image_size, seq_len = question.image_size or run.spec.image_size, question.seq_len or run.spec.seq_len
        return datasets.describe(run.spec.dataset, run.spec.target, image_size, seq_len)
    if question.image_size and data.kind == "image":
        return data.but(input_shape=(data.input_shape[0], question.image_size, question.image_size))
    if question.seq_len and data.kind == "tokens":
        return data.but(input_shape=(question.seq_len,))
    return data


def _data_named(question: Question, model: Model) -> DatasetInfo | None:
    usual = "mnist" if model.usual_dataset == "tokens" and question.image_size else model.usual_dataset
    name = question.dataset or usual
    return datasets.describe(name, question.target, question.image_size, question.seq_len) if name else None
