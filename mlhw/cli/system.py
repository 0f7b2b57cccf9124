"""`mlhw doctor` and `mlhw worker`."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from mlhw import lab
from mlhw.cli import following, views
from mlhw.cli.flags import JsonFlag
from mlhw.cli.output import out, print_json, say_aside, table

_BUNDLE = Path("mlhw-self-test.zip")


def doctor(
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Check every training path of each device against the CPU's results.")
    ] = False,
    output: Annotated[Path, typer.Option("--output", "-o", help="The self-test's bundle.")] = _BUNDLE,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Make a new database from the event logs, and keep the old file.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Check the devices and the store, and say why a GPU is not usable."""
    from mlhw.machine.devices import list_devices
    from mlhw.machine.snapshot import snapshot

    document: dict[str, Any] = {"rebuilt": _rebuild()} if rebuild else {}
    found = lab.check_machine()
    sound = all(finding.level != "error" for finding in found)
    if not as_json:
        out.print(table(("Check", "State", "Finding"), ((f.title, f.level, f.text) for f in found)))
    if self_test and sound:
        document["self_test"] = _self_test(output, as_json=as_json)
        sound = document["self_test"]["passed"]
    if as_json:
        devices = [{**dict(device), "available": device.available} for device in list_devices()]
        print_json({"ok": sound, "findings": found, "machine": snapshot(), "devices": devices, **document})
    if not sound:
        raise typer.Exit(1)


def _rebuild() -> dict[str, Any]:
    from mlhw.lab.machines import doctor

    rebuilt = doctor.rebuild_store()
    text = f"Rebuilt from the logs: runs {rebuilt.runs:,}, studies {rebuilt.studies:,}."
    if rebuilt.kept:
        text += f" The old database is kept as {rebuilt.kept}."
    if rebuilt.unreadable:
        text += f" These could not be read: {', '.join(rebuilt.unreadable)}."
    say_aside(text)
    return rebuilt._asdict()


def _self_test(output: Path, *, as_json: bool) -> dict[str, Any]:
    from mlhw.lab.machines import doctor

    runs = following.follow([run.id for run in doctor.start_self_test()])
    if not as_json:
        for run in runs:
            views.print_run(run, as_json=False)
    lab.export_bundle([run.id for run in runs], output)
    say_aside(f"The results are in {output}, with this machine's name and hardware.")
    passed = all(run.status == "succeeded" for run in runs)
    return {"passed": passed, "bundle": output, "runs": [views.run_document(run) for run in runs]}


def worker(
    allow_code: Annotated[
        bool, typer.Option("--allow-code", help="Run queued scripts and model files, whoever queued them.")
    ] = False,
    exit_when_idle: Annotated[bool, typer.Option("--exit-when-idle", help="Stop once the queue is empty.")] = False,
) -> None:
    """Serve the queue from this machine, one run at a time."""
    from mlhw.jobs.worker import serve_in_foreground

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("mlhw").setLevel(logging.INFO)
    serve_in_foreground(allows_code=allow_code, exit_when_idle=exit_when_idle)
