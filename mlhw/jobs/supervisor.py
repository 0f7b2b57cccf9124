"""Watch one run from outside: follow its log, sample the machine, and make sure that it ends with a true status."""

import errno
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from mlhw.events import Ended, EventReader, EventWriter, advance, run_from
from mlhw.jobs.engine_process import EngineProcess
from mlhw.jobs.liveness import Silence, overtime
from mlhw.machine.disturbance import judge
from mlhw.machine.exit_status import SIGKILL_HINT, was_killed
from mlhw.machine.telemetry import Sampler
from mlhw.results import Run
from mlhw.safe_text import last_line
from mlhw.spec import Record

CANCELLED = Ended(status="cancelled")


def supervise(
    engine: EngineProcess, log: Path, watch: Callable[[Run], Ended | None], locks: Sequence[Path] = ()
) -> Run:
    """Have `engine` run the job in `log`, and return the finished run.

    `watch` sees the run several times a second, as the same object while nothing changes. To stop the run, it returns
    the ending to record.
    """
    reader, ending = EventReader(log), None
    try:
        run = run_from(reader.read_new())
        sampler = Sampler(engine.pid)
        writer = EventWriter(log)
    except BaseException:
        engine.end()
        raise
    with writer:
        try:
            engine.dispatch(log, locks)
            began = sampled = waited_until = time.monotonic()
            silence = Silence(began)
            while True:
                alive = engine.alive  # before reading, so that we miss nothing that it wrote before it died
                if events := reader.read_new():
                    run = advance(run, events)
                if run.progress and not run.started_at:  # behind another home's run, which is no part of this one
                    waited_until = time.monotonic()
                if not run.active or (ending := watch(run)) or not alive:  # `watch` may know why it died
                    break
                elapsed_s = time.monotonic() - (waited_until if run.started_at else began)
                if ending := overtime(run, elapsed_s):
                    break
                if stalled := silence.check(run, events, time.monotonic()):
                    with suppress(OSError):
                        writer.write(stalled)
                # Ever rarer, so that a week's run keeps a few thousand samples.
                if run.started_at and time.monotonic() - sampled >= max(2 * look_every_s(run), elapsed_s / 200):
                    _sample(run, sampler, writer)
                    sampled = time.monotonic()
                time.sleep(0.05 if elapsed_s < 3 else look_every_s(run))
            if run.started_at and time.monotonic() - sampled >= 0.1:  # the kernel counts CPU time in hundredths
                _sample(run, sampler, writer)
        finally:
            stopped = time.monotonic()
            status, output = engine.end()
            sampler.close()
        run = advance(run, reader.read_new())
        last: list[Record] = [*judge(run, len(sampler.cpus))]
        if run.active:
            peak_ram_mib = max((sample.ram_mib for sample in run.telemetry if sample.ram_mib), default=None)
            wall_s = stopped - waited_until if run.started_at else None
            last.append((ending or _crash(status, output)).but(wall_s=wall_s, peak_ram_mib=peak_ram_mib))
        with suppress(OSError):  # on a full disk, the caller may still have room to record it
            writer.write(*last)
    return advance(run, last)


def look_every_s(run: Run) -> float:
    """How often to look at a run. A script's step is a mean, which counts every moment that we take a core from it."""
    return 2.0 if run.spec.script and run.progress and run.progress.epoch else 0.25


def _sample(run: Run, sampler: Sampler, writer: EventWriter) -> None:
    if run.machine and run.spec.device_kind == "cuda":
        for gpu in run.machine.gpus:
            if gpu.uuid and run.spec.device == f"cuda:{gpu.index}":
                sampler.watch_gpu(gpu.uuid)
    with suppress(OSError):
        writer.write(sampler.sample(epoch=max(len(run.epochs), run.progress.epoch if run.progress else 0)))


def _crash(status: int, output: str) -> Ended:
    """The ending of an engine that died without writing one."""
    if was_killed(status):
        hint = f" {SIGKILL_HINT}" if -status == signal.SIGKILL else ""
        error = f"The training process was ended by {signal.Signals(-status).name}.{hint}"
        return Ended(status="interrupted", error=error)
    if any(f"[Errno {number}]" in output for number in (errno.ENOSPC, errno.EDQUOT)):
        return Ended(status="failed", error="The disk is full, so the run could not write its log. Free some space.")
    how = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
    said = f" It last said: {last_line(output)}" if output else ""
    return Ended(status="failed", error=f"The training process {how}.{said}")
