"""Show the run of a user's script in the terminal and as JSON."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from mlhw import units
from mlhw.advisor.question import PRECISION_TEXT
from mlhw.spec import Script

if TYPE_CHECKING:
    from mlhw.results import Run, ScriptSteps

Fact = tuple[str, str]


def figures(run: "Run") -> dict[str, Any]:
    """The keys that a script's run adds to its JSON document. Those that are unknown are None."""
    names = ("steps", "step_s", "samples_per_step", "steps_per_epoch", "shares")
    found = {name: getattr(run.script_steps, name, None) for name in names}
    n_parameters = run.setup.n_parameters if run.setup else None
    return {**found, "n_parameters": n_parameters, "scaled_epoch_s": run.scaled_epoch_s}


def answer(run: "Run") -> Iterator[Fact]:
    """How fast it trains, in how much memory, and where a step's time goes."""
    steps = run.script_steps
    if steps:
        yield "Step", f"{units.duration(steps.step_s)} (the mean of {units.counted(steps.steps, 'step')})"
        yield "Epoch", _epoch(run, steps)
        if steps.samples_per_step:
            yield "Speed", f"{units.figure(steps.samples_per_step / steps.step_s)} samples a second"
        else:
            yield "Speed", "unknown, since mlhw could not tell the batch. Give it with --samples-per-step."
        peaks = {"on the GPU": run.peak_gpu_mib, "of RAM": run.peak_ram_mib}
        yield "Peak memory", ", ".join(f"{units.memory(mib)} {where}" for where, mib in peaks.items() if mib)
    if steps and steps.shares:
        yield "One step", ", ".join(f"{part} {units.percent(share, 0)}" for part, share in steps.shares)


def findings(run: "Run", script: Script) -> Iterator[Fact]:
    """What was run, and what it was seen to use."""
    from mlhw.workloads.scripts import command_words

    yield "Script", shlex.join(command_words(script))
    yield "Folder", script.folder or ""
    yield "Python", script.python or ""
    steps, setup = run.script_steps, run.setup
    if steps:
        models = (f"{model.name} ({units.counted(model.n_parameters, 'parameter')})" for model in steps.models)
        yield "Models" if len(steps.models) > 1 else "Model", ", ".join(models)
        optimizers = ", ".join(steps.optimizers) or "none was seen"
        yield "Optimizers" if len(steps.optimizers) > 1 else "Optimizer", optimizers
        yield "Precision", precision_of(run)
        yield "Batch", _batch(steps)
        yield "Also", ", ".join(_features(steps, setup.loader_workers if setup else None))
    if setup:
        threads = units.counted(setup.threads, "thread") if setup.threads else None
        torch = run.machine.versions.get("torch") if run.machine else None
        place = f"on {run.machine.name}" if run.machine else None
        yield "Device", ", ".join(filter(None, (setup.device_name, threads, torch and f"torch {torch}", place)))
    if run.wall_s is not None:
        yield "Wall time", units.duration(run.wall_s)


def precision_of(run: "Run") -> str:
    """The precision that a run used, in the advisor's words."""
    used = run.setup.precision if run.setup else None
    return next((title for name, title in PRECISION_TEXT.items() if name == used), used or "")


def _epoch(run: "Run", steps: "ScriptSteps") -> str:
    if run.steady_epoch_s:
        return f"{units.duration(run.steady_epoch_s)} (measured: the median after the first)"
    if run.mean_epoch_s:
        return f"{units.duration(run.mean_epoch_s)} (measured once, with its warm-up)"
    if steps.steps_per_epoch:
        return f"{units.duration(steps.epoch_s)} (scaled to {units.counted(steps.steps_per_epoch, 'step')})"
    return "unknown, since mlhw could not tell its length. Give it with --steps-per-epoch."


def _batch(steps: "ScriptSteps") -> str:
    parts = [f"{units.counted(steps.samples_per_step, 'sample')} a step"] if steps.samples_per_step else []
    if steps.accumulation > 1:
        parts.append(f"accumulated over {steps.accumulation:,} batches")
    if steps.processes > 1:
        parts.append(f"shared by {units.counted(steps.processes, 'process')}")
    return ", ".join(parts)


def _features(steps: "ScriptSteps", loader_workers: int | None) -> Iterator[str]:
    if loader_workers is not None:
        yield f"a DataLoader with {units.counted(loader_workers, 'worker')}"
    if steps.compiled:
        yield "torch.compile"
    if steps.checkpointing:
        yield "gradient checkpointing"
