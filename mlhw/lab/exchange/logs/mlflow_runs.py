"""Read MLflow's runs: from their folders under mlruns/, or from mlflow.db with MLflow's own library."""

import io
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlhw.errors import InputError
from mlhw.lab.exchange.logs import columns, files, runs
from mlhw.lab.exchange.logs.boundaries import Point, check_runs
from mlhw.lab.exchange.logs.records import Stated, check_length
from mlhw.lab.exchange.logs.scalars import Scalars
from mlhw.spec import MAX_STUDY_RUNS

_SYSTEM = "system/"  # MLflow's own samples of the machine, whose steps are not the training's


def read_folders(found: Sequence[Path], name: str) -> list[Scalars]:
    """The runs whose meta.yaml is among these files.

    The files are plain text. MLflow's library no longer opens this layout unless told to, and writes into the folder.
    """
    metas = [file for file in found if file.name == files.MLFLOW_META and (file.parent / "metrics").is_dir()]
    check_runs(len(metas))
    logged, n_values = [], 0
    for meta in metas:
        fields = dict(re.findall(r"^(\w+): *['\"]?(.*?)['\"]?\r?$", files.read_text(meta), re.MULTILINE))
        if fields.get("lifecycle_stage") == "deleted" or not fields.get("start_time", "").isdecimal():
            continue
        params = {key: files.read_text(file).strip() for key, file in _by_key(meta.parent / "params").items()}
        run = _run(fields.get("run_name") or meta.parent.name, int(fields["start_time"][:18]), params)
        for key, file in _by_key(meta.parent / "metrics").items():
            if not key.startswith(_SYSTEM):
                lines = files.read_text(file)
                n_values += lines.count("\n")
                check_length(name, n_values)
                run.series[key] = _points(file, lines)
        logged.append(run)
    return logged


def read_database(file: Path) -> list[Scalars]:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # reading a file should send nothing anywhere
    try:
        from mlflow import MlflowClient
    except ImportError:
        raise InputError(
            'MLflow\'s database needs the logs extra, which is not installed: pip install "mlhw[logs]". '
            "A CSV of metrics that is downloaded from MLflow needs none."
        ) from None
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    # MLflow adds its tables to any database that it opens, so it gets a copy.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = shutil.copy(file, Path(folder, "mlflow.db"))
        with suppress(FileNotFoundError):
            shutil.copy(f"{file}-wal", f"{copy}-wal")
        try:
            return _stored_runs(MlflowClient(f"sqlite:///{copy}"), file.name)
        except InputError:
            raise
        except Exception as error:  # MLflow lets through whatever SQLAlchemy and Alembic raise
            cause = str(error).partition("\n")[0][:300]
            raise InputError(f"MLflow cannot read {file.name}: {cause} Or download the metrics as a CSV.") from None


def _stored_runs(client: Any, name: str) -> list[Scalars]:
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    found = client.search_runs(experiments, max_results=MAX_STUDY_RUNS + 1, order_by=["start_time"])
    check_runs(len(found))
    logged, n_values = [], 0
    for stored in found:
        run = _run(stored.info.run_name or stored.info.run_id, stored.info.start_time, stored.data.params)
        for key in sorted(key for key in stored.data.metrics if not key.startswith(_SYSTEM)):
            history = client.get_metric_history(stored.info.run_id, key)
            n_values += len(history)
            check_length(name, n_values)
            run.series[key] = [Point(metric.timestamp / 1000, metric.step, metric.value) for metric in history]
        logged.append(run)
    return logged


def _run(name: str, start_ms: int, params: Mapping[str, str]) -> Scalars:
    """A run with those of its parameters that are valid settings. A parameter can be any text."""
    settings: dict[str, Any] = {"run": name}
    known = {key: 1 for key in params if not re.search("time|acc", columns.words(key))}
    for role, key in columns.identify(name, known, Stated()).items():
        if role in columns.SETTINGS and role != "run" and params[key] != "None":
            with suppress(ValueError):
                value = float(params[key]) if role in columns.NUMERIC_SETTINGS else params[key]
                runs.check_setting(role, value)
                settings[role] = value
    return Scalars(name, opened_s=[start_ms / 1000], settings=settings)


def _by_key(folder: Path) -> dict[str, Path]:
    """The files of a run's metrics or parameters. A key such as val/acc makes a folder."""
    return {file.relative_to(folder).as_posix(): file for file in files.walk(folder)}


def _points(file: Path, lines: str) -> list[Point]:
    points = []
    for number, line in enumerate(io.StringIO(lines, newline=None), start=1):
        if cells := line.split():
            try:
                point = Point(int(cells[0]) / 1000, int(cells[2]) if len(cells) > 2 else 0, float(cells[1]))
            except (ValueError, IndexError, OverflowError):
                raise InputError(f"Line {number} of metrics/{file.name} is not a time, a value and a step.") from None
            points.append(point)
    return points
