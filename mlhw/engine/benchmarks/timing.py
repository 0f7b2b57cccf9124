"""What the benchmarks share: opening the device, timing a call repeatedly, and making readings of the timings."""

from collections.abc import Callable
from statistics import median

import torch

from mlhw.engine.clock import PhaseClock
from mlhw.engine.devices import Backend, open_backend
from mlhw.engine.measuring import time_once
from mlhw.events import EventWriter
from mlhw.results import Reading, Setup
from mlhw.spec import OptionValue, RunSpec

MAX_TIMINGS = 5000
WARM_UP_S = 0.1  # an idle GPU takes about this long to raise its clock
Labels = dict[str, OptionValue]


def start(spec: RunSpec, log: EventWriter, clock: PhaseClock, *, with_precision: bool = False) -> Backend:
    """Open the device, say what is being used, and enter the phase that benchmarks are measured in."""
    clock.enter("device")
    backend = open_backend(spec)
    precision = backend.precision if with_precision else None
    log.write(Setup(device_name=backend.name, threads=backend.threads, precision=precision), *backend.notices)
    torch.manual_seed(spec.seed)
    clock.enter("profiling")
    return backend


def time_repeatedly(
    call: Callable[[], object], synchronize: Callable[[], None], min_s: float, *, at_least: int = 3, warm_ups: int = 1
) -> list[float]:
    """The seconds of each call after warming up, for `min_s` in all."""
    warm: list[float] = []
    while len(warm) < warm_ups or sum(warm) < min(WARM_UP_S, min_s):
        warm.append(time_once(call, synchronize))
    timings: list[float] = []
    total_s = 0.0
    while len(timings) < at_least or (total_s < min_s and len(timings) < MAX_TIMINGS):
        timings.append(time_once(call, synchronize))
        total_s += timings[-1]
    return timings


def time_reading(name: str, timings: list[float], labels: Labels) -> Reading:
    """A reading of the median time, with the fastest and the slowest as its range."""
    return Reading(name=name, value=median(timings), unit="s", labels=labels, low=min(timings), high=max(timings))


def time_and_rate(timings: list[float], amount: float, unit: str, labels: Labels) -> tuple[Reading, Reading]:
    """The readings "time" and "rate" of a call that handles `amount` each time."""
    low, high = amount / max(timings), amount / min(timings)
    rate = Reading(name="rate", value=amount / median(timings), unit=unit, labels=labels, low=low, high=high)
    return time_reading("time", timings, labels), rate
