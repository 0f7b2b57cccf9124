"""What a person asks the advisor, and the work that it comes to once the gaps are filled."""

from pydantic import Field

from mlhw.predictor.job import Job, JobOptimizer, JobPrecision
from mlhw.spec import MAX_BATCH_SIZE, MAX_EPOCHS, Record
from mlhw.units import counted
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
    """What is asked of the advisor, which assumes a value for each None and says so."""

    model: str | None = Field(
        None,
        min_length=1,
        description="A built-in model, torchvision:NAME, timm:NAME, transformers:CONFIG_OR_ID, FILE.py:FACTORY, or a "
        "parameter count such as 12B for a lower bound on memory.",
    )
    run: str | None = Field(
        None,
        description="Take the job from this stored run. Other settings override it.",
    )
    dataset: str | None = Field(None, description="A dataset's name or path. It sets the input, classes and samples.")
    target: str | None = Field(None, description="The column of a table to predict.")
    samples: int | None = Field(None, ge=1, le=MAX_SAMPLES, description="Samples in one epoch.")
    epochs: int | None = Field(None, ge=1, le=MAX_EPOCHS, description="Passes over the data.")
    batch_size: int | None = Field(None, ge=1, le=MAX_BATCH_SIZE, description="Samples in one step, on each GPU.")
    image_size: int | None = Field(None, ge=8, le=2048, description="Pixels a side. By default, the model's own.")
    seq_len: int | None = Field(None, ge=2, le=131_072, description="Tokens in a sample.")
    classes: int | None = Field(
        None, ge=1, le=10_000_000, description="Give the model a head for this many classes, as a fine-tune does."
    )
    pretraining: bool = Field(
        False, description="Keep the word-predicting head of a model such as BERT, which otherwise gets a classifier."
    )
    precision: JobPrecision | None = Field(
        None, description="fp32, tf32, amp (mixed), amp_fp16, amp_bf16; fp16 and bf16 cast the weights."
    )
    optimizer: JobOptimizer | None = Field(None, description="adam, adamw, sgd or sgd_momentum.")
    accumulation: int | None = Field(None, ge=1, le=4096, description="Split each batch into this many parts.")
    checkpointing: bool | None = Field(None, description="Recompute activations in the backward pass.")
    inference: bool = Field(False, description="Forward passes only.")
    dataset_gb: float | None = Field(None, gt=0, le=1e9, description="The dataset's size, to check RAM and storage.")
    budget: float | None = Field(None, ge=0, le=MAX_BUDGET_USD, description="The most to spend, in US dollars.")
    hours_per_week: float | None = Field(
        None,
        ge=0,
        le=HOURS_IN_A_WEEK,
        description="Hours a week that you would rent a GPU for. A card to buy is given the same work, however long it "
        "takes over it. Leave out for a single run.",
    )
    gpu: str | None = Field(None, description="A GPU to look at closely, such as T4 or 'rtx 4090'.")
    owned: bool = Field(False, description="You already have that GPU.")
    whole_computer: bool = Field(False, description="Buying means a whole computer, not a card for your desktop.")
    spot: bool = Field(False, description="Count interruptible spot prices and single hosts' marketplace asks.")


class Workload(Record):
    """A job, and how much of it there is."""

    job: Job
    title: str
    samples: int
    epochs: int
    dataset: str | None = None
    dataset_gb: float | None = None
    data_fingerprint: str | None = None
    unstated: tuple[str, ...] = ()  # settings that a published or imported run does not give
    optimizer_title: str | None = None  # a script's own optimizers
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
        parts.append((self.optimizer_title or OPTIMIZER_TEXT[job.optimizer]) if job.training else "inference")
        if job.parts > 1:
            parts.append(f"accumulated in {job.parts} parts")
        if job.checkpointing and job.training:
            parts.append("checkpointing")
        if job.textbook_loader:
            parts.append("a textbook DataLoader")
        if job.may_replay:
            parts.append("mlhw's tuned loop")
        passes = f"{counted(self.epochs, 'epoch')} of " if job.training else ""
        data = f" ({dataset_title(self.dataset)})" if self.dataset else ""
        return f"{', '.join(parts)}; {passes}{self.samples:,} samples" + data

    def with_job(self, **changes: object) -> "Workload":
        return self.model_copy(update={"job": self.job.but(**changes)})
