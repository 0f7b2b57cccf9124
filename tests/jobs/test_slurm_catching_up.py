"""What a one-node cluster on a local disk cannot show: a lagging log, a silent controller, accounts, a second cluster.

Slurm's commands are small scripts here, which print what the test sets.
"""

import os
import time

import pytest

from mlhw import paths
from mlhw.events import Ended, Started
from mlhw.jobs import logs, slurm_tracking
from mlhw.jobs.slurm import records
from mlhw.jobs.slurm.client import SlurmError, State
from mlhw.lab.runs import history, queueing
from mlhw.results import Epoch, Notice
from mlhw.spec import RunSpec

EPOCHS = [Epoch(epoch=number, train_s=1) for number in (1, 2, 3)]
SUCCEEDED = Ended(status="succeeded")  # the engine writes it, and the task again as it closes the log


class Commands:
    def __init__(self, folder):
        self.folder = folder

    def answer(self, command, text="", status=0):
        script = (
            f"#!/bin/sh\necho {command} \"$@\" >> {self.folder}/calls\necho '{text}' >&{1 + status}\nexit {status}\n"
        )
        paths.write_atomically(self.folder / command, script)
        (self.folder / command).chmod(0o755)

    def calls(self, command):
        file = self.folder / "calls"
        return [line for line in (file.read_text() if file.exists() else "").splitlines() if line.startswith(command)]


