"""A run with all that is known of it, the figures that follow from that, and its line in a list."""

from collections.abc import Iterable
from datetime import datetime
from itertools import chain
from statistics import fmean, median
from typing import NamedTuple

from pydantic import Field

from mlhw.results.measurements import (
    ACTIVE,
    ID_PATTERN,
    STALLED,
    Breakdown,
    Contention,
    DiscardedTry,
    Epoch,
    Fit,
    Machine,
    Metric,
    Moment,
    Notice,
    Pause,
    PhaseName,
    Progress,
    Provenance,
    Reading,
    Sample,
    ScriptSteps,
    Setup,
    Status,
    Summary,
)
from mlhw.safe_text import shortened
from mlhw.spec import MAX_NAME_CHARS, MAX_NOTE_CHARS, Record, RunSpec
from mlhw.workloads.registry import REGISTRY, is_classical
from mlhw.workloads.titles import device_title, job_title, short_name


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
        paused = self._paused_epochs()
        return tuple(epoch for epoch in self.epochs if epoch.epoch not in paused)

    @property
    def counted_train_s(self) -> tuple[float, ...]:
        """Each epoch's time, for adding up. One that was paused counts as a typical one, if there is any.

        So does one that an imported log does not time, which is added to the next.
        """
        paused = self._paused_epochs()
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
        counts = self.setup.data.class_counts if self.setup and self.setup.data else ()
        if self.confusion:
            counts = tuple(sum(row) for row in self.confusion)
        return max(counts) / sum(counts) if sum(counts) and self.metric == "accuracy" else None

    def _paused_epochs(self) -> set[int | None]:
        return {pause.epoch for pause in self.pauses}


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
