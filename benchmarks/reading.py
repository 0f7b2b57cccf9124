"""Ten times the rows or images must cost at most about ten times the time and memory.

    python benchmarks/reading.py [CASE ...]

Each reading is a first one, from the file to the split arrays, in a fresh process whose imports are already done.
Time is CPU time, which other load disturbs least, and memory is the rise of the peak resident size; each is the least
of three interleaved readings. The content is random, and the file is in the page cache. Every reading includes the
checks for leaks, and in the leaky cases they find something.
"""

import io
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import psutil

from mlhw import datasets, units
from mlhw.datasets import cache, disk

ABOUT_TEN = 12


def write_table(path: Path, n_rows: int) -> None:
    import pandas as pd

    random = np.random.RandomState(0)
    frame = pd.DataFrame(random.normal(50, 20, (n_rows, 10)).round(2), columns=[f"x{n}" for n in range(10)])
    frame["city"] = random.choice(["Cádiz", "León", "Vigo"], n_rows)
    frame["label"] = random.choice(["yes", "no"], n_rows)
    if path.stem.startswith("leaky"):
        frame = frame.sort_values("label").assign(
            number=np.cumsum(random.randint(1, 9, n_rows)),
            again=lambda rows: rows.label == "yes",
            visitor=np.arange(n_rows) // 8 * 31,
        )
        frame = frame.iloc[np.arange(n_rows) // 2 * 2]
    if path.stem.startswith("quantity"):
        frame["label"] = (frame.x0 + frame.x1 - frame.x2).round(2)
    if path.suffix == ".xlsx":
        frame.to_excel(path, index=False)
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.stem.startswith("spanish"):
        frame.to_csv(path, index=False, sep=";", decimal=",", encoding="cp1252")
    else:
        frame.to_csv(path, index=False)


def write_images(path: Path, n_images: int) -> None:
    from PIL import Image

    random, pictures = np.random.RandomState(0), []
    for _ in range(n_images // 2 if path.stem.startswith("leaky") else n_images):
        Image.fromarray(random.randint(0, 256, (64, 64, 3), np.uint8)).save(content := io.BytesIO(), "JPEG")
        pictures.append(content.getvalue())
    files = {f"class{n % 5}/{n}.jpg": pictures[n % len(pictures)] for n in range(n_images)}
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, picture in files.items():
                archive.writestr(name, picture)
    else:
        for name, picture in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(picture)


def write_arrays(path: Path, n_images: int) -> None:
    """Images with a test part of their own, half of which the training part also holds."""
    x = np.random.RandomState(0).randint(0, 256, (n_images, 28, 28), np.uint8)
    y, n_test = np.arange(n_images) % 5, n_images // 5
    x[-n_test::2] = x[:n_test:2]
    np.savez(path, x_train=x[:-n_test], y_train=y[:-n_test], x_test=x[-n_test:], y_test=y[-n_test:])


class Case(NamedTuple):
    write: Callable[[Path, int], None]
    suffix: str
    n_small: int
    streamed: bool = False


CASES = {
    "csv": Case(write_table, ".csv", 30_000),
    "spanish-csv": Case(write_table, ".csv", 30_000),
    "leaky-csv": Case(write_table, ".csv", 30_000),
    "quantity-csv": Case(write_table, ".csv", 30_000),
    "parquet": Case(write_table, ".parquet", 100_000),
    "excel": Case(write_table, ".xlsx", 2_000),
    "zip": Case(write_images, ".zip", 1_000),
    "leaky-zip": Case(write_images, ".zip", 1_000),
    "leaky-npz": Case(write_arrays, ".npz", 20_000),
    "streamed-folder": Case(write_images, "", 1_000, streamed=True),
}


def read(warm_up: Path, path: Path, streamed: bool) -> tuple[float, float]:
    """Seconds, and MiB at the peak."""
    with patch.object(disk, "stream_above_bytes", lambda: 0 if streamed else sys.maxsize):
        cache.forget(warm_up)
        datasets.load(str(warm_up))
        before, started = psutil.Process().memory_info().rss, time.process_time()
        datasets.load(str(path))
        seconds = time.process_time() - started
    cache.forget(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return seconds, (peak - before) / 2**20


def main() -> int:
    missed = []
    # A fork server is small, and on Linux a child's peak starts from its parent's size.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as scratch, fresh:
        os.environ["MLHW_HOME"] = scratch
        for name in sys.argv[1:] or CASES:
            case = CASES[name]
            paths = {n: Path(scratch, f"{name}-{n}{case.suffix}") for n in (50, case.n_small, 10 * case.n_small)}
            for n, path in paths.items():
                case.write(path, n)
            warm_up, *sized = paths.values()
            readings = [[fresh.submit(read, warm_up, p, case.streamed).result() for p in sized] for _ in range(3)]
            (small_s, small_mib), (large_s, large_mib) = np.min(readings, axis=0).tolist()
            print(
                f"{name:<16}{case.n_small:,} → {10 * case.n_small:,}: "
                f"{units.duration(small_s, 2)} → {units.duration(large_s, 2)} ({large_s / small_s:.1f}×), "
                f"{small_mib:.0f} → {large_mib:.0f} MiB ({large_mib / small_mib:.1f}×)"
            )
            if max(large_s / small_s, large_mib / small_mib) > ABOUT_TEN:
                missed.append(name)
    if missed:
        print(f"Over {ABOUT_TEN}×: {', '.join(missed)}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
