"""`mlhw measure`: whose arguments are whose, what it prints, and how it ends."""

import csv
import io
import json
import shlex
import signal
import subprocess
import sys

import psutil
import pytest
from typer.testing import CliRunner

from mlhw import lab, paths
from mlhw.cli import app, following
from mlhw.jobs import launcher, logs
from mlhw.lab import runs
from tests import own_script
from tests.analysis.made_up import script as made_up
from tests.made_runs import finished
from tests.promises.commands import printed, printed_json
from tests.support import mlhw, until

KEYS = ("steps", "step_s", "samples_per_step", "steps_per_epoch", "n_parameters", "shares")


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = own_script.write(tmp_path / "my project").parent
    monkeypatch.chdir(folder)
    monkeypatch.setenv("COLUMNS", "200")
    return folder


@pytest.fixture
def queued_by(project, monkeypatch):
    """The spec that these words after `mlhw measure` queue. No worker starts."""
    monkeypatch.setattr(launcher, "_start_worker", lambda *_: None)

    def spec(words):
        done = CliRunner().invoke(app, ["measure", "--detach", "--json", *words], catch_exceptions=False)
        return lab.get_run(json.loads(done.stdout)["id"]).spec

    return spec


@pytest.mark.parametrize(
    ("typed", "path", "args"),
    [
        ("train.py --json --steps 3 --help", "train.py", "--json --steps 3 --help"),
        ("train.py -- --lr 1 -- x", "train.py", "--lr 1 -- x"),
        ("train.py -- -- 'a b' ''", "train.py", "-- 'a b' ''"),
        ("-m nets.tiny -m x --whole", "nets.tiny", "-m x --whole"),
        (
            "torchrun --nproc-per-node 2 train.py --name x",
            "torch.distributed.run",
            "--nproc-per-node 2 train.py --name x",
        ),
    ],
)
def test_what_follows_the_script_is_its_own_and_the_printed_command_repeats_it(queued_by, typed, path, args):
    spec = queued_by(["--steps", "7", "--threads", "1", "--time-limit", "90", *shlex.split(typed)])
    assert spec.script.path.endswith(path) and list(spec.script.args) == shlex.split(args)
    assert (spec.script.steps, spec.script.whole, spec.threads, spec.time_limit) == (7, False, 1, 90)
    assert queued_by(shlex.split(runs.command_for(spec))[2:]) == spec


def test_a_refusal_is_json_only_if_the_flag_was_mlhws(project):
    assert mlhw("measure", "nothing.py", "--json", status=2).stdout == ""
    assert "does not exist" in json.loads(mlhw("measure", "--json", "nothing.py", status=2).stdout)["error"]


def test_the_text_leads_with_the_answer_and_ends_with_the_next_command():
    run = made_up(0.25, "--lr", "\x1b[2J", accumulation=4, processes=2)
    logs.add_finished([run])
    lines = [" ".join(line.split()) for line in printed(f"show {run.id}").splitlines()]
    assert lines[1:6] == [
        "Step: 250 ms (the mean of 50 steps)",
        "Epoch: 25.0 s (scaled to 100 steps)",
        "Speed: 256 samples a second",
        "Peak memory: 400 MiB of RAM",
        "One step: input 10%, forward 30%, backward 45%, optimizer 10%, other 5%",
    ]
    assert "Batch: 64 samples a step, accumulated over 4 batches, shared by 2 processes" in lines
    assert any("What to try" in line for line in lines) and "\x1b" not in "".join(lines)
    assert lines[-1].endswith(f"mlhw advise --run {run.id}")


def test_an_epoch_is_measured_or_scaled_or_its_flag_is_named():
    whole, unknown = made_up(epochs=(12, 9, 11)), made_up(samples_per_step=None, steps_per_epoch=None)
    logs.add_finished([whole, unknown])
    assert "10.0 s (measured" in printed(f"show {whole.id}")
    assert {"--steps-per-epoch.", "--samples-per-step."} <= set(printed(f"show {unknown.id}").split())


