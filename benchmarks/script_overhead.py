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
from pathlib import Path
from statistics import fmean, median

import psutil

from mlhw import lab, paths
from mlhw.machine.snapshot import cpu_model

MOST_OVERHEAD = 0.03
WINDOW_S = 12
# Batches at which a step takes about 10 ms on one core.
EXAMPLES = {
    "classifier.py": ["--epochs", "9999", "--batch-size", "12"],
    "gan.py": ["--steps", "999999", "--batch-size", "24"],
}


def printed_ms(output: Path) -> list[float]:
    return [float(text) for text in re.findall(r"([\d.]+) ms a step", output.read_text())] if output.exists() else []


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
        plain = subprocess.Popen([sys.executable, "-u", script, *args], cwd=script.parent, stdout=file)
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
        time.sleep(3)
        known, used_s, turns_s = (
            [len(printed_ms(one)) + 1 for one in outputs],
            cpu_s(family),
            [cpu_s([one]) for one in scripts],
        )
        time.sleep(WINDOW_S)
        others = (cpu_s(family) - used_s) / WINDOW_S
        # The kernel's turns are not quite equal, so each time is scaled by the share of the core that it had.
        shares = [(cpu_s([process]) - before_s) / WINDOW_S for process, before_s in zip(scripts, turns_s, strict=True)]
        plain_ms, measured_ms = (
            fmean(printed_ms(output)[skipped:]) * share
            for output, skipped, share in zip(outputs, known, shares, strict=True)
        )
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
