"""A training run: the timed epochs, then the profiled pass."""

import gc
import math
import time

from torch import distributed

from mlhw.engine import memory
from mlhw.engine.clock import PhaseClock
from mlhw.engine.devices import peak_gpu_mib
from mlhw.engine.loop.epochs import Loop
from mlhw.engine.training.breakdown import profile_steps
from mlhw.engine.training.peak import peak_flops_per_s
from mlhw.engine.training.shortage import explain_shortage
from mlhw.events import Ended, EventWriter
from mlhw.results import Epoch, Notice, Progress

# Chance on a million classes is a loss of 14. Dead units can keep an exploded loss finite.
_EXPLODED_LOSS = 1e6


def train(loop: Loop, log: EventWriter, clock: PhaseClock) -> Ended:
    """Train for every epoch, and return how the run ended. The caller adds the wall time, and logs that ending."""
    last: Epoch | None
    gc.freeze()  # or a collection walks all of torch's objects in the middle of some epoch
    try:
        last, diverged = _run_epochs(loop, log, clock)
    except Exception as error:
        if not memory.is_out_of_memory(error):
            raise
        last = None  # go on outside this block, whose traceback holds the step's tensors
    finally:
        gc.unfreeze()
    ended = Ended(status="succeeded", peak_ram_mib=memory.peak_ram_mib(), peak_gpu_mib=peak_gpu_mib(loop.spec.device))
    if last is None:
        clock.enter("profiling", "Out of memory: looking for a batch size that fits")
        return ended.but(status="failed", error=explain_shortage(loop, log), error_kind="out_of_memory")
    clock.current = "profiling"
    if diverged:
        what = "stopped being finite" if last.loss is None or last.loss < _EXPLODED_LOSS else f"reached {last.loss:.3g}"
        reason = f"The loss {what} in epoch {last.epoch}. Try a learning rate below {loop.spec.lr:g}."
        return ended.but(status="diverged", error=reason)
    _profile(loop, last, log)
    return ended


def timed_epoch(loop: Loop, number: int, log: EventWriter, clock: PhaseClock) -> tuple[float, float, float]:
    """Train for one epoch. Returns its mean loss, its seconds, and the other seconds since the clock's last lap."""

    def report(step: int) -> None:
        log.write(Progress(epoch=number, step=step, steps=loop.n_steps, elapsed_s=time.monotonic() - started))

    loop.backend.synchronize()
    started = time.monotonic()
    loss = loop.train_epoch(report=report)
    train_s = time.monotonic() - started
    return loss, train_s, clock.lap() - train_s


def _run_epochs(loop: Loop, log: EventWriter, clock: PhaseClock) -> tuple[Epoch, bool]:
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
    return epoch, diverged


def _profile(loop: Loop, last: Epoch, log: EventWriter) -> None:
    """Log the breakdown of a step and the device's peak rate."""
    log.write(Progress(epoch=last.epoch, step=loop.n_steps, steps=loop.n_steps, activity="Profiling a few steps"))
    step_s = [last.train_s / loop.n_steps]
    if loop.schedule.world > 1:
        distributed.broadcast_object_list(step_s)  # every rank must take the same number of steps
    try:
        log.write(profile_steps(loop, step_s[0]))
        peak = peak_flops_per_s(loop.backend) * loop.schedule.world
        achieved = (loop.setup.flops_per_sample or 0) * loop.schedule.n_rows / last.train_s
        # The zeros that a replay skips count as done, and can take a model past the peak. Any other rate above it
        # means that something else took the cores while the peak was measured, so it is not logged.
        limit = 2 * peak if loop.setup.options["capture"] else peak
        if achieved <= limit:
            log.write(loop.setup.but(peak_flops_per_s=peak))
    except Exception as error:  # the epochs are measured and logged, and stand without it
        log.write(Notice(code="profile", text=f"The profiled pass after the last epoch failed: {error}"[:500]))
