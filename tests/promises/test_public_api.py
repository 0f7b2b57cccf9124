"""A program written against a release keeps working: names and flags may be added here, never removed or changed."""

import inspect
import json
from pathlib import Path

import typer
from pydantic import BaseModel

from mlhw import cli, lab, paths

RECORD = Path(__file__).parents[1] / "frozen" / "public.json"


def surface():
    """Each public name, argument, field, command, flag and page, as a line of text."""
    lines = {f"page {page.stem}" for page in (paths.bundled("app") / "app_pages").glob("*.py")}
    for name in lab.__all__:
        thing = getattr(lab, name)
        lines.add(f"lab.{name}")
        if inspect.isclass(thing) and issubclass(thing, BaseModel):
            lines |= {f"lab.{name}.{field}" for field in thing.model_fields}
        elif not (inspect.isclass(thing) and issubclass(thing, Exception)):
            for place, argument in enumerate(inspect.signature(thing).parameters.values()):
                position = f"{place} " if argument.kind is argument.POSITIONAL_OR_KEYWORD else ""
                optional = "" if argument.default is argument.empty else "="
                lines.add(f"lab.{name}({position}{argument.name}{optional})")
    return lines | set(_commands("mlhw", typer.main.get_command(cli.app)))


def _commands(path, command):
    yield path
    for parameter in command.params:
        yield from (f"{path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts) if flag.startswith("-"))
    positionals = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for place, argument in enumerate(positionals):
        optional = "" if argument.required else "="
        yield f"{path} ({place} {(argument.metavar or argument.name).upper()}{optional})"
    for name, child in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", child)


def test_nothing_public_has_gone():
    assert set(json.loads(RECORD.read_text())) - surface() == set()


def test_nothing_became_public_unnoticed():
    assert surface() - set(json.loads(RECORD.read_text())) == set(), f"if these are meant, add them to {RECORD.name}"
