"""The self-test passes on every device present, and fails when a path is wrong."""

import pytest
import torch

from mlhw import paths
from mlhw.engine.benchmarks import self_test
from mlhw.engine.devices import choose_precision
from mlhw.engine.loop.feeds import BlockFeed
from mlhw.machine.devices import Device
from mlhw.results import Setup
from mlhw.workloads.loop_options import OPTIONS

ON_CUDA = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")]
ON_MPS = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs a Mac with Apple silicon")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=ON_CUDA), pytest.param("mps", marks=ON_MPS)])
@pytest.mark.slow
def test_every_path_gives_the_cpus_losses(trained, device):
    run = trained(task="self-test", device=device)
    assert run.status == "succeeded", run.notices
    unchecked = {case.path for case in self_test.cases_for(device)} - {r.labels["path"] for r in run.readings}
    assert len(unchecked) == sum(notice.code == "not_run" for notice in run.notices)
    by_timing = ("skip_zeros", "fuse_pooling", "pick_kernels", "fit_threads", "join_calls")
    timed = {OPTIONS[name].title for name in by_timing}
    lacking = {"Precision tf32", "Precision amp_bf16", "LSTM under bfloat16", "Two processes"}  # on some machines
    assert unchecked <= timed | lacking


def test_a_path_that_is_slightly_wrong_fails_the_run(trained, monkeypatch):
    convert, cases = BlockFeed._convert, list(self_test.cases_for("cpu", 1))[:1]
    monkeypatch.setattr(BlockFeed, "_convert", lambda feed, x: convert(feed, x) * 1.05)
    monkeypatch.setattr(self_test, "cases_for", lambda *_, **__: cases)
    run = trained(task="self-test")
    assert run.status == "failed" and "Data as tensors on cpu" in run.error
    assert run.readings[0].labels["passed"] is False


def test_without_a_compiler_its_paths_are_not_run_and_say_why(trained, monkeypatch, tmp_path):
    cases = [
        case for case in self_test.cases_for("cpu", 1) if case.option in ("pool_first", "skip_zeros", "fuse_pooling")
    ]
    monkeypatch.setattr(self_test, "cases_for", lambda *_, **__: cases)
    monkeypatch.setattr(paths, "cache_dir", lambda: tmp_path)
    monkeypatch.setenv("PATH", "")
    run = trained(task="self-test")
    assert run.status == "succeeded", run.error
    assert [reading.labels["path"] for reading in run.readings] == ["Pool before ReLU"]
    reasons = [notice.text for notice in run.notices if notice.code == "not_run"]
    assert len(reasons) == 2 and all(text.startswith("Not run") and "needs gcc" in text for text in reasons)
    assert "1 passed, 0 failed, 2 not run" in run.notices[-1].text


def test_the_runs_of_four_gpus_check_each_path_once(trained, monkeypatch):
    present, checked = ["cpu", "cuda:0", "cuda:1", "cuda:2", "cuda:3"], []
    monkeypatch.setattr(self_test, "usable_devices", lambda: [Device(id=name, name=name) for name in present])
    monkeypatch.setattr(self_test, "check", lambda case: checked.append(case) or self_test.Outcome())
    for device in present:
        trained(task="self-test", device=device)
    names = [(case.spec.device, case.path) for case in checked]
    assert len(set(names)) == len(names) and {device for device, _ in names} == set(present)
    assert ("cuda:0", "Two processes") in names


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("Precision tf32", "has no TF32"),
        ("Loader workers", "No worker"),
        ("Channels last", "measures faster"),
        ("Two processes", "second GPU"),
    ],
)
def test_a_path_that_was_not_taken_is_not_reported_as_passed(monkeypatch, path, reason):
    precision, notices = choose_precision("tf32", "cuda", "Tesla T4", (7, 5))
    plain = self_test.Trained([1.0], Setup(device_name="Tesla T4", precision=precision, loader_workers=0), notices)
    monkeypatch.setattr(self_test, "usable_devices", lambda: [Device(id="cuda:0", name="Tesla T4")])
    monkeypatch.setattr(self_test, "_trained", lambda *_, **__: plain)
    monkeypatch.setattr(self_test, "_expected", lambda *_, **__: [1.0])
    outcome = self_test.check(next(case for case in self_test.cases_for("cuda:0") if case.path == path))
    assert (outcome.reading, outcome.problem) == (None, None) and reason in outcome.not_run


@pytest.mark.parametrize("device", [pytest.param("cuda:0", marks=ON_CUDA)])
def test_a_whole_run_on_a_gpu_replays_a_graph_and_stores_its_memory(trained, device):
    run = trained(model="smallcnn", device=device, epochs=5, options={"capture": True})
    assert run.setup.options["capture"], run.notices
    assert run.best_accuracy > 0.85 and run.peak_gpu_mib > 0 and run.breakdown.backward_s > 0
