"""The run's clock. Every instant belongs to exactly one phase, so the phases add up to the wall time."""

import time

from mlhw.events import EventWriter
from mlhw.results import Phase, PhaseName, Progress

PROGRESS_EVERY_S = 0.5


class PhaseClock:
    """Logs each phase's time, from `startup` at the monotonic time `since`. It does not wait for the device."""

    def __init__(self, log: EventWriter, since: float | None = None) -> None:
        self._log = log
        self._started = self._mark = time.monotonic() if since is None else min(since, time.monotonic())
        self._reported = 0.0
        self.current: PhaseName = "startup"

    def enter(self, name: PhaseName, activity: str = "") -> None:
        """Log the time spent in the current phase, and start this one."""
        self._log.write(Phase(name=self.current, seconds=self.lap()))
        self.current = name
        if activity:
            self._log.write(Progress(activity=activity))

    def lap(self) -> float:
        """Take the seconds since the last mark out of the current phase. The caller logs them, as an epoch does."""
        before, self._mark = self._mark, time.monotonic()
        return self._mark - before

    def skip(self, seconds: float) -> None:
        """Take out seconds that another process has already logged."""
        self._mark = min(self._mark + seconds, time.monotonic())

    def report(self, activity: str) -> None:
        """Say what the run is doing. Call it as often as you like: it logs at most twice a second."""
        if (now := time.monotonic()) - self._reported >= PROGRESS_EVERY_S:
            self._reported = now
            self._log.write(Progress(activity=activity))

    def stop(self) -> float:
        """Log the last phase, and return the wall time."""
        self.enter(self.current)
        return self._mark - self._started
