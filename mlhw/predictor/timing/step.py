"""The predicted time of one step, and what a data loader adds to it, on any device."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from mlhw.predictor.job import Job
from mlhw.time_range import TimeRange

Bound = Literal["compute", "bandwidth", "launch", "input", "communication"]
Seconds = TypeVar("Seconds", float, NDArray[np.float64])  # a fit passes all its rows at once
_LOADER_DOUBT = 1.15  # our judgement


class StepParts(NamedTuple):
    """Where a GPU's step goes. They add up to it, before any correction by stored runs and a script's own input."""

    kernels_s: float
    calls_s: float  # waiting for the host to make its calls
    input_s: float  # waiting for the loader, and copying its batch
    exchange_s: float  # between several GPUs


@dataclass(frozen=True)
class StepPrediction:
    time: TimeRange
    bound: Bound
    samples_per_step: int  # over all the GPUs
    notes: tuple[str, ...] = ()
    replayed: bool = False  # a recorded step, so on a GPU a CUDA graph
    input_wait: float | None = None  # the share of the time spent waiting for a measured loader
    own_kernels: bool = False  # a CPU's step has compiled kernels that no GPU has
    parts: StepParts | None = None

    @property
    def step_ms(self) -> float:
        return self.time.seconds * 1000

    @property
    def samples_per_s(self) -> float:
        return self.samples_per_step / self.time.seconds

    def epoch(self, n_samples: int) -> TimeRange:
        return self.time * ceil(n_samples / self.samples_per_step)


def overlapped_s(first_s: Seconds, second_s: Seconds, power: float) -> Seconds:
    """The time of two activities that partly overlap: their sum at a power of 1, and near the longer at a high one."""
    together_s: Seconds = (first_s**power + second_s**power) ** (1 / power)
    return together_s


def with_measured_input(step: StepPrediction, job: Job) -> StepPrediction:
    """The step with a script's own input, which a faster device does not shorten."""
    if job.input_sample_s is None:
        return step
    sample_s, time = job.input_sample_s * max(1, job.loader_workers), step.time
    fed_s, bound = with_loader(time.seconds, step.bound, sample_s, job)
    low_s, high_s = (with_loader(limit_s, step.bound, sample_s, job)[0] for limit_s in (time.low_s, time.high_s))
    # The loader was timed briefly, and on another host, so its time is no surer than this.
    fed = TimeRange(fed_s, min(low_s, fed_s / _LOADER_DOUBT), max(high_s, fed_s * _LOADER_DOUBT))
    return replace(step, time=fed, bound=bound, input_wait=1 - time.seconds / fed_s)


def with_loader(step_s: float, bound: Bound, sample_s: float, job: Job) -> tuple[float, Bound]:
    """A step's time with its loading. Without workers the two take turns; with them, the slower sets the pace."""
    loader_s = sample_s * job.batch_size / max(1, job.loader_workers)
    total_s = max(step_s, loader_s) if job.loader_workers else step_s + loader_s
    return total_s, "input" if loader_s > step_s else bound
