"""The `mlhw` command. Exit status: 0 success, 1 the job failed, 2 bad input.

So that `mlhw --help` stays fast, commands use `lab` and its packages, whose names load on first use. What those do not
export is imported inside the function that needs it.
"""

import io
import sys
from typing import Annotated

import typer

from mlhw import __version__
from mlhw.cli import advise, bench, compare, data, measure, predict, runs, serve, studies, system
from mlhw.cli.output import print_json, say_aside
from mlhw.errors import InputError, MlhwError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"mlhw {__version__}")
        raise typer.Exit


@app.callback()
def _mlhw(
    _version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """What should this training job run on? Measure, compare and predict training on CPUs and GPUs."""


app.command("serve")(serve.serve)
app.command("run")(runs.run)
app.command("measure", context_settings=measure.COMMAND_SETTINGS)(measure.measure)
app.command("runs")(runs.list_runs)
app.command("show")(runs.show)
app.command("weights")(runs.weights)
app.command("cancel")(runs.cancel)
app.command("compare")(compare.compare)
app.command("study")(studies.study)
app.command("studies")(studies.list_studies)
app.command("report")(compare.report)
app.command("export")(studies.export)
app.command("import")(studies.import_)
app.command("advise", cls=advise.Command)(advise.advise)
app.command("currency")(advise.currency)
app.command("predict")(predict.predict)
app.command("probe")(bench.probe)
app.command("bench")(bench.bench)
app.command("doctor")(system.doctor)
app.command("worker")(system.worker)
app.add_typer(data.app, name="data")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a cluster's locale may have no × or ñ
    asked: dict[str, bool] = {}
    try:
        app(prog_name="mlhw", obj=asked)
    except MlhwError as error:
        say_aside(f"Error: {error}")
        if asked.get("json"):
            print_json({"error": str(error)})
        sys.exit(2 if isinstance(error, InputError) else 1)
