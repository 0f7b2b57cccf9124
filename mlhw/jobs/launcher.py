"""Start a background worker when runs wait for one. Whoever reads the queue or adds to it calls `tend`."""

import os
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from mlhw import paths
from mlhw.events import Ended
from mlhw.jobs import environments, logs, recovery, trouble
from mlhw.jobs.engine_process import own_context
from mlhw.machine.devices import usable_devices
from mlhw.machine.locks import home_lock, try_lock
from mlhw.machine.processes import tail
from mlhw.machine.snapshot import machine_name, snapshot
from mlhw.safe_text import last_line
from mlhw.store import database, location, queue, workers
from mlhw.store.workers import Offer

STANDBY_S = 600  # how long a visit to the Train page keeps a process waiting
MOST_FALSE_STARTS = 3
_false_starts: Counter[str | None] = Counter()  # by run: workers that were started for it and ended in an error


def worker_id() -> str:
    """The id of this home's worker on this machine, unique among all that share a store."""
    token = paths.home() / "locks" / "token"
    if not token.is_symlink():
        token.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            token.symlink_to(os.urandom(6).hex())  # made in one step with its content, so that racers agree
    return f"{machine_name()}/{token.readlink()}"


def own_offer(*, allows_code: bool) -> Offer:
    devices = tuple(device.id for device in usable_devices())
    return Offer(id=worker_id(), machine=snapshot(), devices=devices, allows_code=allows_code)


def automatic_offer() -> Offer:
    """The offer of a worker that mlhw starts itself. It runs users' code only if the store is not shared."""
    return own_offer(allows_code=not location.is_shared())


def tend() -> None:
    """Give a final status to the runs of dead workers, and start a worker if runs wait for one."""
    with database.storage_errors():
        entries = queue.active()
        environments.discard_stale({entry.id for entry in entries})
        if not entries:
            return
        me = worker_id()
        if any(entry.claimed_by not in (None, me) for entry in entries):
            recovery.expire_leases(me)
        if (lock := try_lock(home_lock("worker"), inherited=True)) is None:
            return
        try:
            recovery.settle_orphans(me)
        finally:
            os.close(lock)
        # Only after letting go: a submitter that found the lock taken is counting on its holder.
        for entry in _runs_that_wait_for_us():
            if _false_starts[entry.id] < MOST_FALSE_STARTS:
                _start_worker(entry.id)
                break
            _give_up(entry.id)


def _runs_that_wait_for_us() -> list[queue.Entry]:
    """Queued runs that suit this machine. In a shared store, only those sent from here that nobody else can take."""
    waiting = [entry for entry in queue.active() if entry.status == "queued" and entry.runner == "worker"]
    if waiting and location.is_shared():
        others = [seen.offer for seen in workers.sightings() if seen.online and seen.offer.id != worker_id()]
        ours = [entry for entry in waiting if entry.context.get("machine") == machine_name()]
        waiting = [entry for entry in ours if not any(entry.suits(offer) for offer in others)]
    if not waiting:
        return []
    offer = automatic_offer()
    return [entry for entry in waiting if entry.suits(offer)]


def trouble_for(run_id: str) -> trouble.Trouble | None:
    """The error of this home's worker, if the run depends on that worker."""
    if (found := trouble.current()) is None:
        return None
    with database.storage_errors():
        claimed = [entry for entry in queue.active() if entry.claimed_by == worker_id()]
        return found if any(entry.id == run_id for entry in (*claimed, *_runs_that_wait_for_us())) else None


def keep_standby() -> None:
    """Ask for a process with torch already imported, so that the next run starts at once."""
    with database.storage_errors():
        wish = home_lock("standby")
        wish.parent.mkdir(parents=True, exist_ok=True)
        wish.touch()
        if not location.is_shared():
            _start_worker()


def standby_wanted() -> bool:
    with suppress(OSError):
        return abs(time.time() - home_lock("standby").stat().st_mtime) < STANDBY_S
    return False


def _give_up(run_id: str) -> None:
    """Fail a run whose worker cannot start. It would otherwise wait for ever, with no word of why."""
    with _worker_log().open("a+b") as output:
        said = last_line(tail(output, 500))
    error = f"Its worker could not start. The last line of {_worker_log()} is: {said}"
    if queue.fail_unclaimed(run_id, error):
        trouble.report(trouble.Trouble(error=error))
        logs.append(run_id, Ended(status="failed", error=error))


def _worker_log() -> Path:
    return paths.home() / "worker.log"


def _start_worker(for_run: str | None = None) -> None:
    """Start a worker unless one runs. It inherits the lock, so no second can start while the first is loading."""
    if (lock := try_lock(home_lock("worker"), inherited=True)) is None:
        return
    trouble.clear()  # an earlier worker's, which the new one may not have
    environment = {**os.environ, **own_context()["settings"], "MLHW_HOME": str(paths.home())}
    if "MLHW_DB_URL" in environment and (file := location.sqlite_file()):
        environment["MLHW_DB_URL"] = f"sqlite:///{file}"
    try:
        with _worker_log().open("ab") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "mlhw.jobs.worker", str(lock)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                cwd=paths.home(),
                pass_fds=[lock],
                start_new_session=True,
            )
        with suppress(OSError):
            record_pid(lock, process.pid)
    finally:
        os.close(lock)
    threading.Thread(target=_reap, args=(process, for_run), daemon=True).start()


def _reap(worker: subprocess.Popen[bytes], for_run: str | None) -> None:
    """Wait for a worker, so that a server collects no zombies, and count its failure."""
    if worker.wait() > 0:  # a negative status is a kill, which is no fault of the worker
        _false_starts[for_run] += 1


def record_pid(lock: int, pid: int) -> None:
    """Write the worker's pid into its lock file, for people who want to stop it. The code trusts only the lock."""
    os.pwrite(lock, f"{pid:<10}\n".encode(), 0)
