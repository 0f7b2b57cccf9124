"""The CPU's predicted step against the steady step of mlhw's engine, under both presets.

    python benchmarks/cpu_prediction.py [--list tuning] [--repeats 2] [--keep FILE]

The cases are in cpu_cases/cases.csv. The predictor may be tuned on the tuning list alone: a held-out model that leads
to a change moves to that list, and a new one takes its place. Exits with 1 if a target is missed.
"""

import argparse
import csv
import gc
import json
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from itertools import product
from math import ceil, inf, prod
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, get_args

import numpy as np

from mlhw import units
from mlhw.datasets.records import Array, Loaded, Split
from mlhw.events import EventWriter
from mlhw.lab.estimates.profiles import profile_for
from mlhw.machine.allotment import default_threads
from mlhw.machine.snapshot import snapshot
from mlhw.predictor.job import Job, job_of
from mlhw.predictor.prediction import predict
from mlhw.predictor.profiles import CpuRates, ModelProfile
from mlhw.spec import Preset, RunSpec
from mlhw.time_range import TimeRange
from mlhw.workloads.dataset_info import DataKind, DatasetInfo
from mlhw.workloads.registry import VOCABULARY

FOLDER = Path(__file__).with_name("cpu_cases")
PRESETS: tuple[Preset, ...] = get_args(Preset)
MEDIAN_TARGET, WORST_TARGET = 0.15, 0.40
SPANS, SPAN_S = 3, 0.3
DATA_VALUES = 2**24
# By case and repeat: the probe's rates, and the step under each preset.
Rounds = dict[str, list[dict[str, Any]]]


