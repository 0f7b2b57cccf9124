"""Split a step into its parts, in a short pass that waits for the device after each part."""

import time
from collections import defaultdict

from mlhw.engine.devices import Backend
from mlhw.engine.loop.epochs import Loop
from mlhw.engine.loop.step import Step
from mlhw.results import Breakdown

_BUDGET_S = 0.4
_MAX_STEPS = 40
_MANY_ROUNDS = 8  # in a shorter epoch, starting the workers is a real part of each step
_MODEL_PARTS = ("forward", "backward", "optimizer")


class _Stopwatch:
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
