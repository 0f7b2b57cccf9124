"""`mlhw probe`: time a few warmed-up batches of the real loop, and scale them to an epoch and to the whole job."""

import gc
import math
from functools import partial
from statistics import median

from mlhw.engine.benchmarks.timing import time_reading, time_repeatedly
from mlhw.engine.clock import PhaseClock
from mlhw.engine.loop.epochs import Loop
from mlhw.engine.measuring import time_once
from mlhw.engine.training.prepare import prepare
from mlhw.events import EventWriter
from mlhw.predictor.memory.footprint import samples_at_once
from mlhw.results import Notice, Reading
from mlhw.spec import RunSpec

GROUPS = 5
GROUP_S = 0.4  # long enough that waiting for the device at its end costs little
# A few seconds cannot show how heat or a cloud machine's neighbours will change an hour. On such a machine, single
# probes have missed by nearly this factor either way.
LEAST_RANGE = 4 / 3


def perform(spec: RunSpec, log: EventWriter, clock: PhaseClock) -> None:
    loop = prepare(spec.but(task="train"), log, clock)
    clock.enter("profiling", "Timing a few batches")
    gc.freeze()  # as a training run does
    try:
        log.write(*probe(loop))
    finally:
        gc.unfreeze()


def probe(loop: Loop) -> list[Reading | Notice]:
    synchronize, sizes = loop.backend.synchronize, loop.schedule.whole_sizes
    steps = _group_size(loop)
    groups = time_repeatedly(
        partial(loop.train_epoch, steps), synchronize, GROUPS * GROUP_S, at_least=GROUPS, warm_ups=0
    )
    if steps == loop.n_steps:
        step_s, epoch_s = [seconds / steps for seconds in groups], groups
        method = f"An epoch is so short that {len(groups):,} whole ones were timed, after a warm-up."
    else:
        start_s = min(_epoch_start_s(loop), min(groups) / 2)
        step_s = [(seconds - start_s) / steps for seconds in groups]
        epoch_s = [start_s + seconds * sum(sizes) / sizes[0] for seconds in step_s]
        method = f"{steps * len(groups):,} batches were timed after a warm-up, and scaled to an epoch's {len(sizes):,}."
    job_in_epochs = loop.spec.epochs * (1 + _evaluation_s(loop, steps) / median(epoch_s))
    return [
        time_reading("step", step_s, {}),
        _prediction("epoch", epoch_s, 1),
        _prediction("job", epoch_s, job_in_epochs),
        Notice(code="method", text=f"{method} The whole job adds a test pass to each epoch, and leaves out start-up."),
    ]


def _group_size(loop: Loop) -> int:
    """Warm up, and return how many steps to time at once: a whole epoch's where that is hardly more."""
    steps = max(1, 4 * loop.train_feed.workers)  # the first batch of each worker arrives at the same time
    loop.train_epoch(2)
    while (seconds := time_once(partial(loop.train_epoch, steps), loop.backend.synchronize)) < GROUP_S / 4:
        if steps >= loop.n_steps:
            break
        steps *= 4
    steps = max(steps, math.ceil(min(steps, loop.n_steps) * GROUP_S / seconds))
    if 2 * steps < loop.n_steps:
        return steps
    if loop.n_steps > 2:
        loop.train_epoch()  # a shorter last batch needs a warm-up of its own
    return loop.n_steps


def _epoch_start_s(loop: Loop) -> float:
    """The time to shuffle and start the loader, which each timed group pays and an epoch pays only once."""

    def fetch_s(n_batches: int) -> float:
        return median(time_once(lambda: list(loop.batches(n_batches)), loop.backend.synchronize) for _ in range(3))

    one_s, two_s = fetch_s(1), fetch_s(2)
    return min(one_s, max(0.0, 2 * one_s - two_s))


def _evaluation_s(loop: Loop, steps: int) -> float:
    if not loop.n_test:
        return 0
    scale = loop.n_test / (2 * steps * samples_at_once(loop.spec))
    loop.evaluate(2 * steps if scale < 1 else 1)  # cuDNN tunes itself anew for a shorter last batch
    return time_once(partial(loop.evaluate, 2 * steps), loop.backend.synchronize) * max(1, scale)


def _prediction(name: str, epoch_s: list[float], epochs: float) -> Reading:
    """The median time of so many epochs. Its range is the 10th to the 90th percentile, and at least `LEAST_RANGE`."""
    ordered, typical = sorted(epoch_s), median(epoch_s)
    tenth = len(ordered) // 10
    low = min(ordered[tenth], typical / LEAST_RANGE) * epochs
    high = max(ordered[-1 - tenth], typical * LEAST_RANGE) * epochs
    return Reading(name=name, value=typical * epochs, unit="s", low=low, high=high, provenance="predicted")
