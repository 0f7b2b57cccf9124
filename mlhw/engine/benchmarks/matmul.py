"""The matmul benchmark: time square matrix products, by size and number type."""

from statistics import median

import torch

from mlhw import units
from mlhw.engine.benchmarks import timing
from mlhw.engine.clock import PhaseClock
from mlhw.engine.devices import Backend
from mlhw.engine.memory import is_out_of_memory
from mlhw.errors import MlhwError
from mlhw.events import EventWriter
from mlhw.results import Notice, Progress
from mlhw.spec import RunSpec
from mlhw.workloads import bench_options

# A CPU without instructions for a 16-bit type can be a hundred times slower in it, which one size shows.
LONGEST_PRODUCT_S = {"float64": 20, "float32": 20, "bfloat16": 3, "float16": 3}
PILOT_SIZE = 256


def perform(spec: RunSpec, log: EventWriter, clock: PhaseClock) -> None:
    backend = timing.start(spec, log, clock)
    outcomes = [_measure(spec, log, backend, dtype) for dtype in bench_options.words(spec, "dtypes")]
    reasons = [reason for _, reason in outcomes if reason]
    if not any(n_measured for n_measured, _ in outcomes):
        raise MlhwError(" ".join(["Nothing was measured.", *reasons]))
    log.write(*(Notice(code="skipped", text=reason) for reason in reasons))


def _measure(spec: RunSpec, log: EventWriter, backend: Backend, dtype: str) -> tuple[int, str | None]:
    """Time each size in one number type. Returns how many sizes were measured, and why the rest were not."""
    if dtype == "float64" and backend.device.type == "mps":
        return 0, "float64 was skipped: Apple's GPU does not have it."
    sizes = bench_options.numbers(spec, "sizes")
    pace_s = median(_time_product(backend, dtype, PILOT_SIZE, 0)) / PILOT_SIZE**3
    for done, size in enumerate(sizes):
        # On a GPU the pilot times only the launch, which says nothing of a large product.
        if backend.device.type == "cpu" and (expected_s := pace_s * size**3) > LONGEST_PRODUCT_S[dtype]:
            return done, (
                f"{dtype} was skipped from size {size:,} on: one product would take about "
                f"{units.duration(expected_s, 2)}, and the limit is {LONGEST_PRODUCT_S[dtype]} s."
            )
        log.write(Progress(activity=f"{size:,} × {size:,} in {dtype}"))
        try:
            timings = _time_product(backend, dtype, size, bench_options.min_seconds(spec))
        except RuntimeError as error:  # only CUDA's allocator has an error class for it; MPS and cuBLAS do not
            if not is_out_of_memory(error):
                raise
            return done, f"{dtype} was skipped from size {size:,} on: the matrices do not fit in the device's memory."
        if size >= PILOT_SIZE:
            pace_s = median(timings) / size**3
        log.write(*timing.time_and_rate(timings, 2 * size**3 / 1e9, "GFLOP/s", {"size": size, "dtype": dtype}))
    return len(sizes), None


def _time_product(backend: Backend, dtype: str, size: int, min_s: float) -> list[float]:
    backend.empty_cache()
    a, b, out = (torch.randn(size, size, dtype=getattr(torch, dtype), device=backend.device) for _ in range(3))
    return timing.time_repeatedly(lambda: torch.mm(a, b, out=out), backend.synchronize, min_s)