def test_a_run_that_failed_has_the_same_keys():
    run = made_up(more={"status": "failed", "error": "It crashed.", "script_steps": None, "setup": None})
    logs.add_finished([run])
    (listed,) = printed_json("runs")
    assert listed == printed_json(f"show {run.id}")
    assert [listed[key] for key in KEYS] == [None] * len(KEYS)
    assert "advise" not in printed(f"show {run.id}")


def test_lists_show_a_scripts_arguments_and_step_and_a_bundle_keeps_them(tmp_path, monkeypatch):
    run = made_up(0.0123, "=1+1", "--data=/scratch/secret-place/mnist", "--amp")
    logs.add_finished([run, finished()])
    lab.export_bundle([run.id], tmp_path / "runs.zip")
    assert [row.id for row in lab.list_runs(search="script train.py --amp mnist")] == [run.id]
    assert lab.list_runs(search="secret-place") == []
    assert "--data=mnist" in printed("runs") and "12.3 ms" in printed("runs")
    other, own = csv.DictReader(io.StringIO(runs.runs_csv(lab.list_runs())))
    assert (own["step_s"], own["args"][:5], other["step_s"], other["args"]) == ("0.0123", "'=1+1", "", "")

    monkeypatch.setenv("MLHW_HOME", str(tmp_path / "other home"))
    lab.import_file(tmp_path / "runs.zip")
    assert lab.get_run(run.id) == run


def test_output_is_shown_while_it_grows_and_cannot_steer_the_terminal(tmp_path, capsys):
    file = tmp_path / "output.txt"
    with following.echoed(file):
        file.write_bytes(b"10%\r\x1b[1m100%\x1b[0m\r\n\x1b]0;title\x07 a\xc3")
        assert until(lambda: capsys.readouterr().err) == "100%\n"
        with file.open("ab") as opened:
            opened.write(b"\xb1o")
    assert capsys.readouterr().err == "\ufffd]0;title\ufffd año\n"


@pytest.mark.slow
def test_a_whole_run_shows_its_output_and_gets_the_environment_of_its_own_shell(project, home):
    launcher.keep_standby()  # a worker that another shell started
    secrets = {"GREETING": "token-7f3a", "MLHW_PASSWORD": "hunter2"}
    done = mlhw("measure", "--whole", "--json", "train.py", "--epochs", 3, "--json", env=secrets)
    found = json.loads(done.stdout)
    assert "others: ['--json'] greeting: token-7f3a password: None\nepoch 0\ufffd\n" in done.stderr
    assert [found[key] for key in ("status", "samples_per_step", "steps_per_epoch")] == ["succeeded", 4, 20]
    assert (found["n_parameters"], len(found["epochs"])) == (18, 3) and found["step_s"] > 0.005
    assert sum(found["shares"].values()) == pytest.approx(1)

    holding = [file for file in home.rglob("*") if file.is_file() and b"token-7f3a" in file.read_bytes()]
    assert holding == [paths.output_path(found["id"])]  # since the script printed it
    lab.delete_runs([found["id"]])
    assert not holding[0].exists()


@pytest.mark.slow
def test_python_gets_the_finished_run(project):
    run = lab.measure(project / "train.py", ["--epochs", 500], steps=5, device="cpu", name="Mine")
    assert (run.status, run.title, run.script_steps.steps, run.epochs) == ("succeeded", "Mine", 5, ())
    assert not (project / "best.txt").exists()


@pytest.mark.slow
def test_ctrl_c_cancels_the_run_and_leaves_no_process(project):
    (project / "waits.py").write_text("import os, time\nprint(os.getpid())\ntime.sleep(600)\n")
    command = [sys.executable, "-m", "mlhw", "measure", "--whole", "--json", "waits.py"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
    ) as process:
        script = psutil.Process(int(process.stderr.readline()))
        process.send_signal(signal.SIGINT)
        document = json.loads(process.communicate()[0])
    assert (process.returncode, document["status"]) == (1, "cancelled")
    until(lambda: not script.is_running() or script.status() == psutil.STATUS_ZOMBIE, timeout_s=10)
