"""Time mlhw's two presets against a textbook PyTorch script and its peers, interleaved in one run.

    pip install -r benchmarks/requirements.txt
    python benchmarks/speed.py [WORKLOAD ...] [--mnist FOLDER]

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
from typing import Any

from scipy import stats

from mlhw import datasets, units
from mlhw.datasets.builtin import published
from mlhw.machine import snapshot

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
PACKAGES = {"lightning": "lightning", "jax": "optax"}
REFERENCE_COST = 0.05
# These have targets, and run in every race. The others are slow to start, and run in the first few.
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


def report(workload: str, races: list[dict[str, Contender]]) -> list[str]:
    """Print the table, and return the targets that were missed."""
    print(f"\n### {WORKLOADS[workload].title}\n")
    print("| | Step | Speed-up | 95% interval | Start and first round | First epoch's loss |")
    print("|---|--:|--:|--:|--:|--:|")
    speedups = {}
    for name, first in races[0].items():
        pairs = [(each["textbook"].step_s, each[name].step_s) for each in races if name in each]
        logs = [log(median(map(truediv, *pair))) for pair in pairs]
        speedups[name] = exp(fmean(logs))
        step_s = median(seconds for _, ours in pairs for seconds in ours)
        cells = [TITLES[name], units.duration(step_s), f"{speedups[name]:.2f}×", ""]
        if name != "textbook" and len(logs) > 1:
            low, high = stats.ttest_1samp(logs, 0).confidence_interval()
            cells[-1] = f"{exp(low):.2f}–{exp(high):.2f}"
        trains = first.first_loss is not None
        cells += [units.duration(first.start_s, 2), f"{first.first_loss:.4f}"] if trains else ["", ""]
        print(f"| {' | '.join(cells)} |", flush=True)
    targets = {"tuned": WORKLOADS[workload].must_reach, "reference": 1 / (1 + REFERENCE_COST)}
    return [
        f"{name} on {workload}: {speedups[name]:.2f}×, and it must reach {least:.2f}×"
        for name, least in targets.items()
        if speedups.get(name, least) < least
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--only", nargs="+", choices=list(TITLES), help="race only these against the textbook script")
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
            racing = [name for name in names if name != "no-gcc" or workload == "smallcnn"]  # elsewhere it is tuned
            judged = [name for name in racing if name in JUDGED]
            fields = [racing if number < RACES_OF_THE_REST else judged for number in range(arguments.races)]
            rounds = arguments.rounds or WORKLOADS[workload].rounds
            missed += report(workload, [race(workload, field, rounds) for field in fields])
    for target in missed:
        print(f"\nMissed: {target}")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
