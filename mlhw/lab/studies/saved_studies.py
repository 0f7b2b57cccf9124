"""Studies and saved comparisons, which are one thing: runs kept together under a name."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mlhw import units
from mlhw.datasets import OnProgress
from mlhw.errors import InputError, unknown
from mlhw.events import new_id, now
from mlhw.jobs import logs
from mlhw.lab.runs import history, published, queueing
from mlhw.lab.studies.plans import BUILT_IN, load_study, plan_runs, study_id
from mlhw.results import ComparisonOptions, Run, SavedStudy
from mlhw.spec import Study
from mlhw.store import studies
from mlhw.time_range import TimeRange

# What a fresh process takes to import torch and build an optimizer. A rough figure: it only sizes a wait.
STARTUP = TimeRange(5, 2.5, 10)


@dataclass(frozen=True)
class ExpectedTime(TimeRange):
    """The predicted time of a study, start-up included, without the `n_unknown` runs that cannot be predicted."""

    n_runs: int
    n_unknown: int


def expected_time(study: Study, *, trace: bool = True) -> ExpectedTime:
    """How long the plan will take here. Without `trace`, it never waits for a model's trace or a CPU probe."""
    from mlhw.lab.estimates.forecasts import forecast  # listing studies does without the predictor

    planned = plan_runs(study)
    total, n_unknown = TimeRange(0.0, 0.0, 0.0), 0
    for cell in planned[: len(planned) // study.repeats]:
        if cell.script:  # it could be predicted only by running it
            n_unknown += study.repeats
            continue
        try:
            found = forecast(cell, trace=trace)
        except InputError:
            n_unknown += study.repeats
            continue
        total += (TimeRange(found.job_s, found.job_low_s, found.job_high_s) + STARTUP) * study.repeats
    return ExpectedTime(total.seconds, total.low_s, total.high_s, len(planned), n_unknown)


def start_study(study: Study | str | Path, *, key: str | None = None, progress: OnProgress | None = None) -> SavedStudy:
    """Queue every run of a plan, or none. The result lists these runs, not the same plan's earlier ones."""
    plan = study if isinstance(study, Study) else load_study(study)
    saved = saved_as(plan)
    queued = queueing.enqueue(queueing.admit(plan_runs(plan), progress=progress), key=key, study=saved)
    return launched(saved, queued)


def launched(saved: SavedStudy, queued: Sequence[Run]) -> SavedStudy:
    """The study as it is stored now, but with only the runs of this launch."""
    return (studies.get(saved.id) or saved).but(runs=[run.id for run in queued])


def relaunch_notice(plan: Study) -> str | None:
    """What launching the plan does to the study that it joins, if there is one."""
    stored = studies.get(study_id(plan))
    if stored is None or stored.plan is None:
        return None
    notice = f"These runs join the {units.counted(len(stored.runs), 'run')} of the study {stored.name}."
    if stored.plan.aim and stored.plan.aim != plan.aim:
        notice += f" This plan's aim replaces “{stored.plan.aim}”."
    return f"{notice} For a separate study, give the plan another name."


def run_study(study: Study | str | Path) -> SavedStudy:
    """Run a plan, a TOML file or a built-in study to its end."""
    started = start_study(study)
    for run_id in started.runs:
        queueing.wait(run_id)
    return get_study(started.id)


def saved_as(plan: Study) -> SavedStudy:
    """The stored form of a plan, as yet without runs."""
    return SavedStudy(id=study_id(plan), name=plan.name, created_at=now(), plan=plan)


def save_comparison(name: str, run_ids: Sequence[str], *, note: str = "") -> SavedStudy:
    """Keep runs together under a name. The first is the baseline.

    Saving the same again adds nothing, but takes a new note. A `UserWarning` quotes the note that this replaces, or
    says that another comparison has the name.
    """
    members, same_name = _members(run_ids), namesakes(name)
    if earlier := next((study for study in same_name if study.runs == members), None):
        if not note.strip() or note == earlier.note:
            return earlier
        if earlier.note:
            warnings.warn(f"The note of {earlier.name} was replaced. It read: {earlier.note}", stacklevel=2)
        return annotate_study(earlier.id, note=note)
    if same_name:
        taken = f"{same_name[0].name} is also the name of {same_name[0].id}, which now is found only by that id."
        warnings.warn(taken, stacklevel=2)
    return add_comparison(name, members, note=note, options=ComparisonOptions())


def add_comparison(name: str, run_ids: Sequence[str], *, note: str, options: ComparisonOptions) -> SavedStudy:
    """Save a new comparison, whatever others there are."""
    fields = {"name": _name(name), "note": note, "runs": _members(run_ids), "options": options}
    saved = SavedStudy.parse({"id": new_id(), "created_at": now(), **fields})
    studies.save(saved)
    logs.mirror_study(saved.id)
    return saved


def edit_study(id_or_name: str, run_ids: Sequence[str], *, name: str, note: str, options: ComparisonOptions) -> None:
    """Change a study in place. Once its runs are chosen anew, those that were deleted before no longer count."""
    members, name = _members(run_ids), _new_name(id_or_name, name)

    def change(study: SavedStudy) -> SavedStudy:
        deleted = study.deleted if {*members} == {*study.runs} else ()
        return study.but(name=name, note=note, options=options, runs=members, deleted=deleted)

    _update(id_or_name, change)


def replace_plan(id_or_name: str, plan: Study | None) -> None:
    _update(id_or_name, lambda study: study.but(plan=plan))


def forget_deleted(id_or_name: str) -> None:
    """Accept a study as it is now, so that its verdict no longer speaks of the runs that were deleted."""

    def change(study: SavedStudy) -> SavedStudy:
        baseline = study.options.baseline if study.options.baseline in study.runs else None
        return study.but(deleted=(), options=study.options.but(baseline=baseline))

    _update(id_or_name, change)


def namesakes(name: str) -> list[SavedStudy]:
    """The stored studies that have this name, newest first."""
    wanted = _name(name)
    return [study for study in studies.every() if study.name == wanted]


def list_studies() -> list[SavedStudy]:
    """The stored studies, newest first, and then the published ones that ship with mlhw."""
    return [*studies.every(), *published.studies()]


def get_study(id_or_name: str) -> SavedStudy:
    """Find a study by its id, by its name (the newest that has it), or by the first letters of its id."""
    if stored := studies.get(id_or_name):
        return stored
    every = list_studies()
    named = [study for study in every if id_or_name in (study.id, study.name)]
    begun = [study for study in every if id_or_name and study.id.startswith(id_or_name)]
    if named:
        return named[0]
    if len(begun) == 1:
        return begun[0]
    if id_or_name in BUILT_IN:
        raise InputError(f"The study {id_or_name!r} has not been run here. Run it with `mlhw study {id_or_name}`.")
    raise unknown("study", id_or_name[:80], [study.name for study in every])


def study_runs(id_or_name: str) -> list[Run]:
    return history.get_runs(get_study(id_or_name).runs)


def annotate_study(id_or_name: str, *, name: str | None = None, note: str | None = None) -> SavedStudy:
    changes = {} if name is None else {"name": _new_name(id_or_name, name)}
    if note is not None:
        changes["note"] = note
    return _update(id_or_name, lambda study: study.but(**changes))


def delete_study(id_or_name: str) -> None:
    """Forget the name and the grouping. The runs stay."""
    study = _stored(id_or_name)
    studies.delete(study.id)
    logs.mirror_study(study.id)


def _update(id_or_name: str, change: studies.Change) -> SavedStudy:
    study = _stored(id_or_name)
    studies.update(study.id, change)
    logs.mirror_study(study.id)
    return get_study(study.id)


def _members(run_ids: Sequence[str]) -> tuple[str, ...]:
    members = tuple(dict.fromkeys(run.id for run in history.get_runs(run_ids)))
    if not members:
        raise InputError("A comparison needs at least one run.")
    return members


def _stored(id_or_name: str) -> SavedStudy:
    study = get_study(id_or_name)
    if study in published.studies():
        raise InputError(f"{study.name} is a published study that ships with mlhw, and cannot be changed.")
    return study


def _new_name(id_or_name: str, typed: str) -> str:
    """The name, unless another study has it: a command that was given it would then find only one of the two."""
    name = _name(typed)
    if name != get_study(id_or_name).name and namesakes(name):
        raise InputError(f"Nothing was changed: another comparison is called {name}. Choose another name.")
    return name


def _name(typed: str) -> str:
    if not typed.strip():
        raise InputError("A comparison needs a name.")
    return " ".join(typed.split())
