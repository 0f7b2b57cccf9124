"""The profiled pass after the last epoch: the time of each part of a step, and the device's peak rate."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch

from mlhw.engine.capture.products import onednn_mm
from mlhw.engine.devices import Backend
from mlhw.engine.loop.epochs import Loop
from mlhw.engine.loop.step import Step
from mlhw.engine.measuring import Memo, fastest_times
from mlhw.events import EventWriter
from mlhw.results import Breakdown, Epoch, Notice, Progress

_BUDGET_S = 0.4
_MAX_STEPS = 40
_MANY_ROUNDS = 8  # in a shorter epoch, starting the workers is a real part of each step
_MODEL_PARTS = ("forward", "backward", "optimizer")
_LONG_ENOUGH_S = 0.004  # a product this long hides the cost of starting it
_SIZES = (256, 512, 1024, 2048, 4096, 8192)


def log_profile(loop: Loop, last: Epoch, log: EventWriter) -> None:
    """Log the breakdown of a step and the device's peak rate, which is measured once a machine and then cached."""
    log.write(Progress(epoch=last.epoch, step=loop.n_steps, steps=loop.n_steps, activity="Profiling a few steps"))
    step_s = [last.train_s / loop.n_steps]
    if loop.schedule.world > 1:
        torch.distributed.broadcast_object_list(step_s)  # every rank must take the same number of steps
    try:
        log.write(profile_steps(loop, step_s[0]))
        peak = Memo(loop.backend, "peak").recall("flops_per_s", partial(measure_peak, loop.backend))
        peak *= loop.schedule.world
        achieved = (loop.setup.flops_per_sample or 0) * loop.schedule.n_rows / last.train_s
        # The zeros that a replay skips count as done, and can take a model past the peak. Any other rate above it
        # means that something else took the cores while the peak was measured, so it is not logged.
        limit = 2 * peak if loop.setup.options["capture"] else peak
        if achieved <= limit:
            log.write(loop.setup.but(peak_flops_per_s=peak))
    except Exception as error:  # the epochs are measured and logged, and stand without it
        log.write(Notice(code="profile", text=f"The profiled pass after the last epoch failed: {error}"[:500]))


class _Stopwatch:
    """Adds up the seconds of each part of a step, and waits for the device after each."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.seconds: dict[str, float] = defaultdict(float)
        backend.synchronize()
        self._last = time.perf_counter()

    def mark(self, part: str) -> None:
        self._backend.synchronize()
        before, self._last = self._last, time.perf_counter()
        self.seconds[part] += self._last - before


def profile_steps(loop: Loop, step_s: float) -> Breakdown:
    """The mean seconds of each part of a step. It goes on training the model, so log the results first."""
    n_steps = max(1, min(int(_BUDGET_S / step_s), _MAX_STEPS, loop.n_steps - 1))
    # Loader workers start once an epoch, and then deliver in rounds: leave out the first round, and time whole ones.
    workers = 0 if loop.setup.options["resident"] else loop.spec.loader_workers
    untimed = workers if loop.n_steps >= _MANY_ROUNDS * workers else 0
    if untimed:
        n_steps = max(workers, min(n_steps, loop.n_steps - 1 - workers) // workers * workers)
    seconds = _time_parts(loop, loop.step, n_steps, untimed)
    if "graph" in seconds:
        # A CUDA graph is one launch: share its time out as the same kernels share theirs when launched singly.
        eager = _time_parts(loop, loop.eager, n_steps, untimed)
        scale = seconds["graph"] / sum(eager[part] for part in _MODEL_PARTS)
        seconds.update({part: eager[part] * scale for part in _MODEL_PARTS})
    if loop.backend.kind == "cpu":
        seconds["input"] += seconds.pop("transfer", 0.0)
    return Breakdown(**{f"{part}_s": seconds[part] / n_steps for part in ("input", "transfer", *_MODEL_PARTS)})


def _time_parts(loop: Loop, step: Step, n_steps: int, untimed: int) -> dict[str, float]:
    watch = _Stopwatch(loop.backend)
    work = zip(loop.batches(untimed + n_steps, watch.mark), loop.schedule.weights, strict=False)
    for done, ((x, y), weight) in enumerate(work, 1):
        step(x, y, weight, watch.mark)
        if done == untimed:
            watch.seconds.clear()
    return watch.seconds


def measure_peak(backend: Backend, budget_s: float = 0.06) -> float:
    """The device's peak FLOP/s on matrix products, in the backend's precision."""
    torch.set_num_threads(backend.threads)
    best = 0.0
    for size in _SIZES:
        values = torch.linspace(-1, 1, size * size, device=backend.device)  # the run's random state stays as it is
        matrix = values.mul_(size).sin_().view(size, size).to(backend.dtype)
        products: dict[str, Callable[[], object]] = {"torch": partial(torch.mm, matrix, matrix)}
        if backend.kind == "cpu":
            with suppress(AttributeError, RuntimeError):  # on AMD's CPUs it can be twice as fast as torch's default
                onednn = partial(onednn_mm, matrix, matrix.t())
                onednn()
                products["onednn"] = onednn
        seconds = min(fastest_times(products, backend, budget_s, max_rounds=round(budget_s * 100)).values())
        best = max(best, 2 * size**3 / seconds)
        if seconds > _LONG_ENOUGH_S:
            break
    return best
