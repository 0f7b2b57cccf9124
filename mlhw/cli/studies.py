"""`mlhw study`, `studies`, `export` and `import`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mlhw import lab, units
from mlhw.cli import data, following, views
from mlhw.cli.compare import print_verdicts
from mlhw.cli.flags import DetachFlag, JsonFlag, given, spec_option, with_flags
from mlhw.cli.output import out, print_json, say, say_aside, table
from mlhw.errors import InputError
from mlhw.jobs.slurm.options import SlurmOptions
from mlhw.lab import runs, studies
from mlhw.lab.exchange.logs.records import Stated
from mlhw.spec import LAUNCHERS, Script, Study

_BUILT_IN = "lab, quick, threads, batch-size, model-size, ladder or scaling"


def _slurm_option(field: str, *flags: str, **settings: Any) -> Any:
    about = SlurmOptions.model_fields[field].description
    return typer.Option(*flags, help=f"With --slurm. {about}", show_default=False, **settings)


def study(
    context: typer.Context,
    file_or_name: Annotated[str, typer.Argument(help=f"A TOML file, a script, or one of {_BUILT_IN}.")],
    args: Annotated[list[str] | None, typer.Argument(metavar="ARGS", help="A script's arguments, after --.")] = None,
    python: Annotated[str | None, spec_option("python", record=Script)] = None,
    folder: Annotated[str | None, spec_option("folder", record=Script)] = None,
    steps: Annotated[int | None, spec_option("steps", record=Script)] = None,
    name: Annotated[str | None, typer.Option(help="Another name, which also makes it a separate study.")] = None,
    device: Annotated[list[str] | None, typer.Option(help="Use this device instead of the plan's. Repeatable.")] = None,
    repeats: Annotated[int | None, typer.Option(help="Repeats of each run, instead of the plan's.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would run, and queue nothing. With --slurm, an sbatch script.")
    ] = False,
    detach: DetachFlag = False,
    colab: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Run nothing, but write the plan, a Colab notebook and its wheel there."),
    ] = None,
    git_url: Annotated[str | None, typer.Option(help="With --colab. Install from here, in place of a wheel.")] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Submit the runs to Slurm as a job array.")] = False,
    partition: Annotated[str | None, _slurm_option("partition")] = None,
    account: Annotated[str | None, _slurm_option("account")] = None,
    qos: Annotated[str | None, _slurm_option("qos")] = None,
    cpus: Annotated[int | None, _slurm_option("cpus")] = None,
    gpus: Annotated[int | None, _slurm_option("gpus")] = None,
    memory: Annotated[str | None, _slurm_option("memory")] = None,
    time: Annotated[str | None, _slurm_option("time")] = None,
    exclusive: Annotated[bool | None, _slurm_option("exclusive", "--exclusive")] = None,
    parallel: Annotated[int | None, _slurm_option("parallel")] = None,
    extra: Annotated[list[str] | None, _slurm_option("extra", "--sbatch", metavar="NAME=VALUE")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a grid of runs with interleaved repeats: here, on Slurm, or on Colab."""
    from mlhw.cli import remote_studies

    changes = given({"name": name, "devices": device, "repeats": repeats})
    asked = given({field: context.params[field] for field in SlurmOptions.model_fields})
    if asked and not slurm:
        first = next(iter(asked))
        raise InputError(f"--{'sbatch' if first == 'extra' else first} is for Slurm. Add --slurm, or leave it out.")
    if git_url and not colab:
        raise InputError("--git-url is for the Colab notebook. Add --colab FOLDER, or leave it out.")
    if colab and (slurm or dry_run or device):
        raise InputError("--colab only writes files, and takes no --slurm, --dry-run or --device.")
    source = _source(file_or_name, given({"args": args, "python": python, "folder": folder, "steps": steps}))
    if slurm:
        started = remote_studies.to_slurm(source, changes, SlurmOptions.parse(asked), dry_run=dry_run, as_json=as_json)
        if started:
            _conclude(started, wait=not detach, as_json=as_json, on_slurm=True)
        return
    plan = (source if isinstance(source, Study) else studies.load_study(source)).but(**changes)
    if colab:
        remote_studies.to_colab(plan, colab, git_url, as_json=as_json)
    elif dry_run:
        _print_plan(plan, as_json=as_json)
    else:
        _announce(plan, trace=False)
        data.say_notes(plan.experiments)
        with following.downloads() as progress:
            started = studies.start_study(plan, progress=progress)
        _conclude(started, wait=not detach, as_json=as_json)


def _source(file_or_name: str, of_script: dict[str, Any]) -> Study | str:
    """The plan for a script, or else the name of the plan to load."""
    if file_or_name.endswith(".py") or file_or_name in LAUNCHERS:
        from mlhw.lab.studies.script_plans import study_of

        return study_of(Script.parse({"path": file_or_name, **of_script}))
    if "args" in of_script:
        raise InputError(f"Only a script takes arguments, such as {of_script['args'][0]!r}. Name one study at a time.")
    if of_script:
        raise InputError(f"--{next(iter(of_script))} is for a script. In a study file, it is a key beside `script`.")
    return file_or_name


