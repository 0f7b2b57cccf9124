"""The self-test: train on each device with each loop option, and compare the losses with the CPU's reference preset."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from mlhw import datasets
from mlhw.engine.clock import PhaseClock
from mlhw.engine.loop.epochs import Loop
from mlhw.engine.training.parallel import train_in_parallel
from mlhw.engine.training.prepare import prepare
from mlhw.errors import MlhwError
from mlhw.events import EventReader, EventWriter
from mlhw.machine.devices import usable_devices
from mlhw.results import Epoch, Notice, Reading
from mlhw.spec import OptionValue, RunSpec
from mlhw.workloads.loop_options import ladder

_BATCH_SIZE = 16
_N_ROWS = 9 * _BATCH_SIZE + 5  # two epochs make 20 steps, and each ends with a short batch
_CNN = RunSpec(model="smallcnn", dataset="digits", image_size=12, batch_size=_BATCH_SIZE, epochs=2)
_FORCED: dict[str, OptionValue] = {"capture": True, "channels_last": True}
_TOLERANCE = {"fp32": 1e-3, "tf32": 1e-2}  # on a loss that falls by several tenths
_HALF_TOLERANCE = 3e-2


class Case(NamedTuple):
    path: str
    spec: RunSpec
    streamed: bool = False


def perform(spec: RunSpec, log: EventWriter, clock: PhaseClock) -> None:
    """Log one reading for each path, and raise if any differs, fails or falls back."""
    present = [device.id for device in usable_devices()]
    with_compile = str(spec.options.get("compile")).lower() == "true"
    cases = [case for device in present for case in cases_for(device, spec.threads, with_compile=with_compile)]
    if {"cuda:0", "cuda:1"} <= set(present):
        cases.append(Case("Two processes", RunSpec(device="cuda:0", nproc=2, epochs=2)))
    clock.enter("evaluation")
    failed = []
    for number, case in enumerate(cases, 1):
        clock.report(f"Checking path {number} of {len(cases)}: {case.path} on {case.spec.device}")
        reading, problem = check(case)
        if reading:
            log.write(reading)
        if problem:
            failed.append(f"{case.path} on {case.spec.device}")
            log.write(Notice(code="self_test", text=f"{failed[-1]}: {problem}"))
    if failed:
        raise MlhwError(f"{len(failed)} of {len(cases)} paths do not give the CPU's results: {'; '.join(failed)}.")


def cases_for(device: str, threads: int | None = None, *, with_compile: bool = False) -> Iterator[Case]:
    cnn = _CNN.but(device=device, threads=threads)
    for rung in ladder((cnn.device_kind,)):
        if rung.options or device != "cpu":
            yield Case(rung.title, cnn.but(preset="reference", options=rung.options))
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
    if with_compile:
        yield Case("torch.compile", cnn.but(options={"compile": True}))


def check(case: Case) -> tuple[Reading | None, str | None]:
    """The largest difference from the CPU's losses, and what is wrong, if anything."""
    same = case.spec.model_dump(exclude={"device", "precision", "options", "accumulation", "checkpointing", "nproc"})
    plain = RunSpec(**{**same, "preset": "reference", "loader_workers": 0})
    try:
        found, notices = _trained(case.spec, case.streamed, by_epoch=case.spec.nproc > 1)
        expected = _expected(plain.model_dump_json(), by_epoch=case.spec.nproc > 1)
    except Exception as error:
        return None, f"{type(error).__name__}: {error}"[:500]
    differences = [abs(ours - theirs) for ours, theirs in zip(found, expected, strict=True)]
    if not all(map(math.isfinite, differences)):
        return None, "the loss is not finite."
    tolerance = _TOLERANCE.get(case.spec.precision, _HALF_TOLERANCE)
    if case.spec.device_kind == "cuda" and any(notice.code == "precision" for notice in notices):
        return None, None  # the card lacks this precision, and the one that ran in its place has its own case
    problem = next((notice.text for notice in notices if notice.code == "fallback"), None)
    if max(differences) > tolerance:
        problem = f"a loss differs from the CPU's by {max(differences):.2g}, and {tolerance:g} is allowed."
    labels = {"device": case.spec.device, "path": case.path, "allowed": f"{tolerance:g}", "passed": problem is None}
    return Reading(name="Largest loss difference", value=max(differences), unit="nats", labels=labels), problem


def step_losses(loop: Loop, n_steps: int) -> list[float]:
    """Train for this many steps, across epochs if need be, and return each step's loss."""
    losses: list[float] = []
    while len(losses) < n_steps:
        losses += [loop.step(x, y).item() for x, y in loop.batches(n_steps - len(losses))]
    return losses


@cache
def _expected(spec_json: str, *, by_epoch: bool) -> list[float]:
    return _trained(RunSpec.model_validate_json(spec_json), streamed=False, by_epoch=by_epoch)[0]


def _trained(spec: RunSpec, streamed: bool, *, by_epoch: bool) -> tuple[list[float], list[Notice]]:
    with TemporaryDirectory() as folder, EventWriter(Path(folder) / "log.jsonl") as log:
        if spec.nproc > 1:
            if error := train_in_parallel(spec, log, PhaseClock(log)).error:
                raise MlhwError(error)
            epochs = [event for event in EventReader(log.path).read_new() if isinstance(event, Epoch)]
            return [epoch.loss or math.nan for epoch in epochs], []
        loop = prepare(spec, log, PhaseClock(log), None if by_epoch else _few_rows(spec, streamed))
        losses = [loop.train_epoch() for _ in range(spec.epochs)] if by_epoch else step_losses(loop, 20)
        if math.isnan(loop.evaluate(max_steps=2) or 0):
            raise MlhwError("the test scores are not finite.")
        return losses, [event for event in EventReader(log.path).read_new() if isinstance(event, Notice)]


def _few_rows(spec: RunSpec, streamed: bool) -> datasets.Loaded:
    data = datasets.load(spec.dataset, seed=spec.seed, image_size=spec.image_size, seq_len=spec.seq_len)
    train = datasets.Split(data.train.x[:_N_ROWS], data.train.y[:_N_ROWS])
    return data._replace(info=data.info.but(n_train=_N_ROWS, streamed=streamed), train=train)
