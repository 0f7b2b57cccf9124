"""The self-test: train on one device with each loop option, and compare the losses with the CPU's reference preset."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from mlhw import datasets
from mlhw.engine.clock import PhaseClock
from mlhw.engine.loop.epochs import Loop
from mlhw.engine.training.parallel import device_of, train_in_parallel
from mlhw.engine.training.prepare import prepare
from mlhw.errors import MlhwError
from mlhw.events import EventReader, EventWriter
from mlhw.machine.devices import usable_devices
from mlhw.results import Epoch, Notice, Reading, Setup
from mlhw.spec import OptionValue, RunSpec
from mlhw.workloads.loop_options import ladder

_BATCH_SIZE = 16
_N_ROWS = 9 * _BATCH_SIZE + 5  # two epochs make 20 steps, and each ends with a short batch
_CNN = RunSpec(model="smallcnn", dataset="digits", image_size=12, batch_size=_BATCH_SIZE, epochs=2)
_FORCED: dict[str, OptionValue] = {"capture": True, "channels_last": True}
_TOLERANCE = {"fp32": 1e-3, "tf32": 1e-2}  # on a loss that falls by several tenths
_HALF_TOLERANCE = 3e-2
_COMPILED = ("skip_zeros", "fuse_pooling", "join_calls")
_LEFT_OFF = {
    "keep_memory": "It needs glibc's allocator, and memory to spare.",
    "fit_threads": "The threads were named, or fewer would not have been faster.",
}


class Case(NamedTuple):
    path: str
    spec: RunSpec
    streamed: bool = False
    option: str | None = None  # the loop option that it is there to check


class Outcome(NamedTuple):
    """A path passed if it has a reading and no problem. One that was not run has neither."""

    reading: Reading | None = None
    problem: str | None = None
    not_run: str | None = None  # why


class Trained(NamedTuple):
    losses: list[float]
    setup: Setup
    notices: list[Notice]


def perform(spec: RunSpec, log: EventWriter, clock: PhaseClock) -> None:
    """Log a reading for each path of the spec's device, or why it was not run. Raise if any differs or falls back."""
    with_compile = str(spec.options.get("compile")).lower() == "true"
    cases = list(cases_for(spec.device, spec.threads, with_compile=with_compile))
    clock.enter("evaluation")
    failed, n_not_run = [], 0
    for number, case in enumerate(cases, 1):
        name = f"{case.path} on {case.spec.device}"
        clock.report(f"Checking path {number} of {len(cases)}: {name}")
        outcome = check(case)
        if outcome.reading:
            log.write(outcome.reading)
        if outcome.problem:
            failed.append(name)
            log.write(Notice(code="self_test", text=f"{name}: {outcome.problem}"))
        if outcome.not_run:
            n_not_run += 1
            log.write(Notice(code="not_run", text=f"Not run: {name}. {outcome.not_run}"))
    counts = f"{len(cases) - len(failed) - n_not_run} passed, {len(failed)} failed, {n_not_run} not run"
    log.write(Notice(code="paths", text=f"Of {len(cases)} paths on {spec.device}: {counts}."))
    if failed:
        raise MlhwError(f"{len(failed)} of {len(cases)} paths do not give the CPU's results: {'; '.join(failed)}.")


def cases_for(device: str, threads: int | None = None, *, with_compile: bool = False) -> Iterator[Case]:
    cnn = _CNN.but(device=device, threads=threads)
    for rung in ladder((cnn.device_kind,)):
        if rung.options or device != "cpu":
            newest = next(reversed(rung.options), None)
            yield Case(rung.title, cnn.but(preset="reference", options=rung.options), option=newest)
    tuned = cnn.but(options=_FORCED)
    yield Case("Tuned MLP", tuned.but(model="mlp", image_size=None))
    on_tokens = cnn.but(dataset="tokens", image_size=None, seq_len=8)
    yield Case("Tuned transformer", on_tokens.but(model="transformer"))
    yield Case("Tuned LSTM", on_tokens.but(model="lstm"))
    yield Case("Streamed data", tuned, streamed=True)
    yield Case("Loader workers", cnn.but(preset="reference", loader_workers=1, options={"prefetch": True}))
    yield Case("Accumulation", tuned.but(accumulation=3))
    yield Case("Checkpointing", cnn.but(checkpointing=True, options={"capture": False}))
    yield Case("AdamW", tuned.but(optimizer="adamw"))
    yield Case("SGD with momentum", tuned.but(optimizer="sgd_momentum", lr=0.03))
    for precision in ("tf32", "amp_bf16", "amp_fp16") if cnn.device_kind == "cuda" else ("amp",):
        yield Case(f"Precision {precision}", tuned.but(precision=precision))
    if cnn.device_kind == "cuda":  # where its layer runs in float16, behind a scaler
        yield Case("LSTM under bfloat16", on_tokens.but(model="lstm", precision="amp_bf16"))
    if with_compile:
        yield Case("torch.compile", cnn.but(options={"compile": True}), option="compile")
    if device == "cuda:0":
        yield Case("Two processes", RunSpec(device=device, nproc=2, epochs=2))


