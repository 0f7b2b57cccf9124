"""The worker: take one run at a time from the queue, and have a fresh process run it."""

import logging
import os
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from mlhw import paths
from mlhw.errors import InputError, MlhwError, StoreError
from mlhw.events import Ended, advance
from mlhw.jobs import launcher, logs, recovery, remeasuring, trouble
from mlhw.jobs.engine_process import EngineProcess, own_context
from mlhw.jobs.supervisor import CANCELLED, supervise
from mlhw.machine.locks import home_lock, timing_lock, try_lock, wait_for_lock
from mlhw.results import Run
from mlhw.store import database, location, queue, runs, workers
from mlhw.store.workers import Offer
from mlhw.workloads import runs_users_code

IDLE_EXIT_S = 3
_log = logging.getLogger("mlhw.worker")


class Worker:
    """Serves the queue until it is told to stop or, if `idle_exit_s` is given, has had nothing to do for that long."""

    def __init__(self, offer: Offer, idle_exit_s: float | None) -> None:
        self._offer = offer
        self._idle_exit_s = idle_exit_s
        self._standby: EngineProcess | None = None
        self._unsaved: Run | None = None  # a finished run that the database has yet to hear of
        self._saved: Run | None = None
        self._next_report = self._next_heartbeat = 0.0
        self._trouble = ""
        self._in_the_way = False
        self._remeasurer = remeasuring.Remeasurer(self._watch)
        self.stopping = False

    def serve(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._stop)
        last_busy = time.monotonic()
        self._trouble = earlier.error if (earlier := trouble.current()) else ""  # it stands until we do better
        try:
            while not self.stopping and paths.home().is_dir():
                try:
                    took_one = self._take_next()
                    self._recover()
                    if took_one:
                        last_busy = time.monotonic()
                        continue
                except StoreError as error:
                    self._complain(error)
                    time.sleep(0.5)
                waiting = self._tend_standby() or (self._unsaved and location.is_shared())
                overdue = self._idle_exit_s is not None and time.monotonic() - last_busy > self._idle_exit_s
                if overdue and (not waiting or self._in_the_way):
                    break
                time.sleep(0.1 if self._standby else 0.2)
        finally:
            self._drop_standby()
            with suppress(StoreError):
                workers.heartbeat(self._offer, stopped=True)

    def _stop(self, *_: object) -> None:
        self.stopping = True

    def _take_next(self) -> bool:
        if self._unsaved:
            logs.save_ending(self._unsaved)
            self._unsaved = None
        if self._heartbeat() or self._trouble:
            with database.storage_errors():
                recovery.settle_orphans(self._offer.id)
            recovery.expire_leases(self._offer.id)
            # A shell that sees a GPU which ours hid can start a worker for its run only once we have left.
            self._in_the_way = not location.is_shared() and any(
                entry.runner == "worker" and not entry.finds_device_in(self._offer) for entry in queue.active()
            )
        entry = queue.claim(self._offer)
        if entry is None:
            return False
        run = runs.get([entry.id])[entry.id]
        _log.info("Running %s (%s)", run.id, run.title)
        try:
            self._unsaved = self._run(run, entry)
        except Exception as error:  # a run that killed its worker would be put back, and kill the next one too
            failure = _failure(error)
            logs.append(run.id, failure)
            self._unsaved = advance(logs.read(run.id) or run, [failure])
        _log.info("%s %s", run.id, self._unsaved.status)
        logs.save_ending(self._unsaved)
        self._unsaved = None
        return True

    def _run(self, run: Run, entry: queue.Entry) -> Run:
        if runs_users_code(run.spec) and not self._offer.allows_code:  # whatever the queue's own column claims
            return advance(run, [Ended(status="failed", error="This worker was not started with --allow-code.")])
        logs.write(run.model_copy(update={"status": "queued"}))
        # Settings such as PYTHONPATH choose code, so they are taken only from a queue that may run code here anyway.
        trusted = self._offer.allows_code or not location.is_shared()
        context = entry.context if trusted and entry.context.get("machine") == self._offer.name else own_context()
        context = {name: value for name, value in context.items() if name != queue.WATCHED}
        ended = self._measure(context, paths.log_path(run.id), self._watch)
        if remeasuring.is_worth_it([ended], len(context["cpus"])) and queue.is_watched(run.id):
            return self._remeasurer.improve(ended, context["cpus"], partial(self._measure, context))
        return ended

    def _measure(self, context: dict[str, Any], log: Path, watch: remeasuring.Watch) -> Run:
        if self._standby and self._standby.alive and self._standby.context == context:
            engine, self._standby = self._standby, None
        else:
            self._drop_standby()  # it may still be importing, which would disturb the run
            engine = EngineProcess(context)
        self._saved = None
        return supervise(engine, log, watch, [home_lock("engine"), timing_lock()])

    def _watch(self, run: Run) -> Ended | None:
        if self.stopping:
            return Ended(status="interrupted", error="Its worker was stopped.")
        first_epoch = run.epochs and not (self._saved and self._saved.epochs) and not self._trouble
        if time.monotonic() < self._next_report and not first_epoch:
            return None
        cancel = False
        try:
            self._heartbeat()
            cancel = queue.cancel_requested(run.id) if run is self._saved else runs.save(run)
            self._saved = run
            self._recover()
        except StoreError as error:  # training goes on into the log, and the next save catches up
            self._complain(error, training=True)
        self._next_report = time.monotonic() + 0.5
        return CANCELLED if cancel else None

    def _heartbeat(self) -> bool:
        if time.monotonic() < self._next_heartbeat:
            return False
        workers.heartbeat(self._offer)
        self._next_heartbeat = time.monotonic() + workers.lease_s() / 6
        return True

    def _tend_standby(self) -> bool:
        wanted = launcher.standby_wanted()
        if not wanted:
            self._drop_standby()
        elif self._standby is None:
            with suppress(OSError):
                self._standby = EngineProcess(standby=True)
        return wanted and not self._trouble

    def _drop_standby(self) -> None:
        if self._standby:
            self._standby.end()
            self._standby = None

    def _recover(self) -> None:
        if self._trouble:
            self._trouble = ""
            trouble.clear()

    def _complain(self, error: StoreError, *, training: bool = False) -> None:
        trouble.report(trouble.Trouble(error=str(error), training=training))
        if str(error) != self._trouble:
            self._trouble = str(error)
            _log.warning("%s", error)


