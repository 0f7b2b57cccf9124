"""The event log: one JSON record a line, from which a run can always be rebuilt. See docs/formats.md."""

import json
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import Field, ValidationInfo, field_validator

from mlhw import results
from mlhw.errors import InputError
from mlhw.results import ACTIVE, ID_PATTERN, STALLED, Epoch, Moment, Phase, Provenance, Run, Seconds, Status
from mlhw.spec import LEFT_TO_SCRIPT, MAX_NAME_CHARS, MAX_NOTE_CHARS, Record, RunSpec

FORMAT = 2
_ROUNDING_S = 1e-6
ID_LETTERS = "abcdefghjkmnpqrstuvwxyz"


def new_id() -> str:
    """A random id. It has only letters, so that no spreadsheet takes it for a number."""
    return "".join(secrets.choice(ID_LETTERS) for _ in range(10))


def now() -> datetime:
    """The wall-clock time, for display and ordering only: durations come from the monotonic clock."""
    return datetime.now(UTC)


class Header(Record):
    """The first line of every log."""

    format: int = FORMAT
    id: str = Field(default_factory=new_id, pattern=ID_PATTERN)
    spec: RunSpec
    created_at: Moment = Field(default_factory=now)
    provenance: Provenance = "measured"
    source: str | None = None
    unstated: tuple[str, ...] = Field((), validate_default=True)
    study_id: str | None = Field(None, pattern=ID_PATTERN)

    @field_validator("unstated")
    @classmethod
    def _with_what_a_script_decides(cls, unstated: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        spec = info.data.get("spec")
        return LEFT_TO_SCRIPT if spec and spec.script else unstated


class Label(Record):
    name: str = Field("", max_length=MAX_NAME_CHARS)
    note: str = Field("", max_length=MAX_NOTE_CHARS)


class Started(Record):
    at: Moment = Field(default_factory=now)


class Ended(Record):
    """How a run ended. Only the first in a log counts, so a cancel after the last epoch changes nothing."""

    status: Status
    error: str | None = None
    error_kind: str | None = None
    wall_s: Seconds | None = None
    peak_ram_mib: float | None = None
    peak_gpu_mib: float | None = None


_TYPES: dict[str, type[Record]] = {
    "header": Header,
    "label": Label,
    "started": Started,
    "machine": results.Machine,
    "setup": results.Setup,
    "phase": Phase,
    "progress": results.Progress,
    "epoch": Epoch,
    "fit": results.Fit,
    "outcome": results.Outcome,
    "reading": results.Reading,
    "breakdown": results.Breakdown,
    "script_steps": results.ScriptSteps,
    "sample": results.Sample,
    "pause": results.Pause,
    "contention": results.Contention,
    "discarded_try": results.DiscardedTry,
    "notice": results.Notice,
    "summary": results.Summary,
    "ended": Ended,
}
_TAGS = {record: tag for tag, record in _TYPES.items()}
# The field of `Run` that each event fills, either by replacing its value or by adding to it.
_LATEST_HOLDS: dict[type[Record], str] = {
    results.Machine: "machine",
    results.Setup: "setup",
    results.Progress: "progress",
    results.Fit: "fit",
    results.Breakdown: "breakdown",
    results.ScriptSteps: "script_steps",
    results.Summary: "summary",
    results.Contention: "contention",
}
_ALL_KEPT = {
    Epoch: "epochs",
    results.Reading: "readings",
    results.Sample: "telemetry",
    results.Pause: "pauses",
    results.DiscardedTry: "discarded_tries",
    results.Notice: "notices",
}
PROGRESSING = (results.Progress, Phase, Epoch, results.Fit, results.Reading)  # events that show a run to be alive
_HEADER_FIELDS = [name for name in Header.model_fields if name != "format"]  # those that a `Run` has too


class NewerFormatError(InputError):
    """The log was written by a later version of mlhw."""


def encode(event: Record) -> bytes:
    fields = event.model_dump(mode="json", exclude_none=True)
    return json.dumps({"type": _TAGS[type(event)], **fields}, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def encode_run(run: Run) -> bytes:
    return b"".join(encode(event) for event in events_of(run))


def parse_json(text: bytes) -> Any:
    """Parse JSON, replacing lone surrogates: JSON can spell one, but no database, page or file can hold it."""
    parsed = json.loads(text)
    if b"\\ud" in text.lower() or not text.isascii():
        return json.loads(json.dumps(parsed, ensure_ascii=False).encode(errors="replace"))
    return parsed


def decode(line: bytes) -> Record:
    try:
        fields = parse_json(line)
        record = _TYPES[fields.pop("type")]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError("it is not an mlhw event.") from None
    version = fields.get("format")
    if record is Header and isinstance(version, int) and version > FORMAT:
        raise NewerFormatError(f"it has log format {version}, and this mlhw reads up to {FORMAT}. Upgrade mlhw.")
    return record.parse(fields)


class EventWriter(AbstractContextManager["EventWriter"]):
    """Appends events, each in one write, so that the engine and its supervisor can share a log."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)

    def write(self, *events: Record) -> None:
        data = b"".join(map(encode, events))
        size = os.fstat(self._file).st_size
        if size and os.pread(self._file, 1, size - 1) != b"\n":
            data = b"\n" + data  # a crash or a full disk cut the last line: do not join it
        while data:
            data = data[os.write(self._file, data) :]

    def close(self) -> None:
        os.close(self._file)

    def __exit__(self, *_: object) -> None:
        self.close()


def append(path: Path, *events: Record) -> None:
    with EventWriter(path) as writer:
        writer.write(*events)


def whole_lines(file: BinaryIO) -> list[bytes]:
    """The lines from where a growing file stands. It is left before a line that has yet to be finished."""
    *lines, unfinished = file.read().split(b"\n")
    file.seek(-len(unfinished), os.SEEK_CUR)
    return lines


class EventReader:
    """Reads what is new in a growing log. It skips a line that a crash cut short, and keeps those around it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0

    def read_new(self) -> list[Record]:
        with self.path.open("rb") as file:
            file.seek(self._offset)
            lines = whole_lines(file)
            self._offset = file.tell()
        events = []
        for line in lines:
            try:
                events.append(decode(line))
            except NewerFormatError as error:
                raise NewerFormatError(f"{self.path.name} cannot be read: {error}") from None
            except InputError:
                continue
        return events


def advance(run: Run, events: Iterable[Record]) -> Run:
    """The run after further events."""
    state: dict[str, Any] = {**dict(run), "phases": dict(run.phases)}
    state.update({field: list(state[field]) for field in _ALL_KEPT.values()})
    phases = state["phases"]
    for event in events:
        if isinstance(event, PROGRESSING) or (isinstance(event, results.Notice) and event.code == STALLED):
            state["notices"] = [notice for notice in state["notices"] if notice.code != STALLED]
        if isinstance(event, Epoch):
            if state["epochs"] and event.epoch <= state["epochs"][-1].epoch:
                continue
            phases["training"] = phases.get("training", 0) + event.train_s
            phases["evaluation"] = phases.get("evaluation", 0) + event.eval_s
        if isinstance(event, results.ScriptSteps):
            state["spec"] = state["spec"].but(device=event.device)  # a script chooses its own
        if type(event) in _ALL_KEPT:
            state[_ALL_KEPT[type(event)]].append(event)
        elif type(event) in _LATEST_HOLDS:
            state[_LATEST_HOLDS[type(event)]] = event
        elif isinstance(event, Phase):
            phases[event.name] = phases.get(event.name, 0) + event.seconds
        elif isinstance(event, Label | results.Outcome):
            state.update(dict(event))
        elif isinstance(event, Started) and state["status"] in ACTIVE:
            state.update(status="running", started_at=event.at)
        elif isinstance(event, Ended) and state["status"] in ACTIVE:
            state.update(dict(event))
    if state["status"] not in ACTIVE:
        state["progress"] = None
    return Run.model_validate(state)


def run_from(events: Iterable[Record]) -> Run:
    """The run that a whole log describes."""
    rest = iter(events)
    header = next(rest, None)
    if not isinstance(header, Header):
        raise InputError("the log does not begin with a header.")
    return advance(Run(**{name: getattr(header, name) for name in _HEADER_FIELDS}), rest)


def read_run(path: Path) -> Run:
    return run_from(EventReader(path).read_new())


def header_of(run: Run) -> Header:
    return Header(**{name: getattr(run, name) for name in _HEADER_FIELDS})


def events_of(run: Run) -> Iterator[Record]:
    """The events of a log that describes this run: the inverse of `run_from`."""
    yield header_of(run)
    if run.name or run.note:
        yield Label(name=run.name, note=run.note)
    if run.started_at:
        yield Started(at=run.started_at)
    for name, seconds in run.phases.items():
        if not (run.epochs and name in ("training", "evaluation")):
            yield Phase(name=name, seconds=seconds)
    for field in _LATEST_HOLDS.values():
        if (record := getattr(run, field)) is not None:
            yield record
    if run.confusion or run.predictions:
        yield results.Outcome(confusion=run.confusion, predictions=run.predictions)
    for field in _ALL_KEPT.values():
        yield from getattr(run, field)
    # A whole script also trains outside its epochs, as in a last one that it leaves early.
    outside_s = run.phases.get("training", 0) - sum(epoch.train_s for epoch in run.epochs)
    if run.epochs and outside_s > _ROUNDING_S:
        yield Phase(name="training", seconds=outside_s)
    if not run.active:
        yield Ended(**{name: getattr(run, name) for name in Ended.model_fields})
