"""`mlhw advise`: whether a job fits, how long it takes, and whether to keep, rent or buy."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from mlhw import lab
from mlhw.advisor.language.settings import OF_BOTH, OF_FINE_TUNING, OF_RUNNING
from mlhw.advisor.question import Question
from mlhw.cli import advice_views
from mlhw.cli.flags import JsonFlag, given, spec_option, with_flags
from mlhw.cli.output import print_json
from mlhw.errors import InputError
from mlhw.spec import Script

_SECTIONS = {
    "The GPU and the money": ("gpu", "owned", "budget", "hours_per_week", "whole_computer", "spot"),
    "Any language model": OF_BOTH,
    "Fine-tuning a language model": OF_FINE_TUNING,
    "Running a language model": OF_RUNNING,
    "Your own script": ("script", "args", "module", "python", "folder", "time_limit"),
    "Output": ("everything", "as_json", "help"),
}


class Command(TyperCommand):
    """Lists its many flags in sections. typer's own panels need its rich help, which the other commands do without."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        section_of = {name: section for section, names in _SECTIONS.items() for name in names}
        records: dict[str, list[tuple[str, str]]] = {section: [] for section in ("The job", *_SECTIONS)}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                records[section_of.get(parameter.name or "", "The job")].append(record)
        for section, listed in records.items():
            with formatter.section(section):
                formatter.write_dl(listed)


@with_flags(Question)
def advise(
    script: Annotated[
        str | None, typer.Option(help="Your own training script, to trace. Its arguments go last, after `--`.")
    ] = None,
    args: Annotated[list[str] | None, typer.Argument(metavar="-- ARGS", help="The script's own arguments.")] = None,
    module: Annotated[
        bool, typer.Option("--module", "-m", help="The script is a module, as with `python -m`.")
    ] = False,
    python: Annotated[str | None, spec_option("python", record=Script)] = None,
    folder: Annotated[str | None, spec_option("folder", record=Script)] = None,
    time_limit: Annotated[
        float | None, typer.Option(help="Seconds to wait for a script's step. [default: 120]", show_default=False)
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also list every GPU, the builds and this machine.")
    ] = False,
    as_json: JsonFlag = False,
    **settings: Any,
) -> None:
    """Will a job fit, how long will it take, and should you rent or buy? Needs no GPU."""
    if script is None and (args or module or python or folder):
        stray = repr(args[0]) if args else "--module, --python or --folder"
        raise InputError(f"{stray} needs a script. Name one with --script train.py, or a model with --model.")
    if script is not None:
        fields = {"path": script, "args": args or (), "module": module, "python": python, "folder": folder}
        settings["script"] = Script.parse(fields)
    found = lab.advise(**given(settings | {"time_limit": time_limit}))
    if as_json:
        print_json(found)
    else:
        advice_views.show(found, names_a_gpu=bool(settings["gpu"]), everything=everything)
