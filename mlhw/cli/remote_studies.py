"""The parts of `mlhw study` that send a plan to Slurm or to Colab."""

from pathlib import Path
from typing import Any

from mlhw import units
from mlhw.cli import following
from mlhw.cli.output import print_json, say, say_aside
from mlhw.errors import InputError
from mlhw.lab.exchange import carried_scripts, colab
from mlhw.lab.studies import plans, saved_studies, slurm, study_files
from mlhw.results import SavedStudy
from mlhw.spec import Study


def to_slurm(
    source: Study | str, changes: dict[str, Any], options: slurm.SlurmOptions, *, dry_run: bool, as_json: bool
) -> SavedStudy | None:
    """Submit the study to Slurm and return it. A dry run prints the batch script, and returns None."""
    if not dry_run and (reason := slurm.unavailable()):
        raise InputError(f"{reason} --dry-run prints the script all the same.")
    plan = (source if isinstance(source, Study) else slurm.load_study(source, options)).but(**changes)
    draft = slurm.draft_submission(plan, options)
    devices = " and ".join(dict.fromkeys(spec.device for spec in draft.runs))
    say_aside(f"{plan.name}: {units.counted(draft.n_jobs, 'Slurm job')}, on {devices}. {draft.limit.sentence}")
    if dry_run:
        script = slurm.sbatch_script(plan, draft.options)
        if as_json:
            print_json(unstarted_document(plan, planned=draft.runs, script=script))
        else:
            print(script, end="")
        return None
    if notice := saved_studies.relaunch_notice(plan):
        say_aside(notice)
    with following.downloads() as progress:
        started = slurm.submit_study(plan, draft.options, progress=progress)
    say_aside(f"Submitted study {started.id}. It goes on if you press Ctrl-C or log out.")
    return started


def unstarted_document(plan: Study, **details: Any) -> dict[str, Any]:
    """The JSON of a study that has queued no runs here."""
    return {"id": plans.study_id(plan), "name": plan.name, "runs": [], **details}


def to_colab(plan: Study, folder: Path, git_url: str | None, *, as_json: bool) -> None:
    stem = colab.file_stem(plan)
    files = colab.files(plan, git_url)
    carried = carried_scripts.carry(plan)
    if carried.files:
        for sentence in carried_scripts.contents(carried, colab.script_archive_name(plan)):
            say_aside(sentence)
    folder = folder.expanduser()
    if not (folder / f"{stem}.toml").exists():  # it may be the user's own plan, with their comments
        files[f"{stem}.toml"] = lambda: study_files.study_toml(plan)
    colab.write_files(files, folder)
    if as_json:
        print_json(unstarted_document(plan, files=[folder / name for name in files]))
    else:
        say(f"Wrote {', '.join(files)} to {folder}.")
        say(f"At colab.research.google.com, upload {stem}.ipynb and choose Runtime > Run all.")
        say(f"Then add what it downloads: mlhw import {colab.bundle_name(plan)}")
