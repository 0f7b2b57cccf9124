"""`mlhw run`, `runs`, `show` and `cancel`."""

from typing import Annotated, Any, get_args

import typer

from mlhw.cli.output import JsonFlag, err, print_json
from mlhw.errors import InputError, unknown
from mlhw.spec import OptionValue, RunSpec, help_for

RunId = Annotated[str, typer.Argument(metavar="ID", help="A run's id, or its first letters.")]
DetachFlag = Annotated[bool, typer.Option("--detach", help="Queue and return at once.")]


def spec_option(field: str, *flags: str) -> Any:
    """A flag whose help and default are those of a `RunSpec` field. It is None unless given."""
    default = RunSpec.model_fields[field].default
    shown = f" [default: {default}]" if default and isinstance(default, str | int | float) else ""
    return typer.Option(*flags, help=help_for(field) + shown, show_default=False)


def given_fields(context: typer.Context) -> dict[str, Any]:
    return {name: value for name, value in context.params.items() if name in RunSpec.model_fields and value is not None}


def parse_options(pairs: list[str] | None) -> dict[str, OptionValue]:
    options: dict[str, OptionValue] = {}
    for pair in pairs or []:
        name, equals, value = map(str.strip, pair.partition("="))
        if not (name and equals):
            raise InputError(f"--option takes NAME=VALUE, not {pair!r}.")
        whole = value.isdecimal() and len(value) < 20
        options[name] = int(value) if whole else {"true": True, "false": False}.get(value.lower(), value)
    return options


def run(
    context: typer.Context,
    model: Annotated[str | None, spec_option("model")] = None,
    dataset: Annotated[str | None, spec_option("dataset")] = None,
    epochs: Annotated[int | None, spec_option("epochs")] = None,
    device: Annotated[str | None, spec_option("device")] = None,
    preset: Annotated[str | None, spec_option("preset")] = None,
    precision: Annotated[str | None, spec_option("precision")] = None,
    batch_size: Annotated[int | None, spec_option("batch_size")] = None,
    lr: Annotated[float | None, spec_option("lr")] = None,
    optimizer: Annotated[str | None, spec_option("optimizer")] = None,
    seed: Annotated[int | None, spec_option("seed")] = None,
    threads: Annotated[int | None, spec_option("threads")] = None,
    target: Annotated[str | None, spec_option("target")] = None,
    accumulation: Annotated[int | None, spec_option("accumulation")] = None,
    checkpointing: Annotated[bool, spec_option("checkpointing", "--checkpointing")] = False,
    image_size: Annotated[int | None, spec_option("image_size")] = None,
    seq_len: Annotated[int | None, spec_option("seq_len")] = None,
    loader_workers: Annotated[int | None, spec_option("loader_workers")] = None,
    nproc: Annotated[int | None, spec_option("nproc")] = None,
    machine: Annotated[str | None, spec_option("machine")] = None,
    option: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Override one loop option.")] = None,
    name: Annotated[str, typer.Option(help="A name for the run.")] = "",
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Train a model and time it."""
    from mlhw.cli import following, views
    from mlhw.lab.runs import queueing

    spec = RunSpec.parse({**given_fields(context), "options": parse_options(option)})
    with following.downloads() as progress:
        queued = queueing.submit(spec, name=name, progress=progress)
    if detach:
        following.note_waiting(queued.id)
    result = queued if detach else following.follow([queued.id])[0]
    views.print_run(result, as_json=as_json)
    if not detach and result.status != "succeeded":
        raise typer.Exit(1)


def list_runs(
    status: Annotated[str | None, typer.Option(help="Only runs with this status.")] = None,
    search: Annotated[str, typer.Option(help="Only runs whose name, note, job or machine has these words.")] = "",
    limit: Annotated[int | None, typer.Option(min=1, help="At most this many: 25 in a table, all in JSON.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List runs, newest first."""
    from mlhw.cli import views
    from mlhw.lab.runs import history
    from mlhw.results import Status

    statuses = [known for known in get_args(Status) if known == status]
    if status and not statuses:
        raise unknown("status", status, get_args(Status))
    if as_json:
        rows = history.list_runs(statuses=statuses, search=search, limit=limit)
        print_json([views.run_document(found) for found in history.get_runs([row.id for row in rows])])
        return
    limit = limit or 25
    rows = history.list_runs(statuses=statuses, search=search, limit=limit + 1)
    if rows:
        views.print_rows(rows[:limit])
    else:
        err.print(
            "No run matches." if status or search else "No runs yet. Try `mlhw run --model mlp --dataset digits`."
        )
    if len(rows) > limit:
        err.print(f"These are the newest {limit}. Use --limit for more.")


def show(run_id: RunId, as_json: JsonFlag = False) -> None:
    """Show one run."""
    from mlhw.cli import views
    from mlhw.lab.runs import history

    views.print_run(history.get_run(run_id), as_json=as_json)


def cancel(run_id: RunId, as_json: JsonFlag = False) -> None:
    """Stop a queued or running run. Its finished epochs are kept."""
    from mlhw.cli import views
    from mlhw.lab.runs import queueing

    result = queueing.cancel(run_id)
    if result.status != "cancelled":
        err.print(
            "It will stop when its machine answers." if result.active else f"It had already ended: {result.status}."
        )
    views.print_run(result, as_json=as_json)
