"""`mlhw data`: list, download, add, inspect and remove datasets."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from mlhw import lab
from mlhw.cli.flags import JsonFlag
from mlhw.cli.following import downloads
from mlhw.cli.output import out, print_json, say, say_aside, table
from mlhw.spec import RunSpec, help_for

if TYPE_CHECKING:
    from mlhw.datasets import Inspection

app = typer.Typer(no_args_is_help=True, help="Built-in datasets, and your own tables, arrays and images.")

Target = Annotated[str | None, typer.Option(help=help_for("target"))]
Ignore = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help=help_for("ignore"))]
MOST_LISTED = 20


@app.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """Show the datasets that can be named, and whether each is on this machine."""
    entries = lab.list_datasets()
    if as_json:
        print_json(entries)
        return
    rows = []
    for entry in entries:
        absent = f"to fetch ({entry.download_mb} MB)" if entry.origin == "built-in" else "missing"
        rows.append((entry.name, "ready" if entry.ready else absent, entry.about))
    out.print(table(("Dataset", "State", "About"), rows, wrap_first=True))


@app.command()
def fetch(
    name: Annotated[str, typer.Argument(help="mnist, fashion-mnist or cifar10.")], as_json: JsonFlag = False
) -> None:
    """Download a built-in dataset, unless it is here already."""
    with downloads() as progress:
        info = lab.fetch_dataset(name, progress=progress)
    _show(lab.inspect_dataset(info.name), as_json)


@app.command()
def add(
    name: Annotated[str, typer.Argument(help="mnist, fashion-mnist or cifar10, or a new name for your own data.")],
    path: Annotated[str, typer.Argument(help="A file or folder, packed or unpacked.")],
    target: Target = None,
    ignore: Ignore = None,
    as_json: JsonFlag = False,
) -> None:
    """Take a built-in dataset's files from a copy, or give your own data a name."""
    with downloads() as progress:
        info = lab.add_dataset(name, path, target=target, ignore=ignore or (), progress=progress)
    found = lab.inspect_dataset(info.name)
    _show(found.but(info=found.info.but(warnings=info.warnings)), as_json)


@app.command()
def inspect(
    dataset: Annotated[str, typer.Argument(metavar="PATH", help="A file, a folder, or a dataset's name.")],
    target: Target = None,
    ignore: Ignore = None,
    image_size: Annotated[int | None, typer.Option(help=help_for("image_size"))] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what is understood of a dataset, and what is dropped and why."""
    with downloads() as progress:
        found = lab.inspect_dataset(
            dataset, target=target, ignore=ignore or (), image_size=image_size, progress=progress
        )
    _show(found, as_json)


@app.command()
def remove(name: Annotated[str, typer.Argument(help="A name from mlhw data list.")]) -> None:
    """Forget a name that you added, leaving its files alone, or delete an upload."""
    lab.remove_dataset(name)
    say(f"Removed {name}.")


def say_notes(specs: Iterable[RunSpec]) -> None:
    """Before runs start, say what is dropped, assumed or doubted in their data."""
    from mlhw.lab.data import notes_for

    with downloads() as progress:
        notes = notes_for(specs, progress=progress)
    for note in notes:
        say_aside(note)


def _show(found: "Inspection", as_json: bool) -> None:
    from mlhw.datasets.summary import headline, value_range

    info = found.info
    if as_json:
        columns = {"target": found.target, "features": found.features, "suspects": found.suspects}
        print_json({**dict(info), "n_samples": info.n_samples, **columns})
        return
    classes = [f"{name} ({n:,})" for name, n in zip(info.classes, info.class_counts, strict=True)]
    features = [f.name + (f" ({f.categories} categories)" if f.categories else "") for f in found.features]
    say(f"{info.name}: {headline(info)}")
    _say_list("Target", [found.target] if found.target else [])
    _say_list("Classes", classes)
    _say_list("Values", [value_range(found.spread)] if found.spread else [])
    _say_list("Features", features)
    _say_list("Fingerprint", [info.fingerprint or ""])
    if info.streamed:
        say("It is too large to hold in memory, and streams from disk.")
    for warning in info.warnings:
        say(f"{'Warning' if warning in found.cautions else 'Note'}: {warning}")


def _say_list(label: str, values: list[str]) -> None:
    if values:
        more = f" and {len(values) - MOST_LISTED:,} more" if len(values) > MOST_LISTED else ""
        say(f"{label + ':':<13}{', '.join(values[:MOST_LISTED])}{more}")
