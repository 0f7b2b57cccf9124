"""The self-test passes on every device present, and fails when a path is wrong."""

import pytest
import torch

from mlhw.engine.benchmarks import self_test
from mlhw.engine.devices import choose_precision
from mlhw.engine.loop.feeds import BlockFeed
from mlhw.machine.devices import Device

ON_CUDA = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")]
ON_MPS = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs a Mac with Apple silicon")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=ON_CUDA), pytest.param("mps", marks=ON_MPS)])
@pytest.mark.slow
def test_every_path_gives_the_cpus_losses(trained, monkeypatch, device):
    monkeypatch.setattr(self_test, "usable_devices", lambda: [Device(id=device, name=device)])
    run = trained(task="self-test")
    assert run.status == "succeeded", run.notices
    unchecked = {case.path for case in self_test.cases_for(device)} - {r.labels["path"] for r in run.readings}
    assert unchecked <= {"Precision tf32", "Precision amp_bf16"}  # which older cards lack


def test_a_path_that_is_slightly_wrong_fails_the_run(trained, monkeypatch):
    convert, cases = BlockFeed._convert, list(self_test.cases_for("cpu", 1))[:1]
    monkeypatch.setattr(BlockFeed, "_convert", lambda feed, x: convert(feed, x) * 1.05)
    monkeypatch.setattr(self_test, "usable_devices", lambda: [Device(id="cpu", name="cpu")])
    monkeypatch.setattr(self_test, "cases_for", lambda *_, **__: cases)
    run = trained(task="self-test")
    assert run.status == "failed" and "Data as tensors on cpu" in run.error
    assert run.readings[0].labels["passed"] is False


def test_a_precision_that_the_card_lacks_is_not_reported_as_passed(monkeypatch):
    _, notices = choose_precision("tf32", "cuda", "Tesla T4", (7, 5))
    monkeypatch.setattr(self_test, "_trained", lambda *_, **__: ([1.0], notices))
    monkeypatch.setattr(self_test, "_expected", lambda *_, **__: [1.0])
    case = next(case for case in self_test.cases_for("cuda:0") if case.spec.precision == "tf32")
    assert self_test.check(case) == (None, None)


@pytest.mark.parametrize("device", [pytest.param("cuda:0", marks=ON_CUDA)])
def test_a_whole_run_on_a_gpu_replays_a_graph_and_stores_its_memory(trained, device):
    run = trained(model="smallcnn", device=device, epochs=5, options={"capture": True})
    assert run.setup.options["capture"], run.notices
    assert run.best_accuracy > 0.85 and run.peak_gpu_mib > 0 and run.breakdown.backward_s > 0
