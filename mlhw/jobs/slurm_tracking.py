"""Keep the store up to date with the runs that were submitted to Slurm, and cancel them.

No daemon does this. Whoever reads the store next calls `catch_up`, which reads the jobs' logs and asks squeue.
"""

import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from mlhw import paths
from mlhw.errors import InputError
from mlhw.events import Ended, EventReader, Label, advance, now, run_from
from mlhw.jobs import logs
from mlhw.jobs.slurm import client, records
from mlhw.jobs.slurm.client import SlurmError, State
from mlhw.jobs.slurm.records import Job
from mlhw.jobs.supervisor import CANCELLED
from mlhw.machine.filesystems import on_network
from mlhw.results import Run
from mlhw.safe_text import last_line
from mlhw.store import database, queue, runs

LOGS_EVERY_S = 0.3
SQUEUE_EVERY_S = 10  # for all commands and pages of one home together: the controller serves the whole cluster
SQUEUE_RETRY_S = 60
# NFS caches a file's size for up to a minute, so a log can seem unfinished for that long after its job has ended.
NETWORK_LAG_S = 60
SUBMISSION_S = 600  # a run that still has no job after this long lost its submitter
_NEXT_UP = 4  # of the queued runs, how many are watched for a start between two looks at all of them


@dataclass
class _Followed:
    reader: EventReader
    run: Run  # without its endings
    endings: list[Ended]


_followed: dict[Path, _Followed] = {}
_due: dict[tuple[Path, str], float] = {}
_busy = threading.Lock()


def catch_up() -> None:
    """Bring the store up to date with Slurm's jobs. It costs one `stat` in a home that has never used Slurm."""
    if not (os.path.isdir(records.folder()) and _busy.acquire(blocking=False)):  # noqa: PTH112 (pathlib's may raise)
        return
    try:
        if not _is_due("logs", LOGS_EVERY_S):
            return
        with database.storage_errors():
            _adopt()
            entries = _entries()
            waiting = [entry.id for entry in entries if entry.status == "queued"]
            far_off = set() if _is_due("all logs", SQUEUE_EVERY_S) else set(waiting[_NEXT_UP:])
            for entry in entries:
                if entry.id not in far_off:
                    _follow(entry)
            if entries and client.installed() and _may_ask():
                try:
                    _reconcile()
                except SlurmError:  # silence says nothing about the jobs, so every status stays
                    _put_off(SQUEUE_RETRY_S)
    finally:
        _busy.release()


def cancel(run_id: str) -> None:
    """Cancel the run's Slurm job, if it has one. From outside the cluster, the next command there does it."""
    if not (client.installed() and writes_log(run_id)):
        return
    with _busy, database.storage_errors():
        try:
            if _reconcile():
                _reconcile()  # a job that was still waiting is over at once
        except SlurmError as error:
            raise SlurmError(f"{error} The cancel is noted, and a later mlhw command will pass it on.") from None


def writes_log(run_id: str) -> bool:
    """Whether a node may be writing this run's log. On NFS, appends from two machines overwrite each other."""
    return any(entry.id == run_id for entry in _entries())


def why_waiting(entry: queue.Entry) -> str:
    job = _job(entry)
    if job is None:
        return "Being submitted to Slurm."
    if job.reason == "JobArrayTaskLimit":
        return f"Waiting for the study's earlier runs, as Slurm job {job.id}."
    reason = f" (reason: {job.reason})" if job.reason else ""
    return f"Waiting in Slurm's queue as job {job.id}{reason}."


def _entries() -> list[queue.Entry]:
    return [entry for entry in queue.active() if entry.runner == "slurm"]


def _job(entry: queue.Entry) -> Job | None:
    return Job.model_validate(entry.context["slurm"]) if "slurm" in entry.context else None


def keep_job(run_id: str, job: Job) -> None:
    queue.set_context(run_id, {"slurm": job.model_dump()})


def _is_due(what: str, every_s: float) -> bool:
    key = (paths.home(), what)
    if time.monotonic() < _due.get(key, 0):
        return False
    _due[key] = time.monotonic() + every_s
    return True


def _may_ask() -> bool:
    """Whether squeue is due. The next turn is kept as a file's time, so that many short commands count as one."""
    with suppress(FileNotFoundError):
        if 0 < (records.folder() / "next-squeue").stat().st_mtime - time.time() <= SQUEUE_RETRY_S:
            return False
    _put_off(SQUEUE_EVERY_S)
    return True


def _put_off(seconds: float) -> None:
    stamp = records.folder() / "next-squeue"
    stamp.touch()
    next_turn = time.time() + seconds
    os.utime(stamp, (next_turn, next_turn))


