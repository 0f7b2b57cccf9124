"""A bundle: a zip of event logs and a manifest, which carries runs and studies between machines."""

import io
import zipfile
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

from mlhw import __version__
from mlhw.datasets import archives
from mlhw.errors import InputError
from mlhw.events import NewerFormatError, decode, encode_run, parse_json, run_from
from mlhw.results import Epoch, Run, SavedStudy
from mlhw.spec import Record

FORMAT = 2
MAX_RUNS = 20_000
MAX_UNPACKED_MIB = 512
_MAX_LINE_BYTES = 8 * 2**20


class Manifest(Record):
    format: int
    mlhw: str
    runs: tuple[str, ...]
    studies: tuple[SavedStudy, ...] = ()


class Bundle(NamedTuple):
    runs: list[Run]
    studies: list[SavedStudy]


def pack(runs: Sequence[Run], studies: Sequence[SavedStudy] = ()) -> bytes:
    manifest = Manifest(format=FORMAT, mlhw=__version__, runs=tuple(run.id for run in runs), studies=tuple(studies))
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", manifest.model_dump_json(indent=1))
        for run in runs:
            archive.writestr(f"runs/{run.id}.jsonl", encode_run(run))
        if excess := _excess(archive):  # never write what could not be read back
            raise InputError(f"These runs do not fit one bundle: {excess} Export them in parts.")
    return packed.getvalue()


def unpack(file: BinaryIO, name: str) -> Bundle:
    """Read a bundle, or raise an `InputError` that names it and its fault. Nothing is written to disk."""
    try:
        with zipfile.ZipFile(file) as archive:
            if excess := _excess(archive):
                raise InputError(excess)
            manifest, folder = _manifest(archive)
            return Bundle([_run(archive, folder, run_id) for run_id in manifest.runs], list(manifest.studies))
    except InputError as error:
        reason = str(error)
    except archives.DAMAGE as error:
        reason = f"it is damaged or not a zip file ({error}). Export it again."
    raise InputError(f"Nothing was imported from {name}: {reason}")


def _excess(archive: zipfile.ZipFile) -> str | None:
    """The limit that the archive exceeds, if any. Stated sizes suffice: zipfile never reads more than those."""
    members = archive.infolist()
    if sum(member.file_size for member in members) > MAX_UNPACKED_MIB * 2**20:
        return f"it unpacks to more than the limit of {MAX_UNPACKED_MIB} MiB."
    if sum(member.filename.endswith(".jsonl") for member in members) > MAX_RUNS:
        return f"it holds more than the limit of {MAX_RUNS:,} runs."
    return None


def _manifest(archive: zipfile.ZipFile) -> tuple[Manifest, str]:
    """The manifest and its folder: a bundle that was unpacked and zipped again has gained one."""
    names = [name for name in archive.namelist() if name.rpartition("/")[2] == "manifest.json"]
    if len(names) != 1:
        raise InputError("it is not an mlhw bundle, which has exactly one manifest.json.")
    fields = parse_json(archive.read(names[0]))
    if not isinstance(fields, dict):
        raise InputError("its manifest.json is not a manifest.")
    version = fields.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"it has the newer bundle format {version}, and this mlhw reads up to {FORMAT}. Upgrade mlhw.")
    manifest = Manifest.parse(fields)
    if len(set(manifest.runs)) < len(manifest.runs):
        raise InputError("its manifest lists a run twice.")
    return manifest, names[0].removesuffix("manifest.json")


def _run(archive: zipfile.ZipFile, folder: str, run_id: str) -> Run:
    name = f"runs/{run_id}.jsonl"
    events: list[Record] = []
    n_lines = 0
    try:
        with archive.open(folder + name) as member:
            while line := member.readline(_MAX_LINE_BYTES):
                n_lines += 1
                if line.strip():
                    events.append(decode(line))
    except KeyError:
        raise InputError(f"{name[:80]} is missing.") from None
    except NewerFormatError as error:
        raise InputError(f"{name} is too new: {error}") from None
    except InputError as error:
        raise InputError(f"{name} is damaged at line {n_lines}: {error}") from None
    try:
        run = run_from(events)
    except InputError as error:
        raise InputError(f"{name} is damaged: {error}") from None
    if len(run.epochs) != sum(isinstance(event, Epoch) for event in events):
        raise InputError(f"{name} is damaged: its epochs repeat, or are out of order.")
    if run.id != run_id:
        raise InputError(f"{name} is damaged: it describes another run.")
    if run.active:
        raise InputError(f"{name} is damaged: it has no ending.")
    return run
