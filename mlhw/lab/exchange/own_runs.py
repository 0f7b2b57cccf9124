"""Import runs that were measured elsewhere: a bundle, or the log of a training tool or of the user's own script."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from mlhw import paths, units
from mlhw.errors import InputError
from mlhw.events import now
from mlhw.lab.exchange import bundles
from mlhw.lab.exchange.bundles import Imported
from mlhw.lab.exchange.logs.records import Remark, Stated, TimeKind, UnclearLogError
from mlhw.results import Run, SavedStudy
from mlhw.spec import MAX_NAME_CHARS
from mlhw.store import database

EXAMPLE_CSV = "epoch,train_s,loss,accuracy,device,model,dataset,batch_size,seed\n"
RECORDER_SNIPPET = """\
from mlhw.lab import Recorder

with Recorder(device, model="my-cnn", dataset="mnist", batch_size=64) as recorder:
    for _ in range(5):
        with recorder.epoch():
            loss = train_one_epoch()
        recorder.report(loss=loss, accuracy=evaluate())
"""


class Preview(NamedTuple):
    """A log as it would be imported: its runs, or else the question that has to be answered first."""

    runs: tuple[Run, ...] = ()
    remarks: tuple[Remark, ...] = ()
    columns: tuple[str, ...] = ()  # or tags, to choose the time and the accuracy from
    question: UnclearLogError | None = None

    @property
    def is_plain(self) -> bool:
        """Whether nothing is asked or assumed, and each run has its device."""
        assumed = any(remark.kept or remark.remedy for remark in self.remarks)
        return self.question is None and not assumed


def import_file(
    source: str | Path | bytes,
    *,
    name: str = "upload.csv",
    device: str | None = None,
    model: str | None = None,
    dataset: str | None = None,
    batch_size: int | None = None,
    time_column: str | None = None,
    time_is: TimeKind | None = None,
    steps_per_epoch: int | None = None,
    epoch_seconds: float | None = None,
    accuracy_column: str | None = None,
) -> Imported:
    """Add the runs of a bundle, a log or a folder of logs, all or none. Those already here are skipped.

    `name` is the file's, where `source` is its content. The other arguments state what a log lacks or leaves open, as
    the flags of `mlhw import` do.
    """
    settings = {"device": device, "model": model, "dataset": dataset, "batch_size": batch_size}
    times = {"time_column": time_column, "time_is": time_is, "steps_per_epoch": steps_per_epoch}
    stated = Stated.parse({**settings, **times, "epoch_seconds": epoch_seconds, "accuracy_column": accuracy_column})
    with _on_disk(source, name) as path:
        if _is_bundle(path):
            if given := [field.replace("_", " ") for field, value in stated if value]:
                raise InputError(f"{path.name} is a bundle, whose runs know their settings. Leave the {given[0]} out.")
            return bundles.import_bundle(path)

        from mlhw.lab.exchange.logs.reading import read_log  # pyarrow is slow to import
        from mlhw.lab.exchange.logs.runs import digest_id

        runs, remarks, _ = read_log(path, stated)
    ids = tuple(run.id for run in runs)
    title = Path(runs[0].source or "").stem[:MAX_NAME_CHARS] or "Imported"
    saved = [SavedStudy(id=digest_id(sorted(ids)), name=title, created_at=now(), runs=ids)] if len(runs) > 1 else []
    return bundles.add_runs(runs, saved).but(notes=[str(remark) for remark in remarks])


def preview_log(source: str | Path | bytes, *, name: str = "upload.csv", **stated: Any) -> Preview | None:
    """What `import_file` would make of a log, given the same arguments. Nothing is stored. None for a bundle."""
    with _on_disk(source, name) as path:
        if _is_bundle(path):
            return None

        from mlhw.lab.exchange.logs.reading import read_log

        try:
            runs, remarks, columns = read_log(path, Stated.parse(stated))
        except UnclearLogError as question:
            return Preview(columns=question.columns, question=question)
    return Preview(tuple(runs), tuple(remarks), columns)


def headline(run: Run) -> str:
    """A previewed run's main figures, by which its owner can tell whether the log was read rightly."""
    figures = [units.counted(run.spec.epochs, "epoch")]
    if run.steady_epoch_s:
        figures.append(f"steady epoch {units.duration(run.steady_epoch_s)}")
    else:
        figures.append(f"mean epoch {units.duration(run.mean_epoch_s)}")
    if run.best_accuracy is not None:
        figures.append(f"best accuracy {units.percent(run.best_accuracy)}")
    elif run.best_score is not None:
        figures.append(f"best R² {units.r2(run.best_score)}")
    return ", ".join(figures)


@contextmanager
def _on_disk(source: str | Path | bytes, name: str) -> Iterator[Path]:
    if not isinstance(source, bytes):
        path = paths.expand(source)
        yield path.resolve() if path.name in ("", "..") else path  # a run is named after its folder
        return
    with database.storage_errors(), tempfile.TemporaryDirectory() as folder:
        safe_name = Path(name.replace("\0", "")).name.lstrip(".")[-60:]
        file = Path(folder, safe_name or "upload")
        file.write_bytes(source)
        yield file


def _is_bundle(path: Path) -> bool:
    """Whether it is a zip, but no workbook or folder of logs. A damaged one goes by its name, for a better message."""
    if path.exists() and not path.is_file():
        return False

    from mlhw.lab.exchange.logs import files  # with the datasets' package, which is slow to import

    with suppress(OSError, zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(path) as archive:
        names = {member.rpartition("/")[2] for member in archive.namelist()}
        return "manifest.json" in names or not ("[Content_Types].xml" in names or files.holds_logs(archive))
    return path.suffix.lower() == ".zip"
