"""Time equivalent ways to compute something, choose the fastest, and cache the answer for later runs."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import torch

from mlhw import __version__, paths
from mlhw.engine.devices import Backend
from mlhw.machine import snapshot

Key = TypeVar("Key")
CLEAR_MARGIN = 0.05
_QUIET_SHARE = 0.8
_TURNS_TO_WIN = 3


def time_once(call: Callable[[], object], synchronize: Callable[[], None]) -> float:
    synchronize()
    began = time.perf_counter()
    call()
    synchronize()
    return time.perf_counter() - began


def fastest_times(
    candidates: Mapping[Key, Callable[[], object]], backend: Backend, budget_s: float, max_rounds: int = 30
) -> dict[Key, float]:
    """Each candidate's best time over interleaved rounds: two at least, since the first pays for warm-up."""
    best = dict.fromkeys(candidates, float("inf"))
    deadline = time.monotonic() + budget_s
    for done in range(max_rounds):
        if done >= 2 and time.monotonic() > deadline:
            break
        for key, run in candidates.items():
            best[key] = min(best[key], time_once(run, backend.synchronize))
    return best


def winner(times: Mapping[Key, float], margin: float = CLEAR_MARGIN) -> Key:
    """The first candidate, unless another is clearly faster: noise should not change a run's arithmetic."""
    first = next(iter(times))
    best = min(times, key=lambda key: times[key])
    return best if times[best] < times[first] * (1 - margin) else first


def winner_by_turns(candidates: Sequence[Key], time_s: Callable[[Key], float], margin: float) -> Key:
    """The `winner` of candidates that cannot be interleaved call by call, and so are timed in turns.

    A slow moment hits only one of them, and the answer is cached, so the first loses only if it loses every turn.
    """
    best = dict.fromkeys(candidates, float("inf"))
    for _ in range(_TURNS_TO_WIN):
        best = {key: min(seconds, time_s(key)) for key, seconds in best.items()}
        if (ahead := winner(best, margin)) == candidates[0]:
            break
    return ahead


def is_quiet(backend: Backend) -> bool:
    """Whether every thread gets a core to itself just now."""
    if backend.kind != "cpu":
        return True
    torch.set_num_threads(backend.threads)
    work = torch.ones(backend.threads * 2**18)
    started, used = time.perf_counter(), time.process_time()
    while time.perf_counter() - started < 0.025:
        work.lgamma()
    return time.process_time() - used > (time.perf_counter() - started) * backend.threads * _QUIET_SHARE


class Memo:
    """A cache on disk of the measurements for one subject on this device, with these threads and this torch.

    Answers from a busy machine are kept, so that repeats of a run agree, but only until it is found quiet.
    """

    def __init__(self, backend: Backend, *subject: object) -> None:
        device = backend.name, snapshot.cpu_features(), backend.threads, backend.precision
        key = repr((__version__, torch.__version__, device, subject))
        self._path = paths.cache_dir() / "tuning" / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
        self._backend = backend
        self._answers: dict[str, Any] = {}
        self._quiet: bool | None = None
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(self._path.read_text())
            if stored["quiet"] or not is_quiet(backend):
                self._answers, self._quiet = dict(stored["answers"]), bool(stored["quiet"])

    @property
    def is_from_busy_machine(self) -> bool:
        return self._quiet is False

    def recall(self, question: str, measure: Callable[[], Any]) -> Any:
        """The cached answer to a question, or else what `measure` returns, which is saved."""
        if question not in self._answers:
            if self._quiet is None:
                self._quiet = is_quiet(self._backend)
            self._answers[question] = measure()
            with suppress(OSError):  # a read-only home costs only the time to measure again
                paths.write_atomically(self._path, json.dumps({"quiet": self._quiet, "answers": self._answers}))
        return self._answers[question]
