"""`mlhw run`, `runs`, `show`, `weights` and `cancel`."""

import json
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from mlhw import lab, paths, units
from mlhw.cli import data, following, views
from mlhw.cli.flags import DetachFlag, JsonFlag, LoopOptions, given, parse_options, with_flags
from mlhw.cli.output import err, print_json, say
from mlhw.errors import unknown
from mlhw.lab import runs
from mlhw.spec import RunSpec

RunId = Annotated[str, typer.Argument(metavar="ID", help="A run's id, or its first letters.")]


@with_flags(RunSpec, without=("task", "options", "script"))
def run(
    option: LoopOptions = None,
    name: Annotated[str, typer.Option(help="A name for the run.")] = "",
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
    **settings: Any,
) -> None:
    """Train a model and time it."""
    spec = RunSpec.parse({**given(settings), "options": parse_options(option)})
    data.say_notes([spec])
    with following.downloads() as progress:
        queued = lab.submit(spec, name=name, progress=progress)
    if detach:
        following.note_waiting(queued.id)
    result = queued if detach else following.follow([queued.id])[0]
    views.print_run(result, as_json=as_json)
    if not detach and result.status != "succeeded":
        raise typer.Exit(1)


def list_runs(
    status: Annotated[str | None, typer.Option(help="Only runs with this status.")] = None,
    search: Annotated[str, typer.Option(help="Only runs that show these words in History, accents or not.")] = "",
    limit: Annotated[int | None, typer.Option(min=1, help="At most this many: 25 in a table, all in JSON.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List runs, newest first."""
    from mlhw.results import Status

    statuses = [known for known in get_args(Status) if known == status]
    if status and not statuses:
        raise unknown("status", status, get_args(Status))
    if as_json:
        rows = lab.list_runs(statuses=statuses, search=search, limit=limit)
        print_json([views.run_document(found) for found in runs.get_runs([row.id for row in rows])])
        return
    limit = limit or 25
    rows = lab.list_runs(statuses=statuses, search=search, limit=limit + 1)
    if rows:
        views.print_rows(rows[:limit])
    elif status or search:
        err.print("No run matches.")
    else:
        err.print("No runs yet. Try `mlhw run --model mlp --dataset digits`.")
    if len(rows) > limit:
        err.print(f"These are the newest {limit}. Use --limit for more.")


def show(run_id: RunId, as_json: JsonFlag = False) -> None:
    """Show one run."""
    views.print_run(lab.get_run(run_id), as_json=as_json)


def weights(
    run_id: RunId,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write into.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files of the same names.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Export a run's trained model, with the code that loads it without mlhw."""
    files = lab.export_weights(run_id, output, overwrite=overwrite)
    folder = paths.expand(output)
    about = json.loads((folder / "model.json").read_text(encoding="utf-8"))
    if as_json:
        print_json({"folder": folder, "files": files, **{key: about[key] for key in ("run", "metric", "score")}})
        return
    say(f"Wrote {units.and_joined([str(file.relative_to(folder)) for file in files])} to {folder}.")
    if (score := about["score"]) is not None:
        shown = f"an R² of {score:.3f}" if about["metric"] == "r2" else f"an accuracy of {units.percent(score)}"
        when = f" after its last epoch, number {about['epoch']:,}" if about["epoch"] else ""
        say(f"The model had {shown} on the test part{when}.")
    say(f"To use it, in that folder:\n\n    from load_model import predict\n    {about['example']}")


def cancel(run_id: RunId, as_json: JsonFlag = False) -> None:
    """Stop a queued or running run. Its finished epochs are kept."""
    result = lab.cancel(run_id)
    if result.active:
        err.print("It will stop when its machine answers.")
    elif result.status != "cancelled":
        err.print(f"It had already ended: {result.status}.")
    views.print_run(result, as_json=as_json)
