import os
import shutil
import signal
import sqlite3
import time
from contextlib import closing

import psutil
import pytest

from mlhw import paths
from mlhw.events import read_run
from mlhw.jobs import launcher
from mlhw.lab.machines import overview
from mlhw.lab.runs import history, queueing
from mlhw.machine.locks import timing_lock, try_lock
from mlhw.spec import RunSpec
from mlhw.store import queue
from tests.made_runs import queued
from tests.support import mlhw, mlhw_json, need, until, workers_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("stand_in_engine")]
SHORT, ENDLESS = RunSpec(epochs=2, lr=0.05), RunSpec(epochs=10_000, lr=0.05)


def after_two_epochs(home):
    """An endless run, its worker and its engine."""
    run_id = queueing.submit(ENDLESS).id
    until(lambda: len(history.get_run(run_id).epochs) >= 2)
    (worker,) = workers_of(home)
    (engine,) = worker.children()
    return run_id, worker, engine


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_runs_outlive_their_submitter_go_one_at_a_time_and_the_worker_then_leaves(home):
    first = mlhw_json("run", "--epochs", 4, "--lr", 0.1, "--detach")["id"]
    second = queueing.submit(SHORT).id
    first, second = queueing.wait(first), queueing.wait(second)
    assert [(run.status, len(run.epochs)) for run in (first, second)] == [("succeeded", 4), ("succeeded", 2)]
    assert (second.started_at - first.started_at).total_seconds() >= 0.4
    assert read_run(paths.log_path(first.id)) == first
    until(lambda: not workers_of(home))


def test_cancel_stops_a_waiting_and_a_running_run_and_keeps_the_epochs(home):
    running, _, engine = after_two_epochs(home)
    waiting = queueing.submit(SHORT).id
    assert overview.why_waiting(waiting) == "Waiting behind 1 other run."
    assert [row.id for row in queueing.queue()] == [running, waiting]
    assert [(state.state, state.running, state.queued) for state in overview.list_machines()] == [
        ("busy", running, (waiting,))
    ]
    assert (queueing.cancel(waiting).status, history.get_run(waiting).epochs) == ("cancelled", ())
    stopped = queueing.cancel(running)
    assert (stopped.status, gone(engine)) == ("cancelled", True)
    assert len(stopped.epochs) >= 2
    assert [read_run(paths.log_path(run_id)).status for run_id in (running, waiting)] == ["cancelled"] * 2


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("victim", ["engine", "worker"])
def test_a_kill_leaves_a_true_status_every_epoch_and_a_queue_that_moves(home, victim, how):
    run_id, worker, engine = after_two_epochs(home)
    following = queueing.submit(SHORT).id
    {"engine": engine, "worker": worker}[victim].send_signal(how)
    run = queueing.wait(run_id)
    assert (run.status, gone(engine)) == ("interrupted", True)
    assert (how.name if victim == "engine" else "worker") in run.error
    assert run.epochs == read_run(paths.log_path(run_id)).epochs
    assert len(run.epochs) >= 2
    assert queueing.wait(following).status == "succeeded"


def test_a_crash_of_the_engine_is_a_failure_with_its_cause(home):
    run_id, _, engine = after_two_epochs(home)
    engine.send_signal(signal.SIGSEGV)
    run = queueing.wait(run_id)
    assert (run.status, "Segmentation fault" in run.error) == ("failed", True)


