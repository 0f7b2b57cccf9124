"""A training run: the timed epochs, then the profiled pass."""

import gc
import math
import time
from typing import NamedTuple

from mlhw.datasets.records import Array
from mlhw.engine import memory, scoring
from mlhw.engine.clock import PhaseClock
from mlhw.engine.loop.epochs import Loop
from mlhw.engine.training.profiling import log_profile
from mlhw.engine.training.shortage import explain_shortage
from mlhw.engine.tuning.recheck import Recheck
from mlhw.engine.weights.networks import keep_network
from mlhw.events import Ended, EventWriter
from mlhw.results import Epoch, Phase, Progress

# Chance is a loss of 14 on a million classes, and of 1 on a standardised quantity.
# Dead units can keep an exploded loss finite.
_EXPLODED_LOSS = 1e6


class _Last(NamedTuple):
    epoch: Epoch
    predicted: Array  # what its score was computed from
    diverged: bool


def train(loop: Loop, log: EventWriter, clock: PhaseClock) -> Ended:
    """Train for every epoch, and return how the run ended. The caller adds the wall time, and logs that ending."""
    last: _Last | None
    recheck = Recheck(loop)
    gc.freeze()  # or a collection walks all of torch's objects in the middle of some epoch
    try:
        last = _run_epochs(loop, recheck, log, clock)
    except Exception as error:
        if not memory.is_out_of_memory(error):
            raise
        last = None  # go on outside this block, whose traceback holds the step's tensors
    finally:
        gc.unfreeze()
    ended = Ended(status="succeeded", peak_ram_mib=memory.peak_ram_mib(), peak_gpu_mib=recheck.peak_gpu_mib())
    if last is None:
        clock.enter("profiling", "Out of memory: looking for a batch size that fits")
        return ended.but(status="failed", error=explain_shortage(loop, log), error_kind="out_of_memory")
    clock.current = "profiling"
    if last.diverged:
        reason = f"{_how_it_diverged(last.epoch)} in epoch {last.epoch.epoch}."
        return ended.but(status="diverged", error=f"{reason} Try a learning rate below {loop.spec.lr:g}.")
    assert loop.setup.data is not None
    log.write(*scoring.outcome(loop.test_y, last.predicted, loop.setup.data, loop.preprocessing))
    keep_network(loop, log)
    log_profile(loop, last.epoch, log)
    return ended


def timed_epoch(loop: Loop, number: int, log: EventWriter, clock: PhaseClock) -> tuple[float, float, float]:
    """Train for one epoch. Returns its mean loss, its seconds, and the other seconds since the clock's last lap."""

    def report(step: int) -> None:
        log.write(Progress(epoch=number, step=step, steps=loop.n_steps, elapsed_s=time.monotonic() - started))

    loop.backend.synchronize()
    with clock.timed(number):
        started = time.monotonic()
        loss = loop.train_epoch(report=report)
        train_s = time.monotonic() - started
    return loss, train_s, clock.lap() - train_s


def _run_epochs(loop: Loop, recheck: Recheck, log: EventWriter, clock: PhaseClock) -> _Last:
    """Train, evaluate and log each epoch, up to the last or to the one in which the run diverges."""
    is_regression = loop.test_y.dtype.kind == "f"
    clock.enter("training")
    log.write(Progress(epoch=1, steps=loop.n_steps))
    for number in range(1, loop.spec.epochs + 1):
        loss, train_s, logging_s = timed_epoch(loop, number, log, clock)
        predicted = loop.predict()
        score = scoring.score(loop.test_y, predicted)
        if diverged := not loss < _EXPLODED_LOSS or (score is not None and math.isnan(score)):
            score = None
        epoch = Epoch(
            epoch=number,
            train_s=train_s,
            loss=loss if math.isfinite(loss) else None,
            accuracy=None if is_regression else score,
            r2=score if is_regression else None,
            eval_s=logging_s + clock.lap(),  # logging the epoch before is kept out of the training time
        )
        log.write(epoch)
        if diverged:
            break
        log.write(*recheck.after(number), Phase(name="tuning", seconds=clock.lap()))
    return _Last(epoch, predicted, diverged)


def _how_it_diverged(epoch: Epoch) -> str:
    if epoch.loss is None:
        return "The loss stopped being finite"
    if epoch.loss < _EXPLODED_LOSS:
        return "The outputs on the test part stopped being finite"
    return f"The loss reached {epoch.loss:.3g}"
