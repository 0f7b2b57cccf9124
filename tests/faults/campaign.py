"""The fault campaign: real runs of the real engine, while things break around them.

    python -m tests.faults.campaign --kills 200 --seed 0

The seed fixes the kills, their order, their signals and their delays.
The disk faults mount a small tmpfs, so they need root.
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
from typing import NamedTuple

import psutil
import pytest
from playwright.sync_api import sync_playwright

from mlhw import paths
from mlhw.lab.runs import history, queueing
from mlhw.spec import RunSpec
from mlhw.store import database
from tests.browser import driving
from tests.faults import project
from tests.faults.ledger import PROMISES, Ledger
from tests.support import mlhw, mlhw_json, until

JOB = RunSpec(model="mlp", dataset="digits", preset="reference", epochs=150, threads=1)
ENDLESS = JOB.but(epochs=10_000)
TINY = ("run", "--model", "tree", "--dataset", "iris", "--threads", 1)
FAKETIME = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
LONGEST_DELAY_S = {"starting": 2.5, "network": 0.3, "brief": 2.5, "whole": 4.5, "ending": 0.3}
LONGEST_SAVING_S = {"network": 0.02, "linear": 0.001}


class Kill(NamedTuple):
    victim: str  # "both" is the engine and its worker at once
    kind: str  # of run
    moment: str


# A campaign goes round this list, and each seed goes on where the one before stopped. The order is then shuffled.
KILLS = [
    Kill(*words.split())
    for words in (
        *("both whole training", "worker network saving", "script brief training", "engine network saving"),
        *("server whole training", "worker brief training", "engine whole training", "script whole training"),
        *("both network saving", "both brief training", "engine brief training", "worker whole training"),
        *("engine network training", "worker network training", "engine linear saving", "server network saving"),
        *("engine network starting", "worker network starting", "script whole starting", "both brief starting"),
        *("engine whole starting", "worker brief starting", "script brief starting", "worker linear ending"),
        "worker brief ending",
    )
]


def kills(ledger, size):
    """Kill one process, or the engine with its worker, at a random moment of a network's or a script's run."""
    chance, done = random.Random(size.seed), Counter()
    plan = [KILLS[(size.seed * size.kills + number) % len(KILLS)] for number in range(size.kills)]
    chance.shuffle(plan)
    following = None
    while plan:
        kill = plan.pop(0)
        how, delay_s = chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]), chance.uniform(0, 1)
        how = signal.SIGKILL if kill.victim == "both" else how  # or the worker would tidy up
        with contextlib.ExitStack() as stack:
            server, browser = stack.enter_context(_dashboard(ledger.home)) if kill.victim == "server" else (None, None)
            run_id = following or queueing.submit(project.job(kill.kind, ledger)).id
            # The next run waits in the queue, so that a kill can spoil the hand-over. A server needs time to start.
            is_followed = plan and plan[0].victim != "server"
            following = queueing.submit(project.job(plan[0].kind, ledger)).id if is_followed else None
            if server:
                browser.new_page().goto(f"{server.url}/run?id={run_id}")
            if _strike(ledger, run_id, kill, how, delay_s, server):
                done.update(kill)
            else:  # the moment went by
                plan.append(kill)
        until(lambda run_id=run_id: not history.get_run(run_id).active, every_s=0.3)
        assert history.get_run(run_id).status != "failed", history.get_run(run_id).error
    return "; ".join(
        ", ".join(f"{done[word]} {word}" for word in dict.fromkeys(words)) for words in zip(*KILLS, strict=True)
    )


def _strike(ledger, run_id, kill, how, delay_s, server):
    """Wait for the moment, and send the signal. Returns whether it reached the victim then."""
    log = paths.log_path(run_id)

    def has_ended():
        ledger.read(log)
        return run_id in ledger.endings

    until(lambda: history.get_run(run_id).status != "queued", every_s=0.2)  # which also starts a worker
    if kill.moment == "saving":
        with _held_while_saving(ledger, run_id, delay_s * LONGEST_SAVING_S[kill.kind]) as is_held:
            victims = _victims(ledger, kill.victim, server) if is_held else []
            sent = _signal(victims, how)
            if kill.victim == "worker":  # or the engine would finish before a worker that was asked to stop does so
                until(lambda: not set(victims) & set(ledger.processes("mlhw.jobs.worker")))
        return sent
    if kill.moment == "training":
        until(lambda: has_ended() or ledger.epochs[run_id] or ledger.printed_epochs(run_id), every_s=0.1)
    elif kill.moment == "ending":
        until(has_ended, every_s=0.02)
    time.sleep(delay_s * LONGEST_DELAY_S[kill.moment if kill.moment != "training" else kill.kind])
    victims = until(lambda: _victims(ledger, kill.victim, server) or has_ended(), every_s=0.1)
    return victims is not True and (kill.moment == "ending" or not has_ended()) and _signal(victims, how)


def _victims(ledger, victim, server):
    if victim == "server":
        return [psutil.Process(server.process.pid)]
    if victim == "script":  # itself, and not its loader's worker
        with contextlib.suppress(psutil.Error):
            children = [child for engine in ledger.processes("mlhw.engine") for child in engine.children()]
            return [child for child in children if any(word.endswith("train.py") for word in child.cmdline())]
        return []
    engines, workers = ledger.processes("mlhw.engine"), ledger.processes("mlhw.jobs.worker")
    return {"engine": engines, "worker": workers, "both": engines and engines + workers}[victim]


@contextlib.contextmanager
def _held_while_saving(ledger, run_id, delay_s=0):
    """Stop the engine once its weights have a draft. Gives whether the draft was still there when it stood still."""
    engine = until(lambda: ledger.training().get(run_id) or run_id in ledger.endings, every_s=0.2)
    weights = paths.weights_dir(run_id)
    until(lambda: weights.exists() or run_id in ledger.endings, every_s=0.003)
    time.sleep(delay_s)
    held = [] if engine is True else [engine]
    try:
        if _signal(held, signal.SIGSTOP):
            with contextlib.suppress(psutil.NoSuchProcess):
                until(lambda: engine.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE), every_s=0.002)
        yield bool(ledger.drafts(run_id))
    finally:
        _signal(held, signal.SIGCONT)


def full_disk(ledger, size):
    run_id = _under_way()
    filler = _fill(ledger.home)
    until(lambda: not ledger.training())
    run = queueing.wait(run_id, timeout_s=120)
    assert (run.status, "is full" in run.error) == ("failed", True), run.error
    assert "is full" in mlhw(*TINY, status=1).stderr
    filler.unlink()
    mlhw(*TINY)
    return run.error


def full_disk_while_saving(ledger, size):
    """Another program takes the last byte after mlhw has seen that there is room, and keeps it."""
    filler = None
    while not filler:
        run_id = queueing.submit(project.job("network", ledger)).id
        with _held_while_saving(ledger, run_id, 0.002) as is_held:
            filler = is_held and _fill(ledger.home)
        until(lambda: not ledger.training())
        assert filler or queueing.wait(run_id).status == "succeeded"
    run = queueing.wait(run_id, timeout_s=120)
    assert len(run.epochs) == run.spec.epochs
    refusal = mlhw("weights", run_id, "-o", ledger.home.parent / "model", status=2).stderr
    assert f"disk that holds {ledger.home}" in refusal or run.status == "failed", refusal
    assert run.status == "succeeded" or "is full" in run.error, run.error
    assert not list(ledger.home.glob(f"weights/{run_id}/*"))
    filler.unlink()
    return f"{run.status}. {refusal.removeprefix('Error: ').strip()}"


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


ON_A_SMALL_DISK = {full_disk: 16, full_disk_while_saving: 400, read_only_home: 16}  # MiB; weights leave 256 free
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
        _mount("-t", "tmpfs", "-o", f"size={ON_A_SMALL_DISK[fault]}m", "tmpfs", home)
    ledger = Ledger(home)
    try:
        with ledger:
            return fault(ledger, size), ledger.audit()
    finally:
        _signal(ledger.processes(), signal.SIGKILL)
        database.close_all()
        if fault in ON_A_SMALL_DISK:
            subprocess.run(["umount", "--lazy", home], check=True)


def _fill(folder):
    filler = folder / "filler"
    with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(2**20))
    return filler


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
    columns = ("fault", "runs", "epochs", "weights", *PROMISES, "seen")
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    broken = 0
    for fault in (fault for fault in FAULTS if not size.only or fault.__name__ in size.only):
        if reason := lacking(fault):
            print(f"| {fault.__name__} | not staged: {reason} |")
            continue
        with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLHW_HOME", f"{scratch}/home")
            patch.setenv("MLHW_MACHINE", Path(scratch).name)  # with a timing lock of its own
            patch.setenv("MLHW_MEASURE_AGAIN", "0")
            patch.delenv("MLHW_DB_URL", raising=False)
            said, audit = stage(fault, Path(scratch, "home"), size)
        print(f"| {fault.__name__} | " + " | ".join(map(str, audit.values())) + f" | {said} |", flush=True)
        broken += sum(audit[promise] for promise in PROMISES)
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