class Case(NamedTuple):
    model: str
    data: str  # images, numbers or tokens
    shape: tuple[int, ...]
    classes: int
    batch: int

    @property
    def title(self) -> str:
        return f"{self.model} {'×'.join(map(str, self.shape))}, batch {self.batch}"

    def spec(self, preset: Preset) -> RunSpec:
        model = self.model
        if ".py:" in model:
            model = str(FOLDER / model)
        elif model.endswith(".json"):
            model = model.replace(":", f":{FOLDER}/")
        # Enough epochs for the tuned preset to find its trials worth taking, as it does in a real run.
        return RunSpec(model=model, preset=preset, batch_size=self.batch, epochs=50)

    def info(self) -> DatasetInfo:
        batches = max(8, min(256, DATA_VALUES // (self.batch * prod(self.shape))))
        kind: DataKind = "image" if len(self.shape) == 3 else "tabular"
        return DatasetInfo(
            name="noise",
            kind="tokens" if self.data == "tokens" else kind,
            input_shape=self.shape,
            classes=tuple(map(str, range(self.classes))),
            n_train=batches * self.batch,
            n_test=self.batch,
            vocabulary=VOCABULARY if self.data == "tokens" else None,
        )


def cases_of(name: str) -> list[Case]:
    with (FOLDER / "cases.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["list"] == name]
    return [
        Case(
            row["model"], row["data"], tuple(map(int, row["shape"].split("x"))), int(row["classes"]), int(row["batch"])
        )
        for row in rows
    ]


def noise(case: Case) -> Loaded:
    """Random samples and classes, stored as a dataset of that kind is."""
    info, random = case.info(), np.random.default_rng(0)
    shape = (info.n_train, *case.shape)
    x: Array
    if case.data == "images":
        x = random.integers(256, size=shape, dtype=np.uint8)
    elif case.data == "tokens":
        x = random.integers(1, VOCABULARY, shape)
    else:
        x = random.standard_normal(shape, np.float32)
    y = random.integers(case.classes, size=info.n_train)
    channels = case.shape[0] if case.data == "images" else 1
    return Loaded(info, Split(x, y), Split(x[: info.n_test], y[: info.n_test]), (0.5,) * channels, (0.3,) * channels)


def measured_step_s(case: Case, preset: Preset) -> float:
    """A steady step of the engine's own loop, with its share of loading. Call it in a fresh process."""
    from mlhw.engine.clock import PhaseClock
    from mlhw.engine.training.prepare import prepare

    with TemporaryDirectory() as folder, EventWriter(Path(folder) / "log.jsonl") as log:
        loop = prepare(case.spec(preset), log, PhaseClock(log), noise(case))
    gc.freeze()  # as the engine does

    def step_s(steps: int) -> float:
        began = time.perf_counter()
        loop.train_epoch(steps)
        return (time.perf_counter() - began) / steps

    steps = min(loop.n_steps, ceil(SPAN_S / min(step_s(1), step_s(1))))
    step_s(steps)  # the heap grows for some steps yet
    return median(step_s(steps) for _ in range(SPANS))


def probed() -> dict[str, Any]:
    from mlhw.engine.trace.cpu_rates import measure_cpu

    return asdict(measure_cpu(default_threads()))


def measure(cases: list[Case], presets: list[Preset], repeats: int, file: Path | None, limit_s: float) -> Rounds:
    """Probe the CPU and then time the case, each in a fresh process. What `file` already holds is kept."""
    rounds: Rounds = json.loads(file.read_bytes()) if file and file.exists() else {}
    deadline = time.monotonic() + limit_s
    context = get_context("forkserver")  # or most of the time would go in importing
    context.set_forkserver_preload(["mlhw.engine.training.prepare", "timm", "transformers.modeling_utils"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        for repeat, case in product(range(repeats), cases):
            if len(done := rounds.setdefault(case.title, [])) > repeat:
                continue
            if time.monotonic() > deadline:
                sys.exit(f"Stopped at the time limit. Run it again to go on from {file}.")
            one = {"rates": fresh.submit(probed).result()}
            done.append(one | {preset: fresh.submit(measured_step_s, case, preset).result() for preset in presets})
            if file:
                file.write_text(json.dumps(rounds))
    return rounds


def report(cases: list[Case], rounds: Rounds, preset: Preset) -> bool:
    """Print the errors, and return whether they meet the targets.

    mlhw keeps one probe and predicts everything from it. So each probe is judged on all the cases, and the middle
    one counts. A machine's speed may drift meanwhile, which the probe just before each case does not suffer from.
    """
    probes = [CpuRates(**one["rates"]) for case in cases for one in rounds[case.title]]
    errors, fresh_errors, in_range = [], [], 0
    print(f"\n{preset:56}{'predicted':>10}{'measured':>10}{'error':>7}{'just probed':>13}")
    for case in cases:
        job, own = job_of(case.spec(preset), case.info()), rounds[case.title]
        step = partial(predicted_step, profile_for(job), job)
        predicted, measured_s = list(map(step, probes)), median(one[preset] for one in own)
        errors.append([abs(one.seconds / measured_s - 1) for one in predicted])
        fresh_errors.append(median(step(CpuRates(**one["rates"])).seconds / one[preset] - 1 for one in own))
        in_range += sum(one.low_s <= measured_s <= one.high_s for one in predicted)
        middle_s = median(one.seconds for one in predicted)
        times = f"{units.duration(middle_s):>10}{units.duration(measured_s):>10}"
        print(f"{case.title:56}{times}{middle_s / measured_s - 1:+7.0%}{fresh_errors[-1]:+13.0%}")
    medians, worst = np.median(errors, axis=0), np.max(errors, axis=0)
    print(f"Median error {_over_probes(medians)}, against a target of {MEDIAN_TARGET:.0%}.")
    print(f"Worst error {_over_probes(worst)}, against a target of {WORST_TARGET:.0%}.")
    print(f"The range holds {in_range / len(probes) / len(cases):.0%} of the steps.")
    print(f"Just probed: median {np.median(np.abs(fresh_errors)):.0%}, worst {np.abs(fresh_errors).max():.0%}.")
    return bool(np.median(medians) <= MEDIAN_TARGET and np.median(worst) <= WORST_TARGET)


def predicted_step(profile: ModelProfile, job: Job, rates: CpuRates) -> TimeRange:
    return predict(profile, job, rates).step.time


def _over_probes(errors: Array) -> str:
    return f"{np.median(errors):.1%} ({errors.min():.0%} to {errors.max():.0%} over {len(errors)} probes)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--list", choices=("held-out", "tuning"), default="held-out")
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--repeats", type=int, default=2, help="processes for each case, of which the median counts")
    parser.add_argument("--keep", type=Path, help="a file for the measurements, to go on from or to judge again")
    parser.add_argument("--minutes", type=float, default=inf, help="with --keep: start no case after this long")
    arguments = parser.parse_args()
    cases = cases_of(arguments.list)
    print(f"{snapshot().cpu_model}, {default_threads()} threads")
    rounds = measure(cases, arguments.presets, arguments.repeats, arguments.keep, arguments.minutes * 60)
    met = [report(cases, rounds, preset) for preset in arguments.presets]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
