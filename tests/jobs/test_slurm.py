"""Studies on a real Slurm. The first test trains for real; the others hold a stand-in engine mid-run."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from mlhw import paths
from mlhw.errors import InputError
from mlhw.jobs import slurm_tracking
from mlhw.lab.machines import overview
from mlhw.lab.runs import history, queueing
from mlhw.lab.studies import comparisons, saved_studies
from mlhw.lab.studies.slurm import SlurmOptions, find_cluster, sbatch_script, submit_study
from mlhw.spec import RunSpec, Study
from mlhw.store import queue
from tests import own_script, stand_in_engine
from tests.stand_in_engine import HELD_EPOCHS
from tests.support import mlhw, mlhw_json, until

pytestmark = pytest.mark.services

ONE_CORE = SlurmOptions(cpus=1, time="30")


@pytest.fixture(autouse=True)
def _eager(monkeypatch):
    monkeypatch.setattr(slurm_tracking, "SQUEUE_EVERY_S", 0.5)


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    folder = tmp_path / "stand-in"
    monkeypatch.setenv("PYTHONPATH", stand_in_engine.install(folder)["PYTHONPATH"])
    return folder


def plan(epochs=HELD_EPOCHS, repeats=1, name="On Slurm"):
    return Study(name=name, experiments=[RunSpec(epochs=epochs)], repeats=repeats)


def job_of(run_id):
    return next(entry.context["slurm"]["id"] for entry in queue.active() if entry.id == run_id)


def mid_run(run_id):
    until(lambda: len(history.get_run(run_id).epochs) >= 2, every_s=0.2)
    return job_of(run_id)


def task_of(run_id):
    """The job's own process: ours, since it was given this run's id."""
    ending = ["mlhw.jobs.slurm.task", run_id]
    (task,) = (one for one in psutil.process_iter(["cmdline"]) if (one.info["cmdline"] or [])[-2:] == ending)
    return task


def ended(run_id):
    return queueing.wait(run_id, timeout_s=180)


def test_a_script_is_measured_in_a_job_with_its_submitters_environment(slurm, tmp_path, home):
    script = own_script.write(tmp_path / "mine")
    arguments = [
        "train.py",
        "--slurm",
        "--cpus",
        1,
        "--repeats",
        1,
        "--steps",
        5,
        "--json",
        "--",
        "--rows=data/rows.txt",
    ]
    done = mlhw("study", *arguments, cwd=script.parent, env={"GREETING": "from the login node"})
    (run,) = json.loads(done.stdout)["runs"]
    assert (run["status"], run["steps"], run["threads"]) == ("succeeded", 5, 1)
    assert "from the login node" in paths.output_path(run["id"]).read_text()
    assert not (home / "environments").exists() and not (script.parent / "best.txt").exists()


def test_a_study_reaches_a_verdict_though_one_job_is_cancelled_and_one_killed(slurm, tmp_path, home, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")  # the login node's habit, which the jobs must not take up
    file = tmp_path / "study.toml"
    file.write_text(
        'model = "mlp"\ndataset = "digits"\npresets = ["reference", "tuned"]\nrepeats = 1\n'
        "[[experiments]]\nepochs = 3\n[[experiments]]\nepochs = 10000\nbatch_size = 8\n"
    )
    # The submitting command exits at once, as a login shell may.
    submitted = mlhw_json("study", file, "--slurm", "--detach", "--cpus=1", "--memory=2G", "--time=20", "--account=hpc")
    reference, tuned, to_kill, to_cancel = (run["id"] for run in submitted["runs"])
    described = slurm.run("scontrol", "show", "job", job_of(to_cancel))
    for asked in ("Account=hpc", "TimeLimit=00:20:00", "CPUs/Task=1", "MinMemoryNode=2G", "Requeue=0"):
        assert asked in described

    mid_run(to_kill)
    task_of(to_kill).kill()
    job = mid_run(to_cancel)
    cancelled, killed = queueing.cancel(to_cancel), ended(to_kill)

    assert (ended(cancelled.id).status, killed.status) == ("cancelled", "interrupted")
    assert len(cancelled.epochs) >= 2 and len(killed.epochs) >= 2
    until(lambda: job not in slurm.jobs(), every_s=0.2)
    finished = history.get_runs([reference, tuned])
    assert [(run.status, len(run.epochs), run.setup.threads) for run in finished] == [("succeeded", 3, 1)] * 2
    assert {(run.machine.name, run.machine.allotted_by) for run in finished} == {
        (f"{os.environ['MLHW_MACHINE']}-main", "Slurm")
    }
    assert finished[0].started_at < finished[1].started_at < killed.started_at < cancelled.started_at
    verdict = comparisons.compare(reference, tuned)
    assert verdict.speedup_steady == pytest.approx(finished[0].steady_epoch_s / finished[1].steady_epoch_s)
    found = comparisons.analyse(saved_studies.study_runs(submitted["id"]), saved_studies.get_study(submitted["id"]))
    said = json.dumps(comparisons.verdicts(found), default=str)
    assert "cancelled" in said and "interrupted" in said


def test_jobs_write_only_their_logs_and_the_next_command_catches_up(slurm, stand_in, home, monkeypatch):
    for secret in ("MLHW_PASSWORD", "PGPASSWORD"):
        monkeypatch.setenv(secret, "not-for-the-nodes")
    (run_id,) = submit_study(plan(), ONE_CORE).runs
    until(lambda: stand_in_engine.starts(stand_in))
    task = task_of(run_id)
    assert "not-for-the-nodes" not in task.environ().values()
    assert not [file.path for file in task.open_files() if "mlhw.db" in file.path]
    before = {file: file.stat().st_mtime_ns for file in home.rglob("*") if file.is_file()}

    (stand_in / f"{run_id}.go").touch()
    until(lambda: not slurm.jobs(), every_s=0.2)

    changed = {file for file in home.rglob("*") if file.is_file() and file.stat().st_mtime_ns != before.get(file)}
    assert changed == {paths.log_path(run_id), home / "slurm" / run_id / "0.out"}
    shown = mlhw_json("show", run_id)
    assert (shown["status"], len(shown["epochs"])) == ("succeeded", HELD_EPOCHS)


def test_a_preempted_job_keeps_its_epochs_and_is_not_run_again(slurm, stand_in):
    (run_id,) = submit_study(plan(), ONE_CORE).runs
    job = mid_run(run_id)
    slurm.run("sbatch", "--partition=urgent", "--cpus-per-task=2", "--output=/dev/null", "--wrap=true")

    run = ended(run_id)
    assert (run.status, len(run.epochs)) == ("interrupted", 2)
    assert "pre-empted" in run.error
    until(lambda: job not in slurm.jobs(), every_s=0.2)
    assert len(stand_in_engine.starts(stand_in)) == 1


def test_a_job_that_an_administrator_requeues_does_not_write_to_its_log_again(slurm, stand_in):
    (run_id,) = submit_study(plan(), ONE_CORE).runs
    until(lambda: b'"epoch":' in paths.log_path(run_id).read_bytes())
    environment = task_of(run_id).environ()
    task_of(run_id).kill()  # so that the first attempt leaves no ending, as on a node that lost its power
    until(lambda: not slurm.jobs(), every_s=0.2)

    again = subprocess.run([sys.executable, "-m", "mlhw.jobs.slurm.task", run_id], env=environment, capture_output=True)

    assert again.returncode == 1
    assert "requeued" in ended(run_id).error
    assert len(stand_in_engine.starts(stand_in)) == 1


def test_a_time_out_is_named(slurm, stand_in):
    (run_id,) = submit_study(plan(), ONE_CORE).runs
    job = mid_run(run_id)
    slurm.run("scontrol", "update", f"JobId={job}", "EndTime=now+1")  # Slurm looks at limits every 30 s

    run = ended(run_id)
    assert (run.status, len(run.epochs)) == ("interrupted", 2)
    assert "time limit" in run.error


def test_a_lost_node_is_named(slurm, stand_in):
    (run_id,) = submit_study(plan(), ONE_CORE).runs
    mid_run(run_id)
    task = task_of(run_id)
    task.suspend()  # a lost node writes no farewell
    slurm.run("scontrol", "update", f"NodeName={slurm.node}", "State=DOWN", "Reason=test")
    try:
        run = ended(run_id)
    finally:
        slurm.run("scontrol", "update", f"NodeName={slurm.node}", "State=RESUME", check=False)  # or it is back already
    assert (run.status, run.error, len(run.epochs)) == ("interrupted", "Slurm lost its node.", 2)


def test_a_waiting_job_says_why_and_is_cancelled_alone(slurm, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "main")  # would hide the jobs, which would then seem to be over
    monkeypatch.setenv("SBATCH_PARTITION", "main")  # would outrank the script
    first, second, third = submit_study(plan(repeats=3), ONE_CORE.but(partition="held")).runs
    jobs = [job_of(run_id) for run_id in (first, second, third)]
    until(lambda: history.get_run(first) and "PartitionDown" in overview.why_waiting(first), every_s=0.2)

    assert queueing.cancel(second).status == "cancelled"
    assert set(slurm.jobs()) == {jobs[0], jobs[2]}
    assert [run.status for run in history.get_runs([first, third])] == ["queued", "queued"]

    slurm.run("scancel", jobs[0].partition("_")[0])  # by the user, behind mlhw's back
    assert [ended(run_id).status for run_id in (first, third)] == ["cancelled", "cancelled"]


def test_a_rejection_gives_slurms_reason_and_leaves_nothing(slurm, home):
    refused = mlhw("study", "quick", "--slurm", "--time=5", "--partition=nowhere", status=2)
    assert refused.stderr.count("Invalid partition name specified") == 1
    with pytest.raises(InputError, match="Invalid generic resource"):
        submit_study("quick", SlurmOptions(gpus=1, time="5"))

    assert history.list_runs() == [] and slurm.jobs() == {}
    assert "quick" not in [study.name for study in saved_studies.list_studies()]
    assert not [
        file for file in home.rglob("*") if file.suffix in (".jsonl", ".json", ".sh") and "cache" not in file.parts
    ]


def test_a_double_click_submits_once_and_defaults_fit_the_node(slurm):
    options = SlurmOptions(partition="held", time="5")
    assert submit_study(plan(), options, key="click").runs == submit_study(plan(), options, key="click").runs
    (job,) = slurm.jobs()
    assert "CPUs/Task=2" in slurm.run("scontrol", "show", "job", job)
    assert find_cluster().partitions[0] == "main"


def test_the_dry_runs_script_runs_by_hand_and_its_runs_arrive(slurm, stand_in, tmp_path, monkeypatch):
    awkward = tmp_path / "my home 100%"
    monkeypatch.setenv("MLHW_HOME", str(awkward))
    study = plan(epochs=2, repeats=2, name="it's $(touch pwned)")
    script = tmp_path / "study.sbatch"
    script.write_text(sbatch_script(study, ONE_CORE))
    assert history.list_runs() == [] and slurm.jobs() == {}

    slurm.run("sbatch", f"--chdir={tmp_path}", str(script))
    (submitted,) = submit_study(study.but(name="Sent by mlhw", repeats=1), ONE_CORE).runs
    until(lambda: not slurm.jobs(), every_s=0.2)

    assert ended(submitted).status == "succeeded"
    assert (awkward / "slurm" / submitted / "0.out").exists()
    until(lambda: len(history.list_runs(statuses=["succeeded"])) == 3)
    assert [run.spec.seed for run in saved_studies.study_runs(study.name)] == [0, 1]
    assert not (tmp_path / "pwned").exists()


def test_the_studies_page_submits(slurm, monkeypatch):
    from streamlit.testing.v1 import AppTest

    monkeypatch.syspath_prepend(paths.bundled("app"))
    monkeypatch.setattr("ui.auth.access.beyond_loopback", lambda: False)
    monkeypatch.setattr("mlhw.lab.estimates.is_ready", lambda spec: False)
    app = AppTest.from_file(str(paths.bundled("app") / "main.py"), default_timeout=120)
    app.session_state["built_in"], app.session_state["elsewhere"] = "quick", "Slurm"
    app.switch_page("app_pages/studies.py").run()

    def labelled(widgets, label):
        return next(widget for widget in widgets if widget.label == label)

    labelled(app.selectbox, "Partition").set_value("held")
    labelled(app.text_input, "Time limit").set_value("7")
    labelled(app.button, "Submit to Slurm").click()
    app.session_state["elsewhere"] = "Slurm"
    app.run()

    assert not app.exception and not app.error
    queued = saved_studies.get_study("quick").runs
    assert set(slurm.jobs()) == set(map(job_of, queued)) and len(queued) == 6
    assert "TimeLimit=00:07:00" in slurm.run("scontrol", "show", "job", job_of(queued[0]))


def test_jobs_that_share_a_node_are_flagged(slurm, stand_in):
    both = [submit_study(plan(name=name), ONE_CORE).runs[0] for name in ("One", "Two")]
    until(lambda: all("disturbed" in [notice.code for notice in run.notices] for run in history.get_runs(both)))


def test_a_job_that_cannot_start_python_fails_with_the_shells_words(slurm, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "/only/on/the/login/node/python")
        (run_id,) = submit_study(plan(), ONE_CORE).runs
    run = ended(run_id)
    assert run.status == "failed"
    assert "/only/on/the/login/node/python: No such file" in run.error
