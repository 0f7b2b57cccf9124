"""From a spec to a loop that is ready for its first step, with each part's time in its own phase."""

from functools import partial
from importlib import import_module

import torch
import torch._dynamo  # the first optimizer would import it for over a second, and that is start-up
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from mlhw import datasets, workloads
from mlhw.engine import models
from mlhw.engine.clock import PhaseClock
from mlhw.engine.devices import Backend, open_backend
from mlhw.engine.loop.epochs import Loop, Schedule
from mlhw.engine.loop.feeds import BlockFeed, Feed, LoaderFeed, sample_bytes, workers_that_fit
from mlhw.engine.proof.copies import Copies
from mlhw.engine.proof.snapshots import untouched
from mlhw.engine.training import building
from mlhw.engine.training.inputs import load_data
from mlhw.engine.training.shortage import refuse_unless_fits
from mlhw.engine.tuning.choices import Choices
from mlhw.engine.tuning.layout import strides_of
from mlhw.engine.tuning.survey import Survey, survey
from mlhw.engine.tuning.trials import Trials
from mlhw.engine.tuning.tuner import Tuner
from mlhw.events import EventWriter
from mlhw.predictor.memory.footprint import Footprint, samples_at_once
from mlhw.results import Notice, Setup
from mlhw.spec import OptionValue, RunSpec
from mlhw.workloads.loop_options import options_for

_CLEARLY_FITS = 0.3  # of the free memory
_RESIDENT_SHARE = 0.25  # of a GPU's free memory; the model needs the rest


def prepare(
    spec: RunSpec,
    log: EventWriter,
    clock: PhaseClock,
    data: datasets.Loaded | None = None,
    *,
    rank: int = 0,
    world: int = 1,
) -> Loop:
    """Load, build and tune, and log the `Setup`. No step of the training has been taken when this returns."""
    options = options_for(spec)
    if data is None:
        clock.enter("data", "Loading the data")
        data = load_data(spec, clock)
    workloads.check_pair(spec, data.info)

    clock.enter("device")
    backend = open_backend(spec)
    log.write(Setup(device_name=backend.name, threads=backend.threads, data=data.info), *backend.notices)

    clock.enter("startup", "Building the model")
    available_bytes = backend.host_room_bytes() / world
    fingerprint = workloads.model_fingerprint(spec.model)
    building.refuse_too_large(spec, data.info, backend, available_bytes, log)
    model = building.seeded_model(spec, data.info)
    log.write(*(Notice(code="adapted", text=note) for note in models.notes_on(model)), *backend.notices_on(model))
    if not options["resident"] and (data.train.x.dtype == "uint8" or data.info.streamed):
        import_module("torchvision")

    clock.enter("device")
    model.to(backend.device)
    backend.synchronize()

    clock.enter("data")
    train_feed, test_feed = _feeds(spec, data, backend, options, log)
    backend.synchronize()

    clock.enter("startup" if backend.kind == "cpu" else "device")  # a GPU's first pass loads its libraries
    x = _samples(data, backend, 2)
    if building.make_ready(model, spec, x) == 0:
        log.write(Notice(code="fallback", text="The model has no blocks to recompute, so checkpointing is off."))
    smallest = 2 if any(isinstance(module, _BatchNorm) for module in model.modules()) else 1
    own_strides = strides_of(model)
    copies = Copies(model, partial(building.another_copy, spec, data.info, x))
    del model
    cost = survey(copies.model, backend, x, data.info.n_outputs)
    need = _need(spec, data, backend, copies.model, cost, backend.free_gpu_bytes() or available_bytes)
    if backend.kind != "cuda":
        refuse_unless_fits(spec.but(batch_size=min(spec.batch_size, data.info.n_train)), need, available_bytes, log)
    has_unused = world > 1 and _has_unused(copies.model, backend, x)

    schedule = _schedule(spec, data.info.n_train, smallest, rank, world, log)
    clock.enter("tuning", "Tuning" if any(options.values()) else "")
    choices, trials = Choices(options), Trials(spec, backend, train_feed, schedule, cost, need)
    tuner = Tuner(choices, trials, copies, test_feed, smallest)
    runner, eager, step = tuner.tune(data.info.n_test)
    if world > 1:
        eager.model = DistributedDataParallel(eager.model, find_unused_parameters=has_unused)
        torch.manual_seed(spec.seed + rank)  # the weights are shared, but dropout's masks must not be
    backend.synchronize()
    setup = Setup(
        device_name=backend.name,
        threads=backend.threads,
        precision=backend.precision,
        options=choices.options,
        loader_workers=train_feed.workers,
        data=data.info,
        n_parameters=sum(weight.numel() for weight in runner.parameters()),
        model_fingerprint=fingerprint,
        flops_per_sample=cost.flops_per_sample or None,
    )
    log.write(setup, *choices.notices)
    return Loop(
        spec, setup, backend, runner, step, eager, train_feed, test_feed, schedule, data.test.y, need,
        own_strides, tuner.is_stateless, data.preprocessing,
    )  # fmt: skip


