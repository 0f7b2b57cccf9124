"""What to change in a user's script to shorten a part of its step. Nothing is offered that it was seen to do."""

from collections.abc import Iterator, Sequence

from mlhw.analysis.language import Text, joined, phrase
from mlhw.results import Run, ScriptSteps, Setup

# A GPU that is through a batch this soon spends much of the time waiting for Python to launch its operations.
SHORT_BATCH_S = 0.01
_FUSABLE = ("Adam", "AdamW", "SGD")


def remedy(run: Run, parts: Sequence[str]) -> Text | None:
    """A sentence with what to try against these parts of the step: input, model, optimizer or other."""
    if run.script_steps is None:
        return None
    steps, setup = run.script_steps, run.setup or Setup(device_name="")
    cores = run.machine.allotted_cores if run.machine else None
    changes = {
        "input": _input(steps, setup, cores),
        "model": _model(steps, setup),
        "optimizer": _optimizer(steps, setup),
        "other": _other(steps),
    }
    distinct = {str(change): change for part in parts for change in changes[part]}
    return phrase("change.sentence", changes=joined(distinct.values(), "semicolon"))


def _input(steps: ScriptSteps, setup: Setup, cores: int | None) -> Iterator[Text]:
    workers = setup.loader_workers
    spare_cores = cores is None or (workers or 0) * steps.processes < cores
    if workers is None:
        yield phrase("change.use_loader")
        yield _less_logging(steps)  # without a DataLoader, that counts as input
    elif spare_cores and cores != 1:
        yield phrase("change.more_workers", n=workers) if workers else phrase("change.workers")
    else:
        yield phrase("change.more_cores")
    yield phrase("change.prepare_once")
    if workers is not None and steps.device.startswith("cuda"):
        yield from _switch("pin_memory", setup)


def _model(steps: ScriptSteps, setup: Setup) -> Iterator[Text]:
    on_nvidia = steps.device.startswith("cuda")
    short = steps.step_s / steps.accumulation < SHORT_BATCH_S
    if steps.checkpointing:
        yield phrase("change.no_checkpointing")
    if short:
        yield phrase("change.less_accumulation" if steps.accumulation > 1 else "change.larger_batch")
    elif on_nvidia and setup.precision in ("fp32", "tf32"):
        yield phrase("change.autocast")
    if not steps.compiled and steps.device != "mps":
        yield phrase("change.compile")
    if not short:
        yield phrase("change.faster_gpu" if steps.device != "cpu" else "change.gpu")


def _optimizer(steps: ScriptSteps, setup: Setup) -> Iterator[Text]:
    if not steps.optimizers:
        yield phrase("change.use_optimizer")
        yield _less_logging(steps)  # without an optimizer, that counts as the update
    elif any(name in _FUSABLE for name in steps.optimizers):
        yield from _switch("fused_optimizer", setup)
    yield phrase("change.larger_batch")


def _other(steps: ScriptSteps) -> Iterator[Text]:
    yield _less_logging(steps)
    yield phrase("change.out_of_loop")
    if steps.step_s < SHORT_BATCH_S:
        yield phrase("change.larger_batch")


def _less_logging(steps: ScriptSteps) -> Text:
    return phrase("change.less_logging" if steps.device == "cpu" else "change.fewer_reads")


def _switch(option: str, setup: Setup) -> Iterator[Text]:
    """An option to turn on, unless it was seen to be on. One that was not seen either way says so."""
    if option not in setup.options:
        yield phrase("change.unless_set", change=phrase(f"change.{option}"))
    elif not setup.options[option]:
        yield phrase(f"change.{option}")
