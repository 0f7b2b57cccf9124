"""Find and label stored runs."""

import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TypeVar, cast

from mlhw.errors import InputError, StoreError
from mlhw.events import Label
from mlhw.jobs import launcher, logs, recordings, slurm_tracking
from mlhw.lab.runs import listing, published
from mlhw.results import Run, RunRow, Status
from mlhw.safe_text import as_csv
from mlhw.store import runs

_Name = TypeVar("_Name", bound=str)
_SCRIPT_FIGURES = ("step_s", "samples_per_step", "steps_per_epoch")


def refresh() -> None:
    """Bring the stored statuses up to date before they are read. A read-only store is left as it is."""
    with suppress(StoreError):
        launcher.tend()
        slurm_tracking.catch_up()
        recordings.adopt_abandoned()


def listed(one_or_more: Sequence[_Name]) -> Sequence[_Name]:
    """Wrap a lone string in a list. Taken letter by letter, it would name whichever runs begin with those letters."""
    return [cast(_Name, one_or_more)] if isinstance(one_or_more, str) else one_or_more


def get_run(run_id: str) -> Run:
    """One run, by its id or by the first letters of it."""
    return get_runs([run_id])[0]


def get_runs(run_ids: Sequence[str]) -> list[Run]:
    refresh()
    run_ids = listed(run_ids)
    found = runs.get(run_ids)
    return [found.get(run_id) or _published_or_by_prefix(run_id) for run_id in run_ids]


def list_runs(*, statuses: Sequence[Status] = (), search: str = "", limit: int | None = None) -> list[RunRow]:
    """Runs, newest first. `search` keeps those of which History shows each word, whatever its case and accents."""
    refresh()
    if not search.strip():
        return runs.rows(statuses=listed(statuses), limit=limit)
    found = listing.matching(runs.rows(statuses=listed(statuses)), search)
    return found if limit is None else found[: max(limit, 0)]


def store_version() -> tuple[int, int, int]:
    """Cheap numbers that change whenever any run comes, changes or goes."""
    refresh()
    return runs.store_version()


def annotate(run_id: str, *, name: str | None = None, note: str | None = None) -> Run:
    """Change a run's name, its note, or both. An empty name brings back the default."""
    run = get_run(run_id)
    require_stored([run])
    name = run.name if name is None else name
    label = Label.parse({"name": " ".join(name.split()), "note": run.note if note is None else note})
    runs.label(run.id, label.name, label.note)
    if not slurm_tracking.writes_log(run.id):  # its log gets the label when the job ends
        logs.append(run.id, label)
    return get_run(run.id)


def runs_csv(rows: Iterable[RunRow]) -> str:
    """A list of runs for a spreadsheet, in which no name or note can act as a formula."""
    rows = list(rows)
    scripts, scores = runs.scripts(rows), runs.scores(rows)
    lines: list[Iterable[object]] = [(*RunRow._fields, *_SCRIPT_FIGURES, "args", "best_r2", "baseline_accuracy")]
    for row in rows:
        script, steps = scripts.get(row.id, (None, None))
        own = row._asdict() | {"created_at": row.created_at.isoformat(timespec="seconds")}
        figures = (getattr(steps, name, None) for name in _SCRIPT_FIGURES)
        args = shlex.join(script.args) if script else None
        lines.append([*own.values(), *figures, args, *scores.get(row.id, (None, None))])
    return as_csv(lines)


def _published_or_by_prefix(run_id: str) -> Run:
    for run in published.runs():
        if run.id == run_id:
            return run
    matches = runs.ids_starting(run_id) if run_id else []
    if len(matches) > 1:
        raise InputError(f"Several runs begin with {run_id!r}: {', '.join(matches)}. Give more of the id.")
    if not matches:
        raise InputError(f"There is no run {run_id[:60]!r}. It may have been deleted; `mlhw runs` lists the others.")
    return runs.get(matches)[matches[0]]


def require_stored(some: Sequence[Run]) -> None:
    shipped = {run.id for run in published.runs()}
    if fixed := [run.title for run in some if run.id in shipped]:
        raise InputError(f"{fixed[0]} is a published result that ships with mlhw, and cannot be changed.")
