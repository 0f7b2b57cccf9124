"""Queue what a page has put together, and go to where it can be watched."""

from collections.abc import Sequence
from typing import NoReturn

from mlhw.lab.estimates import background_forecast
from mlhw.lab.runs import queueing
from mlhw.lab.studies import saved_studies
from mlhw.spec import RunSpec, Study
from ui.auth import access
from ui.common import links, once
from ui.data.picker import progress_bar


def runs(specs: Sequence[RunSpec], name: str = "") -> NoReturn:
    """One run goes to its own page; several go to their comparison, saved under `name` if there is one."""
    for spec in specs:
        access.allowed_spec(spec)
    background_forecast.stop()
    key = once.key(specs, name)
    with progress_bar() as progress:
        if len(specs) == 1:
            links.go("run", id=queueing.submit(specs[0], name=name, key=key, progress=progress).id)
        queued = queueing.submit_many(specs, key=key, study_name=name or None, progress=progress)
    if queued[0].study_id:
        links.go("compare", study=queued[0].study_id)
    links.go("compare", runs=",".join(run.id for run in queued))


def study(plan: Study) -> NoReturn:
    for job in plan.experiments:
        access.allowed_spec(job)
    background_forecast.stop()
    with progress_bar() as progress:
        started = saved_studies.start_study(plan, key=once.key(plan), progress=progress)
    links.go("compare", study=started.id)
