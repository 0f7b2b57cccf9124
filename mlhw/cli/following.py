"""Show progress, and what a script prints, on standard error while a command waits for a download or for runs."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mlhw import lab, units
from mlhw.cli.output import err, say_aside
from mlhw.lab import machines, runs
from mlhw.safe_text import for_terminal

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

    from mlhw.datasets import OnProgress

_ECHO_EVERY_S = 1.0  # seldom, since a script may keep every core busy
_CHUNK_BYTES = 2**20
_LONGEST_LINE_BYTES = 2**16
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")  # colours and cursor moves, which are dropped whole


def _bars() -> "Progress":
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    # Drawn only on a change: a steady animation would take CPU time from the run that it shows.
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    return Progress(*columns, console=err, auto_refresh=False, transient=True, disable=not err.is_terminal)


@contextmanager
def downloads() -> Iterator["OnProgress"]:
    with _bars() as bars:
        tasks: dict[str, TaskID] = {}

        def report(activity: str, done: int, total: int | None) -> None:
            if activity not in tasks:
                tasks[activity] = bars.add_task(for_terminal(activity))
                if not err.is_terminal:
                    err.print(for_terminal(activity))
            bars.update(tasks[activity], completed=done, total=total, refresh=True)

        yield report


def note_waiting(run_id: str) -> None:
    if reason := machines.why_waiting(run_id, if_next=None):
        say_aside(reason)


def follow(run_ids: Sequence[str], *, cancel_on_interrupt: bool = True) -> list["lab.Run"]:
    """Wait for each run in turn. Ctrl-C cancels those that have not ended."""
    try:
        with _bars() as bars:
            for number, run_id in enumerate(run_ids, start=1):
                place = f"{number}/{len(run_ids)} " if len(run_ids) > 1 else ""
                task = bars.add_task(place, total=None)
                note_waiting(run_id)
                ended = lab.wait(run_id, on_change=partial(_draw, bars, task, place, set()))
                bars.remove_task(task)
                if place:
                    say_aside(f"{place}{ended.title}: {ended.status}{_pace(ended)}. {ended.error or ''}")
    except KeyboardInterrupt:
        if not cancel_on_interrupt:
            raise
        err.print("Cancelling.")
        for run_id in reversed(run_ids):  # the waiting ones first, or each would start as the one before it stops
            lab.cancel(run_id)
    return runs.get_runs(run_ids)


def _pace(run: "lab.Run") -> str:
    if run.step_s:
        return f", {units.duration(run.step_s)} a step"
    return f", {units.duration(run.steady_epoch_s)} an epoch" if run.steady_epoch_s else ""


def _draw(bars: "Progress", task: "TaskID", place: str, told: set[str], run: "lab.Run") -> None:
    """Draw the run's bar, and say that it has stalled, unless that notice is among those already `told`."""
    from mlhw.results import stall_of

    stall = stall_of(run)
    if stall and stall.text not in told:
        told.add(stall.text)
        say_aside(f"{place}{run.title}: {stall.text}")
    doing, done, total = _within_script(run) if run.spec.script else _within_epochs(run)
    if stall:
        doing = "no progress"
    description = for_terminal(f"{place}{run.title}: {doing}")
    bars.update(task, description=description, completed=done, total=total, refresh=True)


def _within_epochs(run: "lab.Run") -> tuple[str, float, int | None]:
    """What the run is doing, how much is done, and of how much if that is known."""
    now, done, total = run.progress, float(len(run.epochs)), run.spec.epochs
    if now and now.steps and now.epoch > done:
        done += now.step / now.steps
    doing = f"epoch {min(int(done) + 1, total)} of {total}" if done else run.status
    return now.activity if now and now.activity else doing, done, total if done else None


def _within_script(run: "lab.Run") -> tuple[str, float, int | None]:
    """As `_within_epochs`, but in steps: nobody knows how many epochs a script will take."""
    now = run.progress
    if now is None:
        return run.status, 0, None
    return now.activity or run.status, now.step, now.steps or None


@contextmanager
def echoed(file: Path) -> Iterator[None]:
    """While the block runs, show each line that is added to the file, which need not exist yet."""
    done = threading.Event()
    thread = threading.Thread(target=_echo, args=(file, done), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _echo(file: Path, done: threading.Event) -> None:
    offset, unfinished, is_last = 0, b"", False
    while not is_last:
        is_last = done.wait(_ECHO_EVERY_S)
        with suppress(OSError), file.open("rb") as opened:
            opened.seek(offset)
            while chunk := opened.read(_CHUNK_BYTES):
                offset += len(chunk)
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                unfinished = unfinished[-_LONGEST_LINE_BYTES:]  # a progress bar may never end its line
                _show_lines(lines)
    if unfinished:
        _show_lines([unfinished])


def _show_lines(lines: list[bytes]) -> None:
    """Print lines as a terminal would leave them: of one that was redrawn, only the last state."""
    texts = (_ESCAPE_SEQUENCE.sub("", line.decode(errors="replace")) for line in lines)
    if lines:
        say_aside("\n".join(text.rstrip("\r").rpartition("\r")[2] for text in texts))
