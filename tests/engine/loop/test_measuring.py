"""The measurement rules: what is timed, what is stored, and where the time went."""

import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytest import approx

from mlhw import datasets
from mlhw.engine import devices, measuring
from mlhw.engine.devices import Backend, choose_precision, open_backend
from mlhw.engine.loop import feeds
from mlhw.engine.loop.epochs import Schedule
from mlhw.engine.proof.copies import Copies
from mlhw.engine.training.profiling import profile_steps
from mlhw.engine.tuning.choices import Choices
from mlhw.engine.tuning.survey import Survey
from mlhw.engine.tuning.trials import Trials
from mlhw.engine.tuning.tuner import Tuner
from mlhw.events import EventReader
from mlhw.machine import allotment
from mlhw.results import Epoch, Progress
from mlhw.spec import RunSpec
from mlhw.workloads.loop_options import PRESETS


def test_the_phases_add_up_to_the_wall_time(tuned_run):
    run, _ = tuned_run
    assert run.status == "succeeded"
    assert set(run.phases) == {"startup", "data", "device", "tuning", "training", "evaluation", "profiling"}
    assert sum(run.phases.values()) == approx(run.wall_s, abs=1e-6)
    assert run.phases["training"] == approx(sum(epoch.train_s for epoch in run.epochs))


def test_a_run_stores_what_it_used(trained):
    run = trained(preset="reference")
    assert (run.setup.threads, run.setup.precision, run.setup.options) == (1, "fp32", PRESETS["reference"])
    assert (run.setup.n_parameters, run.setup.data.n_test) == (9610, 450)
    assert run.setup.peak_flops_per_s > run.setup.flops_per_sample * 1347 / run.steady_epoch_s
    assert run.machine.cpu_model == run.setup.device_name
    assert run.peak_ram_mib > 100 and run.peak_gpu_mib is None


def test_an_epoch_includes_the_wait_for_the_device_and_waits_nowhere_inside(trained, monkeypatch):
    calls = []
    monkeypatch.setattr(Backend, "synchronize", lambda _: calls.append("wait") or time.sleep(0.05 * ("step" in calls)))
    monkeypatch.setattr("mlhw.engine.training.train.log_profile", lambda *_: None)
    monkeypatch.setattr("mlhw.engine.loop.step.EagerStep.__call__", lambda *_: calls.append("step") or torch.ones(()))
    run = trained(options={"fused_optimizer": False})
    assert all(epoch.train_s >= 0.05 for epoch in run.epochs)
    assert calls[calls.index("step") - 1 :] == ["wait", *["step"] * 22, "wait"] * 2


def test_progress_comes_at_most_twice_a_second(trained, own_model):
    run = trained(model=own_model("time.sleep(0.03)\nreturn self.fc(x.flatten(1))", top="import time"), epochs=1)
    events = EventReader(trained.log).read_new()
    inside = [event for event in events if isinstance(event, Progress) and event.step and not event.activity]
    assert 2 <= len(inside) <= 1 + 2 * run.first_epoch_s
    assert inside[0].step < inside[-1].step <= inside[-1].steps == 22


def test_the_profiled_pass_comes_after_the_results(tuned_run):
    run, log = tuned_run
    kinds = [type(event).__name__ for event in EventReader(log).read_new()]
    assert Epoch.__name__ not in kinds[kinds.index("Breakdown") :]
    assert min(run.breakdown.forward_s, run.breakdown.backward_s, run.breakdown.optimizer_s) > 0
    assert run.breakdown.transfer_s == 0


class SlowDisk(np.ndarray):
    def __getitem__(self, rows):
        time.sleep(0.01 * np.size(rows))
        return np.asarray(self)[rows]


@pytest.mark.parametrize("preset", ["reference", "tuned"])
def test_a_slow_loader_shows_as_input(prepared, preset):
    data = datasets.load("digits", seed=0)
    slow = data._replace(info=data.info.but(streamed=True), train=data.train._replace(x=data.train.x.view(SlowDisk)))
    loop = prepared(slow, model="mlp:64-10", preset=preset, batch_size=8, options={"capture": False})
    parts = profile_steps(loop, step_s=0.08)
    assert parts.input_s >= 0.08
    assert parts.input_s > parts.forward_s + parts.backward_s + parts.optimizer_s


