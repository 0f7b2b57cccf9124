"""How a Mac's memory differs from a card's. It is the machine's own RAM, and no published reading covers it."""

from math import hypot, log1p
from typing import TypeVar, cast

from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.job import Job, varied

_AnyJob = TypeVar("_AnyJob", bound=Job)

# Our judgement. The tensors are the same on any device, but Metal's heaps and scratch memory are taken to be CUDA's.
LOG_WIDTH = 0.2
_OVERHEAD_DOUBT_MIB = 500  # of what Metal and its compiled graphs hold, whatever the job
UNMEASURED_NOTE = "No published reading covers PyTorch's memory on a Mac, so the range is wider."
# In torch 2.14, _scaled_dot_product_attention_math_for_mps has no backward pass.
ATTENTION_NOTE = "PyTorch has no fused attention for training on a Mac, so the scores are counted in full."


def as_run_on(gpu: GpuSpec, job: _AnyJob) -> _AnyJob:
    """The job with the attention that this GPU really runs."""
    if gpu.is_mac and job.training:
        return cast(_AnyJob, varied(job, attention="eager"))
    return job


def log_width(peak_mib: float) -> float:
    """What a Mac adds to the range of a peak. A small one is the less sure."""
    return hypot(LOG_WIDTH, log1p(_OVERHEAD_DOUBT_MIB / peak_mib))


def share_note(gpu: GpuSpec) -> str:
    return (
        f"macOS lets the GPU use about {gpu.capacity_gib:.3g} of this Mac's {gpu.vram_gb:g} GB; "
        "`sysctl iogpu.wired_limit_mb` can raise that."
    )
