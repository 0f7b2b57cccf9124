"""Tell which kind of log a file or a folder is, and read its runs."""

import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mlhw.datasets.tables import read_table
from mlhw.errors import InputError
from mlhw.lab.exchange.logs import (
    boundaries,
    columns,
    files,
    mlflow_runs,
    runs,
    scalar_tables,
    scalars,
    tables,
    tensorboard_events,
    trainer_state,
)
from mlhw.lab.exchange.logs.records import Log, Remark, Stated, UnclearLogError, check_length, check_size
from mlhw.results import Run


class Reading(NamedTuple):
    runs: list[Run]
    remarks: list[Remark]
    columns: tuple[str, ...]


def read_log(path: Path, stated: Stated) -> Reading:
    """The runs of a log, of a folder of logs or of a zip of one. Nothing is stored."""
    if stated.device:
        runs.check_setting("device", stated.device)
    if stated.epoch_seconds and (stated.time_is or stated.time_column):
        raise InputError("An epoch's stated seconds replace the log's times. Give either them or how to read those.")
    try:
        log = _read_folder(path, path.name, stated) if path.is_dir() else _read_file(path, stated)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from None
    boundaries.check_runs(len(log.runs))
    built: dict[str, Run] = {}
    for logged in log.runs:
        try:
            run = runs.build(logged, path.name.encode(errors="replace").decode(), stated, log.remarks, built)
        except UnclearLogError as question:
            question.columns = log.columns
            raise
        except InputError as error:
            raise InputError(f"{logged.place}: {error}") from None
        built[run.id] = run
    remarks = [*(remark for logged in log.runs for remark in logged.remarks), *log.remarks]
    if any("device" in run.unstated for run in built.values()):
        remarks.append(Remark("No device is stated.", "To name one, import with --device.", kept=False))
    in_order = sorted(dict.fromkeys(remarks), key=lambda remark: not remark.kept)
    return Reading(list(built.values()), in_order, log.columns)


def _read_file(file: Path, stated: Stated) -> Log:
    if file.exists() and not file.is_file():
        raise InputError(f"{file} is not a file or a folder. Give a log, or the folder of a run.")
    with file.open("rb") as stream:
        start = stream.read(64)
    if start.startswith(b"PK\x03\x04") and _is_zipped_folder(file):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, file.name)
            files.unpack(file, folder)
            return _read_folder(folder, file.name, stated)
    check_size(file.name, file.stat().st_size)
    if tensorboard_events.is_event_file(file) or ".tfevents." in file.name:
        return _read_events([file], file, stated)
    if start.startswith(b"SQLite format 3"):
        return scalars.read(mlflow_runs.read_database(file), stated, file.name)
    if file.name == files.MLFLOW_META:
        return _read_folder(file.parent, file.name, stated)
    if file.suffix.lower() == ".json" or start.strip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{"):
        return trainer_state.read(file, stated)
    return _read_table(file, stated)


def _is_zipped_folder(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return "[Content_Types].xml" not in archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return False  # the reader of workbooks says that it is damaged


def _read_folder(folder: Path, name: str, stated: Stated) -> Log:
    chosen = files.choose(file.relative_to(folder).as_posix() for file in files.walk(folder))
    if chosen is None:
        raise InputError(f"{name} holds no log. mlhw looks for {files.LOOKED_FOR}. Give any other table by itself.")
    kind, names = chosen
    found = [folder / one for one in names]
    check_size(name, sum(file.stat().st_size for file in found))
    if kind == "events":
        return _read_events(found, folder, stated)
    if kind == "mlflow":
        return scalars.read(mlflow_runs.read_folders(found, name), stated, name)
    found = [file for file in found if not file.name.endswith("-wal")]
    boundaries.check_runs(len(found))
    log, refusals = Log([]), []
    for file in found:
        place = file.relative_to(folder)
        try:
            one = _read_file(file, stated)
        except InputError as error:
            refusals.append(error)
            log.remarks.append(Remark(f"Left out {place.as_posix()}. {error}", kept=False))
            continue
        log.remarks.append(Remark(f"Read {place.as_posix()}.", kept=False))
        log.columns = tuple(dict.fromkeys((*log.columns, *one.columns)))
        for run in one.runs:
            run.remarks += one.remarks
            if len(found) > 1:
                run.settings.setdefault("run", place.parent.as_posix())
        log.runs += one.runs
    if not log.runs:
        raise refusals[0] if refusals else InputError(f"{name} holds no log. mlhw looks for {files.LOOKED_FOR}.")
    return log


def _read_events(found: Sequence[Path], root: Path, stated: Stated) -> Log:
    remarks: list[Remark] = []
    log = scalars.read(tensorboard_events.read(found, root, remarks), stated, root.name)
    log.remarks += remarks
    return log


def _read_table(file: Path, stated: Stated) -> Log:
    raw = file.read_bytes()
    if not raw.startswith((b"PK", b"PAR1")):
        check_length(file.name, raw.count(b"\n") - 1)  # at once, where parsing the lines would take seconds
    table = read_table(file, expect=columns.EXPECTED)
    if not table.n_rows:
        raise InputError(f"{table.name} has a header but no epochs.")
    check_length(table.name, table.n_rows)
    try:
        exported = scalar_tables.read(table, stated)
        log = scalars.read(exported, stated, table.name) if exported else tables.read(table, stated)
    except UnclearLogError as question:
        question.columns = question.columns or table.header
        raise
    log.remarks[:0] = [Remark(note, kept=False) for note in table.notes]
    return log