def test_a_run_that_was_claimed_but_never_began_goes_back_to_the_queue(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(launcher, "tend", lambda: None)
        run_id = queueing.submit(SHORT).id
    assert queue.claim(launcher.automatic_offer()).id == run_id
    assert queueing.wait(run_id).status == "succeeded"


def test_a_run_that_trips_its_worker_fails_once_and_the_queue_moves():
    context = {**launcher.own_context(), "settings": {"OMP_NUM_THREADS": "\0"}}
    (run_id,) = queue.enqueue([queued()], context=context)
    run = queueing.wait(run_id, timeout_s=120)
    assert (run.status, "null byte" in run.error) == ("failed", True)
    assert read_run(paths.log_path(run_id)).status == "failed"
    assert queueing.run(SHORT).status == "succeeded"


def test_a_worker_that_cannot_start_fails_the_run_with_its_last_words(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nif 'mlhw.jobs.worker' in sys.orig_argv:\n    sys.modules['sqlalchemy'] = None"
    )
    shown = mlhw_json("run", status=1, env={"PYTHONPATH": str(tmp_path)})
    assert shown["status"] == "failed"
    assert "could not start" in shown["error"] and "sqlalchemy" in shown["error"]
    assert read_run(paths.log_path(shown["id"])).error == shown["error"]
    assert queueing.run(SHORT).status == "succeeded"


def test_once_the_command_and_its_worker_have_left_the_database_file_alone_holds_the_run(home, tmp_path):
    run_id = mlhw_json("run", "--epochs", 2, "--lr", 0.01)["id"]
    until(lambda: not workers_of(home))
    mlhw_json("runs")  # of two that leave at the same moment, each may leave the folding to the other
    with closing(sqlite3.connect(shutil.copy(home / "mlhw.db", tmp_path))) as copy:
        assert copy.execute("SELECT id, count(*) FROM runs, epochs").fetchall() == [(run_id, 2)]


def test_a_writer_that_holds_the_database_for_ten_seconds_costs_no_run(home):
    run_id = queueing.submit(RunSpec(epochs=20, lr=0.1)).id
    until(lambda: history.get_run(run_id).epochs)
    with closing(sqlite3.connect(home / "mlhw.db", timeout=30)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        time.sleep(10)
    run = queueing.wait(run_id)
    assert (run.status, len(run.epochs)) == ("succeeded", 20)


def test_a_run_gets_the_cores_of_its_submitter_not_those_of_the_worker(home, monkeypatch):
    need(hasattr(os, "sched_setaffinity") and len(os.sched_getaffinity(0)) > 1, "needs two cores and affinity")
    cores = os.sched_getaffinity(0)
    queueing.warm_up()
    os.sched_setaffinity(0, {min(cores)})
    try:
        pinned = queueing.submit(SHORT)
    finally:
        os.sched_setaffinity(0, cores)
    with monkeypatch.context() as patch:
        patch.setenv("SLURM_CPUS_PER_TASK", "1")
        granted = queueing.submit(SHORT)
    seen = [queueing.wait(run.id).machine for run in (pinned, granted, queueing.submit(SHORT))]
    assert [(machine.allotted_cores, machine.allotted_by) for machine in seen[:2]] == [(1, "affinity"), (1, "Slurm")]
    assert seen[2].allotted_cores > 1


def test_the_standby_process_takes_the_next_run(home):
    queueing.warm_up()
    (standby,) = until(lambda: [child for worker in workers_of(home) for child in worker.children()])
    run_id, _, engine = after_two_epochs(home)
    assert engine.pid == standby.pid
    assert "already runs" in mlhw("worker", status=2).stderr
    queueing.cancel(run_id)


def test_a_standby_worker_leaves_when_a_run_needs_a_device_that_it_cannot_see(home, monkeypatch):
    monkeypatch.setenv("MLHW_LEASE_S", "3")
    queueing.warm_up()
    (worker,) = until(lambda: workers_of(home))
    queue.enqueue([queued(device="cuda:63")])
    until(lambda: gone(worker))
    assert launcher.standby_wanted()


def test_two_homes_on_one_machine_take_turns(home, tmp_path):
    first, _, _ = after_two_epochs(home)
    other = {"MLHW_HOME": str(tmp_path / "other")}
    second = mlhw_json("run", "--epochs", 1, "--detach", env=other)["id"]
    log = tmp_path / "other" / "runs" / f"{second}.jsonl"
    assert "another run" in until(lambda: read_run(log).progress).activity
    assert read_run(log).started_at is None
    queueing.cancel(first)
    until(lambda: read_run(log).status == "succeeded")


def test_the_wait_for_the_machine_is_no_part_of_a_cancelled_runs_wall_time():
    lock = until(lambda: try_lock(timing_lock(), inherited=False))
    try:
        run_id = queueing.submit(ENDLESS).id
        until(lambda: history.get_run(run_id).progress)
        time.sleep(3)
        released = time.monotonic()
    finally:
        os.close(lock)
    until(lambda: history.get_run(run_id).epochs)
    assert queueing.cancel(run_id).wall_s < time.monotonic() - released + 2
