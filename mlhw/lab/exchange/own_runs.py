"""Import runs that were measured elsewhere: a bundle, or a table of epochs from the user's own script."""

import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from mlhw import paths
from mlhw.errors import InputError
from mlhw.events import now
from mlhw.lab.exchange import bundles
from mlhw.lab.exchange.bundles import Imported
from mlhw.results import SavedStudy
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


def import_file(source: str | Path | bytes, *, name: str = "upload.csv", device: str | None = None) -> Imported:
    """Add the runs of a bundle or of a table of epochs, all or none. Those already here are skipped.

    `name` is the file's, where `source` is its content. `device` is for a table that does not name one.
    """
    if not isinstance(source, bytes):
        return _import(paths.expand(source), device)
    with database.storage_errors(), tempfile.TemporaryDirectory() as folder:
        safe_name = Path(name.replace("\0", "")).name.lstrip(".")[-60:]
        file = Path(folder, safe_name or "upload")
        file.write_bytes(source)
        return _import(file, device)


def _import(file: Path, device: str | None) -> Imported:
    if _is_bundle(file):
        if device:
            raise InputError(f"{file.name} is a bundle, whose runs know their devices. Leave the device out.")
        return bundles.import_bundle(file)

    from mlhw.lab.exchange.epoch_tables import digest_id, read_epochs  # pyarrow is slow to import

    runs, notes = read_epochs(file, device)
    ids = tuple(run.id for run in runs)
    together = SavedStudy(id=digest_id(sorted(ids)), name=file.stem[:MAX_NAME_CHARS], created_at=now(), runs=ids)
    saved = [together] if len(runs) > 1 else []
    return bundles.add_runs(runs, saved).but(notes=notes)


def _is_bundle(file: Path) -> bool:
    """Whether the file is a zip other than a workbook. A damaged one goes by its name, for the better message."""
    with suppress(OSError, zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(file) as archive:
        return "[Content_Types].xml" not in archive.namelist()
    return file.suffix.lower() == ".zip"
