"""Does the probe land within 15% of a real steady epoch?

    python benchmarks/probe.py [--mnist FOLDER] [WORKLOAD ...]

Probes and two-epoch runs take turns, each in a process of its own, and their medians are compared. Run it on a quiet
machine. It uses a home folder of its own, and downloads MNIST unless given a copy.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from statistics import median

from mlhw import datasets, paths, units
from mlhw.engine.execute import execute, preload
from mlhw.events import EventWriter, Header, read_run
from mlhw.lab.data import add_dataset
from mlhw.machine.snapshot import cpu_model
from mlhw.spec import RunSpec

TOLERANCE = 0.15
WORKLOADS = {
    "mlp": RunSpec(model="mlp", dataset="mnist", preset="reference"),
    "resnet": RunSpec(model="torchvision:resnet18", dataset="digits", image_size=32, batch_size=16),
    "transformer": RunSpec(model="transformer", dataset="tokens", seq_len=128, batch_size=16),
}


def epoch_s(spec: RunSpec) -> float:
    """A probe's prediction, or a run's steady epoch. Forking saves only the imports."""
    header = Header(spec=spec)
    with EventWriter(paths.log_path(header.id)) as log:
        log.write(header)
        child = multiprocessing.get_context("fork").Process(target=execute, args=(spec, log, time.monotonic()))
        child.start()
        child.join()
    run = read_run(log.path)
    if run.status != "succeeded":
        sys.exit(run.error or "The engine died.")
    return run.steady_epoch_s or next(reading.value for reading in run.readings if reading.name == "epoch")


def error_of(name: str, spec: RunSpec, repeats: int) -> float:
    datasets.fetch(spec.dataset)
    pairs = [(epoch_s(spec.but(task="probe")), epoch_s(spec.but(epochs=2))) for _ in range(repeats)]
    probes, runs = zip(*pairs, strict=True)
    error: float = median(probes) / median(runs) - 1
    listed = [", ".join(map(units.duration, seconds)) for seconds in (probes, runs)]
    print(f"{name}: probes {listed[0]}; steady epochs {listed[1]}; error of the median {error:+.1%}")
    return error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--mnist", help="a folder with MNIST's four files")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(cpu_model())
    with tempfile.TemporaryDirectory() as home:
        os.environ["MLHW_HOME"] = home
        preload()
        if arguments.mnist:
            add_dataset("mnist", arguments.mnist)
        errors = [
            error_of(name, WORKLOADS[name].but(device=arguments.device), arguments.repeats)
            for name in arguments.workloads or WORKLOADS
        ]
    sys.exit(max(map(abs, errors)) > TOLERANCE)


if __name__ == "__main__":
    main()