def _announce(plan: Study, *, trace: bool) -> None:
    expected = studies.expected_time(plan, trace=trace)
    line = f"{plan.name}: {units.counted(expected.n_runs, 'run')}"
    if expected.n_unknown < expected.n_runs:
        line += f", predicted to take {units.duration(expected.seconds, 2)}"
        line += f" ({units.duration(expected.low_s, 2)} to {units.duration(expected.high_s, 2)})"
        line += f", without {expected.n_unknown} that cannot be predicted" if expected.n_unknown else ""
    say_aside(f"{line}.")
    if notice := studies.relaunch_notice(plan):
        say_aside(notice)


def _print_plan(plan: Study, *, as_json: bool) -> None:
    from mlhw.cli import remote_studies

    specs = [runs.check(spec) for spec in studies.plan_runs(plan)]
    _announce(plan, trace=True)
    if as_json:
        print_json(remote_studies.unstarted_document(plan, planned=specs))
    else:
        say("\n".join(map(runs.command_for, specs)))


def _conclude(started: "lab.SavedStudy", *, wait: bool, as_json: bool, on_slurm: bool = False) -> None:
    if wait:
        try:
            members = following.follow(started.runs, cancel_on_interrupt=not on_slurm)
        except KeyboardInterrupt:
            if on_slurm:
                say_aside("The jobs go on. `mlhw runs` shows them, and `mlhw cancel ID` stops one.")
            raise
    else:
        members = runs.get_runs(started.runs)
        following.note_waiting(started.runs[0])
    documents = [views.run_document(run) for run in members]
    document: dict[str, Any] = {"id": started.id, "name": started.name, "runs": documents}
    if wait:
        from mlhw.lab.studies import comparisons, saved_studies

        # With the same plan's earlier and imported runs, as its report will have them.
        found = comparisons.analyse(saved_studies.study_runs(started.id), started)
        document["verdicts"] = comparisons.verdicts(found)
        if not as_json:
            print_verdicts(found)
    if as_json:
        print_json(document)
    else:
        say(f"Study {started.id}. For its report: mlhw report {started.id} -o report.html")
    if wait and any(run.status != "succeeded" for run in members):
        raise typer.Exit(1)


def list_studies(as_json: JsonFlag = False) -> None:
    """List studies and saved comparisons."""
    every = studies.list_studies()
    if as_json:
        print_json(every)
    else:
        rows = ((one.id, one.name, _size(one), f"{one.created_at.astimezone():%Y-%m-%d %H:%M}") for one in every)
        out.print(table(("Id", "Name", "Runs", "Created"), rows, right=(2,)))


def _size(study: "lab.SavedStudy") -> str:
    return f"{len(study.runs)}, and {len(study.deleted)} deleted" if study.deleted else str(len(study.runs))


def export(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Runs or studies, by id or by a study's name.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The zip to write.")],
    as_json: JsonFlag = False,
) -> None:
    """Pack runs or studies into a bundle for another machine."""
    exported = lab.export_bundle(ids, output)
    if exported.unfinished:
        say_aside(f"Left out, since they have not ended: {', '.join(exported.unfinished)}.")
    if as_json:
        print_json({"file": output, "exported": len(exported.runs), **dict(exported)})
    else:
        say(f"Wrote {units.counted(len(exported.runs), 'run')} to {output}.")


@with_flags(Stated)
def import_(
    file: Annotated[Path, typer.Argument(help="A bundle, a training log, or a run's folder of logs.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show a log's epochs as read, and add nothing.")] = False,
    as_json: JsonFlag = False,
    **stated: Any,
) -> None:
    """Add the runs of a bundle or a log: TensorBoard, MLflow, trainer_state.json or a CSV of epochs."""
    if dry_run:
        _print_log(file, stated, as_json=as_json)
        return
    added = lab.import_file(file, **stated)
    for note in added.notes:
        say_aside(note)
    ids = added.imported + added.skipped
    if as_json:
        counts = {"imported": len(added.imported), "skipped": len(added.skipped)}
        print_json({**counts, "runs": ids, "studies": added.studies, "warnings": added.notes})
        return
    out.print(f"Imported {units.counted(len(added.imported), 'run')}; skipped {len(added.skipped)} already here.")
    if len(added.studies) == 1:
        say(f"For its report: mlhw report {added.studies[0]} -o report.html")
    elif len(ids) == 1:
        say(f"To see it: mlhw show {ids[0]}\nTo compare it with a run of yours: mlhw compare YOURS {ids[0]}")


def _print_log(file: Path, stated: dict[str, Any], *, as_json: bool) -> None:
    from mlhw.lab import exchange

    preview = exchange.preview_log(file, **stated)
    if preview is None:
        raise InputError(f"{file.name} is a bundle, which needs no reading. Import it without --dry-run.")
    if preview.question:
        raise preview.question
    notes = [str(remark) for remark in preview.remarks]
    for note in notes:
        say_aside(note)
    if as_json:
        print_json({"runs": [views.run_document(run) for run in preview.runs], "warnings": notes})
        return
    for run in preview.runs:
        say(f"{run.title}: {exchange.headline(run)}", "bold")
        score, shown = ("R²", units.r2) if run.metric == "r2" else ("Accuracy", units.percent)
        rows = [(one.epoch, units.duration(one.train_s), _loss(one.loss), shown(one.score)) for one in run.epochs]
        if rows:
            out.print(table(("Epoch", "Time", "Loss", score), rows, right=(0, 1, 2, 3)))


def _loss(loss: float | None) -> str:
    return units.MISSING if loss is None else f"{loss:.4g}"
