"""Which series belong together, and which pairs of them are worth comparing."""

import math
from collections.abc import Hashable, Sequence
from itertools import pairwise

from mlhw.analysis.grouping import repeats_of
from mlhw.analysis.labels import dataset_title, labelled, model_title, setting_text
from mlhw.analysis.language import Text, joined, phrase, spaced
from mlhw.analysis.parity import same_data
from mlhw.analysis.series import LOOP_SETTINGS, Series, by_place, differing
from mlhw.errors import InputError
from mlhw.results import Run
from mlhw.workloads import is_classical, mlp_widths
from mlhw.workloads.loop_options import rung_of

Pair = tuple[Series, Series]


def experiments_of(runs: Sequence[Run], *, planned: bool) -> list[list[Series]]:
    """Labelled series, baseline first, for each job: a model on a dataset.

    Models with one series each have nothing to be compared with but each other, so those of one dataset form one
    experiment. If runs picked by hand leave nothing else to compare, so do different datasets.
    """
    by_data: dict[Hashable, dict[str, list[Series]]] = {}
    for one in repeats_of(runs):
        family = "mlp" if one.spec.model.startswith("mlp:") else one.setting("model")
        data = one.setting("dataset"), one.setting("target"), one.spec.ignore
        by_data.setdefault(data, {}).setdefault(family, []).append(one)
    groups = [group for by_model in by_data.values() for group in _experiments_on_one_dataset(by_model)]
    groups = _with_imported_joined(groups)
    one_name = len({(group[0].spec.model, group[0].name_of("dataset").short) for group in groups}) == 1
    if (one_name or not planned) and len(groups) > 1 and all(len(group) == 1 for group in groups):
        groups = [[group[0] for group in groups]]
    return [labelled(_ordered(group)) for group in groups]


def _with_imported_joined(groups: Sequence[list[Series]]) -> list[list[Series]]:
    """Move imported series into the experiment whose job they may be, where there is only one such."""
    kept = list(groups)
    for group in groups:
        if not all(one.lead.source for one in group):
            continue
        others = [other for other in kept if other is not group]
        hosts = [other for other in others if all(may_share_job(one, other[0]) for one in group)]
        # Alone, it would be compared with nothing. What it calls its model and data may be its author's own words.
        if not hosts and len(group) == 1 and group[0].provenance == "measured":
            hosts = [other for other in others if same_data(group[0], other[0])] or others
        if len(hosts) == 1:
            hosts[0].extend(group)
            kept = others
    return kept


def may_share_job(first: Series, second: Series) -> bool:
    """Whether all that is stated of their models and data agrees."""
    return {"model", "dataset", "target", "ignore"}.isdisjoint(differing((first, second)))


def _experiments_on_one_dataset(by_model: dict[str, list[Series]]) -> list[list[Series]]:
    """A group for each network with several series. Classical models, and a single leftover network, join the first."""
    networks = [group for model, group in by_model.items() if not is_classical(model)]
    groups = [group for group in networks if len(group) > 1]
    alone = [group[0] for group in networks if len(group) == 1]
    if len(alone) > 1 or not groups:
        groups.append(alone)
    else:
        groups[0] += alone
    groups[0] += [one for model, group in by_model.items() if is_classical(model) for one in group]
    return groups


def _family(series: Series) -> str:
    """The model's name up to the colon, such as "mlp" for an MLP of any size."""
    return series.spec.model.partition(":")[0]


def width(series: Series) -> int | None:
    """The widest hidden layer of an MLP."""
    data = series.data
    if _family(series) != "mlp" or data is None:
        return None
    try:
        return max(mlp_widths(series.spec.model, data.input_shape, data.n_outputs)[1:-1], default=None)
    except InputError:
        return None


def title(series: Sequence[Series]) -> Text:
    scripts = [one for one in series if one.spec.script]
    if scripts and (others := [one for one in series if one not in scripts]):
        return joined((title(scripts), title(others)), "against")
    models = _stated(series, "model")
    names = [model_title(model) for model in models]
    if len(models) > 2 and all(_family(one) == "mlp" for one in series):
        names = [phrase("label.mlp_sizes")]
    elif len(models) > 3:
        names = [phrase("label.models", n=len(models))]
    if scripts:
        return joined(names, "and")
    datasets = _stated(series, "dataset")
    job = phrase("label.job", model=joined(names, "and"), dataset=joined(map(dataset_title, datasets), "and"))
    ignored = {one.setting("ignore") for one in series} - {None}
    # Where the series differ in it, their labels say so.
    return spaced([job, setting_text("ignore", *ignored)]) if len(ignored) == 1 and all(ignored) else job


