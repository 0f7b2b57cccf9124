"""The Slurm options of a study, and Slurm's formats for a time limit."""

import math
import re
from typing import Self

from pydantic import Field, field_validator, model_validator

from mlhw.spec import MAX_STUDY_RUNS, Record

# mlhw finds, orders and follows its jobs by these, or has a setting of its own for them.
_RESERVED = (
    *("array", "job-name", "output", "error", "open-mode", "requeue", "no-requeue", "wrap", "wait", "parsable"),
    *("quiet", "test-only", "clusters", "nodes", "ntasks", "partition", "account", "qos", "cpus-per-task", "mem"),
    *("time", "exclusive"),
)


class SlurmOptions(Record):
    """The resources to ask for each run. Each field's description is also its form help and --help text."""

    partition: str | None = Field(None, description="The partition. By default, the cluster's.")
    account: str | None = Field(None, description="The account to charge.")
    qos: str | None = Field(None, description="The quality of service.")
    cpus: int | None = Field(
        None, ge=1, le=1024, description="Cores for each run. By default 4, or as many as the plan's threads need."
    )
    gpus: int | None = Field(
        None, ge=0, le=64, description="GPUs for each run. By default those that the plan names, so none for 'all'."
    )
    memory: str | None = Field(None, description="RAM for each run, such as 16G or 8000M. By default, the cluster's.")
    time: str | None = Field(
        None, description="The limit for each run: minutes, H:MM:SS or D-HH:MM. By default, from the prediction."
    )
    exclusive: bool = Field(False, description="Share the node with no other job, for the steadiest timings.")
    parallel: int = Field(1, ge=1, le=MAX_STUDY_RUNS, description="Runs at once. More than one needs exclusive nodes.")
    extra: tuple[str, ...] = Field((), description="Further sbatch options, such as constraint=a100.")

    @field_validator("partition", "account", "qos", "memory", "time", mode="before")
    @classmethod
    def _blank_is_unset(cls, typed: object) -> object:
        return (typed.strip() or None) if isinstance(typed, str) else typed

    @field_validator("partition", "account", "qos")
    @classmethod
    def _one_word(cls, name: str | None) -> str | None:
        if name and not re.fullmatch(r"[\w.,:@+-]+", name):
            raise ValueError(f"{name[:60]!r} is not a Slurm name, which has no spaces or quotes.")
        return name

    @field_validator("memory")
    @classmethod
    def _with_unit(cls, memory: str | None) -> str | None:
        if memory is None:
            return None
        if size := re.fullmatch(r"([1-9][0-9]*) ?([MGT])(I?B)?", memory.upper()):
            return size[1] + size[2]
        raise ValueError(f"The memory {memory[:60]!r} needs a whole number and a unit, such as 16G or 8000M.")

    @field_validator("time")
    @classmethod
    def _a_duration(cls, time: str | None) -> str | None:
        if time is not None and not minutes_of(time):
            raise ValueError(f"The time limit {time[:60]!r} must be above zero, in minutes, H:MM:SS or D-HH:MM.")
        return time

    @field_validator("extra")
    @classmethod
    def _long_options(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        options = tuple(option.strip().removeprefix("--") for option in given)
        for option in options:
            if not re.fullmatch(r"[a-z][a-z-]+(=[^\n\r\0']+)?", option):
                raise ValueError(f"{option[:60]!r} is not an sbatch option. Write NAME=VALUE, as in constraint=a100.")
            name = option.partition("=")[0]
            if any(reserved.startswith(name) for reserved in _RESERVED):  # sbatch takes abbreviations
                raise ValueError(f"mlhw sets sbatch's --{name} itself. See `mlhw study --help` for its own options.")
        return options

    @model_validator(mode="after")
    def _runs_stay_apart(self) -> Self:
        if self.parallel > 1 and not self.exclusive:
            raise ValueError("Runs that share a node disturb each other, so several at once need exclusive nodes.")
        return self


def minutes_of(time: str) -> int | None:
    """The minutes in a Slurm time limit, rounded up as Slurm does. None for anything else, such as "infinite"."""
    parts = re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,7}(?::[0-9]{1,2}){0,2})", time)
    if not parts:
        return None
    numbers = [int(number) for number in parts[2].split(":")]
    # After days, or with three fields, the first is hours. Otherwise it is minutes: 1:30 is ninety seconds.
    units_s = (3600, 60, 1) if parts[1] or len(numbers) == 3 else (60, 1)
    seconds = int(parts[1] or 0) * 86_400 + sum(n * unit_s for n, unit_s in zip(numbers, units_s, strict=False))
    return math.ceil(seconds / 60)
