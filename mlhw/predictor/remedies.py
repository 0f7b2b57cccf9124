"""The changes that make a job take less memory. The advisor, a failed run and the engine all choose among these."""

import math
from collections.abc import Callable
from typing import Any, Literal

from mlhw.predictor.job import Job
from mlhw.results import Reading, Run
from mlhw.spec import RunSpec

MAX_PARTS = 4096
# The reading in which the engine logs how many samples at once would have fitted.
SAMPLES_THAT_FIT = "samples_that_fit"

Kind = Literal["batch", "accumulation", "precision", "checkpointing", "model"]
CATCHES: dict[Kind, str] = {
    "batch": "May need another learning rate.",
    "accumulation": "The same gradients, except under batch norm.",
    "precision": "Check that accuracy holds.",
    "checkpointing": "The same result, more slowly.",
    "model": "Usually less accurate.",
}
# For each kind that applies to a job, the settings to replace.
Changes = dict[Kind, dict[str, Any]]


def changes_to(
    job: Job | RunSpec, *, batch_size: int | None = None, parts: int | None = None, model: str | None = None
) -> Changes:
    """Every change that applies, best first. The caller has searched for the batch size, the parts and the model."""
    training = job.training if isinstance(job, Job) else True
    changes: Changes = {}
    if parts:
        changes["accumulation"] = {"accumulation": parts}
    if batch_size:
        changes["batch"] = {"batch_size": batch_size}
    if job.precision in ("fp32", "tf32"):
        changes["precision"] = {"precision": "amp" if training else "fp16"}
    if training and not job.checkpointing:
        changes["checkpointing"] = {"checkpointing": True}
    if model:
        changes["model"] = {"model": model}
    return changes


def changes_to_run(spec: RunSpec, at_once: int) -> Changes:
    """The changes to a run, where each of its processes can hold `at_once` samples. 0 leaves the batch as it is."""
    if at_once == 0:
        return changes_to(spec)
    batch_size = at_once * spec.nproc
    parts = math.ceil(spec.batch_size / batch_size)
    can_split = parts <= MAX_PARTS and parts * spec.nproc <= spec.batch_size
    changes = changes_to(spec, batch_size=batch_size, parts=parts if can_split else None)
    if spec.accumulation > 1:
        changes["batch"]["accumulation"] = 1
    return changes


def halve_until(fits: Callable[[int], bool], at_once: int) -> int:
    """The first of `at_once`, its half, its quarter and so on that `fits`, by prediction or by trial. 0 if none."""
    while at_once and not fits(at_once):
        at_once //= 2
    return at_once


def own_readings(run: Run) -> list[Reading]:
    """A run's readings, without the count of samples that fit, which its remedies already give."""
    return [reading for reading in run.readings if reading.name != SAMPLES_THAT_FIT]
