"""`mlhw advise`: whether a job fits, how long it takes, and whether to keep, rent or buy."""

from typing import Annotated, Any

import typer

from mlhw import lab
from mlhw.advisor.question import Question
from mlhw.cli.flags import JsonFlag, given, spec_option, with_flags
from mlhw.cli.output import out, print_json, table
from mlhw.errors import InputError
from mlhw.report import tables
from mlhw.safe_text import for_terminal
from mlhw.spec import Script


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
        return
    _show_answer(found, about_a_gpu=bool(settings["gpu"]) or found.decision.action != "cpu")
    if everything:
        _show_the_rest(found)
    elif found.gpus:
        _say(f"\n--all lists all {len(found.gpus)} GPUs and the builds; --gpu NAME looks at one.", "dim")


def _show_answer(advice: "lab.Advice", *, about_a_gpu: bool) -> None:
    _say(advice.decision.headline, "bold")
    _say(advice.decision.reason)
    for note in advice.notes:
        _say(f"- {note}")
    if advice.focus and about_a_gpu:
        _say(f"\n{tables.fit_sentence(advice.focus)}")
    _say(f"\nJob: {advice.summary}.")
    if advice.assumptions:
        _say(f"Assumed, as you did not say: {'; '.join(advice.assumptions)}.")
    _table("Choices (times are predicted, for training alone)", tables.shortlist_rows(advice), without=("Why", "Range"))
    for note in advice.cpu.notes if advice.cpu else ():
        _say(note, "dim")
    if advice.focus and about_a_gpu:
        _table(f"Predicted memory on the {advice.focus.name}", tables.memory_rows(advice.focus))
        _table("Remedies, each taken alone", tables.remedy_rows(advice), without=("Mind",))
        if advice.remedies:
            _say(tables.cheapest_card_sentence(advice))
        _table("Predicted time, with that batch on each GPU", tables.scaling_rows(advice.focus))
        for note in advice.focus.notes:
            if note not in advice.notes:
                _say(note, "dim")
    if advice.decision.break_even and advice.decision.action in ("rent", "buy"):
        _say(f"\n{tables.break_even_sentence(advice.decision.break_even)}")


def _show_the_rest(advice: "lab.Advice") -> None:
    from mlhw.report.tables.advisor_tables import gpu_rows

    _table("Every GPU (predicted)", gpu_rows(advice))
    for plan in advice.builds:
        _table(plan.name, tables.build_rows(plan))
        for line in (*(f"{check.part}: {check.text}" for check in plan.checks), plan.price_note):
            _say(line)
    _table("This machine", tables.rating_rows(advice.machine))
    _table("Your GPU runs, against their predictions", tables.observation_rows(advice.observations))


def _say(text: str, style: str | None = None) -> None:
    out.print(for_terminal(text), style=style)  # wrapped, since the advice is prose


def _table(title: str, rows: list[dict[str, str]], *, without: tuple[str, ...] = ()) -> None:
    if rows:
        _say(f"\n{title}", "bold")
        columns = [column for column in rows[0] if column not in without]
        drawn = table(columns, ([row[column] for column in columns] for row in rows), wrap_first=True)
        drawn.header_style = "dim"
        out.print(drawn)
