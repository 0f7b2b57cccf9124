"""What is checked before a script is queued, which worker may take it, and the life of its environment's file."""

import json
import os
import sys

import pytest

from mlhw import lab, paths
from mlhw.errors import InputError
from mlhw.jobs import launcher, recovery
from mlhw.jobs.worker import Worker
from mlhw.lab.machines import overview
from mlhw.lab.runs import checks, published, script_checks
from mlhw.machine import devices, nvidia
from mlhw.results import Gpu
from mlhw.spec import RunSpec, Script
from mlhw.store import queue
from tests import own_script


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setattr(launcher, "_start_worker", lambda *_: None)
    return Script(path=str(own_script.write(tmp_path / "mine")))


@pytest.fixture
def other_python(tmp_path, monkeypatch):
    """An interpreter of the user's, on a machine with a GPU that mlhw's own torch cannot use."""
    card = Gpu(index=0, name="Tesla T4", memory_mib=15360)
    monkeypatch.setattr(nvidia, "driver", lambda: nvidia.Driver("550", (12, 4), (card,), 0))
    unusable = devices.Device(id="cuda:0", name=card.name, reason="the installed torch is a CPU build")
    monkeypatch.setattr(devices, "list_devices", lambda: [devices.Device(id="cpu", name="CPU"), unusable])
    (tmp_path / "python").symlink_to(sys.executable)
    return str(tmp_path / "python")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 8, "epochs": 2}, "its own epochs and batch_size"),
        ({"options": {"capture": False}}, "its own options"),
        ({"task": "probe"}, "task cannot be probe"),
        ({"device": "cuda:99"}, "cuda:99 was asked for"),
    ],
)
def test_what_a_script_would_never_see_is_refused_by_name(script, settings, message):
    with pytest.raises(InputError, match=message):
        lab.submit(RunSpec(script=script, **settings))
    assert lab.list_runs() == []


def test_arguments_as_one_text_are_refused(script):
    with pytest.raises(InputError, match="list of words"):
        lab.measure(script.path, "--lr 0.1")


def test_under_torchrun_the_right_form_is_given(script, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    with pytest.raises(InputError, match=r"mlhw measure torchrun --nproc-per-node 4 train\.py --amp$"):
        lab.measure("train.py", ["--amp"], device="cpu")


def test_another_interpreter_may_use_a_gpu_that_mlhws_torch_cannot(script, other_python):
    own = script.but(python=other_python)
    assert (script_checks.best_device(script), script_checks.best_device(own)) == ("cpu", "cuda:0")
    with pytest.raises(InputError, match="CPU build"):
        checks.check(RunSpec(script=script, device="cuda"))
    run, offer = lab.submit(RunSpec(script=own, device="cuda")), launcher.automatic_offer()
    assert offer.devices == ("cpu",) and overview.why_waiting(run.id) == "Starting."
    assert queue.claim(offer).id == run.id


def test_only_a_worker_beside_the_script_that_allows_code_takes_it(script):
    run, offer = lab.submit(RunSpec(script=script)), launcher.automatic_offer()
    assert queue.claim(offer.but(allows_code=False)) is None
    assert queue.claim(offer.but(machine=offer.machine.but(name="elsewhere"))) is None
    # Whoever writes to a shared store could clear the queue's own mark.
    ended = Worker(offer.but(allows_code=False), None)._run(run, queue.claim(offer)._replace(users_code=False))
    assert ended.status == "failed" and "--allow-code" in ended.error


def test_the_environment_is_private_and_without_mlhws_secrets(script, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "caf\udce9")  # not even UTF-8
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    file = paths.environment_path(lab.submit(RunSpec(script=script)).id)
    kept = json.loads(file.read_bytes())
    assert file.stat().st_mode & 0o777 == 0o600
    assert kept["HF_TOKEN"] == "caf\udce9" and "PGPASSWORD" not in kept


def _worker_dies(run_id):
    queue.claim(launcher.automatic_offer())
    queue.request_cancel(run_id)
    launcher.tend()


def _another_machine_cancels(run_id):
    queue.request_cancel(run_id)
    os.utime(paths.environment_path(run_id), (0, 0))
    launcher.tend()


@pytest.mark.parametrize(
    "end", [lab.cancel, launcher._give_up, _worker_dies, _another_machine_cancels, lambda _: recovery.rebuild()]
)
def test_the_environment_goes_however_a_run_ends_before_its_start(script, end):
    run_id = lab.submit(RunSpec(script=script)).id
    end(run_id)
    assert not paths.environment_path(run_id).exists()
    assert not lab.get_run(run_id).active


def test_a_waiting_run_keeps_its_environment_and_a_repeated_launch_leaves_none(script):
    first, _ = (lab.submit(RunSpec(script=script), key="click") for _ in range(2))
    file = paths.environment_path(first.id)
    os.utime(file, (0, 0))
    launcher.tend()
    assert list(file.parent.iterdir()) == [file]


def test_runs_from_other_sources_do_not_list_a_script_as_unstated():
    with lab.Recorder("cpu") as recorder, recorder.epoch():
        pass
    assert [run.id for run in (recorder.run, *published.runs()) if "script" in run.unstated] == []
    with pytest.raises(InputError, match=r"lab\.measure"):
        lab.Recorder("cpu", script={"path": "train.py"})
