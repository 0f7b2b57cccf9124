import pytest

from mlhw import datasets
from mlhw.errors import InputError
from mlhw.events import Ended, Header, run_from
from mlhw.lab.estimates import profiles, remedies
from mlhw.lab.runs import checks, history, queueing
from mlhw.predictor.catalog import find_gpu
from mlhw.predictor.job import Job
from mlhw.predictor.memory.footprint import model_size
from mlhw.predictor.memory.gpu_peak import predict_memory
from mlhw.predictor.remedies import SAMPLES_THAT_FIT
from mlhw.results import Gpu, Machine, Reading, Setup
from mlhw.spec import RunSpec
from tests.in_process import mlhw_json

IMAGENET = datasets.describe("cifar10").but(input_shape=(3, 224, 224), classes=tuple(map(str, range(1000))))


def failed(memory_mib=15_360, **values):
    """A failure on a stand-in T4."""
    spec = RunSpec(**{"model": "torchvision:resnet50", "device": "cuda", **values})
    machine = Machine(name="elsewhere", gpus=(Gpu(index=0, name="Tesla T4", memory_mib=memory_mib),))
    ended = Ended(status="failed", error="Out of memory.", error_kind="out_of_memory")
    return run_from([Header(spec=spec), machine, Setup(device_name="Tesla T4", data=IMAGENET), ended])


def by_name(run):
    return {remedy.name: remedy for remedy in remedies.remedies_for(run)}


def test_every_remedy_offered_is_predicted_to_fit():
    found = by_name(failed(batch_size=1024))
    assert (found["accumulation"].spec.batch_size, found["batch"].spec.accumulation) == (1024, 1)
    assert found["accumulation"].spec.accumulation * found["batch"].spec.batch_size == 1024
    assert "precision" not in found  # half of some 80 GiB is still too much
    for remedy in found.values():
        job = Job(**remedy.spec.model_dump(include={"model", "batch_size", "accumulation", "checkpointing"}))
        assert predict_memory(profiles.profile_for(job), job, find_gpu("T4")).high_mib <= 15_360
    assert found["batch"].spec.batch_size >= 64  # and not needlessly small: 64 images take about 5 GiB


def test_a_remedy_must_fit_usable_memory_as_in_the_advisor():
    job = Job(model="torchvision:resnet50", batch_size=64)
    high_mib = predict_memory(profiles.profile_for(job), job, find_gpu("T4")).high_mib
    # The driver keeps about 300 MiB of such a card.
    for spare_mib, size in ((200, 32), (800, 64)):
        assert by_name(failed(batch_size=256, memory_mib=int(high_mib + spare_mib)))["batch"].spec.batch_size == size


def test_a_near_miss_can_keep_its_batch_whole():
    found = by_name(failed(batch_size=200))
    assert found["precision"].spec.precision == "amp" and found["checkpointing"].spec.checkpointing
    assert "--precision amp" in remedies.explain_failure(failed(batch_size=200))


def test_a_job_that_failed_against_the_prediction_is_still_cut():
    assert by_name(failed(batch_size=16))["batch"].spec.batch_size == 8


def test_the_engines_own_estimate_is_never_exceeded():
    run = failed(batch_size=256).but(readings=[Reading(name=SAMPLES_THAT_FIT, value=4, unit="samples")])
    assert by_name(run)["batch"].spec.batch_size == 4


def test_where_the_weights_alone_are_too_much_no_remedy_is_offered():
    run = failed(batch_size=64, memory_mib=400)
    assert remedies.remedies_for(run) == [] and "smaller model" in remedies.explain_failure(run)
    assert remedies.explain_failure(run.but(error_kind=None)) is None


def test_looking_at_a_failure_never_runs_the_users_file(tmp_path):
    (tmp_path / "net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\ndef build(): ...")
    run = failed(model=f"{tmp_path}/net.py:build", batch_size=48)
    run = run.but(machine=run.machine.but(name=remedies.machine_name()))
    assert "--batch-size 16" in remedies.explain_failure(run)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("values", "way_out"),
    [
        ({"model": "mlp:*-30000-30000-*"}, "smaller model"),
        ({"model": "transformers:gpt2-xl", "dataset": "tokens"}, "smaller model"),
        (
            {"model": "torchvision:resnet50", "image_size": 224, "batch_size": 512},
            "--batch-size 32, .* --accumulation 16",
        ),
        ({"model": "forest", "dataset": "cifar10", "image_size": 128}, "smaller data"),
    ],
)
def test_a_job_past_this_machines_ram_is_refused_before_it_is_queued(values, way_out, monkeypatch):
    monkeypatch.setattr(checks, "allotted_ram_mib", lambda: 8192)
    with pytest.raises(InputError, match=f"this machine allows 8.00 GiB.*{way_out}"):
        queueing.submit(RunSpec(**values))
    assert history.list_runs() == []


@pytest.mark.parametrize("change", [{"batch_size": 32}, {"accumulation": 16}, {"device": "cuda"}, {"machine": "big"}])
def test_a_job_that_may_fit_is_let_through(change, monkeypatch):
    monkeypatch.setattr(checks, "allotted_ram_mib", lambda: 8192)
    too_big = RunSpec(model="torchvision:resnet50", image_size=224, batch_size=512)
    with pytest.raises(InputError):
        checks.refuse_if_too_big(too_big)
    checks.refuse_if_too_big(too_big.but(**change))


@pytest.mark.parametrize(
    ("model", "shape", "n_classes"),
    [
        ("mlp", (1, 28, 28), 10),
        ("smallcnn", (1, 28, 28), 10),
        ("transformer", (64,), 4),
        ("torchvision:resnet50", (3, 224, 224), 1000),
        ("transformers:bert-base", (64,), 4),
        ("transformers:gpt2", (64,), 4),
    ],
)
def test_the_quick_estimate_stays_under_a_trace_and_near_it(model, shape, n_classes):
    job = Job(model=model, input_shape=shape, n_classes=n_classes, batch_size=4096)
    traced_mib = predict_memory(profiles.profile_for(job), job, find_gpu("T4")).tensors_mib
    size = model_size(model, shape, n_classes)
    assert 0.35 < (size.parameters * 16 + size.saved_bytes * 4096) / 2**20 / traced_mib <= 1.02


RUNS_OUT = """
import torch

class Greedy(torch.nn.Linear):
    steps = 0

    def forward(self, x):
        if self.training and len(x) > 32:
            self.steps += 1
            if self.steps == 2:
                torch.empty(2**60, dtype=torch.uint8)  # the allocator's own error
        return super().forward(x)

def build():
    return Greedy(4, 3)
"""


@pytest.mark.slow
def test_out_of_memory_at_step_2_fails_with_a_batch_that_fits_and_the_queue_goes_on(tmp_path):
    (tmp_path / "greedy.py").write_text(RUNS_OUT)
    spec = RunSpec(model=f"{tmp_path}/greedy.py:build", dataset="iris", batch_size=50, preset="reference", threads=1)
    first, behind = queueing.submit_many([spec, RunSpec(model="tree", dataset="iris")])
    assert queueing.wait(behind.id).status == "succeeded"
    run = history.get_run(first.id)
    assert (run.status, run.error_kind, run.spec.batch_size, run.epochs) == ("failed", "out_of_memory", 50, ())
    assert "A batch size of 16 should fit" in run.error and "--batch-size 16" in mlhw_json("show", run.id)["error"]
    retry = queueing.run(remedies.remedies_for(run)[0].spec)
    assert (retry.status, retry.spec.batch_size, retry.spec.accumulation) == ("succeeded", 50, 4)
