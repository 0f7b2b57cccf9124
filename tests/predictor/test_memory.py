import pytest

from mlhw.lab.estimates.profiles import profile_for
from mlhw.predictor.capacity import memory_fit
from mlhw.predictor.catalog import find_gpu, gpus
from mlhw.predictor.job import Job
from mlhw.predictor.memory.allocator import Pool
from mlhw.predictor.memory.footprint import MIB
from mlhw.predictor.memory.gpu_peak import context_scale, demand_of, memory_lower_bound, predict_memory

RESNET = Job(model="torchvision:resnet50", batch_size=32)
WEIGHTS_MIB = 25_557_032 * 4 / MIB  # torchvision's published count


def memory(job, gpu="A100 SXM4 80 GB"):
    return predict_memory(profile_for(job), job, find_gpu(gpu))


def test_tensors_reserve_and_context_are_apart_and_add_up():
    peak = memory(RESNET)
    assert (peak.weights_mib, peak.gradients_mib) == pytest.approx((WEIGHTS_MIB, WEIGHTS_MIB), rel=0.003)
    assert peak.optimizer_mib == pytest.approx(2 * WEIGHTS_MIB)
    assert min(peak.activations_mib, peak.reserve_mib, peak.context_mib) > 100
    assert peak.peak_mib == pytest.approx(peak.tensors_mib + peak.reserve_mib + peak.context_mib)
    assert peak.low_mib < peak.peak_mib < peak.high_mib


def test_tensors_under_the_name_plate_do_not_fit_once_the_context_and_the_driver_count():
    card = find_gpu("T4")
    peak = memory(RESNET.but(batch_size=190), "T4")
    assert peak.tensors_mib < card.vram_gb * 1024
    assert memory_fit(peak, card.usable_mib) == "no"


def test_a_full_card_gives_up_its_cache_before_it_fails():
    job = RESNET.but(batch_size=250)
    roomy, full = memory(job), memory(job, "RTX 4090")
    assert full.peak_mib <= find_gpu("RTX 4090").usable_mib + 1 < roomy.peak_mib
    assert full.tensors_mib == roomy.tensors_mib
    assert memory_fit(full, find_gpu("RTX 4090").usable_mib) == "tight"


@pytest.mark.parametrize(
    "job", [RESNET.but(model="torchvision:resnet18"), Job(model="transformers:gpt2", seq_len=128, precision="amp")]
)
def test_the_peak_never_falls_as_the_batch_grows(job):
    peaks = [memory(job.but(batch_size=size)).peak_mib for size in range(1, 70)]
    assert peaks == sorted(peaks)


def test_each_remedy_saves_what_it_should():
    plain = memory(RESNET.but(batch_size=128))
    assert memory(RESNET.but(batch_size=128, precision="amp")).activations_mib / plain.activations_mib == pytest.approx(
        0.5, abs=0.03
    )
    assert memory(RESNET.but(batch_size=128, checkpointing=True)).activations_mib < plain.activations_mib / 2
    # Four parts of 32 need what a batch of 32 does, and the gradients that wait between parts.
    in_parts = memory(RESNET.but(batch_size=128, accumulation=4))
    assert in_parts.tensors_mib - memory(RESNET).tensors_mib == pytest.approx(WEIGHTS_MIB, rel=0.25)


def test_optimizers_cast_weights_and_inference():
    states = {name: memory(RESNET.but(optimizer=name)).optimizer_mib for name in ("sgd", "sgd_momentum", "adamw")}
    assert states == pytest.approx({"sgd": 0, "sgd_momentum": WEIGHTS_MIB, "adamw": 2 * WEIGHTS_MIB})
    assert memory(RESNET.but(precision="fp16")).gradients_mib == pytest.approx(WEIGHTS_MIB / 2)
    serving = memory(RESNET.but(training=False))
    assert (serving.gradients_mib, serving.optimizer_mib) == (0, 0)
    assert 0 < serving.activations_mib < memory(RESNET).activations_mib / 5


def test_a_parameter_count_gives_a_labelled_lower_bound():
    bound = memory_lower_bound(12e9, Job(model="DALL-E"), find_gpu("RTX 4090"))
    assert bound.tensors_mib == pytest.approx(12e9 * 16 / MIB)
    assert "lower bound" in bound.notes[0]


def test_every_gpu_gets_a_figure_and_unmeasured_ones_a_wider_range():
    for gpu in gpus():
        peak = predict_memory(profile_for(RESNET), RESNET, gpu)
        assert peak.tensors_mib <= peak.low_mib < peak.peak_mib < peak.high_mib < 3 * peak.tensors_mib, gpu.name
    small, large = memory(RESNET, "RTX 3060 12GB"), memory(RESNET)
    assert small.high_mib / small.peak_mib > large.high_mib / large.peak_mib


def test_the_allocator_shares_small_segments_merges_neighbours_and_cannot_join_segments():
    pool = Pool()
    blocks = [pool.take(6 * MIB) for _ in range(3)]
    assert pool.reserved_bytes == 20 * MIB
    for block in (blocks[0], blocks[2], blocks[1]):
        pool.release(block)
    pool.release(pool.take(19 * MIB))
    assert pool.reserved_bytes == 20 * MIB
    pool.take(21 * MIB)
    assert pool.reserved_bytes == 42 * MIB


def test_channels_last_half_precision_needs_no_copies_for_cudnn():
    job = Job(model="torchvision:resnet50", batch_size=64, precision="amp_fp16")
    plain, channels_last = (
        demand_of(profile_for(job), job.but(memory_format=layout)).reserve_terms_mib["largest convolution"]
        for layout in ("nchw", "nhwc")
    )
    assert plain > 100 and channels_last == 0


def test_the_context_follows_the_threads_that_a_card_holds():
    t4, a100, h100 = (context_scale(find_gpu(name)) for name in ("Tesla T4", "A100 SXM4 40 GB", "H100 SXM5 80 GB"))
    assert (t4, a100, h100) == pytest.approx((0.5 + 0.5 * 40 / 216, 1, 0.5 + 0.5 * 132 / 108))
