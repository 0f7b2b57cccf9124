"""The records of what was measured, of which a run's event log is made."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, field_validator

from mlhw.spec import OptionValue, Record
from mlhw.workloads.dataset_info import DatasetInfo

Status = Literal["queued", "running", "succeeded", "failed", "diverged", "cancelled", "interrupted"]
Provenance = Literal["measured", "published", "predicted"]
Metric = Literal["accuracy", "r2"]
PhaseName = Literal["startup", "data", "device", "tuning", "training", "evaluation", "profiling"]
ACTIVE: tuple[Status, ...] = ("queued", "running")
STALLED = "stalled"  # the code of the one notice that is withdrawn, when the run goes on after all
ID_PATTERN = r"^[a-z][a-z0-9-]{5,39}$"
# Far beyond any real run, yet small enough that sums stay finite and that every time zone can show the date.
MAX_SECONDS = 1e12
Seconds = Annotated[float, Field(ge=0, le=MAX_SECONDS)]
R2 = Annotated[float, Field(ge=-1e200, le=1)]
Moment = Annotated[AwareDatetime, Field(ge=datetime(1900, 1, 1, tzinfo=UTC), lt=datetime(9000, 1, 1, tzinfo=UTC))]


class Gpu(Record):
    index: int  # as CUDA numbers it for this process: cuda:INDEX
    name: str
    memory_mib: float
    compute_capability: str | None = None
    uuid: str | None = None
    power_limit_w: float | None = None


class Machine(Record):
    """A snapshot of the machine that ran a job. Imported and published runs may know only its name."""

    name: str
    os: str | None = None
    cpu_model: str | None = None
    logical_cores: int | None = None
    allotted_cores: int | None = None
    allotted_by: str | None = None  # what set the limit: affinity, cgroup or Slurm
    default_threads: int | None = None  # a run's unless it names them: one for each physical or performance core
    ram_mib: float | None = None
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    versions: dict[str, str] = Field(default_factory=dict)


class Setup(Record):
    """The settings that the engine really used, which the spec may have left open. The latest in a log counts."""

    device_name: str
    threads: int | None = None
    precision: str | None = None
    options: dict[str, OptionValue] = Field(default_factory=dict)
    loader_workers: int | None = None
    data: DatasetInfo | None = None
    n_parameters: int | None = None
    model_fingerprint: str | None = None  # of the files that define the model; None for one that its name defines
    flops_per_sample: float | None = None  # forward and backward
    peak_flops_per_s: float | None = None  # this device's best matrix-product rate, measured


class Phase(Record):
    """Time spent in one phase. Records of one name add up; training and evaluation come from the epochs."""

    name: PhaseName
    seconds: Seconds


class Epoch(Record):
    """One finished epoch. A loss that is not finite is stored as None. A classifier has `accuracy`, else `r2`."""

    epoch: int = Field(ge=1, lt=2**31)
    train_s: float = Field(gt=0, le=MAX_SECONDS)
    loss: float | None = None
    accuracy: float | None = Field(None, ge=0, le=1)
    eval_s: Seconds = 0
    r2: R2 | None = None

    @property
    def score(self) -> float | None:
        return self.r2 if self.accuracy is None else self.accuracy


class Progress(Record):
    """Where the run is now. Outside training, `activity` says what it is doing."""

    epoch: int = 0
    step: int = 0
    steps: int = 0
    elapsed_s: float = 0  # within this epoch
    activity: str = ""


class Fit(Record):
    """A classical model's result. It has no epochs."""

    fit_s: float = Field(gt=0, le=MAX_SECONDS)
    predict_s: Seconds
    accuracy: float | None = Field(None, ge=0, le=1)
    r2: R2 | None = None

    @property
    def score(self) -> float | None:
        return self.r2 if self.accuracy is None else self.accuracy


class Outcome(Record):
    """How the last epoch's model did on the test part."""

    # Of a classifier: counts, with a row for each true class and a column for each predicted one.
    confusion: tuple[tuple[Annotated[int, Field(ge=0, lt=2**53)], ...], ...] | None = None
    # Of a regression: (true, predicted) in the target's own unit, for some or all of the samples.
    predictions: tuple[tuple[float, float], ...] | None = None

    @field_validator("confusion")
    @classmethod
    def _square(cls, rows: tuple[tuple[int, ...], ...] | None) -> tuple[tuple[int, ...], ...] | None:
        if rows and any(len(row) != len(rows) for row in rows):
            raise ValueError("The confusion matrix must have as many columns as rows.")
        return rows


