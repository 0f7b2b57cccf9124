"""The engine process: wait for one job on standard input, run it alone on the machine, and exit.

Its supervisor keeps standard input open. The end of that input means that the supervisor died, and ends this process.
"""

import json
import os
import queue
import signal
import sys
import threading
import time
from pathlib import Path

from mlhw.engine.execute import execute, preload
from mlhw.events import EventWriter, Started, read_run
from mlhw.machine.locks import try_lock
from mlhw.results import Progress


def _follow_supervisor(pipe: int, jobs: queue.SimpleQueue[bytes]) -> None:
    received = b""
    while chunk := os.read(pipe, 65536):  # not sys.stdin, whose lock a forked loader would inherit held
        received += chunk
        if received.endswith(b"\n"):
            jobs.put(received)
    os.killpg(os.getpid(), signal.SIGKILL)  # we lead the group that holds our loaders and ranks


def _take_turn(locks: list[str], log: EventWriter) -> float:
    """Hold each lock until this process ends. Returns the seconds spent waiting, which are not part of the run."""
    began = time.monotonic()
    for lock in map(Path, locks):
        if try_lock(lock, inherited=False) is None:
            log.write(Progress(activity="Waiting for another run on this machine to end"))
            while try_lock(lock, inherited=False) is None:
                time.sleep(0.1)
    return time.monotonic() - began


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # like any other kill, it leaves the tidying to the supervisor
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_follow_supervisor, args=(os.dup(0), jobs), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a model that calls input() fails instead of waiting for ever
    if "--standby" in sys.argv:
        preload()
    job = json.loads(jobs.get())
    with EventWriter(Path(job["log"])) as log:
        waited_s = _take_turn(job["locks"], log)
        log.write(Started())
        execute(read_run(log.path).spec, log, job["dispatched_at"] + waited_s)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # everything is in the log, and tearing torch down takes a second


if __name__ == "__main__":
    main()
