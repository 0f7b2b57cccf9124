"""The fault campaign: real runs of the real engine, while things break around them.

    python -m tests.faults.campaign --kills 200 --seed 0

The seed fixes victims, signals and delays. The disk faults mount a small tmpfs, so they need root.
"""

import argparse
import contextlib
import os
import random
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import sync_playwright

from mlhw import paths
from mlhw.lab.runs import history, queueing
from mlhw.spec import RunSpec
from mlhw.store import database
from tests.browser import driving
from tests.faults.ledger import PROMISES, Ledger
from tests.support import mlhw, mlhw_json, until

JOB = RunSpec(model="mlp", dataset="digits", preset="reference", epochs=150, threads=1)
ENDLESS = JOB.but(epochs=10_000)
TINY = ("run", "--model", "tree", "--dataset", "iris", "--threads", 1)
FAKETIME = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)


def kills(ledger, size):
    """Kill the engine, the worker or the server, during start-up, training or the hand-over between runs."""
    chance, done = random.Random(size.seed), Counter()
    victims = (["engine", "worker", "server"] * size.kills)[: size.kills]
    chance.shuffle(victims)
    with _dashboard(ledger.home) as (server, browser):
        tab = browser.new_page()
        for victim in victims:
            how = chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
            while_training, delay_s = chance.random() < 0.6, chance.uniform(0, 2.5)
            if victim == "server":
                tab.goto(f"{server.url}/run?id={_keep_queue_fed()}")
            if while_training:
                until(lambda: _keep_queue_fed() and any(ledger.epochs[run] for run in ledger.training()), every_s=0.1)
            time.sleep(delay_s)
            if victim == "server":
                server.process.send_signal(how)
                server.process.wait(60)
                tab.goto("about:blank")
                server.start()
            else:
                module = "mlhw.engine" if victim == "engine" else "mlhw.jobs.worker"
                until(lambda module=module, how=how: _keep_queue_fed() and _signal(ledger.processes(module), how))
            done[victim] += 1
    statuses = Counter(row.status for row in history.list_runs())
    assert not statuses["failed"], [
        (row.id, history.get_run(row.id).error) for row in history.list_runs(statuses=["failed"])
    ]
    return ", ".join(f"{count} of the {victim}" for victim, count in sorted(done.items()))


def full_disk(ledger, size):
    run_id, filler = _under_way(), ledger.home / "filler"
    with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    until(lambda: not ledger.training())
    run = queueing.wait(run_id, timeout_s=120)
    assert (run.status, "is full" in run.error) == ("failed", True), run.error
    assert "is full" in mlhw(*TINY, status=1).stderr
    filler.unlink()
    mlhw(*TINY)
    return run.error


def read_only_home(ledger, size):
    mlhw(*TINY)
    until(lambda: not ledger.processes("mlhw.jobs.worker"))
    database.close_all()
    # A process that is ending loses its command line before it closes its files, and until then the mount is busy.
    until(lambda: subprocess.run(["mount", "-o", "remount,ro", ledger.home], check=False).returncode == 0)
    try:
        refusal = mlhw(*TINY, status=1).stderr
        assert "read-only" in refusal
        assert "read-only" in mlhw("doctor", status=1).stdout
    finally:
        _mount("-o", "remount,rw", ledger.home)
    return refusal.removeprefix("Error: ").strip()


def cut_log(ledger, size):
    """What a power cut leaves: both processes gone at once, and half a line at the end of the log."""
    run_id = _under_way()
    _signal(ledger.processes("mlhw.jobs.worker") + ledger.processes("mlhw.engine"), signal.SIGKILL)
    until(lambda: not ledger.processes("mlhw.engine"))
    with paths.log_path(run_id).open("ab") as log:
        log.write(b'{"type":"epoch","epoch":9999,"train_s":0.01')
    run = queueing.wait(run_id, timeout_s=120)
    assert (run.status, run.epochs[-1].epoch) == ("interrupted", len(run.epochs))
    return run.error


def damaged_database(ledger, size):
    run = queueing.cancel(_under_way())
    until(lambda: not ledger.processes("mlhw.jobs.worker"))
    database.close_all()
    file = ledger.home / "mlhw.db"
    # Pages still in the write-ahead log would be read from there, and hide the damage.
    with contextlib.closing(sqlite3.connect(file, timeout=30)) as plain:
        until(lambda: plain.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0))
    with file.open("r+b") as opened:
        opened.seek(4096)
        opened.write(random.Random(size.seed).randbytes(file.stat().st_size - 4096))
    refusal = mlhw("runs", status=1).stderr
    assert "is damaged" in refusal
    mlhw("doctor", "--rebuild")
    assert history.get_run(run.id) == run
    return refusal.removeprefix("Error: ").strip()


