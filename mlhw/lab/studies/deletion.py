"""Delete runs, and leave word of it in the studies and saved comparisons that held them."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from mlhw.errors import InputError
from mlhw.jobs import logs
from mlhw.lab.runs import history
from mlhw.results import DeletedRun, Run, SavedStudy
from mlhw.store import runs, studies


class Loss(NamedTuple):
    """What deleting some runs would take from one study."""

    study: SavedStudy
    deleted: tuple[DeletedRun, ...]
    heirs: dict[str, str]  # for a run of a baseline, a repeat of it that stays

    @property
    def of_baseline(self) -> bool:
        return any(run.baseline for run in self.deleted)


def losses(run_ids: Collection[str]) -> list[Loss]:
    """What each study would lose with the runs of these full ids. Those that would lose a baseline come first."""
    doomed = set(run_ids)
    found = [_loss(study, doomed) for study in studies.every() if not doomed.isdisjoint(study.runs)]
    return sorted(found, key=lambda loss: not loss.of_baseline)


def delete_runs(run_ids: Sequence[str]) -> None:
    """Delete runs, with their logs and weights, for good. If one is still queued or running, none is deleted.

    A study or a saved comparison that held one lists it under `deleted`, and its verdict says so.
    """
    doomed = history.get_runs(run_ids)
    history.require_stored(doomed)
    if active := [run.title for run in doomed if run.active]:
        raise InputError(f"Nothing was deleted: {active[0]} has not ended. Cancel it first.")
    ids = [run.id for run in doomed]
    changes = {loss.study.id: partial(_after, loss) for loss in losses(ids)}
    logs.remove(runs.delete(ids, changes))
    for study_id in changes:
        logs.mirror_study(study_id)


def _loss(study: SavedStudy, doomed: Collection[str]) -> Loss:
    members = history.get_runs(study.runs)
    lost: set[str] = set()
    heirs: dict[str, str] = {}
    for repeats in _baselines(members, study):
        if staying := [run_id for run_id in repeats if run_id not in doomed]:
            heirs |= {run_id: staying[0] for run_id in repeats if run_id in doomed}
        else:
            lost.update(repeats)
    deleted = [DeletedRun(id=run.id, title=run.title, baseline=run.id in lost) for run in members if run.id in doomed]
    return Loss(study, tuple(deleted), heirs)


def _baselines(members: Sequence[Run], study: SavedStudy) -> list[list[str]]:
    """The ids of the repeats of each series that the study's verdicts and tables measure the others against."""
    from mlhw.lab.studies import comparisons  # deleting a run of no study does without the analysis

    found = comparisons.analyse(members, study, baseline=study.options.baseline)
    pairs = [pair for one in found.experiments for pair in (one.main, *one.contrasts[:1]) if pair]
    baselines = [[run.id for run in pair.baseline.runs] for pair in pairs]
    for task in {run.spec.task for run in found.benchmarks}:
        first, *others = (run.id for run in found.benchmarks if run.spec.task == task)
        if others:
            baselines.append([first])
    return baselines


def _after(loss: Loss, study: SavedStudy) -> SavedStudy:
    """The study once it has had this loss. A baseline stays the baseline for as long as it has a repeat."""
    if study.runs and (heir := loss.heirs.get(study.runs[0])):
        study = study.but(runs=list(dict.fromkeys([heir, *study.runs])))
    if heir := loss.heirs.get(study.options.baseline or ""):
        study = study.but(options=study.options.but(baseline=heir))
    held = [run for run in loss.deleted if run.id in study.runs]
    return study.but(deleted=[*study.deleted, *held])
