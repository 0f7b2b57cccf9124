"""Scripts measured from end to end, through the queue and the engine."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import psutil
import pytest

from mlhw import lab
from mlhw.engine.script import environment
from mlhw.engine.script.inside import channel
from mlhw.machine import scratch
from mlhw.results import Gpu, Machine
from tests.support import until, workers_of

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[3] / "examples"
RANKS = """
import os, sys, time, torch
from torch.utils.data import DataLoader, DistributedSampler
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
rows = torch.randn(4000, 4)
while True:
    for batch in DataLoader(rows, batch_size=10, sampler=DistributedSampler(rows)):
        model(batch).sum().backward()
        with torch.no_grad():
            model.module.weight -= 0.01 * model.module.weight.grad
        model.zero_grad()
        open("best.pt", "w").close()
"""
NEVER_ENDS = """
import subprocess, sys, tempfile, time
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", __file__], start_new_session=True)
print("waiting in", tempfile.gettempdir())
time.sleep(600)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def written(folder, source):
    (folder / "train.py").write_text(source)
    return folder / "train.py"


def processes_of(script):
    return [one for one in psutil.process_iter(["cmdline"]) if str(script) in (one.info["cmdline"] or [])]


def test_the_classifier_example_in_an_environment_without_mlhw(folder, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    packages = next((tmp_path / "env" / "lib").glob("python*/site-packages"))
    (packages / "torch.pth").write_text(sysconfig.get_path("purelib"))
    for missing in ("mlhw", "pydantic", "typer"):
        (packages / f"{missing}.py").write_text("raise ImportError('not installed')")
    (folder / "best.pt").write_text("a week's training")
    script = shutil.copy(EXAMPLES / "classifier.py", folder)

    run = lab.measure(script, ["--batch-size", 384, "--workers", 1], python=tmp_path / "env", steps=6, threads=1)

    assert run.status == "succeeded", run.error
    steps = run.script_steps
    assert (steps.steps, steps.samples_per_step, steps.steps_per_epoch, steps.optimizers) == (6, 384, 4, ("Adam",))
    assert (run.setup.n_parameters, run.setup.threads, run.setup.loader_workers) == (544_522, 1, 1)
    assert run.setup.options == {"pin_memory": False, "fused_optimizer": False}
    assert sum(run.phases.values()) == pytest.approx(run.wall_s)
    assert run.peak_ram_mib > 200  # the script's, which has torch, and not the engine's
    assert {path.name for path in folder.iterdir()} == {"best.pt", "classifier.py"}
    assert (folder / "best.pt").read_text() == "a week's training"
    assert "best.pt" in next(notice.text for notice in run.notices if notice.code == "discarded_files")


def test_the_gan_example_run_whole_has_epochs_and_writes_its_picture(folder):
    script = shutil.copy(EXAMPLES / "gan.py", folder)
    run = lab.measure(script, ["--steps", 12, "--batch-size", 8], whole=True, steps_per_epoch=4)
    assert run.status == "succeeded", run.error
    assert (len(run.epochs), run.script_steps.samples_per_step, len(run.script_steps.models)) == (3, 8, 2)
    assert run.setup.n_parameters == 99_105 + 34_529
    assert sum(run.phases.values()) == pytest.approx(run.wall_s)
    assert (folder / "digits.png").exists()


def test_a_script_under_torchrun(folder):
    script = written(folder, RANKS)
    run = lab.measure(
        "torchrun", ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", script], folder=folder, steps=5
    )
    assert run.status == "succeeded", run.error
    steps = run.script_steps
    assert (steps.processes, steps.samples_per_step, steps.steps_per_epoch) == (2, 20, 200)
    assert [model.name for model in steps.models] == ["Linear"]
    assert list(folder.iterdir()) == [script]
    until(lambda: not processes_of(script), timeout_s=10)


def test_a_script_that_gives_no_step_is_told_why_with_its_last_lines(folder):
    cases = {
        "print('loading')\nimport no_such_module": ("failed with status 1", "--python", "loading", "no_such_module"),
        "print('\\x1b[31m1%\\r99%')": ("without using PyTorch", "lines:\n99%"),
        "import torch\nprint(torch.nn.Linear(1, 1)(torch.ones(1)).shape)": ("without a training step", "Size([1])"),
        "import os\nos.abort()": ("ended by a signal", "It printed nothing"),
        "import argparse\nargparse.ArgumentParser().parse_args(['--steps', '3'])": ("options go before",),
        "open('missing.csv')": ("It ran in", "<module>\n    open('missing.csv')\nFileNotFoundError"),
        "input()": ("It asks for input",),
    }
    for source, expected in cases.items():
        run = lab.measure(written(folder, source))
        assert (run.status, run.script_steps, run.peak_ram_mib) == ("failed", None, None)
        assert all(words in run.error for words in expected), run.error


def test_a_time_limit_leaves_no_process_and_no_scratch_folder(folder):
    script = written(folder, NEVER_ENDS)
    run = lab.measure(script, time_limit=5)
    assert (run.status, run.error_kind) == ("interrupted", "time_limit")
    temporary = Path(run.error.rpartition("waiting in ")[2])
    assert temporary.is_relative_to(Path(tempfile.gettempdir()).resolve())
    assert not temporary.parent.exists()
    assert "scratch" in [notice.code for notice in run.notices]
    until(lambda: not processes_of(script), timeout_s=10)


def test_a_killed_worker_takes_the_script_and_its_children_with_it(folder, home):
    script = written(folder, NEVER_ENDS)
    queued = lab.submit(lab.RunSpec(script=lab.Script(path=str(script))))
    until(lambda: len(processes_of(script)) == 2)
    for worker in workers_of(home):
        os.kill(worker.pid, signal.SIGKILL)
    until(lambda: not processes_of(script), timeout_s=20)
    assert lab.wait(queued.id).status == "interrupted"


def test_the_gpu_that_was_asked_for_is_the_scripts_first(monkeypatch):
    cards = [Gpu(index=index, name="stand-in", memory_mib=1) for index in range(3)]
    monkeypatch.setattr(environment, "snapshot", lambda: Machine(name="node", gpus=cards))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    shown = {
        device: environment.environment_for(lab.RunSpec(device=device), "abcdef")["CUDA_VISIBLE_DEVICES"]
        for device in ("cpu", "cuda:0", "cuda:2")
    }
    assert shown == {"cpu": "", "cuda:0": "4,5,7", "cuda:2": "7,4,5"}
    assert [environment.device_of(lab.RunSpec(device="cuda:2"), name) for name in ("cuda", "cuda:1", "cpu")] == [
        "cuda:2",
        "cuda:0",
        "cpu",
    ]


def test_a_script_watches_the_lock_that_its_engine_holds():
    assert channel.ENGINE_LOCK == scratch.LOCK
