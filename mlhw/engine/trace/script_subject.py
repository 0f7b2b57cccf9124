"""From a user's script to its profile: run it with the tracer inside, until it has reported a step."""

import os
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlhw.engine.script import failures
from mlhw.engine.script.process import ScriptProcess
from mlhw.engine.trace.script_profile import Report, profile_from
from mlhw.errors import InputError
from mlhw.predictor.profiles import ModelProfile
from mlhw.spec import Script

_PLUGIN = "mlhw.engine.trace.inside.plugin"
_POLL_S = 0.05
_ASKER = os.getppid()  # if that process is killed, nobody else would stop the script
_AFTER_A_TRACE_S = 15.0  # to wait for a further step, which could only bring a longer batch
_PATIENCE = 12  # updates for which to wait for an optimizer that has not yet been used
# TorchScript would hide a function's calls, and a logger must not upload the made-up losses.
_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "PYTORCH_JIT": "0", "WANDB_MODE": "disabled", "MPLBACKEND": "Agg"}
_NO_GPU = (
    "It was run with stand-ins for the GPU and the weights, which a custom CUDA kernel, a process group or a check of "
    "the loss can defeat. If it runs by itself, `mlhw measure` times it."
)


@dataclass
class _Attempt:
    reports: list[Report] = field(default_factory=list)
    failure: str = ""

    def of_kind(self, kind: str) -> list[Report]:
        return [report for report in self.reports if report["kind"] == kind]


def trace_script(script: Script, time_limit_s: float) -> ModelProfile:
    """Raises `InputError`, with the script's last lines, if it gives no step. The limit is on the wait for each."""
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)  # so that the script is ended too
    attempt = _attempt(script, time_limit_s, trace_step=None, patience=_PATIENCE)
    if not attempt.of_kind("facts"):
        # It may have ended before the step that is usually traced. Now we know how many it takes.
        if steps := attempt.of_kind("step"):
            attempt = _attempt(script, time_limit_s, trace_step=min(2, len(steps)), patience=_PATIENCE)
        elif attempt.of_kind("update"):
            attempt = _attempt(script, time_limit_s, trace_step=1, patience=0)
    if not (found := attempt.of_kind("facts")):
        raise InputError(attempt.failure)
    if not found[-1]["trained_bytes"]:
        raise InputError(f"{Path(script.name).name} trains nothing: no weight of its optimizer gets a gradient.")
    traces = [trace for trace in attempt.of_kind("trace") if trace["step"] == found[-1]["step"]]
    return profile_from(Path(script.name).name, found[-1], traces)


def _attempt(script: Script, time_limit_s: float, **settings: Any) -> _Attempt:
    attempt = _Attempt()
    deadline = time.monotonic() + time_limit_s
    with ScriptProcess(script, plugin=_PLUGIN, settings=settings, environment=os.environ | _ENVIRONMENT) as process:
        while True:
            if os.getppid() != _ASKER:
                raise SystemExit
            has_ended = process.status() is not None
            news = process.reports.read_new()
            attempt.reports += news
            if any(report["kind"] in ("step", "trace") for report in news):
                limit_s = min(time_limit_s, _AFTER_A_TRACE_S) if attempt.of_kind("facts") else time_limit_s
                deadline = time.monotonic() + limit_s
            if has_ended or attempt.of_kind("done") or time.monotonic() > deadline:
                attempt.failure = _why_none(process, attempt, time_limit_s)
                return attempt
            time.sleep(_POLL_S)


def _why_none(process: ScriptProcess, attempt: _Attempt, time_limit_s: float) -> str:
    """What to say if the attempt gave no trace."""
    name = Path(process.script.name).name
    for old in attempt.of_kind("too old"):
        return f"{name} uses torch {old['version']}, and tracing needs {old['oldest']} or later. Change --python."
    for endless in attempt.of_kind("no update"):
        message = f"{name} made {endless['passes']:,} backward passes and updated no weights, so it has no step."
        return failures.with_last_lines(process, message)
    if process.status() is None:
        message = (
            f"{name} took no training step in {time_limit_s:g} s, and was stopped. If it needs longer to prepare its "
            "data, raise --time-limit."
        )
        return failures.with_last_lines(process, message)
    torch = next(iter(attempt.of_kind("torch")), None)
    why = failures.why_no_step(process, torch)
    lacks_a_module = "ModuleNotFoundError" in process.last_lines()  # of another program, only its output tells
    return f"{why}\n\n{_NO_GPU}" if torch and process.status() and not lacks_a_module else why