def _adopt() -> None:
    """Add to the store the runs of a batch script that was submitted by hand."""
    arrivals = []
    for file in records.inbox().glob("[!.]*.json"):
        with suppress(FileNotFoundError, ValidationError):  # another command was faster
            if run := logs.read(file.stem):
                arrivals.append((run, records.Ticket.model_validate_json(file.read_bytes()), file))
    for run, ticket, file in sorted(arrivals, key=lambda arrival: arrival[0].created_at):
        with suppress(InputError):  # the queue is full, so it waits for a later turn
            if not runs.known([run.id]):  # a rebuild has read its log already
                context = {"slurm": ticket.job.model_dump()}
                queue.enqueue([run], runner="slurm", key=f"slurm/{run.id}", context=context, study=ticket.study)
                logs.mirror_study(ticket.study.id)
            file.unlink(missing_ok=True)


def _follow(entry: queue.Entry, *, over: bool = False) -> Run | None:
    """Store what is new in the run's log, and return the run; None if the log is on another machine or unreadable.

    The engine's ending is followed by the verdict on disturbance, and then by the task's closing copy of the ending.
    The run counts as ended only from that copy on, or once its job is `over`, since nobody reads its log afterwards.
    """
    log = paths.log_path(entry.id)
    # Taken out until the store has it too, so that a failed save is made up for by reading the log again.
    known = _followed.pop(log, None)
    reader, endings = (known.reader, known.endings) if known else (EventReader(log), [])
    try:
        new = reader.read_new()
        endings += [event for event in new if isinstance(event, Ended)]
        events = [event for event in new if not isinstance(event, Ended)]
        if over or len(endings) > 1:
            events += endings
        run = known.run if known else run_from(events)
        if known and events:
            run = advance(run, events)
    except (FileNotFoundError, InputError):
        return None
    if run.status != "queued" and (events or run.status != entry.status):
        _save(run)
    if run.active:
        _followed[log] = _Followed(reader, run, endings)
    return run


def _save(run: Run) -> None:
    logs.save_ending(run)
    stored = None if run.active else runs.get([run.id]).get(run.id)
    if stored and (stored.name, stored.note) != (run.name, run.note):  # it was labelled while `writes_log` held
        logs.append(run.id, Label(name=stored.name, note=stored.note))


def _reconcile() -> bool:
    """Ask Slurm about our jobs, end the runs of those that are over, and pass on cancels. True if it sent any."""
    jobs = [(entry, _job(entry)) for entry in _entries()]
    ours = [(entry, job) for entry, job in jobs if job and job.cluster == client.cluster_name()]
    states: dict[str, State] = {}
    for user in {job.user for _, job in ours}:
        states |= client.states(user)
    if forgotten := [job.id for _, job in ours if job.id not in states]:
        states = client.accounted(forgotten) | states
    doomed = []
    for entry, job in ours:
        state = states.get(job.id)
        if state is None or state.over:
            _settle(entry, job, state)
        elif entry.cancel_requested:
            doomed.append(job.id)
        elif state.why_pending != job.reason:
            keep_job(entry.id, job.but(reason=state.why_pending))
    unsubmitted = [entry for entry, job in jobs if job is None]
    for entry in unsubmitted:
        run = _follow(entry)
        if run and run.status == "queued" and (now() - run.created_at).total_seconds() > SUBMISSION_S:
            _end(run, Ended(status="interrupted", error="The command that was submitting it to Slurm was ended."))
    if doomed:
        client.cancel(doomed)
    return bool(doomed)


def _settle(entry: queue.Entry, job: Job, state: State | None) -> None:
    """Give an ending to a run whose job is over. The log is read after squeue, and its own ending comes first."""
    if (run := _follow(entry)) and not run.active:
        return
    if (state is None or state.ran) and on_network(paths.home()):
        ended_at = state.ended_at if state and state.ended_at else job.gone_at
        if ended_at is None:
            keep_job(entry.id, job.but(gone_at=time.time()))
        if ended_at is None or abs(time.time() - ended_at) < NETWORK_LAG_S:
            return
    run = _follow(entry, over=True)
    if run is None and Path(job.output).parent.parent == records.folder():  # ours, but its log was removed
        run = runs.get([entry.id]).get(entry.id)
    if run is None or not run.active:
        return
    output = records.last_output(job.output)
    reported = records.ending_for(state.name) if state else None
    ending = reported or records.ending_in(output) or _died(run, job, output)
    _end(run, CANCELLED if entry.cancel_requested else ending)


def _died(run: Run, job: Job, output: str) -> Ended:
    """The ending of a run whose job is over for no reason that Slurm gives."""
    if run.started_at or run.notices:
        return Ended(status="interrupted", error=f"Slurm job {job.id} was killed, or its node went down.")
    if output:
        said = last_line(output)
        return Ended(status="failed", error=f"Slurm job {job.id} could not start the run. It last said: {said}")
    return Ended(
        status="interrupted",
        error=f"Slurm job {job.id} ended before the run began, and wrote nothing. If nobody cancelled it, check that "
        f"the nodes can write to {paths.home()}, and set MLHW_HOME to a folder that they share.",
    )


def _end(run: Run, ending: Ended) -> None:
    logs.append(run.id, ending, ending)  # and its closing copy
    _save(advance(run, [ending]))
    _followed.pop(paths.log_path(run.id), None)