def check(case: Case) -> Outcome:
    """Train along one path, and compare its losses with the CPU's."""
    if case.spec.nproc > 1 and device_of(case.spec, 1) not in {device.id for device in usable_devices()}:
        return Outcome(not_run="It needs a second GPU.")
    same = case.spec.model_dump(exclude={"device", "precision", "options", "accumulation", "checkpointing", "nproc"})
    plain = RunSpec(**{**same, "preset": "reference", "loader_workers": 0})
    try:
        found = _trained(case.spec, case.streamed, by_epoch=case.spec.nproc > 1)
        expected = _expected(plain.model_dump_json(), by_epoch=case.spec.nproc > 1)
        differences = [abs(ours - theirs) for ours, theirs in zip(found.losses, expected, strict=True)]
    except Exception as error:
        return Outcome(problem=f"{type(error).__name__}: {error}"[:500])
    if not all(map(math.isfinite, differences)):
        return Outcome(problem="the loss is not finite.")
    tolerance = _TOLERANCE.get(case.spec.precision, _HALF_TOLERANCE)
    problem = _said(found, "fallback")
    if max(differences) > tolerance:
        problem = f"a loss differs from the CPU's by {max(differences):.2g}, and {tolerance:g} is allowed."
    if problem is None and (reason := _why_not_taken(case, found)):
        return Outcome(not_run=reason)
    labels = {"device": case.spec.device, "path": case.path, "allowed": f"{tolerance:g}", "passed": problem is None}
    return Outcome(Reading(name="Largest loss difference", value=max(differences), unit="nats", labels=labels), problem)


def _why_not_taken(case: Case, found: Trained) -> str | None:
    """Why the training went another way than the path that it was to check, if it did."""
    if case.spec.precision not in ("amp", found.setup.precision):
        return _said(found, "precision") or "The device lacks this precision."
    if case.spec.loader_workers and not found.setup.loader_workers:
        return _said(found, "shared_memory") or "No worker was started."
    if case.option is None or found.setup.options.get(case.option):
        return None
    if case.option in _COMPILED and (no_compiler := _said(found, "compiler")):
        return no_compiler
    return _LEFT_OFF.get(case.option, "The loop takes it only where it measures faster, and here it did not.")


def _said(found: Trained, code: str) -> str | None:
    return next((notice.text for notice in found.notices if notice.code == code), None)


def step_losses(loop: Loop, n_steps: int) -> list[float]:
    """Train for this many steps, across epochs if need be, and return each step's loss."""
    losses: list[float] = []
    while len(losses) < n_steps:
        losses += [loop.step(x, y).item() for x, y in loop.batches(n_steps - len(losses))]
    return losses


@cache
def _expected(spec_json: str, *, by_epoch: bool) -> list[float]:
    return _trained(RunSpec.model_validate_json(spec_json), streamed=False, by_epoch=by_epoch).losses


def _trained(spec: RunSpec, streamed: bool, *, by_epoch: bool) -> Trained:
    with TemporaryDirectory() as folder, EventWriter(Path(folder) / "log.jsonl") as log:
        if spec.nproc > 1:
            if error := train_in_parallel(spec, log, PhaseClock(log)).error:
                raise MlhwError(error)
            events = EventReader(log.path).read_new()
            losses = [event.loss or math.nan for event in events if isinstance(event, Epoch)]
            setup = [event for event in events if isinstance(event, Setup)][-1]
        else:
            loop = prepare(spec, log, PhaseClock(log), None if by_epoch else _few_rows(spec, streamed))
            losses = [loop.train_epoch() for _ in range(spec.epochs)] if by_epoch else step_losses(loop, 20)
            if math.isnan(loop.evaluate(max_steps=2) or 0):
                raise MlhwError("the test scores are not finite.")
            events, setup = EventReader(log.path).read_new(), loop.setup
    return Trained(losses, setup, [event for event in events if isinstance(event, Notice)])


def _few_rows(spec: RunSpec, streamed: bool) -> datasets.Loaded:
    data = datasets.load(spec.dataset, seed=spec.seed, image_size=spec.image_size, seq_len=spec.seq_len)
    train = datasets.Split(data.train.x[:_N_ROWS], data.train.y[:_N_ROWS])
    return data._replace(info=data.info.but(n_train=_N_ROWS, streamed=streamed), train=train)
