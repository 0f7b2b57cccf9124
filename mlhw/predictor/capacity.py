"""Whether a job fits a card, and the largest batch that does."""

from collections.abc import Callable
from typing import Literal, Protocol

from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.job import Job, varied
from mlhw.predictor.memory.gpu_peak import predict_memory
from mlhw.predictor.profiles import ModelProfile
from mlhw.predictor.remedies import MAX_PARTS
from mlhw.spec import MAX_BATCH_SIZE

MemoryFit = Literal["yes", "tight", "no"]
FIT_TEXT: dict[MemoryFit, str] = {"yes": "fits", "tight": "is a tight fit", "no": "does not fit"}


class _Ranged(Protocol):
    @property
    def low_mib(self) -> float: ...
    @property
    def high_mib(self) -> float: ...


def memory_fit(memory: _Ranged, usable_mib: float) -> MemoryFit:
    """Whether a peak fits: "yes" if the top of its range does, "no" if even the bottom does not, else "tight"."""
    if memory.high_mib <= usable_mib:
        return "yes"
    return "tight" if memory.low_mib <= usable_mib else "no"


def fits(profile: ModelProfile, job: Job, gpu: GpuSpec) -> bool:
    return memory_fit(predict_memory(profile, job, gpu), gpu.usable_mib) == "yes"


def largest_batch(profile: ModelProfile, job: Job, gpu: GpuSpec) -> int:
    """The largest batch that surely fits, with the job's other settings kept. 0 if not even one sample fits."""

    def holds(batch_size: int) -> bool:
        return fits(profile, varied(job, batch_size=batch_size), gpu)

    fitting, failing = 0, 1
    while failing <= MAX_BATCH_SIZE and holds(failing):
        fitting, failing = failing, failing * 4
    return largest_between(holds, fitting, min(failing, MAX_BATCH_SIZE + 1))


def largest_between(holds: Callable[[int], bool], fitting: int, failing: int) -> int:
    """The largest size that `holds`, by bisection between one that is known to fit and one that is known not to."""
    while failing - fitting > 1:
        middle = (fitting + failing) // 2
        if holds(middle):
            fitting = middle
        else:
            failing = middle
    return fitting


def parts_that_fit(profile: ModelProfile, job: Job, gpu: GpuSpec) -> int | None:
    """The accumulation that makes the same batch fit, doubling from the job's own. None if none does."""
    parts = job.parts
    while job.training and profile.scales and parts < min(job.batch_size, MAX_PARTS):
        parts = min(2 * parts, job.batch_size, MAX_PARTS)
        if fits(profile, varied(job, accumulation=parts), gpu):
            return parts
    return None
