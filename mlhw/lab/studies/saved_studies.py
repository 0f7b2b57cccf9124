"""Studies and saved comparisons, which are one thing: runs kept together under a name."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mlhw.datasets import OnProgress
from mlhw.errors import InputError, unknown
from mlhw.events import new_id, now
from mlhw.jobs import logs
from mlhw.lab.runs import history, published, queueing
from mlhw.lab.studies.plans import BUILT_IN, load_study, plan_runs, study_id
from mlhw.results import Run, SavedStudy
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
    return saved.but(runs=[run.id for run in queued])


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
    """Keep runs together under a name. The first is the baseline. Saving the same again adds nothing."""
    members = tuple(dict.fromkeys(run.id for run in history.get_runs(run_ids)))
    if not members:
        raise InputError("A comparison needs at least one run.")
    fields = {"id": new_id(), "name": _name(name), "note": note, "created_at": now(), "runs": members}
    saved = SavedStudy.parse(fields)
    for earlier in studies.every():
        if (earlier.name, earlier.runs) == (saved.name, members):
            return earlier
    studies.save(saved)
    logs.mirror_study(saved.id)
    return saved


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
    study = _stored(id_or_name)
    changed = study.but(name=study.name if name is None else _name(name), note=study.note if note is None else note)
    studies.label(study.id, changed.name, changed.note)
    logs.mirror_study(study.id)
    return changed


def delete_study(id_or_name: str) -> None:
    """Forget the name and the grouping. The runs stay."""
    study = _stored(id_or_name)
    studies.delete(study.id)
    logs.mirror_study(study.id)


def _stored(id_or_name: str) -> SavedStudy:
    study = get_study(id_or_name)
    if study in published.studies():
        raise InputError(f"{study.name} is a published study that ships with mlhw, and cannot be changed.")
    return study


def _name(typed: str) -> str:
    if not typed.strip():
        raise InputError("A comparison needs a name.")
    return " ".join(typed.split())
