"""Measure a script of the user's own: start it, log what it reports, and stop it once its steps are timed."""

import time
from pathlib import Path

from mlhw import paths
from mlhw.engine import memory
from mlhw.engine.clock import PhaseClock
from mlhw.engine.script import failures, salvage
from mlhw.engine.script.environment import environment_for
from mlhw.engine.script.findings import Findings
from mlhw.engine.script.following import LIVE_STEPS, Following
from mlhw.engine.script.inside import channel
from mlhw.engine.script.process import ScriptProcess
from mlhw.engine.script.records import notices_of, records_of
from mlhw.events import Ended, EventWriter
from mlhw.machine import snapshot
from mlhw.machine.exit_status import was_killed
from mlhw.results import Notice, Progress
from mlhw.spec import Record, RunSpec
from mlhw.workloads.fingerprints import script_fingerprint

# Seldom, since a script may keep every core busy, and all its threads then wait for the one that we hold up.
_POLL_S = 1.0
_FIGURES_EVERY_S = 5.0
_FILES_NAMED = 3
_WATCHER = "mlhw.engine.script.inside.watching.hooks"


def measure(spec: RunSpec, log: EventWriter, clock: PhaseClock) -> Ended:
    assert spec.script
    script, run_id = spec.script, log.path.stem
    log.write(Progress(activity=f"Starting {Path(script.name).name}"))
    with ScriptProcess(
        script,
        plugin=_WATCHER,
        settings={"cpu_only": spec.device == "cpu", "whole": script.whole, "steps_per_epoch": script.steps_per_epoch},
        environment=environment_for(spec, run_id),
        output=paths.output_path(run_id),
        protect=not script.whole,
        run_id=run_id if script.whole else "",
    ) as process:
        log.write(_what_becomes_of_files(process))  # now, so that a run that is cancelled says so too
        return _Measurement(spec, process, log, clock).run()


class _Measurement:
    def __init__(self, spec: RunSpec, process: ScriptProcess, log: EventWriter, clock: PhaseClock) -> None:
        self._spec, self._process, self._log, self._clock = spec, process, log, clock
        self._script = process.script
        self._following = Following(self._script)
        self._fingerprint = script_fingerprint(self._script)
        self._machine = snapshot.snapshot()
        self._logged: dict[type[Record], Record] = {}
        self._began = time.monotonic()
        self._figures_due = 0.0
        self._found: Findings | None = None  # the latest that were logged
        self._signs_of_life = (0, 0)

    def run(self) -> Ended:
        following, whole = self._following, self._script.whole
        while True:
            status = self._process.status()  # before reading, so that we miss nothing that it sent before it ended
            following.take(self._process.reports.read_new())
            if following.is_training and self._clock.current == "startup":
                self._clock.enter("training")
            is_timed = following.is_warm if whole else following.has_enough
            is_done = is_timed and not whole and not following.lacks_split
            if is_done or status is not None or (following.torch and following.torch["too_old"]):
                return self._end(is_done=is_done)
            self._ask_for_split(is_timed and following.lacks_split)
            if time.monotonic() >= self._figures_due or (whole and following.is_warm and not self._found):
                self._log_progress()
                self._leave_bookmark()
            elif self._found and self._log_epochs(self._found):
                self._leave_bookmark()
            time.sleep(_POLL_S if following.is_warm else _POLL_S / 5)

    def _ask_for_split(self, wanted: bool) -> None:
        request = self._process.scratch / channel.SPLIT_REQUEST
        if wanted:
            request.touch()
        else:
            request.unlink(missing_ok=True)

    def _leave_bookmark(self) -> None:
        if self._script.whole:
            salvage.leave_bookmark(self._process.scratch, self._following, self._process.reports.offset)

    def _log_progress(self) -> None:
        """Log the figures so far. A script that neither steps nor prints logs nothing, and so is seen to stall."""
        following, now = self._following, time.monotonic()
        self._figures_due = now + max(_FIGURES_EVERY_S, (now - self._began) / 200)
        before, self._signs_of_life = self._signs_of_life, (following.n_steps, self._process.output_bytes())
        if before == self._signs_of_life:
            return
        found = following.findings(LIVE_STEPS) if following.is_warm else None
        if found:
            self._log_findings(found)
        starting = Progress(activity=f"Starting {Path(self._script.name).name}")
        self._log.write(following.progress(found) if following.is_training else starting)

    def _log_findings(self, found: Findings, *, at_end: bool = False) -> None:
        for record in records_of(found, self._spec, self._machine, self._fingerprint):
            if self._logged.get(type(record)) != record:
                self._logged[type(record)] = record
                self._log.write(record)
        self._found = found
        self._log_epochs(found, at_end=at_end)

    def _log_epochs(self, found: Findings, *, at_end: bool = False) -> bool:
        """Returns whether any had ended."""
        epochs = self._following.new_epochs(found, at_end=at_end)
        for epoch in epochs:
            self._clock.skip(epoch.train_s + epoch.eval_s)
            self._log.write(epoch)
        return bool(epochs)

    def _end(self, *, is_done: bool) -> Ended:
        following, process = self._following, self._process
        status = process.status()
        ending = Ended(status="succeeded")
        if not is_done:
            following.close(succeeded=status == 0)
        found = following.findings()
        if found is None or (status and not is_done):
            error = failures.crash(process) if found else failures.why_no_step(process, following.torch)
            is_memory = bool(status) and memory.says_out_of_memory(process.last_lines())
            ending = Ended(status="failed", error=error, error_kind="out_of_memory" if is_memory else None)
            if was_killed(status):
                ending = ending.but(status="interrupted")
        process.stop()
        if found:
            self._log_findings(found, at_end=True)
            self._log.write(*notices_of(found, following, self._spec, is_done=is_done))
        self._log.write(*_discarded_files(process))
        return ending.but(**{name: following.facts.get(name) for name in ("peak_ram_mib", "peak_gpu_mib")})


def _what_becomes_of_files(process: ScriptProcess) -> Notice:
    if process.script.whole:
        return Notice(code="files_written", text="With --whole, the script writes its files as usual.")
    uncovered = "uploads by its loggers" + ("" if process.enforced else ", or writes by other programs or native code")
    text = "Your files stay as they are: what the script writes goes to a scratch folder."
    return Notice(code="scratch", text=f"{text} This does not cover {uncovered}.")


def _discarded_files(process: ScriptProcess) -> list[Notice]:
    names = process.written_files()
    more = f" and {len(names) - _FILES_NAMED:,} more" if len(names) > _FILES_NAMED else ""
    text = f"Deleted with the scratch folder: the script's new {', '.join(names[:_FILES_NAMED])}{more}."
    return [Notice(code="discarded_files", text=text.encode(errors="replace").decode())] if names else []
