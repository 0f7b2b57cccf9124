"""An outside witness of one home: what its engines really did, to hold against what the store says afterwards."""

import contextlib
import json
import threading
from collections import defaultdict
from pathlib import Path

import psutil

from mlhw.lab.runs import history
from tests.support import until

PROMISES = ("epochs lost", "left running", "run twice", "overlapping", "orphan processes", "without a cause")


class Ledger:
    """Reads the process table and the raw logs, with none of the product's code."""

    def __init__(self, home):
        self.home = home
        self.epochs = defaultdict(int)  # by run: the most finished epochs that its log ever showed
        self.starts = defaultdict(set)
        self.overlaps = set()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def processes(self, module):
        """This home's live processes that run a module, such as mlhw.engine."""
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                # Asked anew each time: a zombie has no command line, and a process in mid-exec no environment.
                if module in process.cmdline() and process.environ().get("MLHW_HOME") == str(self.home):
                    found.append(process)
        return found

    def training(self):
        """Each started run that an engine has open, with that engine."""
        found = {}
        for engine in self.processes("mlhw.engine"):
            with contextlib.suppress(psutil.Error):
                for log in (Path(file.path) for file in engine.open_files() if file.path.endswith(".jsonl")):
                    if self.read(log):
                        found[log.stem] = engine
        return found

    def read(self, log):
        """Take note of a log's whole lines. Returns whether its run has started."""
        epochs = 0
        with contextlib.suppress(OSError):
            for line in log.read_bytes().split(b"\n")[:-1]:
                epochs += line.startswith(b'{"type":"epoch"') and line.endswith(b"}")
                if line.startswith(b'{"type":"started"'):
                    self.starts[log.stem].add(json.loads(line)["at"])
        self.epochs[log.stem] = max(self.epochs[log.stem], epochs)
        return bool(self.starts[log.stem])

    def _watch(self):
        while not self._done.wait(0.25):
            first = self.training()
            # One scan takes time, in which one run may end and the next begin: both must be seen again.
            if len(first) > 1 and len(first.keys() & self.training().keys()) > 1:
                self.overlaps.add(frozenset(first))

    def audit(self):
        """Let the queue drain and the worker leave, then count each broken promise."""
        with contextlib.suppress(AssertionError):
            until(lambda: not history.list_runs(statuses=["queued", "running"]), timeout_s=300, every_s=0.3)
        for wish in self.home.glob("locks/*.standby"):
            wish.unlink()
        with contextlib.suppress(AssertionError):
            until(lambda: not self._helpers(), timeout_s=60, every_s=0.3)
        for log in self.home.glob("runs/*.jsonl"):
            self.read(log)
        runs = {run.id: run for run in history.get_runs([row.id for row in history.list_runs()])}
        stored = {run_id: len(run.epochs) for run_id, run in runs.items()}
        broken = (
            sum(max(0, seen - stored.get(run_id, 0)) for run_id, seen in self.epochs.items()),
            sum(run.active for run in runs.values()),
            sum(len(starts) > 1 for starts in self.starts.values()),
            len(self.overlaps),
            len(self._helpers()),
            sum(run.status in ("failed", "interrupted") and not run.error for run in runs.values()),
        )
        return {"runs": len(runs), "epochs": sum(stored.values()), **dict(zip(PROMISES, broken, strict=True))}

    def _helpers(self):
        return self.processes("mlhw.engine") + self.processes("mlhw.jobs.worker")
