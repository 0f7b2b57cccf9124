"""Get a job's forecast ready in the background, so that a form never waits for a trace or a timing of the CPU.

A child process does the slow work and leaves it in the caches. It gives way to any run, which it would disturb.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from mlhw import datasets, workloads
from mlhw.errors import InputError, MlhwError
from mlhw.lab.estimates import profiles
from mlhw.lab.estimates.cpu_rates import cached_cpu_rates, cpu_rates
from mlhw.lab.runs import queueing
from mlhw.predictor.job import Job, job_of
from mlhw.spec import RunSpec

QUIET_CORES = 0.3
LONGEST_WAIT_FOR_QUIET_S = 8
FAILURE_REMEMBERED_S = 60


@dataclass
class _Helper:
    """The child process and what it works on. There is one for the whole server, however many tabs ask."""

    child: subprocess.Popen[str] | None = None
    subject: str = ""


_helper = _Helper()
_failures: dict[str, tuple[float, str]] = {}
_lock = threading.Lock()


def is_traced(spec: RunSpec) -> bool:
    """Whether the job's time on a catalogue GPU can be had at once."""
    return bool(spec.script) or workloads.is_classical(spec.model) or profiles.is_instant(_job(spec))


def is_ready(spec: RunSpec) -> bool:
    """Whether `forecast(spec, trace=False)` has all that it needs. If not, start on it, and be asked again.

    Raises `InputError` with the reason if the attempt failed, or cannot be made now.
    """
    if spec.script or workloads.is_classical(spec.model):
        return True
    job = _job(spec)
    subject = repr((profiles.subject_of(job), workloads.model_fingerprint(job.model)))
    with _lock:
        _collect()
        if profiles.is_instant(job) and cached_cpu_rates():
            return True
        failed_at, reason = _failures.get(subject, (0, ""))
        if reason and time.monotonic() - failed_at < FAILURE_REMEMBERED_S:
            raise InputError(reason)
        if queueing.queue():
            raise InputError("A prediction needs a few seconds of the CPU, so it waits until the queue is empty.")
        if _helper.child is None:
            command = [sys.executable, "-P", "-m", __name__, spec.model_dump_json()]
            _helper.subject = subject
            _helper.child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, start_new_session=True
            )
    return False


def stop() -> None:
    """End the child process, to free the CPU at once for a launch."""
    with _lock:
        if _helper.child and _helper.child.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(_helper.child.pid, signal.SIGTERM)


def _job(spec: RunSpec) -> Job:
    return job_of(spec, datasets.describe_for(spec))


def _collect() -> None:
    """Take note of a child that has ended."""
    if _helper.child and _helper.child.poll() is not None:
        child, _helper.child = _helper.child, None
        reason = child.communicate()[0].strip()
        if child.returncode != -signal.SIGTERM:
            # Even after a success: a home that cannot keep the result must not have it worked out for ever.
            _failures[_helper.subject] = time.monotonic(), reason or "The prediction could not be made or kept."


def _prepare(spec: RunSpec) -> None:
    profiles.profile_for(_job(spec))
    if cached_cpu_rates() is None:
        # The standby process is probably still importing torch, and the rates are kept for good.
        deadline = time.monotonic() + LONGEST_WAIT_FOR_QUIET_S
        while sum(psutil.cpu_percent(0.3, percpu=True)) > 100 * QUIET_CORES and time.monotonic() < deadline:
            pass
        cpu_rates()


def _give_way() -> None:
    """End this process and its tracer when a run is queued, from anywhere, or the server has gone."""
    server = os.getppid()
    with suppress(MlhwError):
        while os.getppid() == server and not queueing.queue():
            time.sleep(0.25)
    os.killpg(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_give_way, daemon=True).start()
    try:
        _prepare(RunSpec.model_validate_json(sys.argv[1]))
    except MlhwError as error:
        print(error)
