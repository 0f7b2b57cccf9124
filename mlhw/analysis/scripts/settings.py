"""The settings of a script's run: those that it was started with, and those that were found as it ran."""

from typing import Any

from mlhw.analysis.scripts.arguments import arguments
from mlhw.results import Run
from mlhw.spec import Script

# The settings that only a script's run has.
OWN = ("arguments", "places", "n_parameters", "compiled", "torch", "whole")
# What a script's code and its arguments decide.
FOUND = frozenset(
    {"precision", "batch_size", "nproc", "optimizer", "accumulation", "checkpointing", "loader_workers"}
    | {"n_parameters", "compiled"}
)


def settings_of(run: Run, script: Script) -> dict[str, Any]:
    """The settings that are known, under the names that a spec has for them where it has any."""
    given = arguments(script)
    known: dict[str, Any] = {"arguments": given.work, "places": given.places, "whole": script.whole}
    known |= {"device": run.spec.device, "threads": run.spec.threads}
    if (steps := run.script_steps) is None:
        return known
    known |= {
        "batch_size": steps.samples_per_step,
        "nproc": steps.processes,
        "optimizer": ", ".join(steps.optimizers).lower() or None,
        "accumulation": steps.accumulation,
        "checkpointing": steps.checkpointing,
        "compiled": steps.compiled,
    }
    if run.setup:
        known |= {name: getattr(run.setup, name) for name in ("precision", "threads", "loader_workers")}
        known["n_parameters"] = run.setup.n_parameters or None
    if run.machine:
        known["torch"] = run.machine.versions.get("torch")
    return known
