"""Export and import bundles: zip files that carry runs and studies from one home folder to another."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mlhw import paths
from mlhw.errors import InputError
from mlhw.jobs import bundles, logs
from mlhw.lab.runs import history, published
from mlhw.lab.studies import saved_studies as studies
from mlhw.results import ComparisonOptions, Run, SavedStudy
from mlhw.spec import Record, Study
from mlhw.store import runs
from mlhw.store import studies as stored_studies


class Exported(Record):
    runs: tuple[str, ...]
    unfinished: tuple[str, ...]  # left out, since they would never end in the other home


class Imported(Record):
    imported: tuple[str, ...]
    skipped: tuple[str, ...]  # already here
    studies: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # what was assumed or left out


def bundle_bytes(ids: Sequence[str]) -> bytes:
    """The bundle that `export_bundle` would write."""
    content, _ = _pack(ids)
    return content


def export_bundle(ids: Sequence[str], path: str | Path) -> Exported:
    """Write runs and studies, given by id or a study's name, to one zip. A run takes its study's name along."""
    content, exported = _pack(ids)
    try:
        paths.write_atomically(paths.expand(path), content)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be written: {getattr(error, 'strerror', error)}.") from None
    return exported


def import_bundle(path: str | Path) -> Imported:
    """Add a bundle's runs and studies, all or none. What is already here is skipped."""
    try:
        file = paths.expand(path).open("rb")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from None
    with file:
        bundle = bundles.unpack(file, Path(path).name)
    shipped = {run.id for run in published.runs()} | {study.id for study in published.studies()}
    members = [run_id for study in bundle.studies for run_id in study.runs]
    present = {run.id for run in bundle.runs} | runs.known(members) | shipped
    saved = [study.keeping(present) for study in bundle.studies if study.id not in shipped]
    held = [(here, study) for study in saved if (here := stored_studies.get(study.id))]
    replanned = {
        study.id: _later_plan(study, here) for here, study in held if _launched_later(study, here, bundle.runs)
    }
    added = add_runs(bundle.runs, saved, skip=shipped)
    for study_id, plan in replanned.items():
        studies.replace_plan(study_id, plan)
    notes = [note for here, study in held for note in _differences(here, study, replanned=study.id in replanned)]
    return added.but(notes=notes)


def _launched_later(arriving: SavedStudy, here: SavedStudy, bundled: Sequence[Run]) -> bool:
    """Whether the bundle has another plan for a study, and holds its latest launch."""
    if arriving.plan is None or arriving.plan == here.plan:
        return False
    theirs = [run.created_at for run in bundled if run.id in arriving.runs and run.id not in here.runs]
    return bool(theirs) and all(run.created_at < max(theirs) for run in history.get_runs(here.runs))


def _later_plan(arriving: SavedStudy, here: SavedStudy) -> Study | None:
    """The bundle's plan. A script stays the one on this machine, with its folder and interpreter."""
    if arriving.plan and here.plan and any(job.script for job in here.plan.experiments):
        return arriving.plan.but(experiments=here.plan.experiments)
    return arriving.plan


def _differences(here: SavedStudy, arriving: SavedStudy, *, replanned: bool) -> Iterator[str]:
    """A sentence for each thing that a person wrote or chose, and of which an import keeps one version of two."""
    if arriving.name != here.name:
        yield f"{here.name} keeps its name. The bundle calls it {arriving.name}."
    if arriving.note and arriving.note != here.note:
        yield f"{here.name} keeps its note as it is here. The bundle's reads: {arriving.note}"
    if arriving.options not in (here.options, ComparisonOptions()):
        yield f"{here.name} keeps its Options as they are here. The bundle has others."
    if here.plan and arriving.plan and here.plan.aim != arriving.plan.aim:
        if replanned and here.plan.aim:
            yield f"{here.name} takes the aim of the bundle's later launch, in place of: {here.plan.aim}"
        elif not replanned and arriving.plan.aim:
            yield f"{here.name} keeps the aim of its latest launch. The bundle's reads: {arriving.plan.aim}"


def add_runs(arriving: Sequence[Run], saved: Sequence[SavedStudy], *, skip: Container[str] = ()) -> Imported:
    """Store finished runs and their studies, all or none, but for the runs that are here already or in `skip`."""
    new = {run.id for run in logs.add_finished([run for run in arriving if run.id not in skip], saved)}
    return Imported(
        imported=tuple(run.id for run in arriving if run.id in new),
        skipped=tuple(run.id for run in arriving if run.id not in new),
        studies=tuple(study.id for study in saved),
    )


def _pack(ids: Sequence[str]) -> tuple[bytes, Exported]:
    ids = history.listed(ids)
    stored = runs.known(ids)
    run_ids: list[str] = []
    included: dict[str, SavedStudy] = {}
    for given in ids:
        found = given if given in stored else _resolve(given)
        if isinstance(found, SavedStudy):
            included[found.id] = found
            run_ids += found.runs
        else:
            run_ids.append(found)
    chosen = history.get_runs(list(dict.fromkeys(run_ids)))
    finished = [run for run in chosen if not run.active]
    if not finished:
        raise InputError("There is nothing to export: " + ("no run has ended yet." if chosen else "no run was named."))
    kept = {run.id for run in finished}
    every = {study.id: study for study in studies.list_studies()}
    included |= {run.study_id: every[run.study_id] for run in finished if run.study_id in every}
    content = bundles.pack(finished, [study.keeping(kept) for study in included.values()])
    return content, Exported(runs=tuple(run.id for run in finished), unfinished=tuple(r.id for r in chosen if r.active))


def _resolve(given: str) -> SavedStudy | str:
    """The study with this id or name, or else the full id of the run."""
    with suppress(InputError):
        return studies.get_study(given)
    with suppress(InputError):
        return history.get_run(given).id
    raise InputError(f"No run or study matches {given[:60]!r}. `mlhw runs` and `mlhw studies` list them.")
