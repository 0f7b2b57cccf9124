"""The stored record of a run's Slurm job, and the run's ending for each way in which Slurm stops a job."""

import re
from contextlib import suppress
from pathlib import Path

from mlhw import paths
from mlhw.events import Ended
from mlhw.machine.processes import tail
from mlhw.results import SavedStudy
from mlhw.spec import Record

# How slurmstepd says in a job's output why it stopped the job. That outlasts squeue's memory and needs no accounting.
_STOPPED = re.compile(r"\*\*\* JOB \S+ ON \S+ CANCELLED AT (.*)\*\*\*")
_DUE_TO = {"TIME LIMIT": "TIMEOUT", "PREEMPTION": "PREEMPTED", "NODE FAILURE": "NODE_FAIL", "JOB REQUEUE": "REQUEUED"}
_INTERRUPTIONS = {
    "TIMEOUT": "It reached its Slurm time limit. Submit it again with a longer --time.",
    "DEADLINE": "It could not end before its Slurm deadline.",
    "PREEMPTED": "Slurm pre-empted it for another job. Submit it again, or choose a partition without pre-emption.",
    "NODE_FAIL": "Slurm lost its node.",
    "BOOT_FAIL": "Its node failed to boot.",
    "REQUEUED": "Slurm stopped and requeued it. A timed run cannot resume, so submit it again.",
}
REQUEUED = Ended(status="interrupted", error=_INTERRUPTIONS["REQUEUED"])


class Job(Record):
    id: str  # ARRAY_TASK
    cluster: str  # two clusters may share a home, and each knows only its own jobs
    user: int
    output: str
    reason: str = ""  # why it waits, in Slurm's word
    gone_at: float | None = None  # when it was first missed, if Slurm could not say when it ended


class Ticket(Record):
    """A note that a job submitted by hand leaves in the inbox, so that the store learns of its run."""

    job: Job
    study: SavedStudy


def folder() -> Path:
    return paths.home() / "slurm"


def inbox() -> Path:
    return folder() / "inbox"


def last_output(file: str | Path) -> str:
    with suppress(OSError):
        if Path(file).is_file():
            with Path(file).open("rb") as output:
                return tail(output, 4000)
    return ""


def ending_in(output: str) -> Ended | None:
    """The ending that Slurm announced in a job's output as it stopped the job, if it did."""
    if stopped := _STOPPED.search(output):
        return ending_for(next((state for cause, state in _DUE_TO.items() if cause in stopped[1]), "CANCELLED"))
    return ending_for("OUT_OF_MEMORY") if re.search("Detected [0-9]+ oom.kill", output) else None


def ending_for(state: str) -> Ended | None:
    """The ending of a run whose job Slurm stopped. None where the job ended by itself, or nobody knows how."""
    if state == "CANCELLED":
        return Ended(status="cancelled")
    if state == "OUT_OF_MEMORY":
        return Ended(status="failed", error="It used more RAM than Slurm allotted. Submit it with a larger --memory.")
    return Ended(status="interrupted", error=_INTERRUPTIONS[state]) if state in _INTERRUPTIONS else None
