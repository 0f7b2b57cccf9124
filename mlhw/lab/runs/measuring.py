"""Measure a training script of the user's own."""

import os
from collections.abc import Sequence

from mlhw.errors import InputError
from mlhw.lab.runs import queueing
from mlhw.lab.runs.script_checks import best_device
from mlhw.results import Run
from mlhw.spec import RunSpec, Script

PathLike = str | os.PathLike[str]


def measure(
    script: PathLike,
    args: Sequence[PathLike | float] = (),
    *,
    module: bool = False,
    folder: PathLike | None = None,
    python: PathLike | None = None,
    steps: int | None = None,
    whole: bool = False,
    samples_per_step: int | None = None,
    steps_per_epoch: int | None = None,
    device: str | None = None,
    threads: int | None = None,
    time_limit: float | None = None,
    name: str = "",
) -> Run:
    """Time some steps of a script, as `mlhw measure` does, and return the finished run. See `Run.script_steps`.

    A script that fails is a run with that status, not an exception. Ctrl-C cancels the run.
    """
    if isinstance(args, str):
        raise InputError(f"args takes a list of words, not the text {args[:80]!r}. Split it, as shlex.split does.")
    asked = Script.parse(
        {
            "path": os.fspath(script),
            "args": [str(arg) for arg in args],
            "module": module,
            "folder": folder and os.fspath(folder),
            "python": python and os.fspath(python),
            "steps": steps,
            "whole": whole,
            "samples_per_step": samples_per_step,
            "steps_per_epoch": steps_per_epoch,
        }
    )
    queued = queueing.submit(spec_for(asked, device=device, threads=threads, time_limit=time_limit), name=name)
    try:
        return queueing.wait(queued.id)
    except KeyboardInterrupt:
        queueing.cancel(queued.id)
        raise


def spec_for(script: Script, *, device: str | None, threads: int | None, time_limit: float | None) -> RunSpec:
    """The run of a script, on this machine's best device unless one is named."""
    device = best_device(script) if device is None else device
    return RunSpec.parse({"script": script, "device": device, "threads": threads, "time_limit": time_limit})
