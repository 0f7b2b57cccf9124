"""The guide's five remedies for running out of memory, each with the memory and time that it would give."""

from collections.abc import Sequence
from typing import NamedTuple

from mlhw.advisor.answers import time_on
from mlhw.advisor.question import Workload
from mlhw.advisor.tutorial.guide import guide
from mlhw.predictor.capacity import MemoryFit, fits, largest_batch, parts_that_fit, verdict
from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.memory.gpu_peak import predict_memory
from mlhw.predictor.memory.timeline import tensor_bytes
from mlhw.predictor.profiles import ModelProfile
from mlhw.spec import Record


class SmallerModel(NamedTuple):
    title: str
    profile: ModelProfile


class Remedy(Record):
    """One that does not apply has no figures, and `change` says why."""

    name: str
    change: str
    fit: MemoryFit | None = None
    peak_mib: float | None = None
    job_s: float | None = None
    catch: str = ""


def remedies_for(
    profile: ModelProfile, work: Workload, gpu: GpuSpec, smaller: Sequence[SmallerModel] = (), factor: float = 1.0
) -> tuple[Remedy, ...]:
    """Each remedy taken alone. `smaller` runs from the largest to the smallest, and the first that fits is used."""
    job = work.job
    batch, accumulation, mixed, checkpointing, model = guide().vram.remedies

    def tried(name: str, change: str, catch: str, on: ModelProfile = profile, **changes: object) -> Remedy:
        changed = work.with_job(**changes)
        memory = predict_memory(on, changed.job, gpu)
        job_s = time_on(on, changed, gpu, factor).job_s
        fit = verdict(memory, gpu.usable_mib)
        return Remedy(name=name, change=change, fit=fit, peak_mib=memory.peak_mib, job_s=job_s, catch=catch)

    found = []
    if job.batch_size == 1:
        found.append(Remedy(name=batch, change="The batch is already 1"))
    else:
        largest = max(1, min(largest_batch(profile, job, gpu), job.batch_size - 1))
        size = largest if largest < 8 else largest // 8 * 8  # tensor cores work in eights
        catch = "May need another learning rate." if job.training else ""
        found.append(tried(batch, f"Batch {size:,}", catch, batch_size=size))

    if not job.training or job.part_size == 1:
        found.append(Remedy(name=accumulation, change="No batch left to split" if job.training else "Training only"))
    else:
        parts = parts_that_fit(profile, job, gpu) or min(job.batch_size, 4096)
        catch = "The same gradients, except under batch norm."
        found.append(tried(accumulation, f"{parts} parts of {-(-job.batch_size // parts)}", catch, accumulation=parts))

    if job.autocast or job.half_weights:
        found.append(Remedy(name=mixed, change="Already in use"))
    elif job.training:
        found.append(tried(mixed, "Autocast to 16 bits", "Check that accuracy holds.", precision="amp"))
    else:
        found.append(tried(mixed, "float16 weights", "Check that accuracy holds.", precision="fp16"))

    if job.checkpointing or not job.training:
        found.append(Remedy(name=checkpointing, change="Already in use" if job.training else "Training only"))
    else:
        found.append(tried(checkpointing, "Recompute each block", "The same result, more slowly.", checkpointing=True))

    if smaller:
        # Tensors alone rule most out, without the slow replay of the allocator.
        hopeful = (other for other in smaller if sum(tensor_bytes(other.profile, job)) < gpu.usable_mib * 2**20)
        pick = next((other for other in hopeful if fits(other.profile, job, gpu)), smaller[-1])
        found.append(tried(model, pick.title, "Usually less accurate.", pick.profile, model=pick.profile.model))
    else:
        found.append(Remedy(name=model, change="No smaller relative is known: ask again with one"))
    return tuple(found)
