"""Call Slurm's commands and parse their output. squeue comes first: many clusters keep no accounts for sacct."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from mlhw.errors import MlhwError
from mlhw.jobs.slurm.options import minutes_of

_ANSWER_S = 15
_STOPPED = ("CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY")
# A user's default filters would hide jobs from us, and a job that is not listed counts as over.
_FILTERS = ("SQUEUE_", "SCANCEL_", "SACCT_", "SINFO_", "SLURM_CLUSTERS")


class SlurmError(MlhwError):
    """A Slurm command failed, with Slurm's own words."""


class State(NamedTuple):
    name: str
    reason: str = ""
    ended_at: float | None = None  # seconds since 1970
    ran: bool = True

    @property
    def over(self) -> bool:
        return self.name in ("COMPLETED", "FAILED", *_STOPPED)

    @property
    def why_pending(self) -> str:
        return self.reason if self.name == "PENDING" and self.reason != "None" else ""


class Partition(NamedTuple):
    name: str
    is_default: bool
    most_cpus: int  # of its largest node
    most_minutes: int | None


def installed() -> bool:
    return all(map(shutil.which, ("sbatch", "squeue", "scancel")))


def cluster_name() -> str:
    return _cluster_name(os.environ.get("SLURM_CONF"))


def states(user: int) -> dict[str, State]:
    """The user's jobs by id, array tasks singly. Slurm forgets a job some minutes after its end."""
    columns = "--format=%i|%T|%e|%N|%r"
    listed = _run("squeue", "--noheader", "--all", "--array", "--states=all", f"--user={user}", columns)
    rows = (line.split("|", 4) for line in listed.splitlines() if line.count("|") >= 4)
    return {job: State(name, reason, _time(end), bool(nodes)) for job, name, end, nodes, reason in rows}


def accounted(jobs: Collection[str]) -> dict[str, State]:
    """The final states that sacct records for jobs that squeue has forgotten, if the cluster keeps accounts."""
    arrays = ",".join(sorted({job.partition("_")[0] for job in jobs}))
    with suppress(SlurmError):
        listed = _run("sacct", "-nPX", f"--jobs={arrays}", "--format=JobID,State,End")
        rows = (line.split("|") for line in listed.splitlines() if line.count("|") == 2)
        found = {job: State(name.partition(" ")[0], ended_at=_time(end)) for job, name, end in rows}
        return {job: state for job, state in found.items() if state.over}
    return {}


def cancel(jobs: Collection[str]) -> None:
    _run("scancel", "--quiet", *jobs)


def partitions() -> list[Partition]:
    """The cluster's partitions, the default first."""
    found: dict[str, Partition] = {}
    for line in _run("sinfo", "--noheader", "--exact", "--format=%P|%c|%l").splitlines():
        if row := re.fullmatch(r"([^|*]+)(\*?)\|([0-9]+)\+?\|(.*)", line):
            name, star, cpus, limit = row.groups()
            most_cpus = max(int(cpus), found[name].most_cpus if name in found else 0)
            found[name] = Partition(name, star == "*", most_cpus, minutes_of(limit))
    return sorted(found.values(), key=lambda partition: not partition.is_default)


def own_words(output: str) -> str:
    """Slurm's error output as sentences, without the program's name before each line."""
    lines = (re.sub(r"^(\w+: )?(error|fatal): ", "", line.strip()) for line in output.splitlines())
    return " ".join(line.rstrip(".") + "." for line in dict.fromkeys(lines) if line)[:1000]


@cache
def _cluster_name(_configuration: str | None) -> str:
    named = re.search(r"^ClusterName\s*=\s*(\S+)", _run("scontrol", "show", "config"), re.MULTILINE)
    return named[1] if named else "slurm"


def _time(seconds: str) -> float | None:
    return float(seconds) if seconds.isdecimal() else None


def _run(*command: str) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_FILTERS)}
    try:
        done = subprocess.run(
            command,
            env={**environment, "SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"Slurm's {command[0]} did not answer in {_ANSWER_S} s.") from None
    except OSError as error:
        raise SlurmError(f"Slurm's {command[0]} cannot be run: {error.strerror}.") from None
    if done.returncode:
        raise SlurmError(f"Slurm's {command[0]} failed: {own_words(done.stderr)}")
    return done.stdout
