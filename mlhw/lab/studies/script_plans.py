"""A user's script in a study: its keys in a study file, the axes that it refuses, and its part in the study's id."""

import os
import shlex
from pathlib import Path
from typing import Any

from mlhw import paths
from mlhw.errors import InputError
from mlhw.lab.runs.script_checks import refuse_own_settings
from mlhw.spec import LAUNCHERS, LEFT_TO_SCRIPT, STUDY_AXES, Script, Study
from mlhw.workloads.scripts import launcher_of, located
from mlhw.workloads.titles import short_name

KEYS = tuple(field for field in Script.model_fields if field != "path")  # in a file, they stand beside `script`
_AXES = ("devices", "threads")


def study_of(script: Script) -> Study:
    """The plan that measures a script on every device."""
    script = located(script)
    name = short_name(script.name).removesuffix(".py")
    return Study.parse({"name": name, "experiments": [{"script": script}], "devices": ["all"]})


def check_plan(study: Study) -> None:
    """Raise `InputError` if the plan sets or varies something that one of its scripts would never see."""
    jobs = [job for job in study.experiments if job.script]
    for job in jobs:
        refuse_own_settings(job)
    if jobs and (varied := [axis for axis in STUDY_AXES if axis not in _AXES and getattr(study, axis)]):
        raise InputError(
            f"A script decides its own settings, so a study of one cannot vary {' or '.join(varied)}. "
            "Give each of its [[experiments]] other args."
        )


def nested(fields: dict[str, Any]) -> dict[str, Any]:
    """An experiment of a study file as the fields of a spec, with its script's keys gathered under `script`."""
    own = {key: value for key, value in fields.items() if key in KEYS}
    others = {key: value for key, value in fields.items() if key not in KEYS}
    if "script" not in others:
        if own:
            raise InputError(f'{next(iter(own))} is a setting of a script. Add script = "train.py", or leave it out.')
        return others
    if stated := [key for key in others if key in ("model", "dataset", *LEFT_TO_SCRIPT)]:
        raise InputError(f"a script decides its own {' and '.join(stated)}. Leave that out, and give the script args.")
    if not isinstance(others["script"], str):
        raise InputError('script takes the name of one file, as in script = "train.py". Its arguments go under args.')
    return {**others, "script": Script.parse({**own, "path": others["script"], "args": _words(own.get("args", []))})}


def flattened(written: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `nested`, for a spec as plain values."""
    script = dict(written["script"])
    others = {key: value for key, value in written.items() if key not in ("script", "model", "dataset")}
    return {"script": script.pop("path"), **script, **others}


def beside(folder: Path, script: Script) -> Script:
    """The script of a study file in this folder, with its paths made absolute. Its files need not exist."""
    working = absolute(folder, script.folder or "")
    if not (script.module or script.path in LAUNCHERS):
        inside = absolute(working, script.path)
        file = inside if os.path.exists(inside) else absolute(folder, script.path)  # noqa: PTH110 - it never raises
        if script.folder is None and not file.is_relative_to(working):
            working = file.parent
        script = script.but(path=str(file))
    if script.python and ("/" in script.python or os.path.isdir(folder / script.python)):  # noqa: PTH112
        script = script.but(python=str(absolute(folder, script.python)))
    return script.but(folder=str(working))


def absolute(folder: Path, path: str) -> Path:
    """A path as a script in this folder means it. Links are kept."""
    return Path(os.path.normpath(folder / paths.expand(path)))


def identity(script: Script) -> dict[str, Any]:
    """What is the same of a script on every machine: not its interpreter, nor the folders of it and its arguments."""
    settings = script.model_dump(mode="json", exclude={"path", "args", "module", "folder", "python"})
    args = [_anywhere(arg, Path(script.folder or "").absolute()) for arg in script.args]
    stated = {name: value for name, value in settings.items() if value}
    return {"path": launcher_of(script) or short_name(script.path), "args": args, **stated}


def _anywhere(arg: str, folder: Path) -> str:
    """The argument with only the last part of a path. The script's folder and those above it have no lasting name."""
    flag, equals, value = arg.rpartition("=")
    if "/" not in value and value != "..":
        return arg
    path = absolute(folder, value)
    return flag + equals + ("." if folder.is_relative_to(path) else path.name)


def _words(args: object) -> list[object]:
    """Arguments that were written as a command line, or as a list in which numbers need no quotes."""
    if isinstance(args, str):
        try:
            return list(shlex.split(args))
        except ValueError as error:
            raise InputError(f"args cannot be split into words ({error}). Write them as a list.") from None
    return [str(word) if type(word) in (int, float) else word for word in (args if isinstance(args, list) else [args])]
