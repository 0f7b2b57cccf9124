"""The flags that several commands share."""

import re
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter, signature
from typing import Annotated, Any, get_args

import typer

from mlhw.errors import InputError
from mlhw.spec import OptionValue, Record, RunSpec, help_for

Command = Callable[..., None]


def _note_json(context: typer.Context, asked: bool) -> bool:
    """Let `main` know, for its errors. It cannot look in the command line, where --json may be a script's."""
    context.ensure_object(dict)["json"] = asked
    return asked


JsonFlag = Annotated[
    bool, typer.Option("--json", callback=_note_json, help="Print one JSON document on standard output.")
]
DetachFlag = Annotated[bool, typer.Option("--detach", help="Queue and return at once.")]
LoopOptions = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Override one loop option.")]


def spec_option(field: str, *flags: str, record: type[Record] = RunSpec, **settings: Any) -> Any:
    """A flag whose help text, with the default that it shows, is that of a record's field."""
    default = record.model_fields[field].default
    shown = f" [default: {default}]" if default and isinstance(default, str | int | float) else ""
    return typer.Option(*flags, help=help_for(field, record) + shown, show_default=False, **settings)


def with_flags(record: type[Record], *, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command a flag for each field of a record, ahead of its own flags. It receives them as `**settings`."""

    def decorate(command: Command) -> Command:
        *own, _settings = signature(command).parameters.values()
        own = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in own]  # so that any order is valid
        added = [_parameter(record, field) for field in record.model_fields if field not in without]
        command.__signature__ = signature(command).replace(parameters=[*added, *own])  # type: ignore[attr-defined]
        return command

    return decorate


def _parameter(record: type[Record], field: str) -> Parameter:
    declared = record.model_fields[field].annotation
    if declared == tuple[str, ...]:
        repeated = Annotated[list[str] | None, spec_option(field, record=record)]
        return Parameter(field, Parameter.KEYWORD_ONLY, default=None, annotation=repeated)
    # A choice is taken as plain text, so that the record checks it and words the error.
    kind = next((kind for kind in (bool, int, float) if kind in (declared, *get_args(declared))), str)
    word = field.replace("_", "-")
    can_be_off = declared == bool | None or record.model_fields[field].default is True
    spelling = f"--{word}/--no-{word}" if can_be_off else f"--{word}"
    parsing = {"parser": _amount, "metavar": "FLOAT"} if field == "budget" else {}
    flag = Annotated[kind | None, spec_option(field, spelling, record=record, **parsing)]  # type: ignore[valid-type]
    return Parameter(field, Parameter.KEYWORD_ONLY, default=None, annotation=flag)


def _amount(typed: str) -> float:
    """An amount of money. A shell takes the $2 of $2000 for a variable, and leaves 000, which must not pass for 0."""
    if not re.fullmatch(r"00+", typed):
        with suppress(ValueError):
            return float(typed)
    raise typer.BadParameter(f"{typed[:30]!r}. Write the number alone, as in --budget 2000, with no $ or comma.")


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Those of the flags that the user typed."""
    return {name: value for name, value in flags.items() if value not in (None, (), [])}


def parse_options(pairs: list[str] | None) -> dict[str, OptionValue]:
    options: dict[str, OptionValue] = {}
    for pair in pairs or []:
        name, equals, value = map(str.strip, pair.partition("="))
        if not (name and equals):
            raise InputError(f"--option takes NAME=VALUE, not {pair!r}.")
        whole = value.isdecimal() and len(value) < 20
        options[name] = int(value) if whole else {"true": True, "false": False}.get(value.lower(), value)
    return options
