"""From a question or a run's spec to the job to predict, with every gap filled and named."""

import math
from typing import Any

from mlhw.advisor import models
from mlhw.advisor.question import OPTIMIZER_TEXT, PRECISION_TEXT, Question, Workload
from mlhw.predictor.job import Job
from mlhw.results import Run
from mlhw.spec import RunSpec
from mlhw.workloads import loop_options
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.titles import dataset_title

# With a dataset, the defaults are those of `mlhw run`. Without one, they are those of an ordinary fine-tune.
BATCH_SIZE = 32
EPOCHS = 3
SAMPLES = 100_000

_JOB_FIELDS = ("batch_size", "precision", "optimizer", "accumulation", "checkpointing")


def job_of(spec: RunSpec, data: DatasetInfo) -> Job:
    """The step that the engine runs for this spec, in each of its processes."""
    resident = bool(loop_options.options_for(spec)["resident"])
    return Job(
        model=models.full_name(spec.model),
        batch_size=math.ceil(min(spec.batch_size, data.n_train) / spec.nproc),
        input_shape=data.input_shape,
        n_classes=len(data.classes),
        precision=spec.precision,
        optimizer=spec.optimizer,
        accumulation=spec.accumulation,
        checkpointing=spec.checkpointing,
        input_copy=not resident or data.streamed,
        textbook_loader=not resident,
        loader_workers=0 if resident else spec.loader_workers,
    )


def dataset_gb(data: DatasetInfo) -> float:
    """As held in memory: images as bytes, features as float32 and tokens as int64."""
    value_bytes = {"image": 1, "tabular": 4, "tokens": 8}[data.kind]
    return data.n_samples * math.prod(data.input_shape) * value_bytes / 1e9


def workload_of(question: Question, model: str, data: DatasetInfo | None, run: Run | None) -> Workload:
    """`run` is the stored run that the question names, if any, and `data` is the dataset at the size asked for."""
    stated: dict[str, Any] = {field: getattr(question, field) for field in _JOB_FIELDS}
    stated = {field: value for field, value in stated.items() if value is not None}
    stated |= {"model": model, "training": not question.inference}
    if question.classes:
        stated["n_classes"] = question.classes
    if data:
        spec = run.spec if run else RunSpec()
        job, epochs = job_of(spec, data), spec.epochs
    else:
        job = Job(model=model, batch_size=BATCH_SIZE, image_size=question.image_size, seq_len=question.seq_len)
        epochs = EPOCHS
    samples = question.samples or (data.n_train if data else SAMPLES)
    job = job.but(**stated)
    return Workload(
        job=job.but(batch_size=min(job.batch_size, samples)),
        title=models.title_of(model),
        samples=samples,
        epochs=1 if question.inference else question.epochs or epochs,
        dataset=data and data.name,
        dataset_gb=question.dataset_gb or (data and dataset_gb(data)),
        unstated=run.unstated if run else (),
        parameters=models.parameter_count(model),
    )


def assumed(question: Question, work: Workload, sample: str | None) -> tuple[str, ...]:
    """What the question left open, as phrases. `sample` is the size of the model's own input."""
    job, phrases = work.job, []
    if question.run is None:
        if work.dataset and not question.dataset:
            phrases.append(f"the dataset {dataset_title(work.dataset)}")
        if sample and not (work.dataset or question.seq_len or question.image_size):
            phrases.append(sample)
        if "bert" in job.model.lower() and job.n_classes is None:
            phrases.append("the head in its configuration, not a fine-tune's classifier")
        phrases += [f"batch {job.batch_size}"] * (question.batch_size is None and not work.parameters)
        phrases += [PRECISION_TEXT[job.precision]] * (question.precision is None)
        phrases += [OPTIMIZER_TEXT[job.optimizer]] * (question.optimizer is None and job.training)
        if not work.parameters:
            phrases += [f"{work.samples:,} samples"] * (question.samples is None and work.dataset is None)
            phrases += [f"{work.epochs} epochs"] * (question.epochs is None and job.training)
    elif "batch_size" in work.unstated and question.batch_size is None:
        phrases.append(f"batch {job.batch_size}, which the run's source does not give")
    if not work.parameters:
        phrases += ["a single run, not weekly use"] * (not question.hours_per_week)
        phrases += ["no limit on the budget"] * (question.budget is None)
    return tuple(phrases)
