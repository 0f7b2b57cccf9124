"""The settings of a run and of a study. Each field's description is also its form help and --help text."""

import re
import unicodedata
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator, model_validator

from mlhw.errors import InputError, unknown

MAX_EPOCHS = 10_000
MAX_BATCH_SIZE = 1_048_576
MAX_STUDY_RUNS = 500
MAX_QUEUED_RUNS = 1_000
MAX_NAME_CHARS = 200
MAX_NOTE_CHARS = 10_000
SCRIPT_DATA = "its own data"  # the dataset of a script's run
# Commands that start a script in several processes, and the module that each of them runs.
LAUNCHERS = {"torchrun": "torch.distributed.run", "accelerate": "accelerate.commands.accelerate_cli"}

Preset = Literal["tuned", "reference"]
Precision = Literal["fp32", "tf32", "amp", "amp_fp16", "amp_bf16"]
Optimizer = Literal["adam", "adamw", "sgd", "sgd_momentum"]
Task = Literal["train", "probe", "matmul", "transfer", "memory", "input", "inference", "self-test"]
OptionValue = bool | int | str
_NUMBERS = ("epochs", "batch_size", "lr", "seed", "threads", "accumulation", "loader_workers", "nproc", "time_limit")
_NOT_TEXT = re.compile(r"[\x00\ud800-\udfff]")  # a surrogate is how Python holds a byte that is not UTF-8


class Record(BaseModel):
    """The base of all records: frozen, and refusing unknown fields, so that a typo never falls back on a default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: dict[str, Any]) -> Self:
        """Build from a user's values, with an `InputError` that names each bad one."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(explain(error, cls)) from None

    def but(self, **changes: Any) -> Self:
        """A copy with some fields changed, checked like the original."""
        return self.parse({**dict(self), **changes})


def explain(error: ValidationError, record: type[BaseModel]) -> str:
    """A validation error as one sentence for each field at fault."""
    sentences = []
    for problem in error.errors(include_url=False)[:5]:
        field = ".".join(str(part) for part in problem["loc"] if isinstance(part, str)) or record.__name__
        if problem["type"] == "extra_forbidden":
            sentences.append(str(unknown("setting", field, record.model_fields)))
        elif problem["type"] == "missing":
            sentences.append(f"{field} is missing.")
        elif problem["type"] == "value_error":
            sentences.append(problem["msg"].removeprefix("Value error, "))
        else:
            sentences.append(f"{field} cannot be {_shown(problem['input'])}: {problem['msg'].lower()}.")
    return " ".join(sentences)


def _shown(value: object) -> str:
    try:
        return repr(value)[:80]
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "so large"


def require_text(what: str, text: str) -> None:
    """Refuse a name or a path that could not be stored, shown or passed to another process."""
    if _NOT_TEXT.search(text):
        raise InputError(f"{what} {_shown(text)} holds a NUL or bytes that are not UTF-8. Rename or retype it.")


class Script(Record):
    """A training script of the user's own, and how to measure it."""

    path: str = Field(min_length=1, description="The script's file or, with `module`, a module's name.")
    args: tuple[str, ...] = Field((), description="The script's own arguments.")
    module: bool = Field(False, description="Run a module, as `python -m` does.")
    folder: str | None = Field(
        None, description="Where to run it. By default here or, if the script lies elsewhere, in its own folder."
    )
    python: str | None = Field(None, description="The interpreter of the script's environment. It need not have mlhw.")
    steps: int | None = Field(
        None, ge=1, le=1_000_000, description="Steps to time after warm-up. By default, those of about five seconds."
    )
    whole: bool = Field(False, description="Let the script run to its end, and write its files as usual.")
    samples_per_step: int | None = Field(
        None, ge=1, le=MAX_BATCH_SIZE, description="Samples in one update of the weights, if mlhw cannot tell."
    )
    steps_per_epoch: int | None = Field(None, ge=1, le=10**12, description="Steps in one epoch, if mlhw cannot tell.")

    @field_validator("path", "args", "folder", "python", mode="before")
    @classmethod
    def _storable_text(cls, value: object, info: ValidationInfo) -> object:
        for part in value if isinstance(value, list | tuple) else [value]:
            if isinstance(part, str):
                require_text(f"The script's {info.field_name}", part)
        return value

    @property
    def words(self) -> list[str]:
        """What follows `python` on its command line."""
        return ["-m", self.path, *self.args] if self.module else [self.path, *self.args]

    @property
    def name(self) -> str:
        """The script as people call it. Under a launcher such as torchrun, that is the file that it is given."""
        launched = (arg for arg in self.args if self.path in LAUNCHERS.values() and arg.endswith(".py"))
        return next(launched, self.path)


