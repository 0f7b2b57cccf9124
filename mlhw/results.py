"""The records of what a run measured, and the `Run` that holds them all."""

from collections.abc import Container, Iterable
from datetime import UTC, datetime
from itertools import chain
from statistics import fmean, median
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AwareDatetime, Field, field_validator

from mlhw.safe_text import shortened
from mlhw.spec import MAX_NAME_CHARS, MAX_NOTE_CHARS, OptionValue, Record, RunSpec, Study
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.registry import REGISTRY, is_classical
from mlhw.workloads.titles import device_title, job_title, short_name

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


class Notice(Record):
    """Something that a reader of the figures should know, such as `disturbed`, `throttled` or `fallback`."""

    code: str
    text: str


class Summary(Record):
    """Figures from a source that gives no single epochs."""

    mean_epoch_s: float | None = Field(None, gt=0, le=MAX_SECONDS)
    steady_epoch_s: float | None = Field(None, gt=0, le=MAX_SECONDS)
    best_accuracy: float | None = Field(None, ge=0, le=1)


class Run(Record):
    """One run with all that is known of it."""

    id: str = Field(pattern=ID_PATTERN)
    spec: RunSpec
    created_at: Moment
    name: str = Field("", max_length=MAX_NAME_CHARS)
    note: str = Field("", max_length=MAX_NOTE_CHARS)
    provenance: Provenance = "measured"
    source: str | None = None  # a citation, or the file of a user's own script; None when our engine ran it
    unstated: tuple[str, ...] = ()  # spec fields that the source does not give: never show or compare their defaults
    study_id: str | None = None
    status: Status = "queued"
    error: str | None = None
    error_kind: str | None = None  # "out_of_memory", which has remedies, or "time_limit"
    started_at: Moment | None = None
    wall_s: float | None = None
    machine: Machine | None = None
    setup: Setup | None = None
    phases: dict[PhaseName, float] = Field(default_factory=dict)
    epochs: tuple[Epoch, ...] = ()
    progress: Progress | None = None
    fit: Fit | None = None
    confusion: tuple[tuple[int, ...], ...] | None = None  # this and the next are those of its `Outcome`
    predictions: tuple[tuple[float, float], ...] | None = None
    readings: tuple[Reading, ...] = ()
    breakdown: Breakdown | None = None
    script_steps: ScriptSteps | None = None
    telemetry: tuple[Sample, ...] = ()
    pauses: tuple[Pause, ...] = ()
    contention: Contention | None = None
    discarded_tries: tuple[DiscardedTry, ...] = ()
    notices: tuple[Notice, ...] = ()
    summary: Summary | None = None
    peak_ram_mib: float | None = None
    peak_gpu_mib: float | None = None  # reserved by PyTorch's allocator, so without the CUDA context

    @property
    def active(self) -> bool:
        return self.status in ACTIVE

    @property
    def has_preset(self) -> bool:
        """Whether the preset applies, which it does only to a network that our own loop trains."""
        return self.spec.task == "train" and "preset" not in self.unstated and not is_classical(self.spec.model)

    @property
    def title(self) -> str:
        """The run's name, or else a description of its job."""
        if self.name:
            return self.name
        spec = self.spec
        job = short_name(spec.model) if spec.script else job_title(spec.model, spec.dataset)
        if spec.ignore:
            job += f" without {shortened(', '.join(spec.ignore), 60)}"
        device = device_title(spec.device, self.setup.device_name if self.setup else None)
        if spec.task == "train":
            return f"{job}, {device}, {spec.preset}" if self.has_preset else f"{job}, {device}"
        if spec.task == "probe":
            return f"Probe of {job}, {device}"
        if spec.task == "self-test":
            return f"Self-test, {device}"
        return f"{spec.task.capitalize()} benchmark, {device}"

    @property
    def processes(self) -> int:
        """The data-parallel processes that trained."""
        return self.script_steps.processes if self.script_steps else self.spec.nproc

    @property
    def step_s(self) -> float | None:
        """The mean time of a script's step."""
        return self.script_steps.step_s if self.script_steps else None

    @property
    def scaled_epoch_s(self) -> float | None:
        """A script's epoch as scaled from its steps, where none was measured."""
        return self.script_steps.epoch_s if self.script_steps and not self.epochs else None

    @property
    def timed_epochs(self) -> tuple[Epoch, ...]:
        """The epochs whose times count: all but those in which the process was paused."""
        paused = {pause.epoch for pause in self.pauses}
        return tuple(epoch for epoch in self.epochs if epoch.epoch not in paused)

    @property
    def counted_train_s(self) -> tuple[float, ...]:
        """Each epoch's time, for adding up. One that was paused counts as a typical one, if there is any.

        So does one that an imported log does not time, which is added to the next.
        """
        paused = {pause.epoch for pause in self.pauses}
        typical_s = self.steady_epoch_s or self.mean_epoch_s
        counted, before = [], 0
        for epoch in self.epochs:
            own_s = typical_s if typical_s and epoch.epoch in paused else epoch.train_s
            counted.append(own_s + (epoch.epoch - before - 1) * (typical_s or 0))
            before = epoch.epoch
        return tuple(counted)

    @property
    def first_epoch_s(self) -> float | None:
        timed = self.timed_epochs
        return timed[0].train_s if timed and timed[0].epoch == 1 else None

    @property
    def steady_epoch_s(self) -> float | None:
        """The median time of all epochs but the first, which carries the one-off costs."""
        if self.summary:
            return self.summary.steady_epoch_s
        later = [epoch.train_s for epoch in self.timed_epochs if epoch.epoch != 1]
        return median(later) if later else None

    @property
    def mean_epoch_s(self) -> float | None:
        if self.summary:
            return self.summary.mean_epoch_s
        timed = self.timed_epochs
        return fmean(epoch.train_s for epoch in timed) if timed else None

    @property
    def metric(self) -> Metric:
        """What its scores are: accuracy, or R² if its target is a quantity."""
        scored: Iterable[Fit | Epoch] = chain([self.fit] if self.fit else [], self.epochs)
        for result in scored:
            if result.score is not None:  # an imported run has scores, but may know nothing of its data
                return "r2" if result.accuracy is None else "accuracy"
        data = self.setup.data if self.setup else None
        if data and not self.summary:
            return "r2" if data.is_regression else "accuracy"
        model = REGISTRY.get(self.spec.model)
        return "r2" if model and model.learns == "quantities" and not self.summary else "accuracy"

    @property
    def best_accuracy(self) -> float | None:
        return self.best_score if self.metric == "accuracy" else None

    @property
    def best_score(self) -> float | None:
        """The highest score reached. A diverged run has none, so that it can never rank best."""
        if self.status == "diverged":
            return None
        if self.summary:
            return self.summary.best_accuracy
        if self.fit:
            return self.fit.score
        return max((epoch.score for epoch in self.epochs if epoch.score is not None), default=None)

    @property
    def baseline_accuracy(self) -> float | None:
        """The accuracy of always guessing the commonest class: of the test part if that is known, else of all."""
        data = self.setup.data if self.setup else None
        counts = [sum(row) for row in self.confusion] if self.confusion else data.class_counts if data else ()
        return max(counts) / sum(counts) if sum(counts) and self.metric == "accuracy" else None


