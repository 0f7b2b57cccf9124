"""`mlhw advise`: whether a job fits, how long it takes, and whether to keep, rent or buy."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from mlhw import lab, money
from mlhw.advisor.language.settings import OF_BOTH, OF_FINE_TUNING, OF_RUNNING
from mlhw.advisor.question import Question
from mlhw.cli import advice_views
from mlhw.cli.flags import JsonFlag, given, spec_option, with_flags
from mlhw.cli.output import print_json, say, say_aside, waiting
from mlhw.errors import InputError
from mlhw.lab import exchange
from mlhw.spec import Script

_SECTIONS = {
    "The GPU and the money": ("gpu", "owned", "budget", "hours_per_week", "whole_computer", "spot", "free"),
    "Any language model": OF_BOTH,
    "Fine-tuning a language model": OF_FINE_TUNING,
    "Running a language model": OF_RUNNING,
    "Your own script": ("script", "args", "module", "python", "folder", "time_limit"),
    "Output": ("everything", "notebook", "as_json", "help"),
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
    notebook: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write a notebook there that does the job on a free GPU.")
    ] = None,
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
    with waiting("Predicting. A new script or model is traced first, and this CPU is timed once."):
        found = lab.advise(**given(settings | {"time_limit": time_limit}))
    question = Question.parse(given({field: settings[field] for field in Question.model_fields}))
    written = _write_notebook(found, question, settings.get("script"), notebook.expanduser()) if notebook else None
    if as_json:
        print_json(found)
    else:
        advice_views.show(found, question, everything=everything)
    if written:
        say_aside(written)


def _write_notebook(advice: "lab.Advice", question: Question, script: Script | None, folder: Path) -> str:
    notebook = exchange.free_notebook(advice, question, script)
    first = next(iter(notebook.files))
    if (folder / first).exists():
        raise InputError(f"{folder / first} exists, and may hold your edits. Remove it, or name another folder.")
    exchange.write_files(notebook.files, folder)
    return (
        f"Wrote {', '.join(notebook.files)} to {folder}. Open {first} in Colab or Kaggle, choose a GPU and run all. "
        f"{notebook.remark}"
    )


def currency(
    code: Annotated[str | None, typer.Argument(help="Its three letters, such as EUR, MXN or USD.")] = None,
    rate: Annotated[float | None, typer.Argument(help="How much of it one US dollar buys.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show or set the currency of every price, budget and report."""
    own = money.currency() if code is None else money.set_currency(code, rate)
    if as_json:
        print_json(own)
    elif own.code == money.US_DOLLAR.code:
        say("Prices are in US dollars.")
    else:
        say(f"Prices are in {own.code}: at your rate of {own.as_of}, 100 US dollars are {money.price(100)}.")
