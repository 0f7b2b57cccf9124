"""A script of the user's own: which file, folder and interpreter are meant. Nothing here runs it."""

import os
import shutil
from pathlib import Path

from mlhw import paths
from mlhw.errors import InputError
from mlhw.spec import LAUNCHERS, Script
from mlhw.workloads.titles import short_name


def located(script: Script) -> Script:
    """The script as a process in any folder must be given it. Raises `InputError` if a part of it is missing."""
    if not script.module and script.path in LAUNCHERS:
        script = script.but(path=LAUNCHERS[script.path], module=True)
    folder = paths.expand(script.folder or "").absolute()
    if not os.path.isdir(folder):  # noqa: PTH112 - unlike pathlib's, it never raises
        raise InputError(f"The folder {folder} does not exist. Check --folder.")
    if not script.module:
        file = _file(script.path, folder)
        if script.folder is None and not file.is_relative_to(folder):
            folder = file.parent
        script = script.but(path=str(file))
    return script.but(folder=str(folder), python=_interpreter(script.python) if script.python else None)


def launcher_of(script: Script) -> str | None:
    """The command, such as torchrun, that starts the script in several processes, if one does."""
    return next((name for name, module in LAUNCHERS.items() if script.path in (name, module)), None)


def command_words(script: Script) -> list[str]:
    """The script and its arguments, as they follow `mlhw measure`."""
    launcher = launcher_of(script)
    return [launcher, *script.args] if launcher else script.words


def without_folders(arg: str) -> str:
    """An argument in which a path is cut to its last part, as `--data=/scratch/mnist` is to `--data=mnist`."""
    flag, equals, value = arg.rpartition("=")
    return flag + equals + short_name(value)


def _file(typed: str, folder: Path) -> Path:
    candidates = [Path(os.path.normpath(base / paths.expand(typed))) for base in (folder, Path.cwd())]
    file = next(filter(os.path.exists, candidates), None)
    if file is None:
        if typed.startswith("python"):
            raise InputError(f"Leave out {typed!r}, and name the script itself. --python chooses the interpreter.")
        raise InputError(f"The script {candidates[0]} does not exist. Check the path, or use -m for a module.")
    if not file.is_file():
        raise InputError(f"{file} is not a file. Name the script, such as train.py.")
    if file.suffix in (".ipynb", ".sh"):
        way_out = (
            "Run `jupyter nbconvert --to script` on it" if file.suffix == ".ipynb" else "Name the file that it runs"
        )
        raise InputError(f"{file.name} is not a Python script. {way_out}.")
    return file


def _interpreter(typed: str) -> str:
    """The interpreter's absolute path. Links are kept, since a virtual environment's is one."""
    named = os.path.expanduser(typed)  # noqa: PTH111 - pathlib would drop the ./ of ./python
    found = shutil.which(named) or shutil.which(Path(named, "bin", "python"))
    if found is None:
        raise InputError(f"--python {typed} is not a program. Give an interpreter, such as ~/env/bin/python.")
    return str(Path(found).absolute())
