"""Print results on standard output, and progress and errors on standard error."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console

from mlhw.safe_text import for_terminal

if TYPE_CHECKING:
    from rich.status import Status
    from rich.table import Table

# Markup is off, so that a name such as "[red]" stays text. Style with `rich.text.Text` or `style=`.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(text: str, style: str | None = None) -> None:
    """Print a result. It is not wrapped, so that a path or a command in it can be copied."""
    out.print(for_terminal(text), style=style, soft_wrap=True)


def say_aside(text: str, style: str | None = None) -> None:
    """As `say`, but on standard error, where it stays out of a JSON document or a pipe."""
    err.print(for_terminal(text), style=style, soft_wrap=True)


def waiting(text: str) -> "Status":
    """Show in a terminal what a block is doing. It hardly moves, since the block may be timing the CPU."""
    return err.status(text, refresh_per_second=0.5)


def table(
    headings: Sequence[str], rows: Iterable[Iterable[object]], *, right: Sequence[int] = (), wrap_first: bool = False
) -> "Table":
    """A plain table. `right` lists the columns of numbers. The first column stays on one line, unless `wrap_first`."""
    from rich.table import Table

    drawn = Table(box=None, pad_edge=False, header_style="bold")
    for index, heading in enumerate(headings):
        one_line = index == 0 and not wrap_first
        drawn.add_column(heading, justify="right" if index in right else "left", no_wrap=one_line, overflow="fold")
    for row in rows:
        drawn.add_row(*(for_terminal(str(cell)) for cell in row))
    return drawn


def print_json(document: Any) -> None:
    """Print plain values and records as strict JSON, in which a number that is not finite becomes null."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(document, inf_nan_mode="null"), indent=2, allow_nan=False))
