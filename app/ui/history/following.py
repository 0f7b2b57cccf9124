"""Keep History current while runs come and go, at little cost to the run that is being timed."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from mlhw.lab import runs
from mlhw.results import ACTIVE, RunRow
from ui.common import live

LEAST_PAUSE_S = 3
# A redraw may read every run, and sends each listed one to the browser, so a longer History is redrawn more rarely.
STORED_PER_PAUSE_S = 1_000
LISTED_PER_PAUSE_S = 200


class Moment(NamedTuple):
    """The runs that can change. The newest stands for those that begin and end between two looks."""

    newest: list[RunRow]
    active: list[RunRow]


def look() -> Moment:
    return Moment(runs.list_runs(limit=1), runs.queue())


def follow(seen: Moment, listed: Sequence[RunRow], n_stored: int) -> None:
    """Redraw the page when a run comes, starts or ends, or a listed one has a new epoch. Look before listing."""
    watched = {row.id for row in listed if row.status in ACTIVE}
    pause_s = LEAST_PAUSE_S + n_stored // STORED_PER_PAUSE_S + len(listed) // LISTED_PER_PAUSE_S
    live.redraw_on_change(lambda: _state(look(), watched), _state(seen, watched), every_s=pause_s)


def _state(moment: Moment, watched: Container[str]) -> object:
    """What a redraw would change."""
    active = {row if row.id in watched else (row.id, row.status) for row in moment.active}
    return [row.id for row in moment.newest], active
