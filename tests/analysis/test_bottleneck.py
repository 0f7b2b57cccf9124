import time

import pytest

from mlhw.analysis.bottleneck import diagnose
from mlhw.analysis.costs import Datasheet
from mlhw.events import EventWriter, Header, read_run
from mlhw.results import Breakdown
from mlhw.spec import RunSpec
from tests.analysis.made_up import only, run


def profiled(parts, *, flops=1e9, **options):
    """1,000 samples an epoch, in one second, on a device whose peak is 2 TFLOP/s."""
    breakdown = Breakdown(**dict(zip(Breakdown.model_fields, parts, strict=True)))
    return run(setup={"flops_per_sample": flops, "peak_flops_per_s": 2e12}, more={"breakdown": breakdown}, **options)


def test_a_loader_that_sleeps_is_called_input_bound(tmp_path, monkeypatch):
    from torch.utils.data import TensorDataset

    from mlhw.engine import execute

    fetch = TensorDataset.__getitem__
    monkeypatch.setattr(TensorDataset, "__getitem__", lambda self, at: time.sleep(0.01) or fetch(self, at))
    spec = RunSpec(model="mlp:4-3", dataset="iris", epochs=1, preset="reference", threads=1, batch_size=32)
    with EventWriter(tmp_path / "run.jsonl") as log:
        log.write(Header(spec=spec))
        execute.execute(spec, log, time.monotonic())
    why = diagnose(read_run(tmp_path / "run.jsonl"))
    assert why.bottleneck == "input"
    assert "input-bound" in str(why.finding)
    assert "tuned preset" in str(why.remedy)


@pytest.mark.parametrize(
    ("one", "bottleneck", "remedy"),
    [
        (profiled((1, 6, 1, 1, 1), device="cuda", preset="reference"), "transfer", "Move the data to the device once"),
        (profiled((1, 0, 1, 1, 6), preset="reference"), "optimizer", "fused optimizer"),
        (profiled((1, 0, 1, 1, 6)), "optimizer", "larger batch"),
        (profiled((0, 0, 3, 6, 1)), "compute", "a GPU would shorten it"),
        (profiled((0, 0, 3, 6, 1), flops=1e6, times=(0.001,) * 3), "compute", "a GPU may well be slower"),
        (profiled((0, 0, 3, 6, 1), precision="amp"), "compute", "More cores or a GPU"),
        (profiled((0, 0, 3, 6, 1), device="cuda"), "compute", "mixed precision first"),
        (profiled((0, 0, 3, 6, 1), device="cuda", flops=1e5), "overhead", "keep a job this small on the CPU"),
        (profiled((0, 0, 3, 6, 1), device="cuda", flops=1e8, precision="amp"), "kernels", "A faster GPU"),
    ],
)
def test_the_remedy_fits_the_bottleneck_and_is_not_already_in_use(one, bottleneck, remedy):
    why = diagnose(one)
    assert why.bottleneck == bottleneck
    assert remedy in str(why.remedy)


def test_the_achieved_rate_says_which_peak_it_is_held_against():
    one = profiled((0, 0, 3, 6, 1))
    assert str(diagnose(one).use) == "It achieves 1.00 TFLOP/s, 50% of the device's measured peak of 2.00 TFLOP/s."
    assert "10% of the device's published peak" in str(diagnose(one, Datasheet(peak_flops_per_s=1e13)).use)


def test_skipped_arithmetic_is_owned_up_to_and_never_passes_the_peak():
    why = diagnose(run(setup={"flops_per_sample": 3e9, "peak_flops_per_s": 2e12, "options": {"skip_zeros": True}}))
    assert why.share_of_peak == 1
    assert "nominal" in str(why.use)


def test_a_peak_that_the_run_passes_is_not_believed():
    why = diagnose(profiled((0, 0, 3, 6, 1), flops=3e9))
    assert (why.share_of_peak, str(why.use)) == (None, "It achieves 3.00 TFLOP/s.")


def test_nothing_is_diagnosed_from_nothing():
    assert diagnose(run()) is None


@pytest.mark.parametrize(("loser", "blamed"), [({"device": "cuda"}, True), ({"preset": "reference"}, False)])
def test_a_small_job_is_blamed_only_for_a_gpus_defeat(loser, blamed):
    found = only([run([0.1] * 3), profiled((0, 0, 3, 6, 1), flops=1e5, **loser)])
    assert any("too small to keep" in str(text) for text in found.support) is blamed
