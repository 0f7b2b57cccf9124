import shlex
import signal
import subprocess
import sys

import pytest
import typer

from mlhw import cli
from mlhw.lab.runs import commands, history, queueing
from mlhw.machine.devices import usable_devices
from mlhw.spec import RunSpec
from tests import in_process
from tests.made_runs import finished_events
from tests.support import mlhw, mlhw_json, until

RAISES_IN_EPOCH_2 = """
from torch import nn

class Net(nn.Linear):
    evaluated = False

    def forward(self, x):
        if self.training and self.evaluated:
            raise RuntimeError("the second epoch is too much")
        self.evaluated |= not self.training
        return super().forward(x.flatten(1))

def build():
    return Net(64, 10)
"""


@pytest.mark.slow
def test_a_real_run_prints_the_documented_keys_and_is_stored():
    run = mlhw_json("run", "--model", "mlp", "--dataset", "digits", "--epochs", 15, "--threads", 1)
    assert (run["status"], run["error"], run["threads"]) == ("succeeded", None, 1)
    assert run["best_accuracy"] >= 418 / 450
    assert [epoch["epoch"] for epoch in run["epochs"]] == list(range(1, 16))
    assert run["first_epoch_s"] == run["epochs"][0]["train_s"]
    assert sum(run["phases"].values()) == pytest.approx(run["wall_s"], rel=0.02)
    assert run["machine"]["versions"]["torch"]
    assert in_process.mlhw_json("runs") == [run] == [in_process.mlhw_json("show", run["id"][:6])]
    assert "Steady epoch" in in_process.mlhw("show", run["id"]).stdout


@pytest.mark.slow
def test_a_model_that_raises_fails_with_its_error_and_keeps_its_epoch(tmp_path):
    (tmp_path / "net.py").write_text(RAISES_IN_EPOCH_2)
    run = mlhw_json("run", "--model", "net.py:build", "--epochs", 3, status=1, cwd=tmp_path)
    assert (run["status"], len(run["epochs"])) == ("failed", 1)
    assert "the second epoch is too much" in run["error"]


@pytest.mark.slow
def test_a_diverged_run_has_strict_json_and_no_best_accuracy():
    run = mlhw_json("run", "--optimizer", "sgd", "--lr", "1e30", status=1)
    assert (run["status"], run["best_accuracy"]) == ("diverged", None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run --model mpl", "Did you mean mlp"),
        ("run --dataset digit", "digits"),
        ("run --epochs 0", "epochs cannot be 0"),
        ("run --lr nan", "lr cannot be nan"),
        ("run --preset fast", "'tuned' or 'reference'"),
        ("run --device cuda:63", "cuda:63 was asked for, but"),
        ("run --model smallcnn --dataset iris", "tabular"),
        ("run --option fused", "NAME=VALUE"),
        ("show nothing", "There is no run 'nothing'"),
        ("study quik", "Did you mean quick"),
        ("import absent.zip", "absent.zip"),
    ],
)
def test_bad_input_gets_its_cause_and_queues_nothing(arguments, cause):
    assert cause in in_process.mlhw(*arguments.split(), status=2).stderr
    assert history.list_runs() == []


@pytest.mark.slow
def test_the_command_shown_for_a_run_repeats_it(stand_in_engine):
    spec = RunSpec(model="mlp:*-8-*", epochs=1, lr=0.01, seed=3, checkpointing=True, options={"capture": False})
    again = in_process.mlhw_json(*shlex.split(commands.command_for(spec))[1:])
    assert history.get_run(again["id"]).spec == spec


@pytest.mark.slow
def test_a_study_runs_its_grid_and_a_second_go_joins_it(stand_in_engine, tmp_path):
    plan = tmp_path / "two.toml"
    plan.write_text('model = "mlp"\nepochs = 2\nbatch_sizes = [8, 16]\nrepeats = 1')
    first, second = in_process.mlhw_json("study", plan), in_process.mlhw_json("study", plan)
    assert [(run["spec"]["batch_size"], run["status"]) for run in first["runs"]] == [
        (8, "succeeded"),
        (16, "succeeded"),
    ]
    assert first["id"] == second["id"]
    assert len(in_process.mlhw_json("studies")[0]["runs"]) == 4


@pytest.mark.slow
def test_ctrl_c_cancels_the_run(stand_in_engine):
    command = [sys.executable, "-m", "mlhw", "run", "--epochs", "10000", "--lr", "0.05"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as waiting:
        until(lambda: any(row.epochs_done for row in history.list_runs()))
        waiting.send_signal(signal.SIGINT)
    assert (waiting.returncode, history.list_runs()[0].status) == (1, "cancelled")


def test_a_name_stays_text_in_the_terminal():
    queueing.record(finished_events("[red]x[/red] \x1b[2J :smile:"))
    assert "[red]x[/red] \ufffd[2J :smile:" in mlhw("runs").stdout


def test_the_list_keeps_a_run_on_one_line_in_eighty_columns():
    queueing.record(finished_events(model="smallcnn", dataset="mnist", preset="reference"))
    _, line = mlhw("runs", "--limit", 10**30, env={"COLUMNS": "80"}).stdout.splitlines()
    assert "SmallCNN on MNIST, CPU, reference  succeeded" in line
    assert line.endswith("90.0%")


def test_doctor_gives_a_reason_for_each_absent_device():
    report = mlhw_json("doctor")
    assert report["ok"]
    assert [device["id"] for device in report["devices"] if not device["reason"]] == [d.id for d in usable_devices()]
    assert {device["id"] for device in report["devices"]} >= {"cpu", "cuda:0", "mps"}


@pytest.mark.parametrize(("arguments", "also"), [(["--help"], {"sqlalchemy", "numpy"}), (["runs"], {"numpy"})])
def test_light_commands_import_nothing_heavy(arguments, also):
    history.list_runs()
    lines = mlhw(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"torch", "streamlit", "pandas", "scipy", "sklearn", "plotly", "alembic", *also}


def test_run_has_a_flag_for_each_setting_and_probe_lacks_only_nproc_and_name():
    commands = typer.main.get_command(cli.app).commands
    run, probe = ({parameter.name for parameter in commands[name].params} for name in ("run", "probe"))
    assert set(RunSpec.model_fields) - run == {"task", "options", "script"}
    assert run - probe == {"nproc", "name"}


def test_without_sbatch_a_slurm_study_points_to_the_dry_run(tmp_path):
    refusal = mlhw("study", "quick", "--slurm", status=2, env={"PATH": str(tmp_path)}).stderr
    assert "no sbatch" in refusal and "--dry-run prints the script" in refusal
