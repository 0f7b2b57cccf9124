"""Measure, from inside a timed process, what holds it up: pauses, and other work on its cores."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from time import monotonic, sleep
from typing import NamedTuple

from mlhw.machine.allotment import allowed_cpus
from mlhw.machine.telemetry import cores_busy_s
from mlhw.results import Contention

LOOK_EVERY_S = 0.2
SHORTEST_PAUSE_S = 0.75
_KERNEL_TICK_S = 0.01  # the unit in which each core's busy time is counted
_THREADS = Path("/proc/self/task")


class Scheduled(NamedTuple):
    running_s: float
    waiting_s: float  # ready to run, with no core free


def scheduled(thread_id: int | str) -> Scheduled | None:
    """Linux's account of one of this process's threads. None on other systems, or if the thread has ended."""
    try:
        with open(f"{_THREADS}/{thread_id}/schedstat", "rb", buffering=0) as account:  # noqa: PTH123 - a Path is slower
            running_ns, waiting_ns, _ = account.read().split()
    except (OSError, ValueError):
        return None
    return Scheduled(int(running_ns) / 1e9, int(waiting_ns) / 1e9)


class Clocks(NamedTuple):
    awake_s: float  # stands still while the machine is suspended
    elapsed_s: float  # does not
    working_s: float  # the time for which the main thread ran or was ready to

    @classmethod
    def now(cls) -> "Clocks":
        # Linux's name for the clock that counts a suspend. On macOS, CLOCK_MONOTONIC is that clock.
        elapsed_s = time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
        awake_s, main = monotonic(), scheduled(os.getpid())
        return cls(awake_s, elapsed_s, sum(main) if main and main.running_s else time.process_time())


def pause_between(before: Clocks, after: Clocks) -> float:
    """The length of the pause between two looks at the clocks that were due `LOOK_EVERY_S` apart, or 0 for none."""
    awake_s = after.awake_s - before.awake_s
    suspended_s = after.elapsed_s - before.elapsed_s - awake_s
    # A look is also late while the main thread computes without releasing the interpreter, which is no pause.
    stopped_s = awake_s - max(LOOK_EVERY_S, after.working_s - before.working_s)
    return sum(seconds for seconds in (suspended_s, stopped_s) if seconds >= SHORTEST_PAUSE_S)


class PauseWatch:
    """Finds pauses with a thread that looks at the clocks at short intervals: a pause makes it late.

    That holds for SIGSTOP, a debugger, a frozen cgroup and a suspend alike, none of which a process is told of.
    """

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # the thread stays behind, perhaps with the lock

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._last: Clocks | None = None
        self._total_s = 0.0

    def total_s(self) -> float:
        """The length of all pauses since the first call, which starts the thread."""
        with self._lock:
            now = Clocks.now()
            if self._last is None:
                threading.Thread(target=self._keep_looking, daemon=True).start()
            else:
                self._total_s += pause_between(self._last, now)
            self._last = now
            return self._total_s

    def _keep_looking(self) -> None:
        while True:
            sleep(LOOK_EVERY_S)
            self.total_s()


PAUSES = PauseWatch()


class _Load(NamedTuple):
    at_s: float
    others_s: float


class ContentionMeter:
    """Measures other load over exactly the timed spans, which may all fall between two samples of the telemetry."""

    def __init__(self) -> None:
        self._cpus = allowed_cpus()
        self._first: _Load | None = None
        self._last: _Load | None = None
        self._waiting_shares: list[float] = []

    @contextmanager
    def span(self) -> Iterator[None]:
        self._first = self._first or self._load()
        began, before = monotonic(), _waiting_by_thread()
        yield
        if after := _waiting_by_thread():
            waited_s = sum(seconds - before.get(thread, 0.0) for thread, seconds in after.items())
            self._waiting_shares.append(waited_s / (monotonic() - began))
        self._last = self._load()

    def result(self) -> Contention | None:
        """None until a span has ended. This process's children count as others."""
        if not (self._first and self._last):
            return None
        others_s = self._last.others_s - self._first.others_s - _KERNEL_TICK_S * len(self._cpus) / 2  # less rounding
        return Contention(
            other_cores=round(max(0.0, others_s) / (self._last.at_s - self._first.at_s), 2),
            waiting_share=round(median(self._waiting_shares), 3) if self._waiting_shares else None,
        )

    def _load(self) -> _Load:
        return _Load(monotonic(), cores_busy_s(self._cpus) - time.process_time())


def _waiting_by_thread() -> dict[str, float]:
    threads = [entry.name for entry in _THREADS.iterdir()] if _THREADS.is_dir() else []
    return {thread: times.waiting_s for thread in threads if (times := scheduled(thread))}