class RunSpec(Record):
    """Everything needed to repeat a run."""

    model: str = Field(
        "mlp",
        min_length=1,
        description="mlp, smallcnn, another built-in name, mlp:64-128-10, torchvision:NAME, timm:NAME, "
        "transformers:CONFIG_OR_ID or FILE.py:FACTORY.",
    )
    dataset: str = Field("digits", min_length=1, description="digits, mnist, another built-in name, or a path.")
    epochs: int = Field(5, ge=1, le=MAX_EPOCHS, description="Passes over the training data.")
    device: str = Field("cpu", description="cpu, cuda, cuda:N or mps.")
    preset: Preset = Field(
        "tuned", description="reference is the textbook DataLoader script; tuned does the same mathematics faster."
    )
    precision: Precision = Field(
        "fp32", description="fp32, tf32, or mixed: amp picks float16 or bfloat16, whichever the device has."
    )
    batch_size: int = Field(64, ge=1, le=MAX_BATCH_SIZE, description="Samples in one optimizer step.")
    lr: float = Field(1e-3, gt=0, description="Learning rate.")
    optimizer: Optimizer = Field("adam", description="adam, adamw, sgd or sgd_momentum (0.9).")
    seed: int = Field(0, ge=0, lt=2**31, description="Fixes the initial weights, the split and the batch order.")
    threads: int | None = Field(
        None, ge=1, le=1024, description="CPU threads. By default, one for each physical core that is allotted."
    )
    target: str | None = Field(None, description="The column of a table to predict.")
    ignore: tuple[str, ...] = Field((), description="A column of a table to leave out. Repeat it for several.")
    accumulation: int = Field(
        1, ge=1, le=4096, description="Split each batch into this many parts and add their gradients, to save memory."
    )
    checkpointing: bool = Field(False, description="Recompute activations in the backward pass, to save memory.")
    image_size: int | None = Field(None, ge=8, le=2048, description="Resize images to this many pixels a side.")
    seq_len: int | None = Field(None, ge=2, le=131_072, description="Tokens in a synthetic sequence.")
    loader_workers: int = Field(0, ge=0, le=256, description="DataLoader processes, for the reference preset.")
    nproc: int = Field(1, ge=1, le=64, description="Data-parallel processes that share each batch.")
    options: dict[str, OptionValue] = Field(
        default_factory=dict, description="Single loop options that override the preset's, or a benchmark's settings."
    )
    task: Task = Field("train", description="Training, or one of the benchmarks.")
    machine: str | None = Field(None, description="With a shared store: the name of the machine that must run it.")
    time_limit: float | None = Field(
        None, gt=0, description="Stop the run after this many seconds, start-up included. Its finished epochs are kept."
    )
    script: Script | None = Field(None, description="The user's own script, which takes the place of mlhw's loop.")

    @model_validator(mode="before")
    @classmethod
    def _named_after_script(cls, values: Any) -> Any:
        if not isinstance(values, dict) or values.get("script") is None:
            return values
        script = values["script"]
        if isinstance(script, dict):
            script = Script.parse(script)
        return {**values, "model": script.name, "dataset": SCRIPT_DATA} if isinstance(script, Script) else values

    @field_validator("model", "dataset", "target", "machine", "options", mode="before")
    @classmethod
    def _storable_text(cls, value: object, info: ValidationInfo) -> object:
        for part in [*value, *value.values()] if isinstance(value, dict) else [value]:
            if isinstance(part, str):
                require_text(f"The {info.field_name}", part)
        return value

    @field_validator("ignore", mode="before")
    @classmethod
    def _one_column_alone(cls, columns: object) -> object:
        return (columns,) if isinstance(columns, str) else columns

    @field_validator("ignore")
    @classmethod
    def _each_column_once(cls, columns: tuple[str, ...]) -> tuple[str, ...]:
        """Sort the columns, so that runs which leave out the same ones have equal settings."""
        for column in columns:
            require_text("The column", column)
        return tuple(sorted(set(columns)))

    @field_validator(*_NUMBERS, mode="before")
    @classmethod
    def _a_number(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, bool):  # which would pass for 0 or 1
            raise ValueError(f"{info.field_name} takes a number, not {str(value).lower()}.")
        return value

    @field_validator("device")
    @classmethod
    def _full_device_name(cls, device: str) -> str:
        kind, colon, index = device.strip().lower().partition(":")
        if kind == "cuda" and (not colon or (index.isascii() and index.isdigit())):
            return f"cuda:{int(index or 0)}"
        if kind in ("cpu", "mps") and not colon:
            return kind
        raise ValueError(f"Unknown device {device!r}. Use cpu, cuda, cuda:N or mps.")

    @property
    def device_kind(self) -> str:
        return self.device.partition(":")[0]


