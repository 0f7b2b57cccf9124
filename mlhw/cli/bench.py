"""`mlhw bench` and `mlhw probe`."""

from typing import Annotated, Any

import typer

from mlhw import lab
from mlhw.cli import data, following, views
from mlhw.cli.flags import DetachFlag, JsonFlag, LoopOptions, given, parse_options, spec_option, with_flags
from mlhw.cli.output import print_json, say
from mlhw.lab import benchmarks
from mlhw.spec import RunSpec, help_for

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
    settings = {field: value for field, value in given(context.params).items() if field in RunSpec.model_fields}
    runs = benchmarks.start(benchmarks.plan(name, devices or (), **settings, options=parse_options(option)))
    if not detach:
        runs = following.follow([run.id for run in runs])
    finished = [run for run in runs if run.status == "succeeded"]
    comparisons = benchmarks.compare_with_first(finished)
    if as_json:
        documents = [{**views.run_document(run), "readings": benchmarks.readings_of(run)} for run in runs]
        others = benchmarks.sources_of(runs)[len(runs) :]
        beside = [{"name": source.name, "device": source.device, "readings": source.readings} for source in others]
        print_json({"benchmark": name, "runs": documents, "beside": beside, "comparisons": comparisons})
    else:
        views.print_readings(runs)
        for comparison in comparisons:
            say(comparison.verdict, "bold")
    if not detach and len(finished) < len(runs):
        raise typer.Exit(1)


@with_flags(RunSpec, without=("script", "task", "options", "nproc"))
def probe(option: LoopOptions = None, detach: DetachFlag = False, as_json: JsonFlag = False, **settings: Any) -> None:
    """Time a few warmed-up batches, and scale them to an epoch and the whole job."""
    spec = RunSpec.parse({**given(settings), "options": parse_options(option), "task": "probe"})
    data.say_notes([spec])
    with following.downloads() as progress:
        run = lab.submit(spec, progress=progress)
    if not detach:
        (run,) = following.follow([run.id])
    if as_json:
        document = views.run_document(run)
        readings = {reading.name: reading for reading in run.readings}
        for name in ("step", "epoch", "job"):
            for suffix, field in (("s", "value"), ("low_s", "low"), ("high_s", "high")):
                document[f"{name}_{suffix}"] = getattr(readings.get(name), field, None)
        print_json(document)
    else:
        views.print_readings([run])
    if not detach and run.status != "succeeded":
        raise typer.Exit(1)