@pytest.fixture
def commands(tmp_path, monkeypatch):
    made = Commands(tmp_path / "bin")
    for command in ("sbatch", "squeue", "scancel", "sacct"):
        made.answer(command)
    made.answer("scontrol", "ClusterName = alpha")
    monkeypatch.setenv("PATH", f"{made.folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path))
    for interval in ("LOGS_EVERY_S", "SQUEUE_EVERY_S", "SQUEUE_RETRY_S"):
        monkeypatch.setattr(slurm_tracking, interval, 0)
    return made


@pytest.fixture
def running(commands):
    """A run in its third epoch, as job 7_0."""
    (run,) = queueing.enqueue([RunSpec(epochs=3)], runner="slurm")
    output = records.folder() / run.id / "0.out"
    paths.write_atomically(output, "")
    slurm_tracking.keep_job(run.id, records.Job(id="7_0", cluster="alpha", user=os.getuid(), output=str(output)))
    logs.append(run.id, Started(), *EPOCHS[:2])
    commands.answer("squeue", "7_0|RUNNING|N/A|node1|None")
    return run.id


def state(run_id):
    run = history.get_run(run_id)
    return run.status, len(run.epochs)


def test_a_warning_that_follows_the_engines_ending_is_not_lost(running):
    logs.append(running, EPOCHS[2], SUCCEEDED)
    assert state(running) == ("running", 3)
    logs.append(running, Notice(code="disturbed", text="Other programs ran."), SUCCEEDED)
    run = history.get_run(running)
    assert (run.status, [notice.code for notice in run.notices]) == ("succeeded", ["disturbed"])


def test_a_job_killed_after_its_run_succeeded_leaves_it_succeeded(commands, running):
    logs.append(running, EPOCHS[2], SUCCEEDED)
    commands.answer("squeue", "7_0|TIMEOUT|1|node1|TimeLimit")
    assert state(running) == ("succeeded", 3)


def test_a_new_name_reaches_the_log_only_when_the_node_has_done_with_it(running):
    assert history.annotate(running, name="Mine").name == "Mine"
    assert logs.read(running).name == ""
    logs.append(running, SUCCEEDED, SUCCEEDED)
    assert (history.get_run(running).name, logs.read(running).name) == ("Mine", "Mine")


def test_on_nfs_a_log_may_lag_behind_squeue(commands, running, monkeypatch):
    monkeypatch.setattr(slurm_tracking, "on_network", lambda _: True)
    commands.answer("squeue", f"7_0|COMPLETED|{int(time.time())}|node1|None")
    assert state(running) == ("running", 2)
    logs.append(running, EPOCHS[2], SUCCEEDED, SUCCEEDED)
    assert state(running) == ("succeeded", 3)


def test_on_nfs_a_job_that_ended_long_ago_is_settled_at_once(commands, running, monkeypatch):
    monkeypatch.setattr(slurm_tracking, "on_network", lambda _: True)
    commands.answer("squeue")
    commands.answer("sacct", f"7_0|TIMEOUT|{int(time.time()) - 3600}")
    assert state(running) == ("interrupted", 2)
    assert "time limit" in logs.read(running).error


def test_on_nfs_a_forgotten_job_is_settled_after_the_lag(commands, running, monkeypatch):
    monkeypatch.setattr(slurm_tracking, "on_network", lambda _: True)
    commands.answer("squeue")
    assert [state(running), state(running)] == [("running", 2)] * 2
    monkeypatch.setattr(slurm_tracking, "NETWORK_LAG_S", 0)
    assert state(running) == ("interrupted", 2)


@pytest.mark.parametrize(
    ("said", "status", "error"),
    [
        ("*** JOB 8 ON n1 CANCELLED AT 2026-01-05T10:00:00 DUE TO TIME LIMIT ***", "interrupted", "time limit"),
        ("Detected 1 oom_kill event in StepId=8.batch.", "failed", "--memory"),
        ("", "interrupted", "killed, or its node went down"),
    ],
)
def test_without_accounts_the_jobs_output_tells_its_fate(commands, running, said, status, error):
    (records.folder() / running / "0.out").write_text(said and f"slurmstepd: error: {said}\n")
    commands.answer("squeue")
    commands.answer("sacct", "Slurm accounting storage is disabled", status=1)
    assert state(running) == (status, 2)
    assert error in history.get_run(running).error


def test_a_silent_controller_ends_no_run_and_a_cancel_is_passed_on_later(commands, running):
    commands.answer("squeue", "slurm_load_jobs error: Unable to contact slurm controller", status=1)
    assert state(running) == ("running", 2)
    with pytest.raises(SlurmError, match=r"Unable to contact.*cancel is noted"):
        queueing.cancel(running)
    commands.answer("squeue", "7_0|RUNNING|N/A|node1|None")
    history.refresh()
    assert commands.calls("scancel") == ["scancel --quiet 7_0"]


def test_another_cluster_with_the_same_home_follows_the_log_but_judges_nothing(commands, running):
    commands.answer("scontrol", "ClusterName = beta")
    commands.answer("squeue", "7_0|FAILED|1|other|None")
    assert state(running) == ("running", 2)


def test_squeue_is_asked_rarely_and_never_without_a_job(commands, running, monkeypatch):
    for interval in ("SQUEUE_EVERY_S", "SQUEUE_RETRY_S"):
        monkeypatch.setattr(slurm_tracking, interval, 3600)
    for _ in range(20):
        slurm_tracking._due.clear()  # as in a new command
        history.refresh()
    logs.append(running, EPOCHS[2], SUCCEEDED, SUCCEEDED)
    assert state(running) == ("succeeded", 3)
    (records.folder() / "next-squeue").unlink()
    history.refresh()
    assert len(commands.calls("squeue")) == 1


def test_a_run_whose_submitter_was_killed_does_not_wait_for_ever(commands, monkeypatch):
    records.folder().mkdir(parents=True)
    (run,) = queueing.enqueue([RunSpec()], runner="slurm")
    assert state(run.id) == ("queued", 0)
    monkeypatch.setattr(slurm_tracking, "SUBMISSION_S", 0)
    assert state(run.id) == ("interrupted", 0)


def test_only_a_pending_job_has_a_reason_to_wait():
    states = [State("PENDING", "Priority"), State("PENDING", "None"), State("RUNNING", "Prolog")]
    assert [state.why_pending for state in states] == ["Priority", "", ""]
