"""An outside witness of one home: what its engines really did, to hold against what the store says afterwards."""

import contextlib
import hashlib
import json
import re
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil
from safetensors import SafetensorError
from safetensors.numpy import load_file

from mlhw import lab
from mlhw.lab.runs import history
from tests.faults.project import BALLAST
from tests.support import until

PROMISES = (
    *("epochs lost", "left running", "run twice", "overlapping", "orphan processes", "without a cause"),
    *("false status", "broken weights", "stray drafts", "changed files"),
)
_SCRIPTS_EPOCH = re.compile(rb"^finished epoch \d+\n", re.MULTILINE)


class Ledger:
    """Reads the process table, the raw logs and the files, with none of the product's code."""

    def __init__(self, home):
        self.home = home
        self.epochs = defaultdict(int)  # by run: the most finished epochs that its log ever showed
        self.starts = defaultdict(set)
        self.endings = {}  # by run: the status of its log's first ending
        self.overlaps = set()
        self.guarded = {}  # by folder of the user's: the names that may change, and the digests of the rest
        self.engines = set()  # every process id that one has had
        self._weights = {}  # by folder: whether it was whole when it was first seen
        self._began, self._strangers = time.time(), set()  # older processes of other homes are looked at only once
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def guard(self, folder, but=()):
        self.guarded[folder] = (but, _digests(folder, but))

    def processes(self, word=None):
        """This home's live processes, or those with a word in their command line, such as mlhw.engine."""
        found, pids = [], set(psutil.pids())
        self._strangers &= pids
        for pid in pids - self._strangers:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                # Asked anew each time: a zombie has no command line, and a process in mid-exec no environment.
                words = process.cmdline()
                if words and process.environ().get("MLHW_HOME") == str(self.home):
                    if word in (None, *words):
                        found.append(process)
                elif process.create_time() < self._began - 2:
                    self._strangers.add(pid)
        return found

    def training(self):
        """Each started run that an engine has open, with that engine."""
        found = {}
        for engine in self.processes("mlhw.engine"):
            self.engines.add(engine.pid)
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
                if line.startswith(b'{"type":"ended"') and line.endswith(b"}"):
                    self.endings.setdefault(log.stem, json.loads(line)["status"])
        self.epochs[log.stem] = max(self.epochs[log.stem], epochs)
        return bool(self.starts[log.stem])

    def printed_epochs(self, run_id):
        """How many epochs a script has finished, by its own account."""
        output = self.home / "output" / f"{run_id}.txt"
        return len(_SCRIPTS_EPOCH.findall(output.read_bytes())) if output.exists() else 0

    def drafts(self, run_id="*"):
        return list(self.home.glob(f"weights/{run_id}/*.draft"))

    def _watch(self):
        while not self._done.wait(0.25):
            first = self.training()
            # One scan takes time, in which one run may end and the next begin: both must be seen again.
            if len(first) > 1 and len(first.keys() & self.training().keys()) > 1:
                self.overlaps.add(frozenset(first))
            for folder in self.home.glob("weights/*/*[0-9]"):
                if folder not in self._weights:
                    self._weights[folder] = _loads_whole(folder)

    def audit(self, patience_s=60):
        """Let the queue drain and the worker leave, then count each broken promise."""
        with contextlib.suppress(AssertionError):
            until(lambda: not history.list_runs(statuses=["queued", "running"]), timeout_s=5 * patience_s, every_s=0.3)
        for wish in self.home.glob("locks/*.standby"):
            wish.unlink()
        with contextlib.suppress(AssertionError):
            until(lambda: not self.processes(), timeout_s=patience_s, every_s=0.3)
        for log in self.home.glob("runs/*.jsonl"):
            self.read(log)
        runs = {run.id: run for run in history.get_runs([row.id for row in history.list_runs()])}
        stored = {run_id: len(run.epochs) for run_id, run in runs.items()}
        offered = {run_id: whole for run_id in runs if (whole := _exports_whole(run_id)) is not None}
        whole = [run.id for run in runs.values() if run.spec.script and run.spec.script.whole]
        finished = self.epochs | {run_id: max(self.epochs[run_id], self.printed_epochs(run_id)) for run_id in whole}
        broken = (
            sum(max(0, count - stored.get(run_id, 0)) for run_id, count in finished.items()),
            sum(run.active for run in runs.values()),
            sum(len(starts) > 1 for starts in self.starts.values()),
            len(self.overlaps),
            len(self.processes()),
            sum(run.status in ("failed", "interrupted") and not run.error for run in runs.values()),
            sum(not self._status_is_true(run, has_weights=run.id in offered) for run in runs.values()),
            [*self._weights.values(), *offered.values()].count(False),
            len(self._strays()),
            sum(len(_digests(folder, but).items() ^ before.items()) for folder, (but, before) in self.guarded.items()),
        )
        return {
            "runs": len(runs),
            "epochs": sum(stored.values()),
            "weights": len(offered),
            **dict(zip(PROMISES, broken, strict=True)),
        }

    def _status_is_true(self, run, *, has_weights):
        """It is the log's own, no epoch is made up, and a run that succeeded has done all its work."""
        script = run.spec.script
        if self.endings.get(run.id, run.status) != run.status:
            return False
        if run.status != "succeeded":  # a script prints its epoch only after the pass has ended
            return not script or len(run.epochs) <= self.printed_epochs(run.id) + 1
        if script and script.whole:
            return self.printed_epochs(run.id) == len(run.epochs) == int(script.args[0])
        if script:
            return bool(run.script_steps) and run.script_steps.steps == script.steps
        is_accounted_for = has_weights or any(notice.code == "no_weights" for notice in run.notices)
        return bool(run.fit) or (self.epochs[run.id] == run.spec.epochs and is_accounted_for)

    def _strays(self):
        """Half-written weights and logs, scripts' environments, and their scratch folders."""
        patterns = ("runs/.*", "environments/*")
        scratch = [path for pid in self.engines for path in Path(tempfile.gettempdir()).glob(f"mlhw-script-{pid}-*")]
        return [*self.drafts(), *(path for pattern in patterns for path in self.home.glob(pattern)), *scratch]


def _digests(folder, but):
    names = {path: path.relative_to(folder) for path in folder.rglob("*")}
    return {
        name: (path.stat().st_mode, hashlib.sha256(path.read_bytes()).digest() if path.is_file() else None)
        for path, name in names.items()
        if name.parts[0] not in but
    }


def _exports_whole(run_id):
    """Whether what a user gets as the run's weights loads whole. None if the run offers none."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            lab.export_weights(run_id, folder)
        except lab.InputError:
            return None
        return _loads_whole(Path(folder))


def _loads_whole(folder):
    try:
        tensors = load_file(folder / "model.safetensors")
        about = json.loads((folder / "model.json").read_bytes())
        json.loads((folder / "held_out.json").read_bytes())
        code = (folder / "load_model.py").read_text()
        compile(code, "load_model.py", "exec")
    except (OSError, ValueError, SyntaxError, SafetensorError):
        return False
    if source := about["network"].get("file"):  # the campaign's own model, whose every number of ballast is known
        return (folder / "source" / source).is_file() and np.array_equal(tensors["ballast"], np.arange(BALLAST))
    return bool(tensors) and "def predict" in code
