from types import SimpleNamespace

import pytest
import torch
from PIL import Image

from mlhw.engine import measuring
from mlhw.engine.benchmarks import inference, input, matmul, probe, timing, transfer
from mlhw.engine.loop import feeds
from mlhw.engine.loop.epochs import Schedule
from mlhw.results import Reading
from mlhw.spec import RunSpec

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def named(run, name):
    return [reading for reading in run.readings if reading.name == name]


def notes(run):
    return " ".join(notice.text for notice in run.notices)


class LateDevice:
    """A device on a clock of its own. Work returns at once, and is paid for when the host waits for it."""

    def __init__(self, monkeypatch):
        self.now = self.queued = 0.0
        monkeypatch.setattr(measuring, "time", SimpleNamespace(perf_counter=lambda: self.now))

    def queue(self, seconds):
        self.queued += seconds

    def synchronize(self):
        self.now, self.queued = self.now + self.queued, 0.0


def test_a_timing_waits_for_its_own_work_and_leaves_out_the_warm_up(monkeypatch):
    device, costs = LateDevice(monkeypatch), iter([9.0, *[0.25] * 9])
    device.queue(100)
    assert timing.time_repeatedly(lambda: device.queue(next(costs)), device.synchronize, 1) == [0.25] * 4


@pytest.mark.parametrize(("n_rows", "step_s"), [(64_000, 0.02), (64_000, 5.0), (640, 0.001)])
def test_the_probe_scales_steps_but_not_one_off_costs(monkeypatch, n_rows, step_s):
    device, schedule, first_use, start_s = LateDevice(monkeypatch), Schedule(n_rows, 64), [30.0], 0.05
    n_steps = len(schedule.sizes)

    def train_epoch(steps=n_steps):
        device.queue(start_s + min(steps, n_steps) * step_s + (first_use.pop() if first_use else 0))

    loop = SimpleNamespace(
        spec=RunSpec(epochs=10),
        backend=device,
        schedule=schedule,
        n_steps=n_steps,
        n_test=6400,
        train_feed=SimpleNamespace(workers=0),
        train_epoch=train_epoch,
        batches=lambda steps: [device.queue(start_s)],
        evaluate=lambda steps: device.queue(min(steps, 100) * step_s / 4),
    )
    found = {reading.name: reading for reading in probe.probe(loop) if isinstance(reading, Reading)}
    epoch_s = start_s + n_steps * step_s
    assert found["epoch"].value == pytest.approx(epoch_s)
    assert found["job"].value == pytest.approx(10 * (epoch_s + 100 * step_s / 4))
    assert (found["epoch"].low, found["epoch"].high) == pytest.approx((epoch_s * 3 / 4, epoch_s * 4 / 3))
    assert [reading.provenance for reading in found.values()] == ["measured", "predicted", "predicted"]


def test_the_probe_leaves_out_the_first_use_of_a_short_last_test_batch(monkeypatch):
    device, first_use = LateDevice(monkeypatch), [30.0]

    def evaluate(steps):
        device.queue(min(steps, 3) * 0.01 + (first_use.pop() if steps >= 3 and first_use else 0))

    loop = SimpleNamespace(spec=RunSpec(), backend=device, n_test=2 * 64 + 5, evaluate=evaluate)
    assert probe._evaluation_s(loop, 10) == pytest.approx(0.03)


@pytest.mark.parametrize(
    ("message", "status"), [("MPS backend out of memory", "succeeded"), ("CUDA error: misaligned address", "failed")]
)
@pytest.mark.parametrize(
    "job",
    [
        {"task": "matmul", "options": {"sizes": "8,16", "dtypes": "float32"}},
        {"task": "inference", "model": "lstm", "dataset": "none", "options": {"batch_sizes": "1,2", "also": "none"}},
    ],
)
def test_a_benchmark_keeps_what_fitted_whichever_library_runs_out_of_memory(perform, monkeypatch, job, message, status):
    fitting = [[1.0]] * (2 if job["task"] == "matmul" else 1)  # a matmul starts with a pilot

    def time_repeatedly(*_, **__):
        if not fitting:
            raise RuntimeError(message)
        return fitting.pop()

    monkeypatch.setattr(timing, "time_repeatedly", time_repeatedly)
    run = perform(status, **job)
    assert run.readings and ("memory" in notes(run)) == (status == "succeeded")


def test_the_probe_runs_the_real_loop_and_logs_no_epoch(perform, monkeypatch):
    monkeypatch.setattr(probe, "GROUP_S", 0.01)
    run = perform(task="probe", model="smallcnn", preset="reference", batch_size=4, epochs=3)
    step, epoch, job = run.readings
    assert step.value < epoch.low < epoch.value < epoch.high and job.value > 3 * epoch.value
    assert run.epochs == () and run.setup.n_parameters == 53_002


def test_matmul_times_each_size_in_the_type_that_it_reports(perform, monkeypatch):
    seen, real = set(), torch.mm
    monkeypatch.setattr(torch, "mm", lambda a, b, out: seen.add((len(a), a.dtype, b.dtype)) or real(a, b, out=out))
    run = perform(task="matmul", options={"sizes": "64, 32", "dtypes": "float64,float32", "min_ms": 1})
    cases = [(size, dtype) for dtype in ("float64", "float32") for size in (32, 64)]
    assert [tuple(reading.labels.values()) for reading in named(run, "time")] == cases
    assert {(size, getattr(torch, dtype), getattr(torch, dtype)) for size, dtype in cases} <= seen
    for seconds, rate in zip(named(run, "time"), named(run, "rate"), strict=True):
        assert rate.value * 1e9 * seconds.value == pytest.approx(2 * seconds.labels["size"] ** 3)


