"""Sort runs into series."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from mlhw.analysis.identity import data_names, model_names
from mlhw.analysis.labels import REPEAT_NUMBER, labelled
from mlhw.analysis.series import SETTINGS, Series, training_s
from mlhw.results import Run


def series_of(runs: Iterable[Run]) -> list[Series]:
    """The labelled series of these runs, in order of appearance."""
    return labelled(repeats_of(runs))


def repeats_of(runs: Iterable[Run]) -> list[Series]:
    """Group runs into unlabelled series. A run that has not started yet joins a series of the same spec."""
    runs = list({run.id: run for run in runs}.values())
    alone = {one.lead.id: one for one in together([Series((run,)) for run in runs])}
    started = sorted((run for run in runs if _is_known(run)), key=lambda run: run.created_at)
    keys = {run.id: _repeat_key(alone[run.id]) for run in started}
    key_to_join: dict[Hashable, Hashable] = {}
    for run in started:
        spec, machine = _request(alone[run.id])
        key_to_join[spec, None] = key_to_join[spec, machine] = keys[run.id]
    groups: dict[Hashable, list[Run]] = {}
    for run in runs:
        request = _request(alone[run.id])
        key = keys[run.id] if run.id in keys else key_to_join.get(request, request)
        groups.setdefault(key, []).append(run)
    return together([Series(tuple(group)) for group in groups.values()])


def together(series: Sequence[Series]) -> list[Series]:
    """The series as parts of one comparison, in which each model, dataset and piece of hardware is told apart."""
    runs = [run for one in series for run in one.runs]
    models, datasets = model_names(runs), data_names(runs)
    # A run that has not started does not know its hardware yet.
    places = tuple(dict.fromkeys(one.place for one in series if one.lead.setup or one.timed))
    return [
        replace(one, names={"model": models[one.lead.id], "dataset": datasets[one.lead.id]}, hardware=places)
        for one in series
    ]


def _is_known(run: Run) -> bool:
    """Whether the run has come far enough for its settings to be known. A script's are found as it takes steps."""
    return bool(run.script_steps if run.spec.script else run.setup or training_s(run))


def _request(alone: Series) -> tuple[Hashable, str | None]:
    """All that is known of a run before it starts: its spec without the seed, and perhaps its machine."""
    run = alone.lead
    content = alone.name_of("model") if run.spec.script else None  # one that failed may have been edited since
    asked = run.spec.model_dump_json(exclude={"seed", "time_limit"})
    return (asked, content), run.machine.name if run.machine else None


def _repeat_key(alone: Series) -> Hashable:
    run = alone.lead
    data = alone.fingerprint or run.spec.dataset
    settings = tuple(alone.setting(name) for name in SETTINGS if name != "dataset")
    where = (run.machine.name if run.machine else "", run.spec.device, run.setup.device_name if run.setup else "")
    # What a user's own script changes between its runs may show in nothing but their names.
    variant = REPEAT_NUMBER.sub("", run.name) if run.source else ""
    return (run.spec.task, data, settings, where, run.provenance, run.source, variant)
