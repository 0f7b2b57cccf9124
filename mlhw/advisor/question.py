"""What a person asks the advisor, and the work that it comes to once the gaps are filled."""

from pydantic import Field

from mlhw.predictor.job import Job, JobOptimizer, JobPrecision
from mlhw.spec import MAX_BATCH_SIZE, MAX_EPOCHS, Record
from mlhw.workloads.titles import dataset_title

HOURS_IN_A_WEEK = 168
MAX_SAMPLES = 10**12
MAX_BUDGET_USD = 10**9

PRECISION_TEXT: dict[JobPrecision, str] = {
    "fp32": "float32",
    "tf32": "TF32",
    "amp": "mixed precision",
    "amp_fp16": "mixed float16",
    "amp_bf16": "mixed bfloat16",
    "fp16": "float16 weights",
    "bf16": "bfloat16 weights",
}
OPTIMIZER_TEXT: dict[JobOptimizer, str] = {
    "adam": "Adam",
    "adamw": "AdamW",
    "sgd": "SGD",
    "sgd_momentum": "SGD with momentum",
    "none": "no optimizer",
}


class Question(Record):
    """What is asked of the advisor, which assumes a value for each None and says so. See question_help.py."""

    model: str | None = Field(None, min_length=1)
    run: str | None = None
    dataset: str | None = None
    target: str | None = None
    samples: int | None = Field(None, ge=1, le=MAX_SAMPLES)
    epochs: int | None = Field(None, ge=1, le=MAX_EPOCHS)
    batch_size: int | None = Field(None, ge=1, le=MAX_BATCH_SIZE)
    image_size: int | None = Field(None, ge=8, le=2048)
    seq_len: int | None = Field(None, ge=2, le=131_072)
    classes: int | None = Field(None, ge=1, le=10_000_000)
    precision: JobPrecision | None = None
    optimizer: JobOptimizer | None = None
    accumulation: int | None = Field(None, ge=1, le=4096)
    checkpointing: bool | None = None
    inference: bool = False
    dataset_gb: float | None = Field(None, gt=0, le=1e9)
    budget: float | None = Field(None, ge=0, le=MAX_BUDGET_USD)
    hours_per_week: float | None = Field(None, ge=0, le=HOURS_IN_A_WEEK)
    gpu: str | None = None
    owned: bool = False
    whole_computer: bool = False
    spot: bool = False


class Workload(Record):
    """A job, and how much of it there is."""

    job: Job
    title: str
    samples: int
    epochs: int
    dataset: str | None = None
    dataset_gb: float | None = None
    unstated: tuple[str, ...] = ()  # settings that a published or imported run does not give
    parameters: int | None = None  # set only where nothing else is known of the model

    @property
    def summary(self) -> str:
        job = self.job
        model = self.title
        if job.seq_len:
            model += f" at {job.seq_len:,} tokens"
        elif job.image_size:
            model += f" at {job.image_size} px"
        if job.n_classes and not self.dataset:
            model += f" ({job.n_classes:,} classes)"
        parts = [model, f"batch {job.batch_size:,}", PRECISION_TEXT[job.precision]]
        parts.append(OPTIMIZER_TEXT[job.optimizer] if job.training else "inference")
        if job.parts > 1:
            parts.append(f"accumulated in {job.parts} parts")
        if job.checkpointing and job.training:
            parts.append("checkpointing")
        if job.textbook_loader:
            parts.append("a textbook DataLoader")
        passes = f"{self.epochs:,} {'epoch' if self.epochs == 1 else 'epochs'} of " if job.training else ""
        data = f" ({dataset_title(self.dataset)})" if self.dataset else ""
        return f"{', '.join(parts)}; {passes}{self.samples:,} samples" + data

    def with_job(self, **changes: object) -> "Workload":
        return self.model_copy(update={"job": self.job.but(**changes)})