def test_starting_loader_workers_is_not_charged_to_the_few_profiled_steps(prepared, monkeypatch):
    loop, now = prepared(preset="reference", loader_workers=2), [0.0]
    batch = next(prepared(preset="reference").batches())

    def batches(n_steps, mark):
        now[0] += 100
        for number in range(n_steps):
            now[0] += 6 * (number % 2 == 0)  # each of two workers takes 6 s for a batch
            mark("input")
            yield batch

    monkeypatch.setattr(loop, "batches", batches)
    monkeypatch.setattr("mlhw.engine.training.profiling.time", SimpleNamespace(perf_counter=lambda: now[0]))
    assert profile_steps(loop, step_s=3).input_s == 3


@pytest.mark.parametrize("limit", ["affinity", "slurm", "cgroup"])
def test_threads_follow_the_allotment(trained, monkeypatch, tmp_path, limit):
    monkeypatch.setattr(allotment, "allowed_cpus", lambda: [0] if limit == "affinity" else [0, 1, 2, 3])
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1" if limit == "slurm" else "")
    if limit == "cgroup":
        (tmp_path / "cpu.max").write_text("150000 100000")
        (tmp_path / "own").write_text("0::/")
        monkeypatch.setattr(allotment, "CGROUP_ROOT", tmp_path)
        monkeypatch.setattr(allotment, "OWN_CGROUPS", tmp_path / "own")
    torch.set_num_threads(2)
    assert trained(threads=None, epochs=1).setup.threads == torch.get_num_threads() == 1


def test_a_tiny_step_takes_fewer_threads_only_if_none_were_named(prepared, monkeypatch):
    monkeypatch.setattr(devices, "default_threads", lambda: 2)
    monkeypatch.setattr("mlhw.engine.tuning.trials.fastest_times", lambda trials, *_, **__: dict.fromkeys(trials, 1.0))
    loop = prepared(threads=None)
    assert (loop.setup.threads, loop.setup.options["step_threads"], torch.get_num_threads()) == (2, 1, 1)
    assert "1 of the 2 threads" in loop.notices[0].text
    assert "step_threads" not in prepared(threads=2).setup.options
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize(
    ("asked", "capability", "used", "noticed"),
    [
        ("amp", (7, 5), "amp_fp16", False),
        ("amp_bf16", (7, 5), "amp_fp16", True),
        ("tf32", (7, 5), "fp32", True),
        ("amp", (8, 6), "amp_bf16", False),
        ("tf32", (8, 0), "tf32", False),
    ],
)
def test_precision_follows_what_the_card_really_has(asked, capability, used, noticed):
    precision, notices = choose_precision(asked, "cuda", "stand-in card", capability)
    assert (precision, bool(notices)) == (used, noticed)


@pytest.mark.parametrize(
    ("device", "pinned", "non_blocking"), [("mps", True, False), ("cuda", False, False), ("cuda", True, True)]
)
def test_a_copy_is_float32_and_waits_unless_pinned_for_cuda(monkeypatch, device, pinned, non_blocking):
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda _: pinned)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, _, non_blocking: (tensor.dtype, non_blocking))
    moved = Backend(torch.device(device), "stand-in", 1).move(torch.ones(2, dtype=torch.float64))
    assert moved == (torch.float32, non_blocking)


@pytest.mark.parametrize("precision", ["fp32", "amp_fp16"])
def test_apples_fused_optimizer_never_meets_a_loss_scaler(prepared, monkeypatch, precision):
    loop = prepared(preset="reference")
    for check in ("_examine", "_prove_eager"):  # they would run on the device
        monkeypatch.setattr(Tuner, check, lambda _: None)
    apple = replace(loop.backend, device=torch.device("mps"), precision=precision)
    options = {**PRESETS["reference"], "fused_optimizer": True}
    trials = Trials(loop.spec, apple, loop.train_feed, loop.schedule, Survey(1, 1), loop.need)
    eager = Tuner(Choices(options), trials, Copies(loop.model, None), loop.test_feed, smallest=1).tune(n_test=0).eager
    assert bool(eager.optimizer.defaults["fused"]) == options["fused_optimizer"] == (eager.scaler is None)


