"""The shell commands that repeat a run."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlhw.spec import RunSpec, Script
from mlhw.workloads import bench_options, is_classical
from mlhw.workloads.scripts import command_words


def command_for(spec: RunSpec) -> str:
    """The command with only the flags that differ from its defaults, and those that name the job."""
    if spec.script:
        return _script_command(spec, spec.script)
    if spec.task == "self-test":
        return "mlhw doctor --self-test"
    if spec.task not in ("train", "probe"):
        return shlex.join(["mlhw", "bench", spec.task, *flags_for(_benchmark_settings(spec))])
    always = {"model", "dataset", "device"} if is_classical(spec.model) else {"model", "dataset", "device", "epochs"}
    default = RunSpec(task=spec.task)
    settings = {field: value for field, value in spec if field in always or value != getattr(default, field)}
    return shlex.join(["mlhw", "run" if spec.task == "train" else "probe", *flags_for(settings)])


def flags_for(settings: Mapping[str, Any]) -> list[str]:
    """Fields of a record as the words of a command line."""
    words = []
    for field, value in settings.items():
        flag = "--" + field.replace("_", "-")
        if field == "options":
            for name, given in value.items():
                words += ["--option", f"{name}={str(given).lower() if isinstance(given, bool) else given}"]
        elif isinstance(value, tuple | list):
            for each in value:
                words += [flag, str(each)]
        elif isinstance(value, bool):
            words.append(flag if value else flag.replace("--", "--no-", 1))
        else:
            words += [flag, str(value)]
    return words


def _script_command(spec: RunSpec, script: Script) -> str:
    settings = {"device": spec.device, "threads": spec.threads, "time_limit": spec.time_limit}
    settings |= {field: value for field, value in script if field not in ("path", "args", "module")}
    flags = flags_for({field: value for field, value in settings.items() if value})
    if script.args[:1] == ("--",):  # the command drops one
        script = script.but(args=("--", *script.args))
    return shlex.join(["mlhw", "measure", *flags, *command_words(script)])


def study_command(script: Script) -> str | None:
    """The command that makes a study of a measured script, from this folder. A module needs a study file."""
    if script.module or not script.path.endswith(".py"):
        return None
    file, here = Path(script.path), Path.cwd()
    is_here = script.folder == str(here) and file.is_relative_to(here)
    settings = {"python": script.python, "folder": None if is_here else script.folder, "steps": script.steps}
    flags = flags_for({field: value for field, value in settings.items() if value})
    arguments = ["--", *script.args] if script.args else []
    return shlex.join(["mlhw", "study", str(file.relative_to(here) if is_here else file), *flags, *arguments])


def _benchmark_settings(spec: RunSpec) -> dict[str, Any]:
    default = bench_options.default_spec(spec.task)
    fields = ("threads", "machine", *bench_options.FIELDS.get(spec.task, ()))
    changed = {field: getattr(spec, field) for field in fields if getattr(spec, field) != getattr(default, field)}
    usual = bench_options.settings_of(default)
    options = {name: value for name, value in spec.options.items() if value != usual.get(name)}
    return {"device": spec.device, **changed, "options": options}
