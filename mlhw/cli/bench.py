"""`mlhw bench` and `mlhw probe`."""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, Annotated

import typer

from mlhw import units
from mlhw.cli.output import JsonFlag, out, print_json
from mlhw.cli.runs import DetachFlag, given_fields, parse_options, spec_option
from mlhw.safe_text import for_terminal
from mlhw.spec import RunSpec, help_for

if TYPE_CHECKING:
    from mlhw.lab.benchmarks.reading_comparisons import ReadingComparison
    from mlhw.results import Run

_NAMES = "matmul, transfer, memory, input, inference, exercise-1 or iris-forest."


def bench(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help=_NAMES)],
    devices: Annotated[
        list[str] | None, typer.Option("--device", help="Repeat it for several. By default, each that suits.")
    ] = None,
    option: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A setting, such as sizes=512,5000 or gpu=A100.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="For inference and input. [default: torchvision:resnet50]")] = None,
    dataset: Annotated[
        str | None, typer.Option(help="For input, a folder of images. For inference, data that sets the shape.")
    ] = None,
    target: Annotated[str | None, spec_option("target")] = None,
    batch_size: Annotated[int | None, typer.Option(help="For input. [default: 64]")] = None,
    precision: Annotated[str | None, spec_option("precision")] = None,
    preset: Annotated[str | None, typer.Option(help=f"For exercise-1: {help_for('preset')}")] = None,
    image_size: Annotated[int | None, spec_option("image_size")] = None,
    seq_len: Annotated[int | None, spec_option("seq_len")] = None,
    threads: Annotated[int | None, spec_option("threads")] = None,
    machine: Annotated[str | None, spec_option("machine")] = None,
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Run one of the hardware guide's experiments, and show its figure beside ours."""
    from mlhw.cli import following, views
    from mlhw.lab.benchmarks import launching, reading_comparisons, readings

    runs = launching.start(launching.plan(name, devices or (), **given_fields(context), options=parse_options(option)))
    if not detach:
        runs = following.follow([run.id for run in runs])
    finished = [run for run in runs if run.status == "succeeded"]
    comparisons = reading_comparisons.compare_with_first(finished)
    if as_json:
        documents = [{**views.run_document(run), "readings": readings.readings_of(run)} for run in runs]
        beside = [source._asdict() for source in readings.sources_of(runs)[len(runs) :]]
        print_json({"benchmark": name, "runs": documents, "beside": beside, "comparisons": comparisons})
    else:
        print_readings(runs)
        for comparison in comparisons:
            _say(comparison.verdict, style="bold")
    if not detach and len(finished) < len(runs):
        raise typer.Exit(1)


def probe(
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
    machine: Annotated[str | None, spec_option("machine")] = None,
    option: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Override one loop option.")] = None,
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Time a few warmed-up batches, and scale them to an epoch and the whole job."""
    from mlhw.cli import following, views
    from mlhw.lab.runs import queueing

    spec = RunSpec.parse({**given_fields(context), "options": parse_options(option), "task": "probe"})
    with following.downloads() as progress:
        run = queueing.submit(spec, progress=progress)
    if not detach:
        (run,) = following.follow([run.id])
    if as_json:
        found = {reading.name: reading for reading in run.readings}
        ends = {"s": "value", "low_s": "low", "high_s": "high"}
        figures = {
            f"{name}_{end}": getattr(found.get(name), ends[end], None)
            for name, end in product(("step", "epoch", "job"), ends)
        }
        print_json({**views.run_document(run), **figures})
    else:
        print_readings([run])
    if not detach and run.status != "succeeded":
        raise typer.Exit(1)


def print_readings(runs: Sequence["Run"]) -> None:
    """Runs of one benchmark: each one's answer, one table for all, then the notes."""
    from mlhw.cli import views
    from mlhw.lab.benchmarks import readings

    for run in runs:
        _say(f"{run.title}: {run.status} ({run.provenance}, id {run.id})", style="bold")
        _say(views.error_text(run) or readings.headline(run))
    if any(map(readings.readings_of, runs)):
        header, rows = readings.table_of(readings.sources_of(runs))
        out.print()
        out.print(views.table(header, rows, right=range(1 + ("Case" in header), len(header))))
        out.print()
        for text in readings.notes_of(runs):
            _say(text)


def print_comparison(comparison: "ReadingComparison") -> None:
    """For `mlhw compare` of two benchmark runs."""
    from mlhw.cli import views
    from mlhw.lab.benchmarks.reading_comparisons import rows_of

    _say(comparison.verdict, style="bold")
    rows = [[*row, units.times(pair.speedup)] for row, pair in zip(rows_of(comparison), comparison.pairs, strict=True)]
    out.print(views.table(("Figure", "Case", "Baseline", "Candidate", "Speed-up"), rows, right=(2, 3, 4)))
    for warning in comparison.warnings:
        _say(f"Warning: {warning}")


def _say(text: str | None, style: str | None = None) -> None:
    if text:
        out.print(for_terminal(text), style=style, soft_wrap=True)
