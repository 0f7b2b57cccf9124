"""A training run: the timed epochs, then the profiled pass."""

import gc
import math
import time

from mlhw.engine import memory
from mlhw.engine.clock import PhaseClock
from mlhw.engine.loop.epochs import Loop
from mlhw.engine.training.profiling import log_profile
from mlhw.engine.training.shortage import explain_shortage
from mlhw.engine.tuning.recheck import Recheck
from mlhw.engine.weights.networks import keep_network
from mlhw.events import Ended, EventWriter
from mlhw.results import Epoch, Phase, Progress

# Chance on a million classes is a loss of 14. Dead units can keep an exploded loss finite.
_EXPLODED_LOSS = 1e6


def train(loop: Loop, log: EventWriter, clock: PhaseClock) -> Ended:
    """Train for every epoch, and return how the run ended. The caller adds the wall time, and logs that ending."""
    last: Epoch | None
    recheck = Recheck(loop)
    gc.freeze()  # or a collection walks all of torch's objects in the middle of some epoch
    try:
        last, diverged = _run_epochs(loop, recheck, log, clock)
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
    if diverged:
        what = "stopped being finite" if last.loss is None or last.loss < _EXPLODED_LOSS else f"reached {last.loss:.3g}"
        reason = f"The loss {what} in epoch {last.epoch}. Try a learning rate below {loop.spec.lr:g}."
        return ended.but(status="diverged", error=reason)
    keep_network(loop, log)
    log_profile(loop, last, log)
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


def _run_epochs(loop: Loop, recheck: Recheck, log: EventWriter, clock: PhaseClock) -> tuple[Epoch, bool]:
    """Train, evaluate and log each epoch. Returns the last one, and whether the run diverged in it."""
    clock.enter("training")
    log.write(Progress(epoch=1, steps=loop.n_steps))
    for number in range(1, loop.spec.epochs + 1):
        loss, train_s, logging_s = timed_epoch(loop, number, log, clock)
        accuracy = loop.evaluate()
        diverged = not loss < _EXPLODED_LOSS or (accuracy is not None and math.isnan(accuracy))
        epoch = Epoch(
            epoch=number,
            train_s=train_s,
            loss=loss if math.isfinite(loss) else None,
            accuracy=None if diverged else accuracy,
            eval_s=logging_s + clock.lap(),  # logging the epoch before is kept out of the training time
        )
        log.write(epoch)
        if diverged:
            break
        log.write(*recheck.after(number), Phase(name="tuning", seconds=clock.lap()))
    return epoch, diverged
