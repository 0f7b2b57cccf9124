import fcntl
import math
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from mlhw import paths
from mlhw.errors import InputError, StoreError
from mlhw.events import read_run
from mlhw.lab.exchange.own_runs import RECORDER_SNIPPET, import_file
from mlhw.lab.exchange.recorder import Recorder
from mlhw.lab.runs import history


class LazyGpu:
    """A stand-in for torch.cuda: work returns at once, and takes its time when somebody waits for it."""

    def __init__(self):
        self.queued_s = 0
        self.waited_for = set()

    def synchronize(self, device):
        self.waited_for.add(device)
        time.sleep(self.queued_s)
        self.queued_s = 0

    def current_device(self):
        return 1

    def get_device_name(self, device):
        return "Stand-in GPU"


def test_an_epoch_holds_its_own_queued_work_and_nobody_elses(monkeypatch):
    gpu, clock = LazyGpu(), SimpleNamespace(now=0.0)
    monkeypatch.setattr(time, "sleep", lambda seconds: setattr(clock, "now", clock.now + seconds))
    monkeypatch.setattr(time, "perf_counter", lambda: clock.now)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=gpu, get_num_threads=lambda: 3))
    with Recorder("cuda", batch_size=32) as recorder:
        for _ in range(2):
            gpu.queued_s += 10  # an evaluation that is still under way
            with recorder.epoch():
                gpu.queued_s += 0.05
        monkeypatch.delitem(sys.modules, "torch")

    run = history.get_run(recorder.run.id)
    assert [epoch.train_s for epoch in run.epochs] == pytest.approx([0.05, 0.05])
    assert gpu.waited_for == {"cuda:1"}
    assert (run.setup.device_name, run.setup.threads, run.spec.epochs) == ("Stand-in GPU", 3, 2)
    assert "lr" in run.unstated and "batch_size" not in run.unstated


def test_the_snippet_runs_as_shown_and_imports_no_torch(tmp_path):
    script = tmp_path / "mine.py"
    own = "import sys\ndevice = 'cpu'\ntrain_one_epoch = lambda: 0.25\nevaluate = lambda: 0.75\n"
    script.write_text(f"{own}{RECORDER_SNIPPET}assert 'torch' not in sys.modules\n")
    subprocess.run([sys.executable, script], check=True)

    run = history.get_run(history.list_runs()[0].id)
    assert (run.status, run.source, run.spec.model) == ("succeeded", "mine.py", "my-cnn")
    assert [(epoch.loss, epoch.accuracy) for epoch in run.epochs] == [(0.25, 0.75)] * 5


@pytest.mark.parametrize(("error", "status"), [(ValueError("my bug"), "failed"), (KeyboardInterrupt(), "cancelled")])
def test_finished_epochs_outlive_an_error(error, status):
    with pytest.raises(type(error)), Recorder("cpu") as recorder:
        with recorder.epoch():
            pass
        with recorder.epoch():
            raise error
    run = history.get_run(recorder.run.id)
    assert (run.status, len(run.epochs)) == (status, 1)


UNTIL_KILLED = """
from mlhw import lab
with lab.Recorder("cpu", name="mine") as recorder:
    for accuracy in (0.5, 0.75):
        with recorder.epoch():
            pass
        recorder.report(accuracy=accuracy)
    with recorder.epoch():
        print(flush=True)
        input()
"""


def test_finished_epochs_outlive_a_kill(home):
    with subprocess.Popen(
        [sys.executable, "-c", UNTIL_KILLED], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as script:
        assert script.stdout.readline()
        assert history.list_runs() == []
        script.kill()
        script.wait()
    (row,) = history.list_runs()
    run = history.get_run(row.id)
    assert (run.status, run.name, run.spec.epochs, "was killed" in run.error) == ("interrupted", "mine", 2, True)
    assert [epoch.accuracy for epoch in run.epochs] == [0.5, 0.75]
    assert read_run(paths.log_path(run.id)) == run
    assert not list((home / "recordings").iterdir())


@pytest.mark.parametrize("locks_are_seen", [True, False])
def test_listing_the_runs_meanwhile_costs_a_recording_nothing(home, monkeypatch, locks_are_seen):
    if not locks_are_seen:  # as between two machines, on a file system that keeps each one's locks apart
        monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    with Recorder("cpu") as recorder:
        for accuracy in (0.5, 0.75):
            with recorder.epoch():
                pass
            assert len(history.list_runs()) == (not locks_are_seen)
            recorder.report(accuracy=accuracy)
    assert [epoch.accuracy for epoch in recorder.run.epochs] == [0.5, 0.75]
    assert history.get_runs([row.id for row in history.list_runs()]) == [recorder.run]
    assert read_run(paths.log_path(recorder.run.id)) == recorder.run
    assert not list((home / "recordings").iterdir())


def test_a_loss_of_nan_is_divergence_and_a_percentage_is_refused():
    with Recorder("cpu") as recorder:
        with recorder.epoch():
            pass
        recorder.report(loss=math.nan)
        with pytest.raises(InputError, match="Divide a percentage"):
            recorder.report(accuracy=98.5)
    assert history.get_run(recorder.run.id).status == "diverged"


def test_a_gpu_cannot_be_timed_without_torch(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    with pytest.raises(InputError, match="Import torch"):
        Recorder("cuda:0")


def test_a_run_that_the_store_refuses_is_saved_as_a_bundle(tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        patch.setenv("MLHW_HOME", str(tmp_path / "a file" / "home"))
        with pytest.raises(StoreError, match="mlhw import"), Recorder("cpu") as recorder, recorder.epoch():
            pass
    assert import_file(next(tmp_path.glob("*.zip"))).imported == (recorder.run.id,)
