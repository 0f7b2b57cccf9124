"""How quick the dashboard is, and how much it slows the run that it shows. Needs Chromium and a quiet machine.

python benchmarks/dashboard.py [live-run] [live-compare] [history] [compare] [cli]

The exit status is 1 if a target is missed.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil
from playwright.sync_api import Page, sync_playwright
from scipy.special import stdtrit

import mlhw
from mlhw import paths
from mlhw.events import EventReader, new_id
from mlhw.lab.runs import history, queueing
from mlhw.machine.locks import home_lock
from mlhw.machine.snapshot import snapshot
from mlhw.results import Epoch
from mlhw.spec import MAX_EPOCHS, RunSpec
from mlhw.store import runs as stored_runs

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.browser.driving import CHROMIUM, CHROMIUM_FLAGS, PATIENCE_S, Dashboard, settle

STORED_RUNS = 10_000
PAGE_WITHIN_S = 1.5
MOST_COST = 0.1
# Epochs this short are a live page's worst case: there is a new one to draw at every poll.
LIVE_JOB = RunSpec(model="smallcnn", image_size=16, epochs=MAX_EPOCHS)
SETTLED_AGE_S = 30  # until then, a page redraws more often
SUSPENDED_S, RUNNING_S = 0.7, 0.7
BLOCK_S = 30  # so that a block holds one of the page's redraws
MOST_OTHER_CORES = 0.1  # beside a run on all cores, a busy program makes some epochs ten times as long
CURVE_DRAWN = "!!document.querySelector('.js-plotly-plot .scatterlayer .point')"
TABLE_DRAWN = "!!document.querySelector('[data-testid=stDataFrame] canvas td')"
TRAIN_DRAWN = "/Writing a lab report/.test(document.body.textContent) && !/Working out/.test(document.body.textContent)"
LAST_EPOCH_DRAWN = "Math.max(...document.querySelector('.js-plotly-plot').data.map(line => line.x.at(-1)))"
# As the browser's forward button would, so that the address can carry runs.
GO_TO = "address => { history.pushState(null, '', address); dispatchEvent(new PopStateEvent('popstate')) }"


class Block(NamedTuple):
    """Some seconds of a run that is on an open page."""

    epochs_s: list[float]
    alone_s: list[float]  # of those epochs that passed wholly while the page was suspended
    page_cores: float
    other_cores: float  # used by programs that are no part of the benchmark
    last_epoch: int

    @property
    def cost(self) -> float:
        return statistics.fmean(self.epochs_s) / statistics.fmean(self.alone_s) - 1


@contextmanager
def browsing() -> Iterator[tuple[str, Page]]:
    paths.home().mkdir(parents=True, exist_ok=True)
    server = Dashboard(paths.home() / "server.log").start()
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)
            yield server.url, browser.new_page(viewport={"width": 1440, "height": 900})
    finally:
        server.stop()


def wait_for_quiet() -> None:
    deadline = time.monotonic() + 30
    while sum(psutil.cpu_percent(0.7, percpu=True)) > 40 and time.monotonic() < deadline:
        pass


def seconds_until(page: Page, act: Callable[[], object], condition: str, *, every_ms: int = 20) -> float:
    began = time.perf_counter()
    act()
    page.wait_for_function(condition, polling=every_ms, timeout=PATIENCE_S * 1000)
    return time.perf_counter() - began


def report(what: str, seconds: list[float], must_s: float) -> bool:
    median, each = statistics.median(seconds), ", ".join(f"{value:.2f}" for value in seconds)
    return judged(f"{what}: median {median:.2f} s, must be within {must_s} s ({each})", holds=median <= must_s)


def judged(line: str, *, holds: bool) -> bool:
    print(line if holds else f"{line}  MISSED", flush=True)
    return holds


def page_processes() -> list[psutil.Process]:
    """The server, the browser and its driver, but not the worker and the engine, which are our children too."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if "streamlit" in child.cmdline():
                found.append(child)
            elif "run-driver" in child.cmdline():
                found += [child, *child.children(recursive=True)]
    return found


def cpu_s(processes: Sequence[psutil.Process]) -> float:
    total_s = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total_s += sum(process.cpu_times()[:4])  # with its children that have ended
    return total_s


