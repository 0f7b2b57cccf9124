"""Ten times the rows or images must cost at most about ten times the time and memory.

    python benchmarks/reading.py [CASE ...]

Each reading is a first one, from the file to the split arrays or a log's runs, in a fresh process whose imports are
already done. Each figure is the least of three interleaved readings. The content is random, and the file is in the page
cache. A dataset's reading includes the checks for leaks, and in the leaky cases they find something.

Memory is the rise of the peak resident size. Time is CPU time in user mode. The ratio with the kernel's time is printed
too, but not judged: a virtual machine may pay fifty times more for a page once its recently freed ones are used up.
"""

import io
import json
import multiprocessing
import os
import resource
import sys
import tempfile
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
from mlhw.lab.exchange.logs.reading import read_log
from mlhw.lab.exchange.logs.records import Stated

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
    elif path.suffix == ".arff":
        attributes = "".join(f"@attribute {name} string\n" for name in frame)
        path.write_text(f"@relation rows\n{attributes}@data\n{frame.to_csv(index=False, header=False)}")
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
    if path.stem.startswith("labelled"):
        files = {f"train/{n}.jpg": picture for n, picture in enumerate(pictures)}
        files["labels.csv"] = ("id,label\n" + "".join(f"{n},class{n % 5}\n" for n in range(n_images))).encode()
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


def write_pixels(path: Path, n_images: int) -> None:
    """Images of 16×16 in a table: a column for each pixel, or all in one cell."""
    is_packed = path.stem.startswith("packed")
    header, between = ("pixels", " ") if is_packed else (",".join(f"pixel{n}" for n in range(256)), ",")
    images = np.random.RandomState(0).randint(0, 256, (n_images, 256)).tolist()
    rows = (f"{n % 5},{between.join(map(str, image))}\n" for n, image in enumerate(images))
    path.write_text(f"label,{header}\n{''.join(rows)}")


def write_log(path: Path, n_steps: int) -> None:
    """A loss at every step of ten epochs, as Lightning, transformers, TensorBoard or MLflow writes it."""
    steps = [(step, 10 * step // n_steps, 1.7e9 + step, 1 / (1 + step)) for step in range(n_steps)]
    if path.suffix == ".csv":
        lines = (f"{epoch},{step},{at},{loss}\n" for step, epoch, at, loss in steps)
        path.write_text(f"epoch,step,timestamp,train_loss\n{''.join(lines)}")
    elif path.suffix == ".json":
        history = [{"step": step + 1, "epoch": 10 * (step + 1) / n_steps, "loss": loss} for step, _, _, loss in steps]
        history.append({"step": n_steps, "epoch": 10, "train_runtime": n_steps})
        path.write_text(json.dumps({"epoch": 10, "global_step": n_steps, "log_history": history}))
    elif path.name.startswith("mlflow"):
        (path / "metrics").mkdir(parents=True)
        (path / "meta.yaml").write_text("start_time: 1699999999000\n")
        (path / "metrics" / "epoch").write_text(
            "".join(f"{at:.0f}000 {epoch} {step}\n" for step, epoch, at, _ in steps)
        )
        (path / "metrics" / "loss").write_text("".join(f"{at:.0f}000 {loss} {step}\n" for step, _, at, loss in steps))
    else:
        from tensorboard.summary import Writer

        writer = Writer(str(path))
        for step, epoch, at, loss in steps:
            writer.add_scalar("epoch", epoch, step, wall_time=at)
            writer.add_scalar("loss", loss, step, wall_time=at)
        writer.close()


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
    "arff": Case(write_table, ".arff", 30_000),
    "pixel-columns": Case(write_pixels, ".csv", 3_000),
    "packed-pixels": Case(write_pixels, ".csv", 3_000),
    "labelled-zip": Case(write_images, ".zip", 2_000),
    "zip": Case(write_images, ".zip", 1_000),
    "leaky-zip": Case(write_images, ".zip", 1_000),
    "leaky-npz": Case(write_arrays, ".npz", 20_000),
    "streamed-folder": Case(write_images, "", 1_000, streamed=True),
    "log-csv": Case(write_log, ".csv", 40_000),
    "log-json": Case(write_log, ".json", 40_000),
    "log-events": Case(write_log, "", 10_000),
    "mlflow-log": Case(write_log, "", 20_000),
}


def load(case: Case, path: Path) -> object:
    return read_log(path, Stated()) if case.write is write_log else datasets.load(str(path))


def read(warm_up: Path, path: Path, case: Case) -> tuple[float, float, float]:
    """Seconds in user mode, seconds with the kernel's, and MiB at the peak."""
    with patch.object(disk, "stream_above_bytes", lambda: 0 if case.streamed else sys.maxsize):
        cache.forget(warm_up)
        load(case, warm_up)
        before, started = psutil.Process().memory_info().rss, resource.getrusage(resource.RUSAGE_SELF)
        load(case, path)
        ended = resource.getrusage(resource.RUSAGE_SELF)
    cache.forget(path)
    peak = ended.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    user_s = ended.ru_utime - started.ru_utime
    return user_s, user_s + ended.ru_stime - started.ru_stime, (peak - before) / 2**20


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
            readings = [[fresh.submit(read, warm_up, path, case).result() for path in sized] for _ in range(3)]
            (small_s, small_all_s, small_mib), (large_s, large_all_s, large_mib) = np.min(readings, axis=0).tolist()
            print(
                f"{name:<16}{case.n_small:,} → {10 * case.n_small:,}: "
                f"{units.duration(small_s, 2)} → {units.duration(large_s, 2)} ({large_s / small_s:.1f}×; "
                f"{large_all_s / small_all_s:.1f}× with the kernel's), "
                f"{small_mib:.0f} → {large_mib:.0f} MiB ({large_mib / small_mib:.1f}×)"
            )
            if max(large_s / small_s, large_mib / small_mib) > ABOUT_TEN:
                missed.append(name)
    if missed:
        print(f"Over {ABOUT_TEN}×: {', '.join(missed)}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
