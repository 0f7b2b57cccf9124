"""The memory benchmark (the guide's exercise 2): the CUDA memory that one image through each model takes."""

import torch

from mlhw.engine import models
from mlhw.engine.benchmarks import timing
from mlhw.engine.clock import PhaseClock
from mlhw.engine.devices import Backend
from mlhw.errors import InputError
from mlhw.events import EventWriter
from mlhw.results import Progress, Reading
from mlhw.spec import RunSpec
from mlhw.workloads import bench_options
from mlhw.workloads.titles import model_title

IMAGE = (3, 224, 224)


def perform(spec: RunSpec, log: EventWriter, clock: PhaseClock) -> None:
    if spec.device_kind != "cuda":
        raise InputError("GPU memory can be measured only on CUDA. `mlhw bench memory` predicts it elsewhere.")
    backend = timing.start(spec, log, clock)
    for name in bench_options.words(spec, "models"):
        log.write(Progress(activity=f"Measuring {name}"))
        backend.empty_cache()  # or each model would be charged with the cache that the last one left
        labels: timing.Labels = {"model": model_title(f"torchvision:{name}")}
        for figure, size_bytes in _measure(backend, name).items():
            log.write(Reading(name=figure, value=size_bytes / 2**20, unit="MiB", labels=labels))


def _measure(backend: Backend, name: str) -> dict[str, int]:
    device = backend.device
    torch.cuda.reset_peak_memory_stats(device)
    model = models.build(f"torchvision:{name}", IMAGE).eval().to(device)
    image = torch.randn(1, *IMAGE, device=device)
    with torch.no_grad():
        _logits = model(image)  # held, as a script would hold it
    backend.synchronize()
    return {
        "allocated": torch.cuda.memory_allocated(device),
        "peak": torch.cuda.max_memory_allocated(device),
        "reserved": torch.cuda.memory_reserved(device),
    }