def _stated(series: Sequence[Series], name: str) -> list[str | None]:
    """The values of a setting that are stated, or [None] if none is."""
    return [value for value in dict.fromkeys(one.setting(name) for one in series) if value] or [None]


def ladders(series: Sequence[Series]) -> list[list[Series]]:
    """For each device, the series that are rungs of the ladder, from the bottom up."""
    on_ladder = [one for one in series if one.setting("preset") == "reference" and rung_of(one.spec.options)]
    return [rungs for rungs in by_place(on_ladder).values() if len(rungs) > 2 and differing(rungs) == ["options"]]


def pairs(series: Sequence[Series]) -> list[Pair]:
    """The pairs to compare: networks like with like, and each classical model with the quickest network to train."""
    timed = [one for one in series if one.timed]
    if len(timed) > 1:
        series = timed
    networks = [one for one in series if not is_classical(one.spec.model)]
    if not networks:
        return _like_against_like(series)
    soonest = min(networks, key=lambda one: (not one.finished, one.training_s or 0))
    return _like_against_like(networks) + [(soonest, one) for one in series if one not in networks]


def _like_against_like(series: Sequence[Series]) -> list[Pair]:
    """Pair each device with the first at the same settings, and each setting with the first on the same device.

    On a ladder, each rung is paired with the one below. A long sweep on several devices pairs the devices alone.
    """
    places = by_place(series)
    climbs = ladders(series)
    below = {upper: lower for rungs in climbs for lower, upper in pairwise(rungs)}
    top_rungs = [rungs[-1] for rungs in climbs]
    across: list[Pair] = []
    within: list[Pair] = []
    for one in series[1:]:
        first_here, on_first_device = places[one.place][0], places[series[0].place]
        twins = [] if one in on_first_device else _twins(one, on_first_device)
        across += [(twin, one) for twin in twins]
        if one in below:
            within.append((below[one], one))
        if first_here is not one and (one not in below or one in top_rungs):
            within.append((first_here, one))
        if first_here is one and not twins:
            within.append((_nearest(one, on_first_device), one))
    n_settings = len({twin for twin, _ in across})
    long_sweep = n_settings > 2 and n_settings + len(across) == len(series) and not climbs
    return across if long_sweep else across + within


def _twins(one: Series, on_other_device: Sequence[Series]) -> list[Series]:
    """The series on another device that have the same settings. A series of an unknown loop meets each loop."""
    # Where that device has a sweep of threads, the series meets its own number there, or else the highest.
    threads = {other: other.setting("threads") or 0 for other in on_other_device}
    wanted = one.setting("threads") if one.setting("threads") in threads.values() else max(threads.values())
    alike = [other for other in threads if threads[other] == wanted and not differing((other, one))]
    return alike[:1] if one.states_loop else alike


def _nearest(one: Series, on_other_device: Sequence[Series]) -> Series:
    """For a series without a twin: the one that differs least, in its loop above all, and of those the fastest."""

    def distance(other: Series) -> tuple[int, int, float]:
        differences = differing((other, one))
        return len(LOOP_SETTINGS.intersection(differences)), len(differences), other.epoch_s or math.inf

    return min(on_other_device, key=distance)


def _ordered(series: Sequence[Series]) -> list[Series]:
    """Sort the plainest choice first (CPU, reference loop, fewest options), so a speed-up is what a change buys."""
    places = list(by_place(series))
    families = list(dict.fromkeys(map(_family, series)))

    def rank(one: Series) -> tuple[int, ...]:
        spec = one.spec
        hardware = (
            one.setting("device") != "cpu",
            not one.states_loop and bool(one.place.source),
            places.index(one.place),
        )
        loop = (spec.preset != "reference", spec.precision != "fp32", len(spec.options))
        sizes = (spec.nproc, one.setting("threads") or 0, spec.batch_size, width(one) or 0)
        return (is_classical(spec.model), *hardware, families.index(_family(one)), *loop, *sizes)

    return sorted(series, key=rank)
