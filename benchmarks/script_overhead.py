"""Does `mlhw measure` slow a script's step of 10 ms by under 3%?

    python benchmarks/script_overhead.py [--rounds N] [EXAMPLE ...]

A shared host's speed drifts by far more than that within seconds. So an example runs twice at once on one core, under
plain Python and under `mlhw measure`, and the kernel has the two take turns every few milliseconds. The ratio of the
times that they print is the cost of mlhw's hooks. To that is added all the CPU time of mlhw's other processes, as if
the script had to wait for each moment of it, which it does at worst if it keeps every core busy. Linux only.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from mlhw import lab, paths
from mlhw.machine.snapshot import cpu_model

MOST_OVERHEAD = 0.03
WINDOW_S = 20
# Batches at which a step takes about 10 ms on one core.
EXAMPLES = {
    "classifier.py": ["--epochs", "9999", "--batch-size", "12"],
    "gan.py": ["--steps", "999999", "--batch-size", "24"],
}
# The plain run gets no full garbage collection. It would flatter mlhw, which has that done in the first step.
PLAIN = """
import gc, runpy, sys
gc.set_threshold(*gc.get_threshold()[:2], 10**9)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Line(NamedTuple):
    at_s: float
    step_ms: float


def printed_ms(output: Path) -> list[float]:
    return [float(text) for text in re.findall(r"([\d.]+) ms a step", output.read_text())] if output.exists() else []


def follow(outputs: list[Path], until: float) -> list[list[Line]]:
    """The lines that each script prints from now on, up to its first after `until`."""
    known = [len(printed_ms(output)) for output in outputs]
    lines: list[list[Line]] = [[] for _ in outputs]
    while not all(own and own[-1].at_s > until for own in lines):
        time.sleep(0.02)
        for output, skipped, own in zip(outputs, known, lines, strict=True):
            own += [Line(time.monotonic(), step_ms) for step_ms in printed_ms(output)[skipped + len(own) :]]
    return lines


def mean_ms(lines: list[Line], began: float) -> float:
    """The mean step within the window. A line counts by how much of its time lies there, so that both see one drift."""
    ends = [min(line.at_s, began + WINDOW_S) for line in lines]
    spans_s = [end - start for start, end in pairwise([began, *ends])]
    return WINDOW_S / sum(span_s / line.step_ms for span_s, line in zip(spans_s, lines, strict=True))


def cpu_s(processes: list[psutil.Process]) -> float:
    """From the scheduler's account, since the usual one counts in hundredths of a second."""
    accounts = (file for process in processes for file in Path(f"/proc/{process.pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in accounts) / 1e9


def one_round(script: Path) -> tuple[float, float, float]:
    """The plain step with the core to itself, and the shares that the hooks and mlhw's other processes add."""
    args, plain_output = EXAMPLES[script.name], script.with_suffix(".txt")
    measuring = subprocess.Popen(
        [sys.executable, "-m", "mlhw", "measure", "--steps", "999999", script, *args], stdout=subprocess.DEVNULL
    )
    with plain_output.open("w") as file:
        plain = subprocess.Popen([sys.executable, "-uc", PLAIN, script, *args], cwd=script.parent, stdout=file)
    try:
        while not (active := lab.list_runs(statuses=["running"])):
            time.sleep(0.5)
        outputs = [plain_output, paths.output_path(active[0].id)]
        while min(len(printed_ms(output)) for output in outputs) < 2:
            time.sleep(0.5)
        command = psutil.Process(measuring.pid)
        family = [command, *command.children(recursive=True)]
        scripts = [psutil.Process(plain.pid), family.pop()]  # the command, the worker, the engine, and last the script
        for process in scripts:
            process.cpu_affinity(psutil.Process().cpu_affinity()[:1])
        follow(outputs, until=time.monotonic())  # the lines so far are from before the two shared a core
        began, used_s, turns_s = time.monotonic(), cpu_s(family), [cpu_s([one]) for one in scripts]
        lines = follow(outputs, until=began + WINDOW_S)
        took_s = time.monotonic() - began
        others = (cpu_s(family) - used_s) / took_s
        # The kernel's turns are not quite equal, so each time is scaled by the share of the core that it had.
        shares = [(cpu_s([process]) - before_s) / took_s for process, before_s in zip(scripts, turns_s, strict=True)]
        plain_ms, measured_ms = (mean_ms(own, began) * share for own, share in zip(lines, shares, strict=True))
    finally:
        plain.kill()
        plain.wait()
        for row in lab.list_runs(statuses=["queued", "running"]):
            lab.cancel(row.id)
        measuring.wait()
    time.sleep(5)  # for the worker to leave, so that the next command starts its own
    return plain_ms, measured_ms / plain_ms - 1, others


def holds(script: Path, rounds: int) -> bool:
    steps_ms, hooks, others = zip(*(one_round(script) for _ in range(rounds)), strict=True)
    overhead: float = median(hooks) + median(others)
    print(
        f"{script.name}: {median(steps_ms):.1f} ms a step; hooks {median(hooks):+.1%} "
        f"({', '.join(f'{one:+.1%}' for one in hooks)}); other processes {median(others):.1%}; in all {overhead:+.1%}"
    )
    return overhead < MOST_OVERHEAD


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("examples", nargs="*", metavar="EXAMPLE", help=f"any of {', '.join(EXAMPLES)}")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(cpu_model())
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(MLHW_HOME=str(Path(folder, "home")), OMP_NUM_THREADS="1")
        copies = Path(shutil.copytree(Path(__file__).parents[1] / "examples", Path(folder, "examples")))
        results = [holds(copies / name, arguments.rounds) for name in arguments.examples or EXAMPLES]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
