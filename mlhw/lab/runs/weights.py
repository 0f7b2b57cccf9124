"""Hand out the trained model that a run has kept."""

import filecmp
import io
import os
import shutil
import tempfile
import zipfile
from pathlib import Path

from mlhw import paths, units
from mlhw.errors import InputError
from mlhw.lab.runs import history
from mlhw.machine.snapshot import machine_name
from mlhw.results import Run
from mlhw.workloads.registry import REGISTRY, is_classical

_LINEAR = ("linear", "logistic")


def export_weights(run_id: str, folder: str | Path, *, overwrite: bool = False) -> list[Path]:
    """Write a run's model.safetensors into a folder, with model.json and the load_model.py that uses them.

    Returns the files. If one of that name is already there and differs, none is written, unless `overwrite`.
    """
    kept, folder = _require(history.get_run(run_id)), paths.expand(folder)
    names = _files_in(kept)
    try:
        _refuse_to_replace(kept, folder, names, overwrite=overwrite)
        folder.mkdir(parents=True, exist_ok=True)
        # All are copied before any takes its name, so that a full disk leaves no mix of two runs.
        with tempfile.TemporaryDirectory(prefix=".mlhw-", dir=folder) as drafts:
            for number, name in enumerate(names):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(kept / name, Path(drafts, str(number)))
            for number, name in enumerate(names):
                Path(drafts, str(number)).replace(folder / name)
    except OSError as error:
        raise InputError(f"Cannot write the weights to {folder}: {error.strerror}. Choose another folder.") from None
    return [folder / name for name in names]


def weights_zip(run: Run) -> bytes:
    """The same files as one zip. It is not compressed, since weights hardly shrink."""
    kept, packed = _require(run), io.BytesIO()
    with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
        for name in _files_in(kept):
            archive.write(kept / name, name)
    return packed.getvalue()


def why_no_weights(run: Run) -> str | None:
    """The reason why this home holds no weights of the run, or None if it does. It reads no file."""
    if run.active:
        return "This run has not ended. Its weights are kept after its last epoch."
    if _kept(run):
        return None
    spec = run.spec
    if run.provenance == "published":
        return "This is a published result, which has only figures."
    if spec.script:
        return "This run measured a script, and mlhw keeps no weights of one. Save them in it, and use --whole."
    if run.source:
        return "This run was imported or recorded from other code, so mlhw has its figures but never had its model."
    if spec.task != "train":
        return "This run is a benchmark or a probe. It timed the machine, and trained no model to keep."
    if is_classical(spec.model) and spec.model not in _LINEAR:
        return (
            f"{REGISTRY[spec.model].title} has no layers to save as weights, and mlhw writes no pickles. "
            "Networks and the models linear and logistic keep theirs."
        )
    if notice := next((notice for notice in run.notices if notice.code == "no_weights"), None):
        return notice.text
    if run.status != "succeeded":
        return f"This run ended as {run.status} before its weights were saved, which happens after the last epoch."
    if run.machine and run.machine.name != machine_name():
        return (
            f"This run was trained on {run.machine.name}. Weights stay in the home folder of the mlhw that trained "
            "them, and neither a bundle nor a shared database carries them. Export them there, or run it again here."
        )
    return (
        "This home folder has no weights of this run: it was made by a release of mlhw that kept none, it came in a "
        "bundle, or they were deleted. Run it again to get them."
    )


def _kept(run: Run) -> Path | None:
    folder = paths.weights_path(run.id, run.started_at) if run.started_at else None
    return folder if folder and os.path.isfile(folder / "model.safetensors") else None  # noqa: PTH113 (never raises)


def _require(run: Run) -> Path:
    kept = _kept(run)
    if kept is None or run.active:
        raise InputError(why_no_weights(run))
    return kept


def _files_in(kept: Path) -> list[Path]:
    files = (file for file in kept.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    return sorted(file.relative_to(kept) for file in files)


def _refuse_to_replace(kept: Path, folder: Path, names: list[Path], *, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder, since the weights come with other files.")
    there = [name for name in names if os.path.lexists(folder / name)]
    if folders := [name for name in there if (folder / name).is_dir()]:
        raise InputError(f"{folder / folders[0]} is a folder, and a file needs its name. Choose another folder.")
    differing = [
        str(name)
        for name in there
        if not ((folder / name).is_file() and filecmp.cmp(kept / name, folder / name, shallow=False))
    ]
    if differing and not overwrite:
        raise InputError(
            f"Nothing was written: {folder} already holds another {units.and_joined(differing[:5])}. "
            "Choose another folder, or replace them with --overwrite."
        )