@pytest.mark.parametrize(("asked", "dtype"), [("amp_bf16", "bfloat16"), ("amp_fp16", "float16")])
def test_a_cpu_without_half_precision_says_which_type_it_lacks(monkeypatch, asked, dtype):
    monkeypatch.setattr(devices, "_cpu_has", lambda _: False)
    _, (notice,) = choose_precision(asked, "cpu", "CPU", None)
    assert notice.text == f"The CPU has no instructions for {dtype}, so fp32 is likely to be faster."


def test_little_shared_memory_means_fewer_workers(prepared, monkeypatch, tmp_path):
    monkeypatch.setattr(feeds, "SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(feeds.shutil, "disk_usage", lambda _: SimpleNamespace(free=64 * 2**20))
    loop = prepared(preset="reference", image_size=64, batch_size=1024, loader_workers=8)  # 16 MiB a batch
    assert loop.setup.loader_workers == loop.train_feed.workers == 1
    assert "--shm-size" in loop.notices[0].text


@pytest.mark.parametrize("preset", ["reference", "tuned"])
@pytest.mark.parametrize("batch_size", [37, 111, 4096])  # Iris has 112 and 38 rows: last batches of one, or too few
def test_awkward_batches_train_with_batch_norm_and_drop_no_test_sample(prepared, own_model, preset, batch_size):
    model = own_model("return self.net(x)", "self.net = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))")
    loop = prepared(model=model, dataset="iris", preset=preset, batch_size=batch_size)
    assert sum(len(y) for _, y in loop.batches()) == 112
    assert 0 < loop.train_epoch() < 5
    test = datasets.load("iris", seed=0).test
    accuracy = loop.evaluate()
    assert accuracy == (loop.model.eval()(torch.tensor(test.x)).argmax(1).numpy() == test.y).mean()


@pytest.mark.parametrize(("n_rows", "batch_size", "world"), [(10, 4, 3), (9, 4, 2), (3, 64, 4), (64, 8, 1)])
def test_ranks_share_each_batch_so_that_every_row_weighs_the_same(n_rows, batch_size, world):
    weight_of = np.zeros(n_rows)
    for rank in range(world):
        schedule = Schedule(n_rows, batch_size, rank=rank, world=world)
        shares = schedule.rows(torch.arange(n_rows)).split(schedule.sizes)
        for rows, weight, whole in zip(shares, schedule.weights, schedule.whole_sizes, strict=True):
            weight_of[rows.numpy()] += weight / len(rows) / world * whole
    assert weight_of == approx(1)


def test_a_measurement_is_cached_and_one_from_a_busy_machine_is_redone_when_quiet(monkeypatch):
    backend = open_backend(RunSpec(threads=1))

    def answer(value, *, quiet, backend=backend):
        monkeypatch.setattr(measuring, "is_quiet", lambda _: quiet)
        return measuring.Memo(backend, "subject").recall("question", lambda: value)

    assert [answer(n, quiet=quiet) for n, quiet in enumerate([False, False, True, True, False])] == [0, 0, 2, 2, 2]
    assert answer(9, quiet=True, backend=replace(backend, name="another CPU")) == 9
    for cached in measuring.paths.cache_dir().rglob("*.json"):
        cached.write_text("[")
    assert answer(7, quiet=True) == 7
    monkeypatch.setattr(measuring.snapshot, "cpu_features", lambda: "another CPU of the same name")
    assert answer(8, quiet=True) == 8


@pytest.mark.parametrize("quiet", [True, False])
def test_only_a_quiet_machine_leaves_the_usual_layout(prepared, monkeypatch, tmp_path, quiet):
    monkeypatch.setattr(measuring.paths, "cache_dir", lambda: tmp_path)
    monkeypatch.setattr(measuring, "is_quiet", lambda _: quiet)
    monkeypatch.setattr("mlhw.engine.tuning.trials.winner_by_turns", lambda layouts, *_: layouts[-1])
    assert prepared(model="smallcnn", options={"capture": False}).setup.options["channels_last"] is not quiet


@pytest.mark.parametrize(
    ("turns", "expected"),
    [([9, 12], "usual"), ([14, 12, 9, 12], "usual"), ([14, 12, 15, 12, 9, 12], "usual"), ([14, 12] * 3, "other")],
)
def test_a_slow_moment_does_not_decide_a_choice_that_is_cached(turns, expected):
    times = iter(turns)
    assert measuring.winner_by_turns(("usual", "other"), lambda _: next(times), margin=0.05) == expected
    assert list(times) == []
