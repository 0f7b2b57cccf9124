"""`mlhw measure`."""

from contextlib import nullcontext
from typing import Annotated, Any

import typer

from mlhw import lab, paths
from mlhw.cli import following, views
from mlhw.cli.flags import DetachFlag, JsonFlag, given, spec_option, with_flags
from mlhw.spec import Script

# As with python, whatever follows the script is the script's, even --help.
COMMAND_SETTINGS = {"allow_interspersed_args": False}
_DEVICE = "What the script may use: cpu hides the GPUs, and cuda:N shows that one first. By default, the best here."


@with_flags(Script, without=("path", "args", "module"))
def measure(
    script: Annotated[str, typer.Argument(metavar="SCRIPT", help="A file such as train.py, torchrun or accelerate.")],
    args: Annotated[list[str] | None, typer.Argument(metavar="ARGS", help="The script's own arguments.")] = None,
    module: Annotated[bool, typer.Option("-m", help="SCRIPT is a module, as with `python -m`.")] = False,
    device: Annotated[str | None, typer.Option(help=_DEVICE)] = None,
    threads: Annotated[int | None, typer.Option(help="CPU threads. By default, as under plain Python.")] = None,
    time_limit: Annotated[float | None, spec_option("time_limit")] = None,
    name: Annotated[str, typer.Option(help="A name for the run.")] = "",
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
    **settings: Any,
) -> None:
    """Time your own training script, unmodified. mlhw's options go before the script, and its own after it."""
    from mlhw.lab.runs.measuring import spec_for

    args = args or []
    own_args = args[1:] if args[:1] == ["--"] else args
    asked = Script.parse({"path": script, "args": own_args, "module": module, **given(settings)})
    queued = lab.submit(spec_for(asked, device=device, threads=threads, time_limit=time_limit), name=name)
    if detach:
        following.note_waiting(queued.id)
        views.print_run(queued, as_json=as_json)
        return
    with following.echoed(paths.output_path(queued.id)) if asked.whole else nullcontext():
        (result,) = following.follow([queued.id])
    views.print_run(result, as_json=as_json)
    if result.status != "succeeded":
        raise typer.Exit(1)
