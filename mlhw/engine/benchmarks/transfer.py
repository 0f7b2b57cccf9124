"""The transfer benchmark: time copies between RAM and a device."""

from collections.abc import Callable, Iterator

import torch

from mlhw.engine.benchmarks import timing
from mlhw.engine.clock import PhaseClock
from mlhw.events import EventWriter
from mlhw.results import Notice, Progress
from mlhw.spec import RunSpec
from mlhw.workloads import bench_options

_NOTES = {
    "cpu": "A CPU has no memory of its own to copy to, so these are copies within RAM, not transfers to a GPU.",
    "mps": "Apple's GPU shares the machine's RAM, so there is no pinned case and no bus to cross.",
}


def perform(spec: RunSpec, log: EventWriter, clock: PhaseClock) -> None:
    backend = timing.start(spec, log, clock)
    if note := _NOTES.get(spec.device_kind):
        log.write(Notice(code="method", text=note))
    for size_mib in bench_options.numbers(spec, "sizes_mib"):
        log.write(Progress(activity=f"Copying {size_mib:,} MiB"))
        for name, copy in _copies(backend.device, size_mib * 2**20):
            timings = timing.time_repeatedly(copy, backend.synchronize, bench_options.min_seconds(spec))
            labels: timing.Labels = {"size_mib": size_mib, "copy": name}
            log.write(*timing.time_and_rate(timings, size_mib * 2**20 / 1e9, "GB/s", labels))


def _copies(device: torch.device, size_bytes: int) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each kind of copy, between buffers that exist already: allocating is not part of a transfer."""
    far = torch.ones(size_bytes // 4, device=device)
    pageable = torch.ones(size_bytes // 4)
    if device.type == "cpu":
        yield "within RAM", lambda: far.copy_(pageable)
        return
    yield "to GPU, pageable", lambda: far.copy_(pageable)
    yield "from GPU, pageable", lambda: pageable.copy_(far)
    if device.type == "cuda":  # a non-blocking copy is safe only from pinned memory, which only CUDA has
        pinned = pageable.pin_memory()
        yield "to GPU, pinned", lambda: far.copy_(pinned, non_blocking=True)
        yield "from GPU, pinned", lambda: pinned.copy_(far, non_blocking=True)
