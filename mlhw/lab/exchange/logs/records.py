"""What passes between the readers of logs: what the user states, what a reader finds, and what it asks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic import Field

from mlhw.errors import InputError
from mlhw.results import MAX_SECONDS
from mlhw.spec import MAX_BATCH_SIZE, Record

TimeKind = Literal["epoch", "total", "timestamp", "step"]
NO_COLUMN = "none"
MAX_LOG_MIB = 64
MAX_ROWS = 500_000  # of a table, or values of a log of scalars
MAX_FILES = 100_000  # in a folder or a zip, logs or not


class Stated(Record):
    """What the user says of a log. Each field is a flag of `mlhw import`."""

    device: str | None = Field(None, description="The device of a log that names none: cpu, cuda or a GPU's name.")
    model: str | None = Field(None, description="The model of a log that names none.")
    dataset: str | None = Field(None, description="The dataset of a log that names none.")
    batch_size: int | None = Field(None, ge=1, le=MAX_BATCH_SIZE, description="The batch of a log that gives none.")
    time_column: str | None = Field(None, description="The column or the tag that holds the time.")
    time_is: TimeKind | None = Field(
        None, description="What the time is: epoch, total (a running one), timestamp or step."
    )
    steps_per_epoch: int | None = Field(None, ge=1, lt=2**53, description="The steps in an epoch.")
    epoch_seconds: float | None = Field(
        None, gt=0, le=MAX_SECONDS, description="The mean seconds of an epoch, for a log that has no times."
    )
    accuracy_column: str | None = Field(
        None, description=f"The column or the tag that holds the held-out accuracy, or {NO_COLUMN}."
    )


class Remark(NamedTuple):
    """Something that was assumed or left out."""

    text: str
    remedy: str = ""  # in terms of flags, so a page leaves it out
    kept: bool = True  # it bears on the figures, so the run keeps it as a notice

    def __str__(self) -> str:
        return f"{self.text} {self.remedy}".strip()


class UnclearLogError(InputError):
    """The log can be read in several ways, or lacks something. `asks` is the field of `Stated` that settles it."""

    def __init__(self, text: str, remedy: str, asks: str, columns: Sequence[str] = ()) -> None:
        super().__init__(f"{text} {remedy}".strip())
        self.text, self.asks, self.columns = text, asks, tuple(columns)


@dataclass
class LoggedEpoch:
    seconds: float | None = None  # None where the log cannot tell
    paused_s: float = 0.0  # the part of them in which training stood still
    eval_s: float = 0.0
    loss: float | None = None  # which may be NaN or infinite
    accuracy: float | None = None
    r2: float | None = None


@dataclass
class LoggedRun:
    epochs: list[LoggedEpoch]
    settings: dict[str, Any] = field(default_factory=dict)  # by their roles in `columns.SETTINGS`
    remarks: list[Remark] = field(default_factory=list)
    mean_epoch_s: float | None = None  # of a log that times no single epoch
    place: str = ""  # where it begins, for messages


@dataclass
class Log:
    runs: list[LoggedRun]
    columns: tuple[str, ...] = ()  # or tags
    remarks: list[Remark] = field(default_factory=list)  # those on all its runs


def mean_loss(losses: Sequence[float]) -> float | None:
    """An epoch's loss, from those of its steps. One that overflowed counts only if it is the last."""
    if not losses or not math.isfinite(losses[-1]):
        return losses[-1] if losses else None
    finite = [loss for loss in losses if math.isfinite(loss)]
    return sum(loss / len(finite) for loss in finite)


def no_times(cause: str, columns: Sequence[str] = ()) -> UnclearLogError:
    remedy = "State an epoch's mean seconds with --epoch-seconds"
    if columns:
        remedy += ", or name the column that holds the time with --time-column"
    return UnclearLogError(cause, f"{remedy}.", "epoch_seconds", columns)


def check_size(name: str, n_bytes: int) -> None:
    if n_bytes > MAX_LOG_MIB * 2**20:
        raise InputError(
            f"{name} holds more than {MAX_LOG_MIB} MiB of logs, the limit. Import one run at a time, or export the "
            "figures of each epoch as a CSV."
        )


def check_length(name: str, n_rows: int) -> None:
    if n_rows > MAX_ROWS:
        raise InputError(
            f"{name} has over {MAX_ROWS:,} rows or values, the limit. Import one run at a time, or keep only the "
            "figures of each epoch."
        )
