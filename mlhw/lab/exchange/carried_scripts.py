"""Take a plan's scripts to another machine: the files that go with them, and their paths there. None is run."""

import ast
import io
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mlhw.errors import InputError
from mlhw.lab.studies.script_plans import absolute
from mlhw.spec import Script, Study
from mlhw.workloads.fingerprints import local_files, own_files
from mlhw.workloads.scripts import located

FOLDER = "script"  # there, beside the plan
MAX_DATA_MIB = 200  # more is too slow to upload through a browser
MAX_FOLDER_FILES = 50_000
_MOST_FILES_NAMED = 20
# Of what only the code names, these are taken for data. Anything else may be a checkpoint or a secret.
_DATA_FOLDERS = ("data", "dataset", "datasets")
_TABLES = (".csv", ".tsv", ".parquet", ".jsonl", ".xlsx", ".npy", ".npz")
_IN_DATA_FOLDERS = (*_TABLES, ".txt", ".gz", ".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".wav", ".flac", ".mp3")


class Carried(NamedTuple):
    plan: Study  # with each script as it lies under `FOLDER`, and no interpreter
    files: dict[str, Path]  # by their paths under `FOLDER`
    left_out: dict[str, Path]  # what is named and is too large, or a folder elsewhere; by the same paths


def carry(plan: Study) -> Carried:
    """Find each script's local modules and settings files, and the data that its arguments and its code name."""
    scripts = [located(job.script.but(python=None)) if job.script else None for job in plan.experiments]
    if not any(scripts):
        return Carried(plan, {}, {})
    luggage = _Luggage([script for script in scripts if script])
    pairs = zip(plan.experiments, scripts, strict=True)
    jobs = [job.but(script=luggage.add(script)) if script else job for job, script in pairs]
    return Carried(plan.but(experiments=jobs), luggage.files, luggage.left_out)


def contents(carried: Carried, archive_name: str) -> Iterator[str]:
    """Sentences on which of the user's files are about to leave this machine, and which the script will miss."""
    names = list(carried.files)
    more = f" and {len(names) - _MOST_FILES_NAMED:,} more" if len(names) > _MOST_FILES_NAMED else ""
    yield f"{archive_name} holds {', '.join(names[:_MOST_FILES_NAMED])}{more}."
    yield "If the script reads other data of yours, name that in an argument, or add it to the zip."
    for place, path in carried.left_out.items():
        yield (
            f"{path} is left out, since it is too large or a folder outside the script's. "
            f"If the script reads it, put it at {FOLDER}/{place} on Colab."
        )


def archive(carried: Carried) -> bytes:
    """The files as a zip, to be unpacked into `FOLDER`."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zipped:
        for script in filter(None, (job.script for job in carried.plan.experiments)):
            folder = f"{Path(script.folder or FOLDER).relative_to(FOLDER)}/"
            if folder not in ("./", *zipped.namelist()):  # it may hold none of the files
                zipped.mkdir(folder)
        for name, file in carried.files.items():
            try:
                zipped.write(file, name)
            except (OSError, ValueError) as error:
                raise InputError(f"{file} cannot be packed: {getattr(error, 'strerror', error)}.") from None
    return packed.getvalue()


class _Luggage:
    """The files of some scripts. They keep their places under the nearest folder that holds all the code."""

    def __init__(self, scripts: list[Script]) -> None:
        code = [_normal(file).parent for script in scripts for file in _sources(script) if file.suffix == ".py"]
        self._root = Path(os.path.commonpath([*code, *map(_folder_of, scripts)]))
        self._data_bytes = 0
        self.files: dict[str, Path] = {}
        self.left_out: dict[str, Path] = {}

    def add(self, script: Script) -> Script:
        """Take the script's files along, and return it as it is to be run there."""
        folder = _folder_of(script)
        self._keep_in_place(_sources(script))
        args = []
        for arg in script.args:
            flag, equals, value = arg.rpartition("=")
            args.append(flag + equals + self._argument(value, folder))
        for data in _data_in_code(script):
            if data.is_relative_to(self._root) and not folder.is_relative_to(data):
                self._take(data, data, is_inside=True, only_data=True)
        path = script.path if script.module else os.path.relpath(script.path, folder)
        return script.but(path=path, args=args, folder=str(Path(FOLDER, self._name(folder))))

    def _argument(self, value: str, folder: Path) -> str:
        """Take along what an argument names, if it is a path. Returns the argument that names it there."""
        path, is_absolute = absolute(folder, value), value.startswith(("/", "~/"))
        if not path.name or not (is_absolute or os.path.exists(path)):  # noqa: PTH110 - pathlib's may raise
            return value
        is_inside = path.is_relative_to(self._root)
        if folder.is_relative_to(path):  # such as ".", which would take everything
            place = path if is_inside else self._root
        else:
            place = path if is_inside else folder / path.name
            self._take(path, place, is_inside=is_inside)
        if is_inside and not is_absolute:
            return value
        return f"./{os.path.relpath(place, folder)}"

    def _take(self, path: Path, place: Path, *, is_inside: bool, only_data: bool = False) -> None:
        if self.files.get(self._name(place)) == path or not os.path.exists(path):  # noqa: PTH110
            return
        if place != path and (os.path.lexists(place) or self._name(place) in self.files):
            raise InputError(f"Two of the script's files would be called {place.name} there. Rename {path}.")
        # A folder elsewhere may be anything, such as a shared scratch disk.
        found = _files_in(path) if is_inside or path.is_file() else None
        if found and only_data:
            found = [file for file in found if file.suffix.lower() in _IN_DATA_FOLDERS]
        found = found and [file for file in found if self._name(place / file.relative_to(path)) not in self.files]
        size = sum(file.stat().st_size for file in found or ())
        if found is None or self._data_bytes + size > MAX_DATA_MIB * 2**20:
            self.left_out[self._name(place)] = path
            return
        self._data_bytes += size
        self.files |= {self._name(place / file.relative_to(path)): file for file in found}
        if path.suffix == ".py" and path.is_file():  # as the script that a launcher is given
            self._keep_in_place(local_files(path))

    def _keep_in_place(self, files: list[Path]) -> None:
        inside = [file for file in map(_normal, files) if file.is_relative_to(self._root)]
        self.files |= {self._name(file): file for file in inside}

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self._root))


