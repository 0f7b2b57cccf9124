"""Does `mlhw measure` slow a script's step by under 3%, and does it report the step that the script itself times?

    python benchmarks/script_overhead.py [--rounds N] [EXAMPLE ...]

Each example prints its own time a step. It runs under plain Python and under `mlhw measure` in turn, each time in a
fresh process, and the median of the rounds' ratios counts. Run it on a quiet machine.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from mlhw import lab, paths
from mlhw.machine.snapshot import cpu_model

MOST_OVERHEAD, MOST_ERROR = 0.03, 0.10
STEPS = 336  # 14 of the classifier's epochs, and 12 of the GAN's lines
EXAMPLES = {"classifier.py": ["--epochs", "16"], "gan.py": ["--steps", "392", "--batch-size", "96"]}


def own_step_s(output: str) -> float:
    """The median of the times that the script printed, but for the first two, which hold its warm-up."""
    return median(float(text) for text in re.findall(r"([\d.]+) ms a step", output)[2:]) / 1000


def plain_s(script: Path, args: list[str]) -> float:
    done = subprocess.run(
        [sys.executable, script, *args], cwd=script.parent, capture_output=True, text=True, check=True
    )
    return own_step_s(done.stdout)


def measured_s(script: Path, args: list[str]) -> tuple[float, float]:
    """The step as the script timed it while it was measured, and as mlhw reports it."""
    run = lab.measure(script, args, steps=STEPS)
    if run.script_steps is None:
        sys.exit(run.error)
    return own_step_s(paths.output_path(run.id).read_text()), run.script_steps.step_s


def holds(script: Path, rounds: int) -> bool:
    args = EXAMPLES[script.name]
    plains_s, slowdowns, errors = [], [], []
    for number in range(rounds):
        if number % 2:  # so that a drift favours neither
            (watched_s, reported_s), alone_s = measured_s(script, args), plain_s(script, args)
        else:
            alone_s, (watched_s, reported_s) = plain_s(script, args), measured_s(script, args)
        plains_s.append(alone_s)
        slowdowns.append(watched_s / alone_s - 1)
        errors.append(reported_s / alone_s - 1)
    print(
        f"{script.name}: {1000 * median(plains_s):.1f} ms a step; measuring slows it by {median(slowdowns):+.1%} "
        f"(rounds: {', '.join(f'{one:+.1%}' for one in sorted(slowdowns))}); mlhw reports {median(errors):+.1%}"
    )
    return median(slowdowns) < MOST_OVERHEAD and abs(median(errors)) < MOST_ERROR


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("examples", nargs="*", metavar="EXAMPLE", help=f"any of {', '.join(EXAMPLES)}")
    parser.add_argument("--rounds", type=int, default=10)
    arguments = parser.parse_args()
    print(cpu_model())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MLHW_HOME"] = str(Path(folder, "home"))
        copies = Path(shutil.copytree(Path(__file__).parents[1] / "examples", Path(folder, "examples")))
        results = [holds(copies / name, arguments.rounds) for name in arguments.examples or EXAMPLES]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