# The settings that a script decides for itself, so that its run leaves them unstated.
LEFT_TO_SCRIPT = (
    *("epochs", "preset", "precision", "batch_size", "lr", "optimizer", "target", "accumulation", "checkpointing"),
    *("ignore", "image_size", "seq_len", "loader_workers", "nproc", "options"),
)


def help_for(field: str, record: type[Record] = RunSpec) -> str:
    """The description of a field, for forms and for --help."""
    return record.model_fields[field].description or ""


class Study(Record):
    """A named grid of runs. An empty axis leaves that setting as the experiment has it."""

    name: Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS)]
    aim: str = Field("", max_length=MAX_NOTE_CHARS, description="The question that the study answers.")
    experiments: tuple[RunSpec, ...] = Field(min_length=1, description="The jobs; every axis applies to each.")
    devices: tuple[str, ...] = Field((), description="Devices; 'all' is every device of the machine that runs it.")
    presets: tuple[Preset, ...] = ()
    precisions: tuple[Precision, ...] = ()
    threads: tuple[int, ...] = ()
    batch_sizes: tuple[int, ...] = ()
    widths: tuple[Annotated[int, Field(ge=1, lt=2**31)], ...] = Field(
        (), description="Hidden-layer widths, for the model mlp."
    )
    nprocs: tuple[int, ...] = ()
    options: tuple[dict[str, OptionValue], ...] = Field(
        (), description="Sets of loop options, such as a ladder's rungs."
    )
    repeats: int = Field(3, ge=1, le=100, description="Fresh-process repeats, interleaved, each with the next seed.")

    @field_validator("name", mode="before")
    @classmethod
    def _one_spelling(cls, name: object) -> object:
        """Normalise the name, which is part of the study's id on every machine and is typed to find it again."""
        return " ".join(unicodedata.normalize("NFC", name).split()) if isinstance(name, str) else name


# Each axis of a study, and the setting of a run that it varies.
STUDY_AXES = {
    "devices": "device",
    "presets": "preset",
    "precisions": "precision",
    "threads": "threads",
    "batch_sizes": "batch_size",
    "widths": "width",
    "nprocs": "nproc",
    "options": "options",
}