def _sources(script: Script) -> list[Path]:
    """The script's own file, or the one that its launcher is given, with the local files that it leads to."""
    launched = [] if script.name == script.path else [_folder_of(script) / script.name]
    firsts = [file for file in (*own_files(script), *launched) if os.path.isfile(file)]  # noqa: PTH113
    return [file for first in firsts for file in local_files(first)]


def _data_in_code(script: Script) -> Iterator[Path]:
    """The tables, arrays and data folders that the code names by a relative path, which means the same there."""
    for file in (source for source in _sources(script) if source.suffix == ".py"):
        try:
            nodes = ast.walk(ast.parse(file.read_bytes()))
        except (OSError, SyntaxError, ValueError, RecursionError):
            continue
        for text in (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)):
            named = Path(os.path.normpath(text))
            if named.is_absolute() or any(part.startswith((".", "~")) and part != ".." for part in named.parts):
                continue
            path = _normal(_folder_of(script) / named)
            if named.suffix in _TABLES or (set(named.parts) & set(_DATA_FOLDERS) and os.path.isdir(path)):  # noqa: PTH112
                yield path


def _files_in(path: Path) -> list[Path] | None:
    """The file itself, or those in the folder that are not hidden. None if there are too many."""
    found = []
    for file in _walk(path):
        found.append(file)
        if len(found) > MAX_FOLDER_FILES:
            return None
    return found


def _walk(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__pycache__")))
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(os.path.isfile, files)


def _folder_of(script: Script) -> Path:
    return _normal(Path(script.folder or "").absolute())


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))
