"""One task of a job array: run one job into its event log. It never opens the database, which NFS would endanger.

Its arguments are the id of a queued run or, in a script that is submitted by hand, a spec and its study as JSON.
"""

import fcntl
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from mlhw import paths
from mlhw.events import Ended, Header, append, encode, now, read_run
from mlhw.jobs.engine_process import EngineProcess
from mlhw.jobs.slurm import records
from mlhw.jobs.supervisor import supervise
from mlhw.machine.locks import timing_lock
from mlhw.machine.snapshot import snapshot
from mlhw.results import Notice, Run, SavedStudy
from mlhw.spec import RunSpec
from mlhw.workloads.scripts import launcher_of

_TERMINATED = Ended(status="interrupted", error="Its Slurm job was ended by SIGTERM.")
_SHARED_NODE = Notice(
    code="disturbed",
    text="Another of your mlhw jobs ran on this node at the same time, so its times may be too long. Use --exclusive.",
)


class _OtherTasks:
    """Tells whether another of the user's tasks is on this node. Waiting for it to end would use up the time limit."""

    def __init__(self) -> None:
        self._file: int | None = None
        with suppress(OSError):
            file = os.open(timing_lock().with_suffix(".slurm"), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            fcntl.lockf(file, fcntl.LOCK_SH)
            self._file = file

    def present(self) -> bool:
        # Every task holds the lock shared, so only one that is alone can have it to itself for a moment.
        if self._file is None:
            return False
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
        fcntl.lockf(self._file, fcntl.LOCK_SH)
        return False


class _Watch:
    """The supervisor's callback: it notes a shared node once, and ends the run when Slurm stops the job."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._others: _OtherTasks | None = _OtherTasks()
        self._terminated = False
        signal.signal(signal.SIGTERM, self._terminate)
        self.engine: EngineProcess | None = None

    def _terminate(self, *_: object) -> None:
        self._terminated = True

    def __call__(self, run: Run) -> Ended | None:
        if self._others and run.setup and self._others.present():
            self._others = None
            append(self._log, _SHARED_NODE)
        # Slurm signals every process of the job, so the engine may die before our own signal comes.
        if self._terminated or (self.engine and not self.engine.alive):
            stopped = records.ending_in(records.last_output(_own_output()))
            return stopped or (_TERMINATED if self._terminated else None)
        return None


def run_task(run_id: str) -> Run:
    log = paths.log_path(run_id)
    run = read_run(log)
    # A second attempt would join two timings in one log.
    if run.active and any(notice.code == "slurm" for notice in run.notices):
        append(log, records.REQUEUED)
        run = read_run(log)
    if not run.active:
        return run
    watch = _Watch(log)
    append(log, Notice(code="slurm", text=f"Slurm job {_job_id()}, on the node {os.environ.get('SLURMD_NODENAME')}."))
    # Repeats land on any node of the partition, and must still count as repeats on one machine.
    cluster = os.environ.get("MLHW_MACHINE") or os.environ.get("SLURM_CLUSTER_NAME", "slurm")
    partition = os.environ.get("SLURM_JOB_PARTITION")
    os.environ["MLHW_MACHINE"] = "-".join(part for part in (cluster, partition) if part)
    # Where Slurm binds no cores, a script's torch would take the whole node's. A launcher shares them out itself.
    if run.spec.script and not launcher_of(run.spec.script) and (threads := snapshot().default_threads):
        os.environ["OMP_NUM_THREADS"] = str(threads)
    watch.engine = EngineProcess()
    return supervise(watch.engine, log, watch)


def announce(spec: RunSpec, study: SavedStudy) -> str:
    """Begin the log of a run that was never queued, and leave a ticket for the next command. Returns its id."""
    header = Header(spec=spec, study_id=study.id)
    cluster = os.environ.get("SLURM_CLUSTER_NAME", "slurm")
    job = records.Job(id=_job_id(), cluster=cluster, user=os.getuid(), output=str(_own_output()))
    ticket = records.Ticket(job=job, study=study.but(runs=[header.id], created_at=now()))
    paths.write_atomically(paths.log_path(header.id), encode(header))
    paths.write_atomically(records.inbox() / f"{header.id}.json", ticket.model_dump_json())
    return header.id


def _job_id() -> str:
    return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"


def _own_output() -> Path:
    return Path("/proc/self/fd/2").resolve()


def main(run: str, study: str | None = None) -> None:
    run_id = announce(RunSpec.model_validate_json(run), SavedStudy.model_validate_json(study)) if study else run
    try:
        ended = run_task(run_id)
    except FileNotFoundError:
        sys.exit(f"This node cannot see {paths.log_path(run_id)}. Set MLHW_HOME to a folder that the nodes share.")
    # The first ending holds. This copy tells a reader that nothing more will come.
    append(paths.log_path(run_id), Ended(status=ended.status))
    print(f"Run {ended.id} ({ended.title}): {ended.status}. {ended.error or ''}")
    sys.exit(0 if ended.status == "succeeded" else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