def _samples(data: datasets.Loaded, backend: Backend, count: int) -> torch.Tensor:
    feed = BlockFeed(data, data.train, backend, on_device=False, prefetch=False)
    ((x, _),) = feed.batches(torch.arange(count) % data.info.n_train, [count])
    return x


def _need(
    spec: RunSpec, data: datasets.Loaded, backend: Backend, model: nn.Module, cost: Survey, available_bytes: float
) -> Footprint:
    """The memory that one process takes, from forward passes of the real model on a few samples."""

    def saved_bytes(count: int) -> float:
        found = survey(model, backend, _samples(data, backend, count), data.info.n_outputs)
        return count * found.saved_bytes_per_sample

    of_two = 2 * cost.saved_bytes_per_sample
    rough = Footprint(building.fixed_bytes(model, spec), of_two / 2)
    if (
        rough.bytes_for(samples_at_once(spec)) < available_bytes * _CLEARLY_FITS
        or rough.fixed_bytes + 2 * of_two > available_bytes
    ):
        return rough
    # Some of what is kept, such as standardised weights, does not grow with the batch, and must not refuse it.
    per_sample = max(0.0, saved_bytes(3) - of_two)
    return Footprint(rough.fixed_bytes + of_two - 2 * per_sample, per_sample)


def _feeds(
    spec: RunSpec, data: datasets.Loaded, backend: Backend, options: dict[str, OptionValue], log: EventWriter
) -> tuple[Feed, Feed]:
    train, test = data.train, data.test
    if not options["resident"]:
        batch_bytes = sample_bytes(train) * min(spec.batch_size, data.info.n_train)
        workers, notice = workers_that_fit(spec.loader_workers, batch_bytes)
        if notice:
            log.write(notice)
        pin = options["prefetch"] = bool(options["prefetch"]) and backend.kind == "cuda"
        return LoaderFeed(data, train, backend, workers, pin=pin), LoaderFeed(data, test, backend, workers, pin=pin)
    free_bytes = backend.free_gpu_bytes()
    on_device = not data.info.streamed
    if on_device and free_bytes is not None and train.x.nbytes + test.x.nbytes > free_bytes * _RESIDENT_SHARE:
        on_device = False
        text = "The data would take over a quarter of the GPU's free memory, so it was copied there block by block."
        log.write(Notice(code="fallback", text=text))
    prefetch = options["prefetch"] = bool(options["prefetch"]) and not on_device
    return (
        BlockFeed(data, train, backend, on_device=on_device, prefetch=prefetch),
        BlockFeed(data, test, backend, on_device=on_device, prefetch=prefetch),
    )


def _schedule(spec: RunSpec, n_rows: int, smallest: int, rank: int, world: int, log: EventWriter) -> Schedule:
    """The batches of an epoch, none below `smallest`: batch norm cannot train on a single sample."""
    if smallest == 1:
        return Schedule(n_rows, spec.batch_size, 1, rank, world)
    schedule = Schedule(n_rows, spec.batch_size, smallest * world, rank, world)
    if (last := schedule.whole_sizes[-1]) > spec.batch_size:
        text = f"Batch norm needs two samples at once, so the last batch joined the one before, making {last}."
        log.write(Notice(code="last_batch", text=text))
    if spec.accumulation * world > 1:
        text = "Batch norm sees each part of a batch alone, so the losses differ from those of an undivided batch."
        log.write(Notice(code="batch_norm", text=text))
    return schedule


def _has_unused(model: nn.Module, backend: Backend, x: torch.Tensor) -> bool:
    """Whether some weight gets no gradient. DDP would wait for it, unless told to look for such weights."""
    with untouched(model, backend):
        model(x.clone()).sum().backward()
        return any(weight.requires_grad and weight.grad is None for weight in model.parameters())
