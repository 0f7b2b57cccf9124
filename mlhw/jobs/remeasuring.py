"""Measure a short run again, in a fresh process, when other work held it up. Often that work is our own page loading.

The run keeps its id and stays `running`, with its first try's epochs, so an open page has nothing to redraw meanwhile.
Each further try has a log of its own until it is chosen: a crash or a cancel leaves the first try whole.
"""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from mlhw import paths, units
from mlhw.events import Ended, advance, encode, header_of
from mlhw.jobs import logs
from mlhw.machine import disturbance
from mlhw.machine.locks import home_lock
from mlhw.machine.telemetry import cores_busy_s
from mlhw.results import DiscardedTry, Notice, Progress, Run
from mlhw.store import queue

MOST_TRIES = 3
LONGEST_RUN_S = 30
LONGEST_WAIT_S = 10
QUIET_WINDOW_S = 0.6
QUIET_CORES = 0.25
RESTING_S = 120  # after a wait in vain, so that a busy machine does not add one to every run
# A virtual machine's host can slow it by half for a second or two, and no counter inside shows that. A brief run's
# median is then no defence, but its fastest epochs give it away.
BRIEF_S = 2
LEAST_EPOCHS = 5
UNEVEN = 1.1
_MEASURING_AGAIN = Progress(activity="It was held up, so it is being measured again")

Watch = Callable[[Run], Ended | None]


def is_worth_it(tries: Sequence[Run], n_cpus: int) -> bool:
    """Whether the run is short, and even the best of its tries was held up."""
    last = tries[-1]
    if last.spec.script:  # which does things of its own, and was asked to do them once
        return False
    if last.status != "succeeded" or last.wall_s is None or last.wall_s > LONGEST_RUN_S:
        return False
    best = _least_disturbed(tries, n_cpus)
    return disturbance.was_held_up(best, n_cpus) or _slowness(best, tries) > UNEVEN


class Remeasurer:
    """A worker's further tries. `watch` is its callback for the supervisor, by which it saves and stops a run."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._rest_until = 0.0

    def improve(self, first: Run, cpus: Sequence[int], measure: Callable[[Path, Watch], Run]) -> Run:
        """The least disturbed of up to `MOST_TRIES` tries, which is then the run's log. `measure` runs one."""
        shown = first.model_copy(update={"status": "running", "progress": _MEASURING_AGAIN, "wall_s": None})
        tries, log = [first], home_lock("retry")
        while len(tries) < MOST_TRIES and is_worth_it(tries, len(cpus)) and self._await_quiet(shown, cpus):
            try:
                paths.write_atomically(log, encode(header_of(first)))
                again = measure(log, lambda _: self._watch(shown))
            finally:
                log.unlink(missing_ok=True)
            if again.status != "succeeded":
                return _keep_best(tries, len(cpus), unfinished=again)
            tries.append(again)
        return _keep_best(tries, len(cpus)) if len(tries) > 1 else first

    def _await_quiet(self, shown: Run, cpus: Sequence[int]) -> bool:
        """Whether the run's cores fell quiet in time, and nobody stopped the run."""
        resting = time.monotonic() < self._rest_until
        deadline = time.monotonic() + (0 if resting else LONGEST_WAIT_S)
        allowed_cores = QUIET_CORES + max(0, disturbance.spare_physical_cores(shown, len(cpus)))
        while not self._watch(shown):
            if _busy_cores(cpus) < allowed_cores:
                return True
            if time.monotonic() >= deadline:
                if not resting:
                    self._rest_until = time.monotonic() + RESTING_S
                break
        return False


def _busy_cores(cpus: Sequence[int]) -> float:
    began, busy_s = time.monotonic(), cores_busy_s(cpus)
    time.sleep(QUIET_WINDOW_S)
    return (cores_busy_s(cpus) - busy_s) / (time.monotonic() - began)


def _keep_best(tries: Sequence[Run], n_cpus: int, unfinished: Run | None = None) -> Run:
    """Make the least disturbed try the run."""
    best = _least_disturbed(tries, n_cpus)
    latest = logs.read(best.id) or tries[0]  # it may have been renamed meanwhile
    discarded = [_discarded(one) for one in tries if one is not best]
    kept = advance(best.but(name=latest.name, note=latest.note), [*discarded, _account(tries, best, unfinished)])
    queue.drop_series(kept.id)  # before the log changes, so that a recovery never adds one try's epochs to another's
    logs.write(kept)
    return kept


def _least_disturbed(tries: Sequence[Run], n_cpus: int) -> Run:
    """Among tries that are even, time plays no part: choosing the fastest would flatter the run."""

    def how_disturbed(one: Run) -> tuple[float, ...]:
        return disturbance.was_held_up(one, n_cpus), max(UNEVEN, _slowness(one, tries)), *_load_on(one)

    return min(tries, key=how_disturbed)


def _slowness(run: Run, tries: Sequence[Run]) -> float:
    """The run's steady epoch over the fastest epochs of all tries. 1 if it is not brief, or has too few to tell."""
    times_s = sorted(epoch.train_s for one in tries for epoch in one.timed_epochs)
    if len(run.timed_epochs) < LEAST_EPOCHS or not run.steady_epoch_s:
        return 1.0
    fastest_s = times_s[len(times_s) // 50]  # of hundreds, the very fastest is a fluke
    return run.steady_epoch_s / fastest_s if 0 < fastest_s * len(run.epochs) < BRIEF_S else 1.0


def _load_on(run: Run) -> tuple[float, float]:
    return (run.contention.waiting_share or 0, run.contention.other_cores) if run.contention else (0, 0)


def _discarded(run: Run) -> DiscardedTry:
    train_s = [run.fit.fit_s] if run.fit else [epoch.train_s for epoch in run.epochs]
    return DiscardedTry.parse({"started_at": run.started_at, "train_s": train_s, "contention": run.contention})


def _account(tries: Sequence[Run], best: Run, unfinished: Run | None) -> Notice:
    """The notice that gives every try's time, and says which one counts."""
    sentences = []
    if len(tries) > 1:
        times_s = [one.fit.fit_s if one.fit else one.steady_epoch_s or one.mean_epoch_s for one in tries]
        sentences += [
            f"This run's first try was held up by other work on the computer, so it was measured {len(tries)} times.",
            f"{'The fit' if best.fit else 'An epoch'} took {', then '.join(map(units.duration, times_s))}.",
            f"All figures are those of try {tries.index(best) + 1}, the least disturbed.",
        ]
    if unfinished:
        sentences.append(f"A further try ended as {unfinished.status}, and is not used. {unfinished.error or ''}")
    return Notice(code="remeasured" if len(tries) > 1 else "not_remeasured", text=" ".join(sentences).strip())
