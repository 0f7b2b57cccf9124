"""The inference benchmark: latency and throughput of a forward pass, with the batch already on the device."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from mlhw import datasets, workloads
from mlhw.engine import models
from mlhw.engine.benchmarks import timing
from mlhw.engine.clock import PhaseClock
from mlhw.engine.devices import Backend
from mlhw.engine.memory import is_out_of_memory
from mlhw.events import EventWriter
from mlhw.results import Notice, Progress, Reading
from mlhw.spec import RunSpec
from mlhw.workloads import bench_options
from mlhw.workloads.bench_options import DETECTOR, SEGMENTER
from mlhw.workloads.titles import model_title

# A percentile is given only where at least one timing lies beyond it.
PERCENTILES = {"p50": (50, 1), "p95": (95, 20), "p99": (99, 100)}

_NOTES = {
    SEGMENTER: "Segmentation is DeepLabV3 on MobileNetV3 at 520×520. The guide does not say which model it timed.",
    DETECTOR: "SSDlite on MobileNetV3 at 320×320 stands in for the guide's YOLOv5. Its weights are random, so it finds "
    "no boxes, and the time leaves out the merging of overlapping ones.",
}


def perform(spec: RunSpec, log: EventWriter, clock: PhaseClock) -> None:
    backend = timing.start(spec, log, clock, with_precision=True)
    shape, n_classes, tokens = _sample(spec)
    log.write(Progress(activity="Building the model"))
    model = models.build(spec.model, shape, n_classes)
    log.write(*(Notice(code="adapted", text=note) for note in models.notes_on(model)))

    def batch(size: int) -> Tensor:
        if tokens:  # ids that every vocabulary has
            return torch.randint(1, 16, (size, *shape), device=backend.device)
        return torch.randn(size, *shape, device=backend.device)

    size = f"{shape[0]} tokens" if tokens else "×".join(map(str, shape))
    case: timing.Labels = {"model": model_title(spec.model), "input": size}
    _measure(spec, log, backend, model, case, batch, bench_options.numbers(spec, "batch_sizes"))
    del model
    asked = bench_options.words(spec, "also")
    if "segmentation" in asked:
        _measure_further(spec, log, backend, SEGMENTER, "deeplabv3_mobilenet_v3_large", 520)
    if "detection" in asked:
        # At its default threshold of 0.001, random weights pass every box of every class, as no trained detector does.
        _measure_further(spec, log, backend, DETECTOR, "ssdlite320_mobilenet_v3_large", 320, score_thresh=0.25)


def _measure_further(
    spec: RunSpec, log: EventWriter, backend: Backend, title: str, builder: str, side: int, **arguments: float
) -> None:
    from torchvision.models import get_model

    log.write(Notice(code="method", text=_NOTES[title]))
    model = get_model(builder, weights=None, weights_backbone=None, **arguments)
    case: timing.Labels = {"model": title, "input": f"3×{side}×{side}"}
    _measure(spec, log, backend, model, case, lambda size: torch.rand(size, 3, side, side, device=backend.device), [1])


def _measure(
    spec: RunSpec,
    log: EventWriter,
    backend: Backend,
    model: nn.Module,
    case: timing.Labels,
    batch: Callable[[int], Tensor],
    batch_sizes: list[int],
) -> None:
    model = model.eval().to(backend.device)
    for size in batch_sizes:
        log.write(Progress(activity=f"{case['model']} at batch {size:,}"))
        backend.empty_cache()
        try:
            with torch.inference_mode(), backend.autocast():
                call, min_s = partial(model, batch(size)), bench_options.min_seconds(spec)
                timings = timing.time_repeatedly(call, backend.synchronize, min_s, at_least=5, warm_ups=2)
        except RuntimeError as error:  # only CUDA's allocator has an error class for it; MPS and cuBLAS do not
            if size == batch_sizes[0] or not is_out_of_memory(error):
                raise
            log.write(Notice(code="skipped", text=f"{case['model']} ran out of memory from a batch of {size:,} on."))
            return
        labels = {**case, "batch_size": size}
        for name, (percent, needed) in PERCENTILES.items():
            if len(timings) >= needed:
                log.write(Reading(name=name, value=float(np.percentile(timings, percent)), unit="s", labels=labels))
        log.write(
            Reading(name="throughput", value=size * len(timings) / sum(timings), unit="samples/s", labels=labels),
            Reading(name="calls", value=len(timings), unit="calls", labels=labels),
        )


def _sample(spec: RunSpec) -> tuple[tuple[int, ...], int | None, bool]:
    """One sample's shape, the classes, and whether it is tokens: the dataset's if there is one, else the model's."""
    if spec.dataset != bench_options.NONE:
        data = datasets.describe_for(spec)
        return data.input_shape, data.n_outputs, data.kind == "tokens"
    shape = workloads.own_input_shape(spec.model, spec.image_size, spec.seq_len)
    tokens = len(shape) == 1 and "tokens" in workloads.model_info(spec.model).takes
    # A language model's own head would add a vocabulary-sized product that serving a classifier does not have.
    return shape, 2 if tokens else None, tokens
