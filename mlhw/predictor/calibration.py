"""Predictions set against stored runs, and the corrections that follow."""

import math
from collections.abc import Sequence
from statistics import median

from mlhw.predictor.job import Job
from mlhw.spec import Record

HOST_BOUNDS = ("launch", "input")


class Observation(Record):
    """One stored run on a catalogue GPU, beside the uncorrected prediction for it."""

    run_id: str
    title: str
    gpu: str
    job: Job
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
        runs = "1 stored run" if len(self.run_ids) == 1 else f"{len(self.run_ids)} stored runs"
        of = "this job" if self.same_job else "like jobs"
        return f"Times are corrected by {self.factor:.2f}× from {runs} of {of} on this GPU."


def correction_for(observations: Sequence[Observation], gpu: str, job: Job, bound: str) -> Correction | None:
    """The correction for one job on one GPU.

    Runs of the very job decide alone. Otherwise only runs held back by the same side count, since a slow host says
    nothing of a card's arithmetic; and the model keeps the weight of one job, so that one odd run moves it half way.
    """
    here = [seen for seen in observations if seen.gpu == gpu]
    if same := [seen for seen in here if seen.job == job]:
        return Correction(factor=math.exp(_log_ratio(same)), run_ids=_ids(same), same_job=True)
    like = [seen for seen in here if (seen.bound in HOST_BOUNDS) == (bound in HOST_BOUNDS)]
    if bound in HOST_BOUNDS:
        like = [seen for seen in like if seen.job.textbook_loader == job.textbook_loader]
        if job.input_shape is None:
            # A job with no dataset is someone's own script, which pays for the launches that a CUDA graph saves.
            like = [seen for seen in like if not seen.cuda_graph]
    jobs = {seen.job for seen in like}
    if not jobs:
        return None
    typical = median(_log_ratio([seen for seen in like if seen.job == other]) for other in jobs)
    return Correction(factor=math.exp(typical * len(jobs) / (len(jobs) + 1)), run_ids=_ids(like), same_job=False)


def _log_ratio(observations: Sequence[Observation]) -> float:
    return median(math.log(seen.ratio) for seen in observations)


def _ids(observations: Sequence[Observation]) -> tuple[str, ...]:
    return tuple(seen.run_id for seen in observations)
