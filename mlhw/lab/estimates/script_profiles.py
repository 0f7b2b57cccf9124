"""Trace a user's script, and keep the trace for the runs that measured it. A stored run never starts a script."""

import shlex
from contextlib import suppress
from pathlib import Path

from mlhw import paths
from mlhw.errors import InputError
from mlhw.jobs.tracing import Tracer
from mlhw.lab.estimates import profiles
from mlhw.machine.snapshot import machine_name
from mlhw.predictor.profiles import FORMAT, ModelProfile
from mlhw.results import Run
from mlhw.spec import LAUNCHERS, Script
from mlhw.workloads.fingerprints import script_fingerprint
from mlhw.workloads.scripts import located

TIME_LIMIT_S = 120.0


class NotTracedError(InputError):
    """A script's run has no trace yet. `command` makes one."""

    def __init__(self, reason: str, command: str) -> None:
        super().__init__(f"{reason}\n  {command}")
        self.reason, self.command = reason, command


def trace(script: Script, run: Run | None = None, time_limit_s: float = TIME_LIMIT_S) -> ModelProfile:
    """Run the script as far as one step. It is traced each time, since its data and its libraries may have changed.

    `run` is a measurement of it, made anywhere, whose page can then use the trace.
    """
    script = located(script)
    _refuse_launcher(script)
    fingerprint = script_fingerprint(script)
    if run and _fingerprint_of(run) not in (None, fingerprint):
        raise InputError(
            f"{Path(script.name).name}, or a file that it uses, is not as it was in run {run.id}. Measure it again, or "
            "leave out --run."
        )
    with Tracer() as tracer:
        content = tracer.trace_script(script, time_limit_s)
    with suppress(OSError):  # a home that cannot be written costs only the next trace
        paths.write_atomically(_file_of_script(script, fingerprint), content)
        if run:
            paths.write_atomically(_file_of_run(run), content)
    return profiles.loaded(content)


def profile_of_run(run: Run, *, may_trace: bool, time_limit_s: float = TIME_LIMIT_S) -> ModelProfile:
    """The kept trace of a script's run. With `may_trace`, a script that this home measured is traced if it has none."""
    script = run.spec.script
    assert script is not None
    for file in (_file_of_run(run), _file_of_script(script, _fingerprint_of(run))):
        with suppress(OSError, ValueError):
            return profiles.loaded(file.read_bytes())
    name = Path(script.name).name
    if _is_launched(script):
        raise NotTracedError(
            f"Run {run.id} used a launcher, and a trace is of one process. Give the script as it runs on one GPU:",
            f"mlhw advise --script {shlex.quote(script.name)} -- ARGS",
        )
    if not _was_measured_here(run) or script_fingerprint(script) != _fingerprint_of(run):
        raise NotTracedError(
            f"Run {run.id} was measured elsewhere, or {name} has changed since, and a stored run may not start a "
            "script. If you have the script as it was, and trust it, run this in its folder:",
            shlex.join(["mlhw", "advise", "--run", run.id, *_naming(script)]),
        )
    if not may_trace:
        raise NotTracedError(
            f"To predict {name}, mlhw must trace one of its steps, and the dashboard never runs a script. Run this "
            "once, then reload this page:",
            f"mlhw advise --run {run.id}",
        )
    return trace(script, run, time_limit_s)


def _was_measured_here(run: Run) -> bool:
    """Whether this home's engine started the script. A bundle can claim any machine, but brings no output file."""
    return run.machine is not None and run.machine.name == machine_name() and paths.output_path(run.id).is_file()


def _is_launched(script: Script) -> bool:
    return script.module and script.path in LAUNCHERS.values()


def _refuse_launcher(script: Script) -> None:
    if _is_launched(script):
        raise InputError(
            "A trace is of one process, so torchrun and accelerate's launcher are only for `mlhw measure`. Give the "
            "script itself: the answer also predicts it on 2, 4 and 8 GPUs."
        )


def _naming(script: Script) -> list[str]:
    inside = script.folder and Path(script.path).is_relative_to(script.folder)
    path = str(Path(script.path).relative_to(script.folder)) if script.folder and inside else script.path
    return ["--script", path, *(["--module"] if script.module else []), *(["--", *script.args] if script.args else [])]


def _fingerprint_of(run: Run) -> str | None:
    return run.setup.model_fingerprint if run.setup else None


def _file_of_run(run: Run) -> Path:
    return _file("run", run.id, _fingerprint_of(run))


def _file_of_script(script: Script, fingerprint: str | None) -> Path:
    return _file(fingerprint, script.words, script.folder, script.python)


def _file(*parts: object) -> Path:
    return paths.cache_dir() / "profiles" / f"script-{profiles.cache_key(FORMAT, *parts)}.json.xz"