def others_cpu_s() -> float:
    machine, this = psutil.cpu_times(), psutil.Process()
    return float(machine.user + machine.nice + machine.system) - cpu_s([this, *this.children(recursive=True)])


@contextmanager
def suspended(processes: Sequence[psutil.Process]) -> Iterator[None]:
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def watch_block(log: EventReader) -> Block:
    """Follow the run while the page is suspended and running in turn.

    Closing the page would take seconds, in which a shared machine's speed drifts by more than the page costs. A
    suspended page takes as little from the run as a closed one. Its timers go by the clock, so the work that falls due
    is only put off: the mean of all epochs bears the page's whole cost, and the mean of the suspended ones bears none.
    """

    def new_epochs() -> list[Epoch]:
        return [event for event in log.read_new() if isinstance(event, Epoch)]

    processes = page_processes()
    epochs: list[Epoch] = []
    alone: list[Epoch] = []
    began, page_s, others_s = time.monotonic(), cpu_s(processes), others_cpu_s()
    while time.monotonic() - began < BLOCK_S - RUNNING_S:
        time.sleep(RUNNING_S)
        with suspended(processes):
            epochs += new_epochs()
            time.sleep(SUSPENDED_S)
            meanwhile = new_epochs()
            # The epoch under way is awaited. Left out, it would more often be a slow one than a quick one.
            n_wanted, deadline = max(2, len(meanwhile) + 1), time.monotonic() + PATIENCE_S
            while len(meanwhile) < n_wanted:
                if time.monotonic() > deadline:
                    sys.exit("The run has stopped making epochs.")
                time.sleep(0.05)
                meanwhile += new_epochs()
        epochs += meanwhile
        alone += meanwhile[1:]  # the first began beside the page
    took_s = time.monotonic() - began
    return Block(
        [epoch.train_s for epoch in epochs],
        [epoch.train_s for epoch in alone],
        page_cores=(cpu_s(processes) - page_s) / took_s,
        other_cores=(others_cpu_s() - others_s) / took_s,
        last_epoch=epochs[-1].epoch,
    )


def live(name: str, repeats: int) -> bool:
    """What an open page adds to the mean epoch of a run on all cores. On Compare, a finished run stands beside it."""
    beside = queueing.run(LIVE_JOB.but(preset="reference", epochs=5)) if name == "Compare" else None
    run = queueing.submit(LIVE_JOB)
    try:
        with browsing() as (url, page):
            page.goto(f"{url}/compare?runs={beside.id},{run.id}" if beside else f"{url}/run?id={run.id}")
            page.wait_for_function(CURVE_DRAWN, timeout=PATIENCE_S * 1000)
            started_at = history.get_run(run.id).started_at or run.created_at
            time.sleep(max(3, started_at.timestamp() + SETTLED_AGE_S - time.time()))
            log = EventReader(paths.log_path(run.id))
            log.read_new()
            blocks = [watch_block(log) for _ in range(repeats)]
            is_live = page.evaluate(LAST_EPOCH_DRAWN) >= blocks[-2].last_epoch - len(blocks[-2].epochs_s)
    finally:
        queueing.cancel(run.id)
    for block in blocks:
        left_out = ": left out" if block.other_cores > MOST_OTHER_CORES else ""
        cores = f"the page used {block.page_cores:.3f} cores, other programs {block.other_cores:.2f}"
        print(f"  {block.cost:+.1%}; {cores}{left_out}")
    blocks = [block for block in blocks if block.other_cores <= MOST_OTHER_CORES]
    if len(blocks) < 2:
        return judged(f"{name} open: the machine was too busy to tell.", holds=False)
    costs = [block.cost for block in blocks]
    cost = statistics.fmean(costs)
    margin = stdtrit(len(costs) - 1, 0.975) * statistics.stdev(costs) / len(costs) ** 0.5
    alone_s = [seconds for block in blocks for seconds in block.alone_s]
    line = (
        f"{name} open: mean epoch {cost:+.1%} (95%: {cost - margin:+.1%} to {cost + margin:+.1%}), must be within "
        f"{MOST_COST:.0%}. {len(alone_s):,} of {sum(len(block.epochs_s) for block in blocks):,} epochs were alone, "
        f"at {statistics.fmean(alone_s):.3f} s."
    )
    return judged(line if is_live else f"{line} Its charts fell behind.", holds=is_live and cost + margin < MOST_COST)