def test_a_product_that_would_take_too_long_is_skipped_and_said(perform):
    run = perform(task="matmul", options={"sizes": "8,65536", "dtypes": "float64", "min_ms": 1})
    assert len(named(run, "time")) == 1 and "float64 was skipped from size 65,536" in notes(run)
    failed = perform("failed", task="matmul", options={"sizes": 65536, "dtypes": "float64"})
    assert failed.error.startswith("Nothing was measured")


def test_float64_is_never_sent_to_apples_gpu():
    backend = SimpleNamespace(device=torch.device("mps"))
    assert matmul._measure(RunSpec(task="matmul"), None, backend, "float64")[0] == 0


def test_a_copy_on_the_cpu_is_not_called_a_transfer(perform):
    run = perform(task="transfer", options={"sizes_mib": 2, "min_ms": 1})
    seconds, rate = run.readings
    assert rate.labels == {"size_mib": 2, "copy": "within RAM"} and "not transfers to a GPU" in notes(run)
    assert rate.value * 1e9 * seconds.value == pytest.approx(2 * 2**20)


@pytest.mark.parametrize(("kind", "blocking"), [("cuda", [True, True, False, False]), ("mps", [True, True])])
def test_only_pinned_cuda_copies_are_non_blocking(monkeypatch, kind, blocking):
    copies = []

    def buffer(place):
        def copy_(source, non_blocking=False):
            copies.append((source.place, place, not non_blocking))

        return SimpleNamespace(place=place, copy_=copy_, pin_memory=lambda: buffer("pinned"))

    monkeypatch.setattr(torch, "ones", lambda size, device=None: buffer("GPU" if device else "pageable"))
    for name, copy in transfer._copies(torch.device(kind), 4):
        copy()
        source, target, _ = copies[-1]
        assert name == (f"to GPU, {source}" if target == "GPU" else f"from GPU, {target}")
    assert [waits for *_, waits in copies] == blocking


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "images"
    (root / "cat").mkdir(parents=True)
    for number in range(7):
        Image.new("L" if number % 2 else "RGB", (40, 30)).save(root / "cat" / f"{number}.JPG")
    (root / "cat" / "text.jpg").write_text("not an image")
    (root / "cat" / "._0.jpg").write_text("clutter")
    return root


def load(perform, folder, workers):
    return perform(
        task="input", dataset=str(folder), batch_size=4, image_size=16, options={"workers": workers, "batches": 4}
    )


def test_the_input_benchmark_counts_only_images_that_were_delivered(perform, folder):
    run = load(perform, folder, "0,1")
    assert [reading.labels for reading in named(run, "images")] == [{"workers": 0}, {"workers": 1}]
    assert "2 of 16 reads met a damaged file" in notes(run)


def test_a_cache_that_could_not_be_emptied_is_called_warm(perform, folder, monkeypatch):
    monkeypatch.setattr(input, "_drop_from_cache", lambda files: None)
    run = load(perform, folder, "0")
    assert named(run, "disk")[0].labels == {"cache": "warm"} and "treat it as warm" in notes(run)


def test_workers_that_shared_memory_cannot_hold_are_skipped_with_a_hint(perform, folder, monkeypatch):
    monkeypatch.setattr(feeds, "SHARED_MEMORY", folder)
    monkeypatch.setattr(feeds.shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    run = load(perform, folder, "0,2")
    assert len(named(run, "images")) == 1 and "--shm-size" in notes(run)


@pytest.mark.parametrize(("n_calls", "expected"), [(19, {"p50": 10}), (101, {"p50": 51, "p95": 96, "p99": 100})])
def test_a_percentile_needs_enough_calls(perform, monkeypatch, n_calls, expected):
    monkeypatch.setattr(timing, "time_repeatedly", lambda *_, **__: list(range(1, n_calls + 1)))
    run = perform(task="inference", dataset="none", options={"batch_sizes": 8, "also": "none"})
    throughput = pytest.approx(8 / ((n_calls + 1) / 2))
    assert {r.name: r.value for r in run.readings} == {**expected, "throughput": throughput, "calls": n_calls}


def test_inference_runs_a_classifier_a_segmenter_and_a_detector(perform, monkeypatch):
    monkeypatch.setattr(timing, "time_repeatedly", lambda call, wait, *_, **__: [measuring.time_once(call, wait)])
    run = perform(task="inference", model="lstm", dataset="none", options={"batch_sizes": "1,2"})
    cases = [(reading.labels["model"], reading.labels["batch_size"]) for reading in named(run, "p50")]
    assert cases == [("LSTM", 1), ("LSTM", 2), (inference.SEGMENTER, 1), (inference.DETECTOR, 1)]
    assert "stands in for the guide's YOLOv5" in notes(run)


@pytest.mark.gpu
@needs_cuda
def test_cuda_memory_holds_at_least_the_weights(perform):
    allocated, peak, reserved = perform(task="memory", device="cuda", options={"models": "resnet18"}).readings
    assert 11_689_512 * 4 / 2**20 < allocated.value < peak.value <= reserved.value


@pytest.mark.gpu
@needs_cuda
def test_cuda_transfers_wait_for_the_bus(perform):
    rates = named(perform(task="transfer", device="cuda", options={"sizes_mib": 256, "min_ms": 1}), "rate")
    assert len(rates) == 4 and all(rate.value < 1000 for rate in rates)
