"""Measure the device's peak FLOP/s on matrix products, which a run's achieved rate is compared with."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch

from mlhw.engine.capture.products import onednn_mm
from mlhw.engine.devices import Backend
from mlhw.engine.measuring import Memo, fastest_times

_LONG_ENOUGH_S = 0.004  # a product this long hides the cost of starting it
_SIZES = (256, 512, 1024, 2048, 4096, 8192)


def peak_flops_per_s(backend: Backend) -> float:
    """The peak rate in the backend's precision, measured once for each machine and then cached."""
    memo = Memo(backend, "peak")
    rate = float(memo.recall("flops_per_s", partial(measure_peak, backend)))
    memo.save()
    return rate


def measure_peak(backend: Backend, budget_s: float = 0.06) -> float:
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
