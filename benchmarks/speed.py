"""Time mlhw's two presets against a textbook PyTorch script and its peers, interleaved in one run.

    pip install -r benchmarks/requirements.txt
    python benchmarks/speed.py [WORKLOAD ...] [--without OPTION ...] [--mnist FOLDER]

Every contender has a process of its own, since allocator and thread settings belong to a process. They take turns:
in each round each trains for a fixed number of steps, from the same weights and on the same batches. A race's ratio is
the median of its rounds'. Two processes of one script can differ by a fifth for as long as they live, so a speed-up is
the geometric mean of several races, each with new processes. Prints Markdown, and exits with 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from importlib import metadata, util
from math import exp, log
from operator import truediv
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from scipy import stats

from mlhw import datasets, units
from mlhw.datasets.builtin import published
from mlhw.machine import snapshot
from mlhw.workloads.loop_options import OPTIONS

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from benchmarks.speed_workloads import WORKLOADS  # noqa: E402

TITLES = {
    "textbook": "Textbook script",
    "compile": "The script under `torch.compile`",
    "lightning": "Lightning",
    "jax": "JAX with `jit`",
    "reference": "mlhw `reference`",
    "no-gcc": "mlhw `tuned` without gcc",
    "tuned": "mlhw `tuned`",
    "limit": "Limit: the best matrix-product rate",
}
WITHOUT = {f"no-{name}": f"mlhw `tuned` without `{name}`" for name in OPTIONS}
PACKAGES = {"lightning": "lightning", "jax": "optax"}
REFERENCE_COST = 0.05
# These run in every race, with the one that the workload's target names. The others run in the first few.
JUDGED, RACES_OF_THE_REST = ("textbook", "reference", "tuned"), 3
_SETTLE_S = 0.03  # the last contender's threads spin for a moment before they sleep


class Contender:
    def __init__(self, name: str, workload: str, stack: ExitStack) -> None:
        started = time.monotonic()
        command = [sys.executable, "-m", "benchmarks.speed_contenders", name, workload]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT)
        stack.enter_context(self._process)
        self.first_loss: float | None = self.turn()["loss"]  # this round compiles and warms up, and is not counted
        self.start_s = time.monotonic() - started
        self.step_s: list[float] = []

    def turn(self) -> Any:
        assert self._process.stdin and self._process.stdout
        print(file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            sys.exit(f"{self._process.args!r} failed; its error is above.")
        time.sleep(_SETTLE_S)
        return json.loads(answer)


def race(workload: str, names: list[str], rounds: int) -> dict[str, Contender]:
    with ExitStack() as stack:
        contenders = {}
        for name in names:
            print(f"{workload}: starting {name}", file=sys.stderr)
            contenders[name] = Contender(name, workload, stack)
        for number in range(rounds):
            for name in names[::-1] if number % 2 else names:
                contenders[name].step_s.append(contenders[name].turn()["step_s"])
    return contenders


class Ratio(NamedTuple):
    mean: float
    interval: str  # of 95%, or empty from one race


def speed_ratio(races: list[dict[str, Contender]], name: str, other: str) -> Ratio:
    """How many times as fast as `other` a contender is, in the races that both ran."""
    both = [each for each in races if name in each and other in each]
    logs = [log(median(map(truediv, each[other].step_s, each[name].step_s))) for each in both]
    if name == other or len(logs) < 2:
        return Ratio(exp(fmean(logs)), "")
    low, high = stats.ttest_1samp(logs, 0).confidence_interval()
    return Ratio(exp(fmean(logs)), f"{exp(low):.2f}–{exp(high):.2f}")


def report(workload: str, races: list[dict[str, Contender]]) -> list[str]:
    """Print the table, and return the targets that were missed."""
    print(f"\n### {WORKLOADS[workload].title}\n")
    print("| | Step | Speed-up | 95% interval | Start and first round | First epoch's loss |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, first in races[0].items():
        speedup = speed_ratio(races, name, "textbook")
        step_s = median(seconds for each in races if name in each for seconds in each[name].step_s)
        cells = [(TITLES | WITHOUT)[name], units.duration(step_s), f"{speedup.mean:.2f}×", speedup.interval]
        trains = first.first_loss is not None
        cells += [units.duration(first.start_s, 2), f"{first.first_loss:.4f}"] if trains else ["", ""]
        print(f"| {' | '.join(cells)} |")
    print()
    missed = []
    targets = {"tuned": WORKLOADS[workload].target, "reference": (1 / (1 + REFERENCE_COST), "textbook")}
    for name, (least, other) in targets.items():
        if name in races[0] and other not in races[0]:
            missed.append(f"{name} on {workload} was not judged, since {other} did not race")
        elif name in races[0]:
            ratio = speed_ratio(races, name, other)
            print(f"{name} against {other}: {ratio.mean:.2f}× ({ratio.interval or 'one race'}); target {least:.2f}×")
            if ratio.mean < least:
                missed.append(f"{name} on {workload}")
    for name in races[0]:
        if name in WITHOUT and "tuned" in races[0]:
            ratio = speed_ratio(races, "tuned", name)
            print(f"{name.removeprefix('no-')} buys {ratio.mean:.2f}× ({ratio.interval or 'one race'})")
    sys.stdout.flush()
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--only", nargs="+", choices=list(TITLES), help="race only these against the textbook script")
    parser.add_argument("--without", nargs="+", choices=list(OPTIONS), default=[], help="also tuned less each of these")
    parser.add_argument("--races", type=int, default=9, help="how often to start afresh")
    parser.add_argument("--rounds", type=int, help="timed rounds in a race; each workload has its own default")
    parser.add_argument("--mnist", type=Path, help="a folder with MNIST's four files, in place of a download")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload {unknown.pop()!r}")
    workloads = arguments.workloads or list(WORKLOADS)

    names = [name for name in TITLES if name == "textbook" or name in (arguments.only or TITLES)]
    for name in [name for name in names if name in PACKAGES and not util.find_spec(PACKAGES[name])]:
        print(f"{TITLES[name]} is left out: install benchmarks/requirements.txt.", file=sys.stderr)
        names.remove(name)
    if any(WORKLOADS[workload].dataset == "mnist" for workload in workloads):
        if arguments.mnist:
            published.adopt(published.PUBLISHED["mnist"], arguments.mnist)
        datasets.fetch("mnist")

    machine = snapshot.snapshot()
    packages = ["torch", *(name for name in names if name in PACKAGES)]
    versions = ", ".join(f"{package} {metadata.version(package)}" for package in packages)
    print(f"{machine.cpu_model}, {machine.allotted_cores} cores; {versions}; float32, batch 64, Adam.")
    missed = []
    with TemporaryDirectory() as cache:
        # Whoever compiles or tunes does so afresh, and pays for it in the first race's start.
        os.environ["SPEED_CACHE"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        for workload in workloads:
            racing = [*names, *(f"no-{name}" for name in arguments.without)]
            judged = [name for name in racing if name in (*JUDGED, WORKLOADS[workload].target[1])]
            fields = [racing if number < RACES_OF_THE_REST else judged for number in range(arguments.races)]
            rounds = arguments.rounds or WORKLOADS[workload].rounds
            missed += report(workload, [race(workload, field, rounds) for field in fields])
    for target in missed:
        print(f"\nMissed: {target}")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
