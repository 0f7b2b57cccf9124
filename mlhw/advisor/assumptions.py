"""From a question to the job to predict, with every gap filled and named."""

import math
from typing import Any

from mlhw.advisor import models
from mlhw.advisor.question import OPTIMIZER_TEXT, PRECISION_TEXT, Question, Workload
from mlhw.errors import InputError
from mlhw.predictor.job import Job, job_of
from mlhw.predictor.profiles import ModelProfile
from mlhw.results import Run
from mlhw.spec import RunSpec
from mlhw.workloads import is_like_bert
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.titles import dataset_title

# With a dataset, the defaults are those of `mlhw run`. Without one, they are those of an ordinary fine-tune.
BATCH_SIZE = 32
EPOCHS = 3
SAMPLES = 100_000
CLASSES = 2  # of the classifier that takes the place of a head for pre-training

_JOB_FIELDS = ("batch_size", "precision", "optimizer", "accumulation", "checkpointing", "compile", "cuda_graphs")


def dataset_gb(data: DatasetInfo) -> float:
    """A dataset's size in memory: images as bytes, features as float32 and tokens as int64."""
    value_bytes = {"image": 1, "tabular": 4, "tokens": 8}[data.kind]
    return data.n_samples * math.prod(data.input_shape) * value_bytes / 1e9


def workload_of(question: Question, model: str, data: DatasetInfo | None, run: Run | None) -> Workload:
    """The work that a question comes to. `run` is the stored run that it names, and `data` is at the size asked for."""
    stated: dict[str, Any] = {field: getattr(question, field) for field in _JOB_FIELDS}
    stated = {field: value for field, value in stated.items() if value is not None}
    stated |= {"model": model, "training": not question.inference}
    if question.pretraining and (question.classes or data):
        raise InputError("Pre-training has no classes. Leave out --pretraining, or else the classes, dataset and run.")
    if question.classes:
        stated["n_classes"] = question.classes
    elif data is None and is_like_bert(model) and not question.pretraining:
        stated["n_classes"] = CLASSES
    if data:
        spec = run.spec if run else RunSpec()
        if run and "preset" in run.unstated:
            spec = spec.but(preset="reference", options={})
        job, epochs = job_of(spec, data), spec.epochs
    else:
        job = Job(model=model, batch_size=BATCH_SIZE, image_size=question.image_size, seq_len=question.seq_len)
        epochs = EPOCHS
    samples = question.samples or (data.n_train if data else SAMPLES)
    job = job.but(**stated)
    if job.compile or question.cuda_graphs is not None:
        job = job.but(replay="off")  # mlhw's own replay is a CUDA graph too, and does not go with compiling
    return Workload(
        job=job.but(batch_size=min(job.batch_size, samples)),
        title=models.title_of(model),
        samples=samples,
        epochs=1 if question.inference else question.epochs or epochs,
        dataset=data.name if data else None,
        dataset_gb=question.dataset_gb or (dataset_gb(data) if data else None),
        data_fingerprint=data.fingerprint if data else None,
        unstated=run.unstated if run else (),
        parameters=models.parameter_count(model),
    )


def assumed(question: Question, work: Workload, sample: str | None) -> tuple[str, ...]:
    """What the question left open, as phrases. `sample` is the size of the model's own input."""
    job, phrases = work.job, []
    timed = work.parameters is None  # a model known only by its size gets neither times nor prices
    if question.run is None:
        if work.dataset and not question.dataset:
            phrases.append(f"the dataset {dataset_title(work.dataset)}")
        if sample and not (work.dataset or question.seq_len or question.image_size):
            phrases.append(sample)
        if job.n_classes and not (question.classes or work.dataset):
            phrases.append(f"a fine-tune's classifier of {job.n_classes} classes, not pre-training")
        if timed and question.batch_size is None:
            phrases.append(f"batch {job.batch_size}")
        if question.precision is None:
            phrases.append(work.precision_title or PRECISION_TEXT[job.precision])
        if job.training and question.optimizer is None:
            phrases.append(OPTIMIZER_TEXT[job.optimizer])
        if timed and question.samples is None and work.dataset is None:
            phrases.append(f"{work.samples:,} samples")
        if timed and job.training and question.epochs is None:
            phrases.append(f"{work.epochs} epochs")
    if "batch_size" in work.unstated and question.batch_size is None:
        phrases.append(f"batch {job.batch_size}, which the run's source does not give")
    if "preset" in work.unstated:
        phrases.append("a textbook loop, since the run's own is unknown")
    return (*phrases, *(assumed_terms(question) if timed else ()))


def precision_title(profile: ModelProfile, job: Job) -> str | None:
    """What to call the precision of a model whose weights are not simply in the job's. None if they are."""
    dtypes = {group.dtype for group in profile.weight_groups}
    is_cast = job.autocast or job.half_weights
    if "4 bits" in dtypes:
        return f"a 4-bit base with {PRECISION_TEXT[job.precision]}" if is_cast else "a 4-bit base"
    return "the model's own types" if dtypes - {"float32"} and not is_cast else None


def assumed_terms(question: Question) -> list[str]:
    """What the question left open about money."""
    phrases = []
    if not question.hours_per_week:
        phrases.append("a single run, not weekly use")
    if question.budget is None:
        phrases.append("no limit on the budget")
    return phrases
