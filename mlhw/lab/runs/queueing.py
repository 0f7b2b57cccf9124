"""Queue runs, wait for them, and stop them."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from mlhw.datasets import OnProgress
from mlhw.errors import InputError, StoreError
from mlhw.events import Header, Label, new_id, now, run_from
from mlhw.jobs import environments, launcher, logs, slurm_tracking
from mlhw.jobs.engine_process import own_context
from mlhw.jobs.supervisor import CANCELLED, look_every_s
from mlhw.lab.runs import history
from mlhw.lab.runs.benchmark_checks import is_elsewhere
from mlhw.lab.runs.checks import check, fetch_data
from mlhw.machine.filesystems import on_network
from mlhw.machine.snapshot import machine_name
from mlhw.results import ACTIVE, Run, RunRow, SavedStudy
from mlhw.spec import MAX_NAME_CHARS, Record, RunSpec
from mlhw.store import database, location, runs, workers
from mlhw.store import queue as stored_queue
from mlhw.workloads import runs_users_code

LASTING_TROUBLE_S = 10


def run(spec: RunSpec, *, name: str = "") -> Run:
    """Train, and return the finished run. A job that fails is a run with that status, not an exception."""
    return wait(submit(spec, name=name).id)


def submit(spec: RunSpec, *, name: str = "", key: str | None = None, progress: OnProgress | None = None) -> Run:
    """Queue a run and return at once. A `key` that was used before returns that run, and queues nothing."""
    return enqueue(admit([spec], progress=progress), names=[name], key=key)[0]


def submit_many(
    specs: Sequence[RunSpec],
    *,
    key: str | None = None,
    study_name: str | None = None,
    names: Sequence[str] = (),
    progress: OnProgress | None = None,
) -> list[Run]:
    """Queue all of the runs or none, with one of `names` each. A `study_name` saves them together, as `study_id`."""
    if names and len(names) != len(specs):
        raise InputError(f"There are {len(specs)} runs but {len(names)} names. Give one name for each, or none.")
    study = None
    if study_name:
        study = SavedStudy.parse({"id": new_id(), "name": study_name[:MAX_NAME_CHARS], "created_at": now()})
    return enqueue(admit(specs, progress=progress), names=names, key=key, study=study)


def admit(specs: Sequence[RunSpec], *, here: bool | None = None, progress: OnProgress | None = None) -> list[RunSpec]:
    """Check every spec, then fetch the data. The workers of a shared store fetch their own."""
    if not specs:
        raise InputError("There is nothing to run. Choose at least one device.")
    # Repeats differ only by seed, which no check depends on.
    checked: dict[str, RunSpec] = {}
    admitted = []
    for spec in specs:
        job = spec.but(seed=0).model_dump_json()
        if job not in checked:
            checked[job] = check(spec, here=here)
        admitted.append(checked[job].but(seed=spec.seed))
    if here is not None or not location.is_shared():
        fetch_data(admitted, progress)
    return admitted


def enqueue(
    specs: Sequence[RunSpec],
    *,
    names: Sequence[str] = (),
    key: str | None = None,
    study: SavedStudy | None = None,
    runner: stored_queue.Runner = "worker",
) -> list[Run]:
    """Queue specs that `admit` has passed. Each gets its log first, so that the logs never know less than the store."""
    headers = [Header(spec=spec, study_id=study.id if study else None) for spec in specs]
    labels = [Label.parse({"name": " ".join(name.split())}) for name in names or [""] * len(specs)]
    new = [run_from(events) for events in zip(headers, labels, strict=True)]
    if study:
        study = study.but(runs=tuple(run.id for run in new))
    context = own_context(with_folder=any(runs_users_code(spec) for spec in specs))
    # A home on a network file system is seen by many machines, and its user means the one at hand.
    file = location.sqlite_file()
    machine = machine_name() if file and runner == "worker" and on_network(file) else None
    workers.lease_s()  # a worker would die of a bad setting, unseen, and leave the runs waiting
    database.reopen_if_deleted()
    stored_queue.active()  # a store that cannot be used is refused before anything is written beside it
    database.keep_reserve()
    queued: list[str] = []
    try:
        for one in new:
            logs.write(one)
            if one.spec.script and runner == "worker" and not is_elsewhere(one.spec):
                with database.storage_errors():
                    environments.write(one.id)
        queued = stored_queue.enqueue(new, runner=runner, key=key, machine=machine, context=context, study=study)
    finally:
        with suppress(StoreError):
            logs.remove({one.id for one in new} - set(queued))
    if study:
        with suppress(StoreError):  # the runs are queued, and must not be reported as refused
            logs.mirror_study(study.id)
    with suppress(StoreError):
        launcher.tend()
    stored = runs.get(queued)
    return [stored[run_id] for run_id in queued]


def wait(run_id: str, *, timeout_s: float | None = None, on_change: Callable[[Run], None] | None = None) -> Run:
    """Block until the run ends, and return it. Raises `TimeoutError` after `timeout_s`; the run then goes on.

    Raises `StoreError` if an error keeps the worker from starting or storing the run, which stays in the queue.
    """
    current, seen, began = history.get_run(run_id), None, time.monotonic()
    untroubled_at = began
    while True:
        trouble = None
        try:
            if (version := runs.version([current.id])) != seen:
                current, seen = history.get_run(current.id), version
                if on_change:
                    on_change(current)
            else:
                history.refresh()  # as `get_run` does
            trouble = launcher.trouble_for(current.id)
        except StoreError:
            if not location.is_shared():  # a server that restarts will be back, and the run is going on meanwhile
                raise
        if not current.active:
            return current
        if trouble is None or trouble.training:
            untroubled_at = time.monotonic()
        elif time.monotonic() - untroubled_at >= LASTING_TROUBLE_S:
            raise StoreError(f"Run {current.id} is kept, and goes on once this is mended. {trouble.text}")
        waited_s = time.monotonic() - began
        if timeout_s is not None and waited_s >= timeout_s:
            raise TimeoutError(f"Run {current.id} is still {current.status} after {timeout_s:g} s.")
        is_timing_a_script = current.spec.script and current.status == "running"
        time.sleep(0.1 if waited_s < 5 and not is_timing_a_script else max(0.5, look_every_s(current)))


def cancel(run_id: str) -> Run:
    """Stop a queued or running run, and keep its finished epochs. A run that has ended stays as it is."""
    current = history.get_run(run_id)
    if not current.active:
        return current
    if stored_queue.request_cancel(current.id):
        logs.append(current.id, CANCELLED)
    slurm_tracking.cancel(current.id)
    try:
        return wait(current.id, timeout_s=20)
    except TimeoutError:  # its machine is out of reach, and will see the request when it is back
        return history.get_run(current.id)


def record(events: Iterable[Record]) -> Run:
    """Store a run that needed no worker, from its events."""
    finished = run_from(events)
    if finished.active:
        raise InputError("Only a run that has ended can be recorded.")
    logs.add_finished([finished])
    return finished


def expect_watching(run_ids: Sequence[str]) -> None:
    """Say that a page is about to show these runs. A short one that is disturbed is then measured again."""
    if os.environ.get("MLHW_MEASURE_AGAIN") != "0":
        with suppress(StoreError):  # the runs are queued, and must not be reported as refused
            stored_queue.mark_watched(run_ids)


def warm_up() -> None:
    """Get a process ready for a launch that is likely to come. Cheap to call again."""
    with suppress(StoreError):
        launcher.keep_standby()


def queue() -> list[RunRow]:
    """What is running, then what waits, in the order in which it will run."""
    oldest_first = history.list_runs(statuses=ACTIVE)[::-1]
    return sorted(oldest_first, key=lambda row: row.status != "running")