class Reading(Record):
    """One figure of a benchmark, a probe or the self-test. `labels` say which case it belongs to."""

    name: str
    value: float
    unit: str
    labels: dict[str, OptionValue] = Field(default_factory=dict)
    low: float | None = None
    high: float | None = None
    provenance: Provenance = "measured"


class Breakdown(Record):
    """Seconds of one step by part, from a profiled pass outside the timed epochs."""

    input_s: float
    transfer_s: float
    forward_s: float
    backward_s: float
    optimizer_s: float


class Shares(Record):
    """How a script's step divides. The parts add up to 1."""

    input: float
    forward: float
    backward: float
    optimizer: float
    other: float


class ScriptModel(Record):
    name: str  # of its class
    n_parameters: int


class ScriptSteps(Record):
    """What was measured of a script's steps. A step is one update of the weights, by every optimizer."""

    device: str  # the one that it trained on, which replaces the spec's
    steps: int = Field(ge=1)  # those that were timed
    step_s: float = Field(gt=0, le=MAX_SECONDS)  # their mean
    shares: Shares | None = None  # None if a GPU's run ended before the steps that split it
    samples_per_step: int | None = None  # over all its processes and accumulated batches
    steps_per_epoch: int | None = None
    # An epoch's time over a step's, which a short last batch or the start of a loader makes differ from its steps.
    epoch_in_steps: float | None = Field(None, gt=0, le=MAX_SECONDS)
    accumulation: int = 1  # batches in one step of one process
    processes: int = 1
    models: tuple[ScriptModel, ...] = ()
    optimizers: tuple[str, ...] = ()  # the names of their classes; none if no step of one was seen
    compiled: bool = False
    checkpointing: bool = False
    # The time in which its input can supply one step: the work of a DataLoader's workers over their number, or else
    # the step's own input time. It stays when a faster device shortens the rest.
    loader_s: Seconds | None = None

    @property
    def epoch_s(self) -> float | None:
        """An epoch's training time, scaled from the timed steps."""
        return self.step_s * (self.epoch_in_steps or self.steps_per_epoch) if self.steps_per_epoch else None


class Sample(Record):
    """One telemetry sample, taken from outside the timed process."""

    t_s: float  # since the run started
    epoch: int = 0  # the epoch under way; 0 before training
    cpu_cores: float | None = None  # cores' worth that the run used
    other_cores: float | None = None  # cores' worth that anything else used, on the cores that the run may use
    ram_mib: float | None = None
    gpu_percent: float | None = None
    gpu_memory_mib: float | None = None
    gpu_power_w: float | None = None
    gpu_temperature_c: float | None = None
    gpu_energy_j: float | None = None  # since the run started, from the card's own counter
    throttled: bool = False
    other_gpu_processes: int | None = None  # those with a compute context on the run's GPU


class Pause(Record):
    """Time for which the run's process stood still: it was stopped or frozen, or the machine was suspended."""

    seconds: Seconds
    phase: PhaseName
    epoch: int | None = None  # the epoch whose training time it fell in, if any


class Contention(Record):
    """How much other work competed for the run's cores, from its first timed span to its last."""

    other_cores: float  # cores' worth that other processes used
    waiting_share: float | None = None  # the time that its threads waited for a core, over a median span's length


class DiscardedTry(Record):
    """A measurement of a run that was set aside for a less disturbed one."""

    started_at: Moment
    train_s: tuple[Seconds, ...]  # of each epoch, or of a classical model's fit
    contention: Contention


DOUBTS = ("disturbed", "throttled")  # the codes of the notices that put a run's times in doubt


class Notice(Record):
    """Something that a reader of the figures should know, such as `disturbed`, `throttled` or `fallback`."""

    code: str
    text: str


class Summary(Record):
    """Figures from a source that gives no single epochs."""

    mean_epoch_s: float | None = Field(None, gt=0, le=MAX_SECONDS)
    steady_epoch_s: float | None = Field(None, gt=0, le=MAX_SECONDS)
    best_accuracy: float | None = Field(None, ge=0, le=1)
