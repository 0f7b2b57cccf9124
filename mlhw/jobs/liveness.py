"""Tell when a run has gone without progress for too long, and when it has used up its time limit."""

from collections.abc import Sequence

from mlhw import paths, units
from mlhw.events import PROGRESSING, Ended
from mlhw.machine.processes import last_lines
from mlhw.results import STALLED, Notice, Run
from mlhw.spec import Record

PATIENCE_S = 30.0


class Silence:
    """Times the gaps between a run's events. A run that has come back from a long one is allowed three times that."""

    def __init__(self, now: float) -> None:
        self._since = now
        self._patience_s = self._next_notice_s = PATIENCE_S

    def check(self, run: Run, events: Sequence[Record], now: float) -> Notice | None:
        """Take in the newest events. Returns a notice once the silence is too long, and again as it doubles."""
        silent_s = now - self._since
        if not run.started_at or any(isinstance(event, PROGRESSING) for event in events):
            if run.epochs or (run.progress and run.progress.step):  # a slow start says nothing of the steps
                self._patience_s = max(self._patience_s, 3 * silent_s)
            self._since, self._next_notice_s = now, self._patience_s
            return None
        if silent_s < self._next_notice_s:
            return None
        self._next_notice_s = 2 * silent_s
        text = (
            f"No progress for at least {units.duration(silent_s, 2)}{_where(run)}. The run is stuck, or in one long "
            "operation. Cancel it to let the queue go on; --time-limit does that unattended."
        )
        return Notice(code=STALLED, text=text)


def overtime(run: Run, elapsed_s: float) -> Ended | None:
    """The ending of a run that has been going for longer than its spec allows."""
    limit_s = run.spec.time_limit
    if limit_s is None or not run.started_at or elapsed_s < limit_s:
        return None
    error = f"It was stopped at its time limit of {limit_s:g} s{_where(run)}. Raise --time-limit to let it go on."
    if run.spec.script and not run.script_steps and (lines := last_lines(paths.output_path(run.id))):
        error += f" Its last lines:\n{lines}"
    return Ended(status="interrupted", error=error, error_kind="time_limit")


def _where(run: Run) -> str:
    if run.spec.script:
        return "" if run.script_steps else ", before a step of the script was timed"
    is_training = run.spec.task == "train" and (run.epochs or (run.progress and run.progress.epoch))
    return f", in epoch {len(run.epochs) + 1:,}" if is_training and len(run.epochs) < run.spec.epochs else ""
