"""The guide's five remedies for running out of memory, each with the memory and time that it would give."""

from collections.abc import Mapping
from dataclasses import replace

from mlhw.advisor.answers import timing_of
from mlhw.advisor.question import Workload
from mlhw.advisor.script_work import why_unchangeable
from mlhw.advisor.tutorial.guide import guide
from mlhw.predictor.capacity import MemoryFit, fits, largest_batch, parts_that_fit
from mlhw.predictor.job import Job
from mlhw.predictor.prediction import Prediction, tensors_mib
from mlhw.predictor.profiles import ModelProfile
from mlhw.predictor.remedies import CATCHES, MAX_PARTS, Kind, changes_to
from mlhw.spec import Record
from mlhw.workloads.titles import model_title


class Remedy(Record):
    """One change to a job, and its effect. One that does not apply has no figures, and `change` says why."""

    name: str
    change: str
    fit: MemoryFit | None = None
    peak_mib: float | None = None
    job_s: float | None = None
    catch: str = ""


def remedies_for(asked: Prediction, work: Workload, smaller: Mapping[str, ModelProfile]) -> tuple[Remedy, ...]:
    """Each remedy taken alone. `smaller` has the model's relatives, from the largest to the smallest."""
    job = asked.job
    model = _smaller_model(asked, smaller)
    changes = changes_to(job, batch_size=_smaller_batch(asked), parts=_more_parts(asked), model=model)
    found = []
    for kind, name in zip(CATCHES, guide().vram.remedies, strict=True):  # both are in the guide's order
        if reason := asked.profile.script and why_unchangeable(asked.profile.script, kind):
            found.append(Remedy(name=name, change=reason))
            continue
        if kind not in changes:
            found.append(Remedy(name=name, change=_why_not(kind, job)))
            continue
        changed = asked.with_job(**changes[kind])
        if kind == "model":
            changed = replace(changed, profile=smaller[changed.job.model])
        found.append(
            Remedy(
                name=name,
                change=_described(kind, changed.job),
                fit=changed.fit,
                peak_mib=changed.memory.peak_mib,
                job_s=timing_of(changed, work).job_s,
                catch="" if kind == "batch" and not job.training else CATCHES[kind],
            )
        )
    return tuple(found)


def _smaller_batch(asked: Prediction) -> int | None:
    if asked.job.batch_size == 1:
        return None
    largest = max(1, min(largest_batch(asked.profile, asked.job, asked.gpu), asked.job.batch_size - 1))
    return largest if largest < 8 else largest // 8 * 8  # tensor cores work in eights


def _more_parts(asked: Prediction) -> int | None:
    if not asked.job.training or asked.job.part_size == 1:
        return None
    return parts_that_fit(asked.profile, asked.job, asked.gpu) or min(asked.job.batch_size, MAX_PARTS)


def _smaller_model(asked: Prediction, smaller: Mapping[str, ModelProfile]) -> str | None:
    """The largest relative that fits, or else the smallest."""
    name = None
    for name, profile in smaller.items():
        # Tensors alone rule most out, without the slow simulation of the allocator.
        if tensors_mib(profile, asked.job) < asked.gpu.usable_mib and fits(profile, asked.job, asked.gpu):
            return name
    return name


def _described(kind: Kind, changed: Job) -> str:
    return {
        "batch": f"Batch {changed.batch_size:,}",
        "accumulation": f"{changed.parts} parts of {changed.part_size}",
        "precision": "Autocast to 16 bits" if changed.training else "float16 weights",
        "checkpointing": "Recompute each block",
        "model": model_title(changed.model),
    }[kind]


def _why_not(kind: Kind, job: Job) -> str:
    if kind in ("accumulation", "checkpointing") and not job.training:
        return "Training only"
    return {
        "batch": "The batch is already 1",
        "accumulation": "No batch left to split",
        "precision": "Already in use",
        "checkpointing": "Already in use",
        "model": "No smaller relative is known: ask again with one",
    }[kind]
