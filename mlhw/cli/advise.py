"""`mlhw advise`: whether a job fits, how long it takes, and whether to keep, rent or buy."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from mlhw.advisor.question import Question
from mlhw.cli.flags import JsonFlag, given, with_flags
from mlhw.cli.output import out, print_json, table
from mlhw.safe_text import for_terminal

if TYPE_CHECKING:
    from mlhw.advisor.advice import Advice
    from mlhw.report.tables.advisor_tables import Rows


@with_flags(Question)
def advise(
    everything: Annotated[
        bool, typer.Option("--all", help="Also list every GPU, the builds and this machine.")
    ] = False,
    as_json: JsonFlag = False,
    **settings: Any,
) -> None:
    """Will a job fit, how long will it take, and should you rent or buy? Needs no GPU."""
    from mlhw.lab.estimates import advice

    found = advice.advise(**given(settings))
    if as_json:
        print_json(found)
        return
    _show_answer(found, about_a_gpu=bool(settings["gpu"]) or found.decision.action != "cpu")
    if everything:
        _show_the_rest(found)
    elif found.gpus:
        _say(f"\n--all lists all {len(found.gpus)} GPUs and the builds; --gpu NAME looks at one.", "dim")


def _show_answer(advice: "Advice", *, about_a_gpu: bool) -> None:
    from mlhw.report.tables import advisor_tables as tables

    _say(advice.decision.headline, "bold")
    _say(advice.decision.reason)
    for note in advice.notes:
        _say(f"- {note}")
    if advice.focus and about_a_gpu:
        _say(f"\n{tables.fit_sentence(advice.focus)}")
    _say(f"\nJob: {advice.summary}.")
    if advice.assumptions:
        _say(f"Assumed, as you did not say: {'; '.join(advice.assumptions)}.")
    columns = ("Choice", "Time", "One run", "Price")
    choices = [{column: row[column] for column in columns} for row in tables.shortlist_rows(advice)]
    _table("Choices (times are predicted, for training alone)", choices)
    for note in advice.cpu.notes if advice.cpu else ():
        _say(note, "dim")
    if advice.focus and about_a_gpu:
        _table(f"Predicted memory on the {advice.focus.name}", tables.memory_rows(advice.focus))
        _table("Remedies, each taken alone", [_without(row, "Mind") for row in tables.remedy_rows(advice)])
        if advice.remedies:
            _say(tables.cheapest_card_sentence(advice))
        _table("Predicted time, with that batch on each GPU", tables.scaling_rows(advice.focus))
        for note in advice.focus.notes:
            if note not in advice.notes:
                _say(note, "dim")
    if advice.decision.break_even and advice.decision.action in ("rent", "buy"):
        _say(f"\n{tables.break_even_sentence(advice.decision.break_even)}")


def _show_the_rest(advice: "Advice") -> None:
    from mlhw.report.tables import advisor_tables as tables

    by_speed = sorted(advice.gpus, key=lambda answer: (answer.fit == "no", answer.step_ms or answer.usable_mib))
    _table("Every GPU (predicted)", tables.gpu_rows(by_speed))
    for plan in advice.builds:
        _table(plan.name, tables.build_rows(plan))
        for line in (*(f"{check.part}: {check.text}" for check in plan.checks), plan.price_note):
            _say(line)
    _table("This machine", tables.rating_rows(advice.machine))
    _table("Your GPU runs, against their predictions", tables.observation_rows(advice.observations))


def _without(row: dict[str, str], column: str) -> dict[str, str]:
    return {name: cell for name, cell in row.items() if name != column}


def _say(text: str, style: str | None = None) -> None:
    out.print(for_terminal(text), style=style)  # wrapped, since the advice is prose


def _table(title: str, rows: "Rows") -> None:
    if rows:
        _say(f"\n{title}", "bold")
        drawn = table(list(rows[0]), (row.values() for row in rows), wrap_first=True)
        drawn.header_style = "dim"
        out.print(drawn)
