"""How wide the range of a GPU's step is: a fitted width for its class, and more where no reading covers the case."""

from collections.abc import Container
from functools import lru_cache

from mlhw.predictor.catalog import GpuSpec, slice_text
from mlhw.predictor.coefficients import coefficients
from mlhw.predictor.job import UNSTATED, Job
from mlhw.predictor.operators import DEPTHWISE, work_of
from mlhw.predictor.profiles import ModelProfile
from mlhw.predictor.ranges import Gap, class_log_width
from mlhw.predictor.rates import architecture_of
from mlhw.predictor.weights import computes_in_bfloat16

# Dozens of model families were trained on this release, and only a handful on any other named one.
_BROADLY_MEASURED_RELEASE = "1.12"
# Below this much arithmetic in a step, a job is smaller than nearly everything in the tables.
_SMALLEST_MEASURED_FLOPS = 3e9
# These widen a range where no reading could; they are judgement, not fitted.
UNCOVERED_LOG_WIDTH = 0.35
PARTLY_COVERED_LOG_WIDTH = 0.15
_OTHER_VENDOR_LOG_WIDTH = 0.5
INTEL_NOTE = (
    "No published timing covers an Intel GPU or PyTorch's XPU build, so its time is reasoned from other makers' cards "
    "and could be half or twice this."
)
APPLE_NOTE = (
    "The only published timings of Apple's chips are of ResNet-50, trained in float32, so the range is wider. PyTorch "
    "lacks some operators on them, and runs others far slower."
)
INFERENCE_NOTE = (
    "The published timings of inference are all of image models in 16 bits, on recent RTX cards, so the range is wider."
)


def fitted_log_width(profile: ModelProfile, job: Job, gpu: GpuSpec, *, host_bound: bool) -> float:
    fitted = coefficients()["time"]
    group = range_class(profile, job, gpu, gpu_measured=gpu.name in fitted["measured_gpus"], host_bound=host_bound)
    return class_log_width(fitted, group)


def range_class(profile: ModelProfile, job: Job, gpu: GpuSpec, *, gpu_measured: bool, host_bound: bool) -> str:
    """The group of cross-validated errors that a prediction's range comes from."""
    seen = "measured GPU" if gpu_measured else "unmeasured GPU"
    kernels = "irregular kernels" if _has_irregular_kernels(profile, job) else "regular kernels"
    if gpu.vendor == "AMD":
        return "AMD data-centre" if gpu.market == "server" else f"AMD graphics, {seen}"
    if host_bound:
        return "waits for the host"
    if not job.training:
        return f"inference, {kernels}"
    if trains_on_torch_2(job):
        return f"torch 2, {kernels}"  # the set-up matters more than whether the GPU was measured
    if job.torch_version == _BROADLY_MEASURED_RELEASE:
        return f"torch {job.torch_version}, {kernels}, {seen}"
    return f"software unstated, {seen}" if job.torch_version == UNSTATED else f"torch 1, {seen}"


def trains_on_torch_2(job: Job) -> bool:
    return job.training and job.torch_version != UNSTATED and job.torch_release >= (2, 0)


@lru_cache(maxsize=256)
def _has_irregular_kernels(profile: ModelProfile, job: Job) -> bool:
    """Whether it has depthwise or grouped convolutions, whose speed changes severalfold with library and layout."""
    return any(kernel.kind in DEPTHWISE or "group" in kernel.kind for kernel in work_of(profile, job).kernels)


def gaps_of(profile: ModelProfile, job: Job, gpu: GpuSpec, measured_architectures: Container[str]) -> list[Gap]:
    gaps = [*_job_gaps(profile, job), *device_gaps(gpu)]
    if gpu.is_mac:
        gaps.append(Gap(UNCOVERED_LOG_WIDTH, APPLE_NOTE))
    elif gpu.vendor != "Intel" and architecture_of(gpu)[1] not in measured_architectures:
        gaps.append(Gap(UNCOVERED_LOG_WIDTH, f"No {gpu.architecture} GPU was measured, so the range is wider."))
    if not job.training and not _is_like_measured_inference(profile, job, gpu):
        gaps.append(Gap(PARTLY_COVERED_LOG_WIDTH, INFERENCE_NOTE))
    return [*gaps, *slice_gaps(gpu), *rate_gaps(gpu, bfloat16=computes_in_bfloat16(profile, job))]


def slice_gaps(gpu: GpuSpec) -> list[Gap]:
    return [Gap(UNCOVERED_LOG_WIDTH, slice_text(gpu))] if gpu.slice else []


def rate_gaps(gpu: GpuSpec, *, bfloat16: bool) -> list[Gap]:
    """The gaps of a card whose rate of arithmetic is assumed: it is unpublished, or `bfloat16` is emulated."""
    gaps = []
    if gpu.tensor_cores and not gpu.fp16_tensor_tflops:
        note = "Its tensor-core rate is unpublished; a GeForce's ratio is assumed."
        gaps.append(Gap(PARTLY_COVERED_LOG_WIDTH, note))
    if bfloat16 and not gpu.has_bf16:
        gaps.append(Gap(UNCOVERED_LOG_WIDTH, "This GPU only emulates bfloat16. float16 is the faster choice on it."))
    return gaps


def device_gaps(gpu: GpuSpec) -> list[Gap]:
    """The gaps that a laptop's GPU or an Intel GPU has, whatever the job."""
    gaps = [Gap(gpu.power.log_width, gpu.power.note)] if gpu.power else []
    if gpu.vendor == "Intel":
        gaps.append(Gap(_OTHER_VENDOR_LOG_WIDTH, INTEL_NOTE))
    return gaps


def _is_like_measured_inference(profile: ModelProfile, job: Job, gpu: GpuSpec) -> bool:
    is_half = job.autocast or job.half_weights
    return is_half and not profile.takes_tokens and architecture_of(gpu)[0] == "graphics chips" and "RTX" in gpu.name


@lru_cache(maxsize=256)
def _job_gaps(profile: ModelProfile, job: Job) -> tuple[Gap, ...]:
    work = work_of(profile, job)
    gaps = []
    if work.flops < _SMALLEST_MEASURED_FLOPS:
        gaps.append(Gap(UNCOVERED_LOG_WIDTH, "No published timing covers a step this small, so the range is wider."))
    if any(kernel.kind == "recurrent" for kernel in work.kernels):
        gaps.append(Gap(UNCOVERED_LOG_WIDTH, ""))  # the profile's own note says why
    if job.training and job.checkpointing:
        gaps.append(Gap(PARTLY_COVERED_LOG_WIDTH, "No published timing covers checkpointing, so the range is wider."))
    if job.training and job.compile and any(kernel.kind == "batch_norm" for kernel in work.kernels):
        note = "Compiled training of a network with batch norm was timed only on a T4, so the range is wider."
        gaps.append(Gap(PARTLY_COVERED_LOG_WIDTH, note))
    return tuple(gaps)
