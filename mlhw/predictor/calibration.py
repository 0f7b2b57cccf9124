"""Predictions set against stored runs, and the corrections that follow."""

import math
from collections.abc import Sequence
from statistics import median

from mlhw.predictor.job import Job
from mlhw.predictor.timing.step import StepPrediction
from mlhw.spec import Record
from mlhw.units import counted

HOST_BOUNDS = ("launch", "input")


class Observation(Record):
    """One stored run on a catalogue GPU, beside the uncorrected prediction for the loop that it really ran."""

    run_id: str
    title: str
    gpu: str
    job: Job  # as it was asked for
    bound: str
    measured_epoch_s: float
    predicted_epoch_s: float
    measured_mib: float | None = None  # the allocator's peak, so without the CUDA context
    predicted_mib: float | None = None  # None for a CUDA graph, whose own pool of memory is not predicted
    cuda_graph: bool = False

    @property
    def ratio(self) -> float:
        return self.measured_epoch_s / self.predicted_epoch_s


class Correction(Record):
    """The factor by which stored runs correct a GPU's predicted times."""

    factor: float
    run_ids: tuple[str, ...]
    same_job: bool

    @property
    def note(self) -> str:
        runs = counted(len(self.run_ids), "stored run")
        of = "this job" if self.same_job else "like jobs"
        return f"Times are corrected by {self.factor:.2f}× from {runs} of {of} on this GPU."


def as_it_ran(observations: Sequence[Observation], gpu: str, job: Job) -> Job:
    """The job, with a CUDA graph or without as its latest run on this GPU had it, if it has one."""
    latest = next((seen for seen in observations if seen.gpu == gpu and seen.job == job), None)
    if latest is None or not job.may_replay:
        return job
    return job.but(replay="on" if latest.cuda_graph else "off")


def correction_for(observations: Sequence[Observation], gpu: str, job: Job, step: StepPrediction) -> Correction | None:
    """The correction of `step`, the prediction for one job on one GPU.

    Runs of the very job decide alone. Otherwise only runs held back by the same side count, since a slow host says
    nothing of a card's arithmetic; and the model keeps the weight of one job, so that one odd run moves it half way.
    """
    here = [seen for seen in observations if seen.gpu == gpu]
    if same := [seen for seen in here if seen.job == job and seen.cuda_graph == step.replayed]:
        return Correction(factor=math.exp(_log_ratio(same)), run_ids=_ids(same), same_job=True)
    like = [seen for seen in here if (seen.bound in HOST_BOUNDS) == (step.bound in HOST_BOUNDS)]
    if step.bound in HOST_BOUNDS:
        # What a step waits for depends on its loop: a loader, the launches, or a graph's own overhead.
        loop = (job.textbook_loader, step.replayed)
        like = [seen for seen in like if (seen.job.textbook_loader, seen.cuda_graph) == loop]
    jobs = {seen.job for seen in like}
    if not jobs:
        return None
    typical = median(_log_ratio([seen for seen in like if seen.job == other]) for other in jobs)
    return Correction(factor=math.exp(typical * len(jobs) / (len(jobs) + 1)), run_ids=_ids(like), same_job=False)


def _log_ratio(observations: Sequence[Observation]) -> float:
    return median(math.log(seen.ratio) for seen in observations)


def _ids(observations: Sequence[Observation]) -> tuple[str, ...]:
    return tuple(seen.run_id for seen in observations)
