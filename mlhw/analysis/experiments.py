"""Which series belong together, and which pairs of them are worth comparing."""

from collections.abc import Hashable, Sequence
from itertools import pairwise

from mlhw.analysis.language import Text, joined, phrase
from mlhw.analysis.series import Series, dataset_title, differing, fingerprint, labelled, model_title, repeats_of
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
    name_of_content: dict[str, str] = {}
    for one in repeats_of(runs):
        name, content = one.setting("dataset"), fingerprint(one.lead)
        data = name_of_content.setdefault(content, name) if content else name
        family = "mlp" if one.spec.model.startswith("mlp:") else one.setting("model")
        by_data.setdefault((data, one.setting("target")), {}).setdefault(family, []).append(one)
    groups: list[list[Series]] = []
    for by_model in by_data.values():
        classical = [one for model, group in by_model.items() if is_classical(model) for one in group]
        networks = [group for model, group in by_model.items() if not is_classical(model)]
        merged = [group for group in networks if len(group) > 1]
        alone = [group[0] for group in networks if len(group) == 1]
        if len(alone) == 1 and merged:
            merged[0] += alone
        elif alone:
            merged.append(alone)
        groups += [merged[0] + classical, *merged[1:]] if merged else [classical]
    if not planned and len(groups) > 1 and all(len(group) == 1 for group in groups):
        groups = [[group[0] for group in groups]]
    return [labelled(_ordered(group)) for group in groups]


def width(series: Series) -> int | None:
    """The widest hidden layer of an MLP."""
    data = series.lead.setup.data if series.lead.setup else None
    if series.spec.model.partition(":")[0] != "mlp" or data is None:
        return None
    try:
        return max(mlp_widths(series.spec.model, data.input_shape, len(data.classes))[1:-1], default=None)
    except InputError:
        return None


def title(series: Sequence[Series]) -> Text:
    models = list(dict.fromkeys(one.setting("model") for one in series))
    names = [model_title(model) for model in models]
    if len(models) > 2 and all(one.spec.model.partition(":")[0] == "mlp" for one in series):
        names = [phrase("label.mlp_sizes")]
    elif len(models) > 3:
        names = [phrase("label.models", n=len(models))]
    datasets = dict.fromkeys(one.setting("dataset") for one in series)
    return phrase("label.job", model=joined(names, "and"), dataset=joined(map(dataset_title, datasets), "and"))


def ladders(series: Sequence[Series]) -> list[list[Series]]:
    """For each device, the series that are rungs of the ladder, from the bottom up."""
    by_place: dict[Hashable, list[Series]] = {}
    for one in series:
        if one.setting("preset") == "reference" and rung_of(one.spec.options):
            by_place.setdefault(one.place, []).append(one)
    return [rungs for rungs in by_place.values() if len(rungs) > 2 and differing(rungs) == ["options"]]


def pairs(series: Sequence[Series]) -> list[Pair]:
    """Like against like among the networks. Each classical model meets the network that is ready soonest."""
    series = [one for one in series if one.timed] if sum(bool(one.timed) for one in series) > 1 else series
    networks = [one for one in series if not is_classical(one.spec.model)]
    if not networks:
        return _like_against_like(series)
    soonest = min(networks, key=lambda one: (not one.finished, one.training_s or 0))
    return _like_against_like(networks) + [(soonest, one) for one in series if one not in networks]


def _like_against_like(series: Sequence[Series]) -> list[Pair]:
    """Each device against the first at the same settings, and each setting against the first on the same device.

    A ladder sets each rung against the one below. A long sweep on several devices is about the devices alone.
    """
    climbs = ladders(series)
    below = {upper: lower for rungs in climbs for lower, upper in pairwise(rungs)}
    across: list[Pair] = []
    within: list[Pair] = []
    for one in series[1:]:
        first_here = next(other for other in series if other.place == one.place)
        home = [other for other in series if other.place == series[0].place != one.place]
        if twins := [other for other in home if _alike(other, one, series)]:
            across.append((twins[0], one))
        if one in below:
            within.append((below[one], one))
        if first_here is not one and (one not in below or any(one is rungs[-1] for rungs in climbs)):
            within.append((first_here, one))
        if first_here is one and not twins:
            within.append((series[0], one))
    settings = {first for first, _ in across}
    return (
        across if len(settings) > 2 and len(settings) + len(across) == len(series) and not climbs else across + within
    )


def _alike(first: Series, second: Series, among: Sequence[Series]) -> bool:
    if differing((first, second)):
        return False
    # Where the first device has a sweep of threads, the other meets its own number there, or else the highest.
    swept = {one.setting("threads") or 0 for one in among if one.place == first.place}
    wanted = second.setting("threads") if second.setting("threads") in swept else max(swept)
    return bool((first.setting("threads") or 0) == wanted)


def _ordered(series: Sequence[Series]) -> list[Series]:
    """The plainest choice first, so that a speed-up reads as what a change buys: CPU, reference, fewest of all."""
    places = list(dict.fromkeys(one.place for one in series))
    models = list(dict.fromkeys(one.spec.model.partition(":")[0] for one in series))
    return sorted(
        series,
        key=lambda one: (
            (is_classical(one.spec.model), one.spec.device != "cpu", places.index(one.place)),
            (
                models.index(one.spec.model.partition(":")[0]),
                one.spec.preset != "reference",
                one.spec.precision != "fp32",
            ),
            (len(one.spec.options), one.spec.nproc, one.setting("threads") or 0, one.spec.batch_size, width(one) or 0),
        ),
    )
