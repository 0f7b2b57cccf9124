"""Our predictions for the hardware guide's figures."""

from typing import NamedTuple

from mlhw.advisor.answers import Timing, time_on, timing_of
from mlhw.advisor.question import Workload
from mlhw.advisor.tutorial.guide import ImagenetEpoch, VramModel, guide
from mlhw.lab.estimates import predictions
from mlhw.predictor.capacity import largest_batch
from mlhw.predictor.catalog import find_gpu
from mlhw.predictor.job import Job, JobPrecision
from mlhw.predictor.memory.gpu_peak import MemoryPrediction, memory_lower_bound, predict_memory
from mlhw.predictor.timing.cpu_step import predict_cpu_step

IMAGENET_SAMPLES = 1_281_167
IMAGENET_BATCH = 64
MEMORY_GPU = "GeForce RTX 4090"  # the CUDA context differs a little between cards


class VramCheck(NamedTuple):
    """Float32 with Adam, and one sample for inference. For a model that cannot be traced, lower bounds."""

    stated: VramModel
    inference: MemoryPrediction
    training: MemoryPrediction
    mixed: MemoryPrediction


class EpochCheck(NamedTuple):
    stated: ImagenetEpoch
    batch_size: int | None
    fp32: Timing | None
    mixed: Timing | None


def vram_checks() -> list[VramCheck]:
    gpu, batch = find_gpu(MEMORY_GPU), guide().vram.training_batch
    checks = []
    for stated in guide().vram_models:
        job = Job(model=stated.model or stated.name, batch_size=batch, seq_len=stated.seq_len)
        jobs = (job.but(batch_size=1, training=False), job, job.but(precision="amp"))
        if stated.model:
            figures = [predict_memory(predictions.profile_for(job), each, gpu) for each in jobs]
        else:
            figures = [memory_lower_bound(int(stated.parameters), each, gpu) for each in jobs]
        checks.append(VramCheck(stated, *figures))
    return checks


def epoch_checks() -> list[EpochCheck]:
    """ResNet-50 on ImageNet, at batch 64 or the largest power of two below it that fits."""
    checks = []
    for stated in guide().imagenet:
        if stated.gpu is None:
            checks.append(EpochCheck(stated, None, None, None))
            continue
        gpu, job = find_gpu(stated.gpu), _imagenet(IMAGENET_BATCH, "fp32").job
        profile = predictions.profile_for(job)
        batch = min(IMAGENET_BATCH, 1 << (largest_batch(profile, job, gpu).bit_length() - 1))
        fp32 = time_on(profile, _imagenet(batch, "fp32"), gpu, n_gpus=stated.n_gpus)
        mixed = time_on(profile, _imagenet(batch, "amp"), gpu, n_gpus=stated.n_gpus)
        checks.append(EpochCheck(stated, batch, fp32, mixed))
    return checks


def epoch_on_this_cpu() -> Timing | None:
    """The guide's CPU is not here to probe, so this one stands beside it. None until it has been timed."""
    work, rates = _imagenet(IMAGENET_BATCH, "fp32"), predictions.cached_cpu_rates()
    return timing_of(predict_cpu_step(predictions.profile_for(work.job), work.job, rates), work) if rates else None


def _imagenet(batch_size: int, precision: JobPrecision) -> Workload:
    job = Job(model="torchvision:resnet50", batch_size=batch_size, precision=precision, optimizer="sgd_momentum")
    return Workload(job=job, title="ResNet-50", samples=IMAGENET_SAMPLES, epochs=1)