def fill_store() -> None:
    """Fill the store up to `STORED_RUNS` with copies of two real runs, one for each loop. They have no logs."""
    if not history.list_runs():
        for preset in ("reference", "tuned"):
            queueing.run(RunSpec(epochs=50, preset=preset))
    rows = history.list_runs()
    real = history.get_runs([row.id for row in rows[-2:]])
    for start in range(len(rows), STORED_RUNS, 1000):
        numbers = range(start, min(start + 1000, STORED_RUNS))
        stored_runs.add([real[n % 2].model_copy(update={"id": new_id(), "name": f"Copy {n}"}) for n in numbers])


def openings(name: str, repeats: int) -> bool:
    """A page's first opening, from the Train page of a new server in a new browser, and its second."""
    fill_store()
    pair = ",".join(row.id for row in history.list_runs(limit=2))
    address, drawn = ("/history", TABLE_DRAWN) if name == "History" else (f"/compare?runs={pair}", CURVE_DRAWN)
    times: dict[str, list[float]] = {"first opening": [], "opened again": []}
    for _ in range(repeats):
        with browsing() as (url, page):
            for seconds in times.values():
                if page.url.startswith(url):
                    page.evaluate(GO_TO, "/")
                else:
                    page.goto(url)
                page.wait_for_function(TRAIN_DRAWN, polling=200, timeout=PATIENCE_S * 1000)
                settle(page)
                wait_for_quiet()
                seconds.append(seconds_until(page, partial(page.evaluate, GO_TO, address), drawn))
                settle(page)
    held = [report(f"{name}, {when}, {STORED_RUNS:,} runs", seconds, PAGE_WITHIN_S) for when, seconds in times.items()]
    return all(held)


def cli(repeats: int) -> bool:
    fill_store()
    with tempfile.TemporaryDirectory() as checkout:
        # Python takes the package from the current folder. With -B, that copy never gets bytecode.
        shutil.copytree(Path(mlhw.__file__).parent, f"{checkout}/mlhw", ignore=shutil.ignore_patterns("__pycache__"))
        Path(checkout, "data").symlink_to(paths.bundled("data"))
        held = [
            report("mlhw --help", command_seconds("--help", repeats), 0.5),
            report("mlhw --help, with no bytecode of mlhw", command_seconds("--help", repeats, checkout), 0.5),
            report(f"mlhw runs, {STORED_RUNS:,} runs", command_seconds("runs", repeats), 1.5),
        ]
    return all(held)


def command_seconds(argument: str, repeats: int, folder: str | None = None) -> list[float]:
    command = [sys.executable, *(["-B"] if folder else []), "-m", "mlhw", argument]
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, cwd=folder)
        seconds.append(time.perf_counter() - began)
    return seconds


# Each with the name of its home folder.
MEASURES: dict[str, tuple[str, Callable[[int], bool]]] = {
    "live-run": ("small", partial(live, "Run")),
    "live-compare": ("small", partial(live, "Compare")),
    "history": ("large", partial(openings, "History")),
    "compare": ("large", partial(openings, "Compare")),
    "cli": ("large", cli),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measures", nargs="*", help="By default, all.")
    parser.add_argument("--repeats", type=int, default=5, help="New servers, commands, or blocks of a live run.")
    parser.add_argument("--keep", type=Path, help="Keep the scratch homes in this folder, and reuse them.")
    asked = parser.parse_args()
    if strange := set(asked.measures) - set(MEASURES):
        parser.error(f"there is no measure {strange.pop()!r}")
    if asked.repeats < 2:
        parser.error("--repeats must be at least 2, for an interval")
    os.environ.pop("MLHW_DB_URL", None)
    machine = snapshot()
    print(f"{machine.cpu_model}, {machine.allotted_cores} cores")
    held = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in asked.measures or MEASURES:
            home, measure = MEASURES[name]
            os.environ["MLHW_HOME"] = str((asked.keep or Path(scratch)).absolute() / home)
            try:
                held.append(measure(asked.repeats))
            finally:
                home_lock("standby").unlink(missing_ok=True)  # so that the worker leaves
    sys.exit(0 if all(held) else 1)


if __name__ == "__main__":
    main()