def _failure(error: Exception) -> Ended:
    if isinstance(error, OSError):
        error = location.explain(error)
    if isinstance(error, MlhwError):
        return Ended(status="failed", error=str(error))
    _log.error("A run could not be supervised", exc_info=error)
    return Ended(status="failed", error=f"Its worker could not run it ({type(error).__name__}: {error}).")


def serve_in_foreground(*, allows_code: bool, exit_when_idle: bool) -> None:
    """Serve the queue in this process, as `mlhw worker` does."""
    queue.active()  # fail now, and by name, if the store cannot be used
    with database.storage_errors():
        lock = wait_for_lock(home_lock("worker"), inherited=True, timeout_s=IDLE_EXIT_S + 2)
        if lock is None:
            pid = home_lock("worker").read_text().strip()
            raise InputError(f"A worker for {paths.home()} already runs on this machine, as process {pid}.")
        launcher.record_pid(lock, os.getpid())
        offer = launcher.own_offer(allows_code=allows_code)
    _log.info("%s serves %s with %s", offer.name, location.describe(), ", ".join(offer.devices))
    _serve(offer, lock, IDLE_EXIT_S if exit_when_idle else None)


def _serve(offer: Offer, lock: int | None, idle_exit_s: float | None) -> None:
    while lock is not None:
        worker = Worker(offer, idle_exit_s)
        try:
            worker.serve()
        finally:
            os.close(lock)
        if worker.stopping or not paths.home().is_dir():
            return
        lock = None
        # A run queued as we were leaving found the lock taken, so nobody started a worker for it.
        with suppress(StoreError):
            if any(entry.status == "queued" and entry.suits(offer) for entry in queue.active()):
                lock = try_lock(home_lock("worker"), inherited=True)


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s")
    _serve(launcher.automatic_offer(), int(sys.argv[1]), IDLE_EXIT_S)