def jumping_clock(ledger, size):
    """libfaketime moves the wall clock of the worker and the engine by a year, forwards and back."""
    offset = ledger.home.parent / "offset"
    offset.write_text("+0")
    # libfaketime 0.9.10 breaks the system call behind time.sleep when it leaves the monotonic clock alone.
    (offset.parent / "sitecustomize.py").write_text(
        "import select, time\ntime.sleep = lambda s: select.select([], [], [], s)"
    )
    faked = {
        "LD_PRELOAD": str(FAKETIME),
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_CACHE_DURATION": "1",
        "PYTHONPATH": str(offset.parent),
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    first = mlhw_json("run", "--epochs", 10_000, "--preset", "reference", "--threads", 1, "--detach", env=faked)["id"]
    second, began = queueing.submit(JOB.but(epochs=3)).id, time.monotonic()
    for jump in ("+365d", "-365d"):
        seen = until(lambda: len(history.get_run(first).epochs))
        paths.write_atomically(offset, jump)
        until(lambda seen=seen: len(history.get_run(first).epochs) > seen + 200)
    run, later = queueing.cancel(first), queueing.wait(second, timeout_s=120)
    assert (run.started_at - later.started_at).days >= 364, "the clock did not jump"
    assert (run.status, later.status) == ("cancelled", "succeeded")
    assert 0 < sum(run.phases.values()) <= run.wall_s < time.monotonic() - began + 30
    return "Times stayed true, and the queue kept its order."


def crowd(ledger, size):
    with _dashboard(ledger.home) as (server, browser), ThreadPoolExecutor(8) as pool:
        submitted = [pool.submit(mlhw_json, *TINY, "--detach") for _ in range(8 * size.each)]
        context = browser.new_context()
        context.set_default_timeout(300_000)
        tabs = [context.new_page() for _ in range(size.tabs)]
        for number, tab in enumerate(tabs):
            tab.goto(f"{server.url}/{('history', 'run', 'compare', 'machines')[number % 4]}", wait_until="commit")
        ids = {submission.result()["id"] for submission in submitted}
        assert [queueing.wait(run_id).status for run_id in ids] == ["succeeded"] * 8 * size.each
        for tab in tabs:
            driving.settle(tab)
            assert not tab.get_by_test_id("stAlertContentError").count()
    return f"8 submitters, {size.tabs} tabs"


ON_A_SMALL_DISK = (full_disk, read_only_home)
FAULTS = (kills, *ON_A_SMALL_DISK, cut_log, damaged_database, jumping_clock, crowd)


def lacking(fault):
    """Why this fault cannot be staged here, if it cannot."""
    if fault in ON_A_SMALL_DISK and (sys.platform != "linux" or os.geteuid() != 0):
        return "mounting a tmpfs needs root on Linux"
    if fault is jumping_clock and not FAKETIME:
        return "libfaketime is not installed"
    return "Chromium is not on PATH" if fault in (kills, crowd) and not driving.CHROMIUM else None


def stage(fault, home, size):
    """Stage one fault in an empty home, which MLHW_HOME names. Returns what was said, and the audit."""
    home.mkdir()
    if fault in ON_A_SMALL_DISK:
        _mount("-t", "tmpfs", "-o", "size=16m", "tmpfs", home)
    ledger = Ledger(home)
    try:
        with ledger:
            return fault(ledger, size), ledger.audit()
    finally:
        _signal(ledger.processes("mlhw.jobs.worker"), signal.SIGKILL)
        database.close_all()
        if fault in ON_A_SMALL_DISK:
            subprocess.run(["umount", "--lazy", home], check=True)


def _keep_queue_fed():
    """The id of the run that is going or next."""
    waiting = queueing.queue()
    return waiting[0].id if len(waiting) > 1 else queueing.submit(JOB).id


def _under_way():
    run_id = queueing.submit(ENDLESS).id
    until(lambda: len(history.get_run(run_id).epochs) >= 2)
    return run_id


def _signal(processes, how):
    sent = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(how)
            sent += 1
    return sent


def _mount(*arguments):
    subprocess.run(["mount", *arguments], check=True)


@contextlib.contextmanager
def _dashboard(home):
    server = driving.Dashboard(home.parent / "server.log")
    with sync_playwright() as playwright:
        try:
            yield (
                server.start(),
                playwright.chromium.launch(executable_path=driving.CHROMIUM, args=driving.CHROMIUM_FLAGS),
            )
        finally:
            server.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--tabs", type=int, default=20)
    parser.add_argument("--each", type=int, default=3, help="runs from each of the 8 submitters")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=[fault.__name__ for fault in FAULTS])
    size = parser.parse_args()
    print("| Fault | Runs | Epochs | " + " | ".join(PROMISES) + " | Seen |\n" + "|---" * (len(PROMISES) + 4) + "|")
    broken = 0
    for fault in (fault for fault in FAULTS if not size.only or fault.__name__ in size.only):
        if reason := lacking(fault):
            print(f"| {fault.__name__} | not staged: {reason} |")
            continue
        with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLHW_HOME", f"{scratch}/home")
            patch.delenv("MLHW_DB_URL", raising=False)
            said, audit = stage(fault, Path(scratch, "home"), size)
        print(f"| {fault.__name__} | " + " | ".join(map(str, audit.values())) + f" | {said} |", flush=True)
        broken += sum(audit[promise] for promise in PROMISES)
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