def stall_of(run: Run) -> Notice | None:
    """The notice that the run has made no progress for a long time, while that holds."""
    return next((notice for notice in run.notices if notice.code == STALLED), None)


class RunRow(NamedTuple):
    """A run's line in a list: cheap enough to load ten thousand. Programs unpack it, so it can gain no field."""

    id: str
    title: str
    note: str
    status: Status
    provenance: Provenance
    task: str
    model: str
    dataset: str
    device: str
    device_name: str | None
    machine: str | None
    preset: str | None
    created_at: datetime
    epochs_done: int
    first_epoch_s: float | None
    steady_epoch_s: float | None
    best_accuracy: float | None
    wall_s: float | None
    study_id: str | None


class ComparisonOptions(Record):
    """What was chosen under Options on the Compare page. None leaves a choice to mlhw."""

    baseline: str | None = None  # the id of a run whose series is compared with every other
    gpus: tuple[str, ...] | None = None  # catalogue GPUs to add as predictions
    target_accuracy: float | None = Field(None, gt=0, le=1)


class DeletedRun(Record):
    """A run that was deleted while a saved comparison or a study held it."""

    id: str
    title: str
    baseline: bool = False  # whether a verdict lost its baseline, with no repeat of it left


class SavedStudy(Record):
    """Runs kept together under a name. One that was launched has its plan; a saved comparison has none."""

    id: str = Field(pattern=ID_PATTERN)
    name: str = Field(min_length=1, max_length=MAX_NAME_CHARS)
    created_at: Moment
    note: str = Field("", max_length=MAX_NOTE_CHARS)
    plan: Study | None = None
    runs: tuple[str, ...] = ()
    options: ComparisonOptions = Field(default_factory=ComparisonOptions)
    deleted: tuple[DeletedRun, ...] = ()

    def keeping(self, run_ids: Container[str]) -> Self:
        """The study with only those of its runs that are among these."""
        return self.but(runs=[run_id for run_id in self.runs if run_id in run_ids])
