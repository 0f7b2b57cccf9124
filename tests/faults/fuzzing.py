"""Feed each reader damaged files. It must give a result or an InputError, soon, in little memory, and store no part.

    python -m tests.faults.fuzzing --cases 1000 --seed 1

The seed and a case's number fix its damage. The file of each kind of fault is kept in the folder that --keep names.
"""

import argparse
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

import pytest

from mlhw import lab, paths
from mlhw.jobs.tracing import Tracer
from tests.faults.mutations import mutated_files
from tests.faults.readers import READERS

MOST_CPU_S = 20  # CPU time, so that a busy machine does not pass for a hang
MOST_WALL_S = 300
MOST_GROWTH_MIB = 500
MOST_DATA_GIB = 4  # beyond which an allocation fails, and the machine is spared
_STORED = ("runs/*", "studies/*", "datasets/named/*", "datasets/uploads/*/*", "cache/datasets/.*")


class Hang(BaseException):
    """No `except Exception` of a reader's can swallow it."""


def attempt(read, name, files):
    """Whether the files were "read" or "refused". Anything else is raised."""
    with tempfile.TemporaryDirectory() as folder:
        for path, raw in files.items():
            paths.write_atomically(Path(folder, path), raw)
        before_mib = _peak_mib()
        try:
            read(Path(folder, name))
            outcome = "read"
        except lab.InputError as error:
            assert not isinstance(error.__context__, MemoryError), "a huge allocation was tried"
            assert 10 < len(str(error)) < 2000, f"an unclear refusal: {str(error)[:200]!r}"
            assert not _stored(), f"a refused file left {_stored()}"
            outcome = "refused"
        finally:
            _empty_home()
    assert _peak_mib() - before_mib < MOST_GROWTH_MIB, "it took too much memory"
    return outcome


def fuzz(reader, n_cases, seed, keep):
    """Counts the outcomes, and prints each kind of fault once."""
    make_samples, read = READERS[reader]
    samples, outcomes, seen = make_samples(), Counter(), set()
    for name, files in samples.items():
        assert attempt(read, name, files) == "read", f"the sound {name} is refused"
    for number in range(n_cases):
        chance = random.Random(f"{seed} {reader} {number}")
        name = list(samples)[number % len(samples)]
        files = samples[name]
        for _ in range(chance.choice([1, 1, 1, 2, 3])):
            files = mutated_files(files, chance)
        signal.setitimer(signal.ITIMER_PROF, MOST_CPU_S)
        signal.alarm(MOST_WALL_S)
        try:
            outcomes[attempt(read, name, files)] += 1
        except (Exception, Hang) as error:
            outcomes["faults"] += 1
            frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
            ours = [frame for frame in frames if "/mlhw/" in frame.filename] or frames
            if (kind := (type(error), ours[-1].filename, ours[-1].lineno)) not in seen:
                seen.add(kind)
                print(f"{reader}, case {number}, {name}: {error.__cause__ or error!r:.300}", flush=True)
                print(*traceback.format_list(ours[-2:]), sep="", end="")
                for path, raw in files.items() if keep else ():
                    paths.write_atomically(keep / f"{reader}-{seed}-{number}" / path, raw)
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.alarm(0)
    return outcomes


def _stored():
    return [*lab.list_runs(), *(path for pattern in _STORED for path in paths.home().glob(pattern))]


def _empty_home():
    if ids := [row.id for row in lab.list_runs()]:
        lab.delete_runs(ids)
    for file in paths.home().glob("studies/*.json"):
        lab.delete_study(file.stem)
    for name in ("runs", "datasets", "cache"):
        shutil.rmtree(paths.home() / name, ignore_errors=True)
    for file in paths.home().glob("*.json"):
        file.unlink()


def _peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def _hang(*_):
    raise Hang


def _refuse_to_trace(*_, **__):
    raise lab.InputError("The fuzzer traces no model, since that takes seconds.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=1000, help="for each reader")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=READERS, default=list(READERS))
    parser.add_argument("--keep", type=Path)
    asked = parser.parse_args()
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_DATA_GIB * 2**30,) * 2)
    for number in (signal.SIGPROF, signal.SIGALRM):
        signal.signal(number, _hang)
    warnings.simplefilter("error", RuntimeWarning)  # NumPy's overflows, whose result is a wrong figure
    warnings.simplefilter("ignore", UserWarning)
    os.environ.pop("MLHW_DB_URL", None)
    os.environ |= {"HF_HUB_OFFLINE": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}  # a damaged name is looked up nowhere
    n_faults = 0
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLHW_HOME", home)
        patch.setattr(Tracer, "_ask", _refuse_to_trace)
        for reader in asked.only:
            began_s = time.process_time()
            outcomes = fuzz(reader, asked.cases, asked.seed, asked.keep)
            counts = ", ".join(f"{outcomes[word]} {word}" for word in ("read", "refused", "faults"))
            print(f"{reader}: {counts}, in {time.process_time() - began_s:.1f} s of CPU", flush=True)
            n_faults += outcomes["faults"]
    sys.exit(bool(n_faults))


if __name__ == "__main__":
    main()
