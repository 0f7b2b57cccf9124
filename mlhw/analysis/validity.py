"""Checks for what makes a comparison unfair or uncertain, with one small validator for each concern."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product

from mlhw.analysis.labels import dataset_title, model_title, setting_among, sized_model
from mlhw.analysis.language import Text, joined, phrase
from mlhw.analysis.pace import common_pace
from mlhw.analysis.parity import other_columns, same_data, samples_in_epoch
from mlhw.analysis.scores.guessing import for_metric
from mlhw.analysis.series import SETTINGS, Series, chosen_differences, differing, has_notice, metrics_of
from mlhw.analysis.speedup import Contrast
from mlhw.results import DeletedRun

# Repeats further apart than this were not all timing the same thing.
UNSTEADY_REPEATS = 1.25
_MOST_OF_A_KIND = 3


@dataclass(frozen=True)
class Caution:
    code: str
    text: Text
    unfair: bool = True  # False for what the reader should know but that spoils nothing, such as a sweep's own axis


def cautions(series: Sequence[Series], contrasts: Sequence[Contrast]) -> list[Caution]:
    """Everything that a reader of these comparisons must be told, the unfair first."""
    found = chain(
        _diverged(series),
        _unfinished(series),
        _different_data(contrasts),
        _edited_models(contrasts),
        _namesakes_elsewhere(series),
        _different_settings(contrasts),
        _threads(series),
        _noticed("disturbed", series),
        _set_aside(series),
        _noticed("remeasured", series, unfair=False),
        _noticed("paused", series, unfair=False),
        _noticed("throttled", series),
        _fallback(series),
        _releases(series),
        _accuracy(contrasts),
        _guessing(series),
        _unsteady(series),
        _unknown_settings(series, contrasts),
        _unknown_batches(contrasts),
        _other_places(contrasts),
        _library_versions(contrasts),
        _synthetic(series),
    )
    distinct = {str(caution.text): caution for caution in found}
    return sorted(distinct.values(), key=lambda caution: not caution.unfair)


def gaps(deleted: Sequence[DeletedRun]) -> Iterator[Text]:
    """Sentences on the runs that a saved comparison has lost."""
    if baselines := [run.title for run in deleted if run.baseline]:
        yield phrase("warning.baseline_deleted", titles=_listed(list(dict.fromkeys(baselines))))
    if others := [run.title for run in deleted if not run.baseline]:
        yield phrase("warning.deleted", n=len(others), titles=_listed(list(dict.fromkeys(others))))


def _listed(titles: Sequence[str]) -> Text:
    return _few([phrase("label.quoted", name=title) for title in titles])


def _names(series: Sequence[Series]) -> Text:
    return _few([one.label for one in series])


def _few(labels: Sequence[Text]) -> Text:
    return joined(labels if len(labels) <= 4 else [*labels[:3], phrase("warning.others", n=len(labels) - 3)], "and")


def _different_data(contrasts: Sequence[Contrast]) -> Iterator[Caution]:
    for pair in contrasts:
        if same_data(*pair.sides):
            continue
        if len(metrics_of(pair.sides)) > 1:
            classifier, regression = sorted(pair.sides, key=lambda side: side.metric == "r2")
            yield Caution("metric", phrase("warning.metric", classifier=classifier.label, regression=regression.label))
            if "dataset" not in differing(pair.sides):
                continue
        if other_columns(*pair.sides) and "dataset" not in differing(pair.sides):
            values = joined((setting_among("ignore", side, pair.sides) for side in pair.sides), "against")
            yield Caution("data", phrase("warning.columns", values=values))
            continue
        if silent := [side for side in pair.sides if side.setting("dataset") is None]:
            yield Caution("data", phrase("warning.data_unstated", name=silent[0].label))
            continue
        if all(sizes := [samples_in_epoch(side) for side in pair.sides]):
            yield Caution("data", phrase("warning.data_size", first=sizes[0], second=sizes[1]))
            continue
        first, second = (dataset_title(side.name_of("dataset").short) for side in pair.sides)
        key = "warning.data_content" if first == second else "warning.data"
        yield Caution("data", phrase(key, first=first, second=second))


def _are_namesakes(pair: Contrast, part: str) -> bool:
    first, second = (side.name_of(part) for side in pair.sides)
    return first.short == second.short and first != second


def _edited_models(contrasts: Sequence[Contrast]) -> Iterator[Caution]:
    for pair in contrasts:
        if _are_namesakes(pair, "model"):
            name, models = model_title(pair.baseline.name_of("model").short), map(sized_model, pair.sides)
            key = pair.baseline.worded("warning.model_content")
            yield Caution("model", phrase(key, name=name, models=joined(models, "against")))


def _namesakes_elsewhere(series: Sequence[Series]) -> Iterator[Caution]:
    """A model or dataset whose name other content has too, in another experiment."""
    for part in ("model", "dataset"):
        names = {one.name_of(part) for one in series}
        for name in sorted(names):
            if name.mark and not any(other.short == name.short for other in names - {name}):
                yield Caution("namesake", phrase(f"warning.other_{part}", name=name.short, marked=str(name)))


def _different_settings(contrasts: Sequence[Contrast]) -> Iterator[Caution]:
    """Settings that differ. One that differs alone is the subject; beside another difference, it confounds both."""
    differences = {pair: differing(pair.sides) for pair in contrasts}
    for name in SETTINGS:
        pairs = [pair for pair in contrasts if name in differences[pair]]
        if name == "model":
            pairs = [pair for pair in pairs if not _are_namesakes(pair, name)]
        if name in ("dataset", "ignore") or not pairs:
            continue
        confounded = [pair for pair in pairs if len(chosen_differences(pair.sides)) > 1 or _on_other_hardware(pair)]
        used = {side.setting(name): side for pair in confounded or pairs for side in pair.sides}
        values = [setting_among(name, side, list(used.values())) for side in used.values()]
        key = "warning.confounded" if confounded else "warning.deliberate"
        if len(values) > 4:
            key += "_many"
        text = phrase(key, setting=phrase(f"name.{name}"), values=joined(values, "against"))
        yield Caution(name, text, unfair=bool(confounded))


def _on_other_hardware(pair: Contrast) -> bool:
    """Whether the sides' hardware differs. Of a run that has not started, only what it asks for is known."""
    first, second = pair.sides
    if first.lead.setup and second.lead.setup:
        return first.place != second.place
    return first.spec.device != second.spec.device or len({first.machine, second.machine} - {""}) > 1


def _threads(series: Sequence[Series]) -> Iterator[Caution]:
    """Threads that do not match the cores. On one CPU that is fair if it is the subject, or holds for every series."""
    swept = {"threads", "nproc"} & set(differing(series))
    several_devices = len({one.place for one in series if one.lead.setup}) > 1
    groups: dict[tuple[int, int], list[Series]] = {}
    for one in series:
        machine, threads = one.lead.machine, one.setting("threads")
        if one.spec.device != "cpu" or not (threads and machine and machine.allotted_cores):
            continue
        # With SMT or efficiency cores the default is below the allotment, and anything between the two is sound.
        usual = machine.default_threads or machine.allotted_cores
        if threads > machine.allotted_cores:
            groups.setdefault((threads, machine.allotted_cores), []).append(one)
        elif threads < usual // one.lead.processes:
            groups.setdefault((threads, usual), []).append(one)
    for (threads, cores), group in groups.items():
        key = "warning.few_threads" if threads < cores else "warning.many_threads"
        text = phrase(key, names=_names(group), threads=threads, cores=cores)
        yield Caution("threads", text, unfair=several_devices or not (swept or len(group) == len(series)))


def _noticed(code: str, series: Sequence[Series], *, unfair: bool = True) -> Iterator[Caution]:
    """Timed runs that have a notice with this code."""
    noticed = [(one, run) for one in series for run in one.timed if has_notice(run, code)]
    if affected := list(dict.fromkeys(one for one, _ in noticed)):
        total = sum(len(one.timed) for one in affected)
        yield Caution(code, phrase(f"warning.{code}", names=_names(affected), n=len(noticed), total=total), unfair)


def _set_aside(series: Sequence[Series]) -> Iterator[Caution]:
    if affected := [one for one in series if one.set_aside]:
        text = phrase("warning.set_aside", names=_names(affected), n=sum(len(one.set_aside) for one in affected))
        yield Caution("set_aside", text, unfair=False)


def _fallback(series: Sequence[Series]) -> Iterator[Caution]:
    """Options that failed. A machine without a compiler still timed the best that it can do, so that is fair."""
    for one, code in product(series, ("fallback", "compiler")):
        if texts := dict.fromkeys(notice.text for run in one.timed for notice in run.notices if notice.code == code):
            text = phrase("warning.fallback", name=one.label, detail=" ".join(texts))
            yield Caution("fallback", text, unfair=code == "fallback")


def _diverged(series: Sequence[Series]) -> Iterator[Caution]:
    for one in series:
        if count := sum(run.status == "diverged" for run in one.runs):
            yield Caution("diverged", phrase("warning.diverged", name=one.label, n=count, total=len(one.runs)))


def _unfinished(series: Sequence[Series]) -> Iterator[Caution]:
    if waiting := [one for one in series if any(run.active for run in one.runs)]:
        count = sum(run.active for one in waiting for run in one.runs)
        yield Caution("active", phrase("warning.active", names=_names(waiting), n=count))
    for one in series:
        if stopped := [run for run in one.runs if run.status in ("failed", "cancelled", "interrupted")]:
            statuses = joined(phrase(f"status.{status}") for status in dict.fromkeys(run.status for run in stopped))
            key = one.worded("warning.partial") if one.timed and not one.finished else "warning.left_out"
            text = phrase(key, name=one.label, n=len(stopped), total=len(one.runs), statuses=statuses)
            yield Caution("unfinished", text)


def _accuracy(contrasts: Sequence[Contrast]) -> Iterator[Caution]:
    apart = [(pair, pair.parity) for pair in contrasts if pair.finished and pair.parity and pair.parity.differs]
    for pair, parity in sorted(apart, key=lambda item: -abs(item[1].difference))[:_MOST_OF_A_KIND]:
        key = for_metric("warning.accuracy", parity.metric)
        yield Caution("accuracy", phrase(key, **pair.names, before=parity.baseline, after=parity.candidate))


def _guessing(series: Sequence[Series]) -> Iterator[Caution]:
    doubts = [text for one in series if one.finished and one.standing and (text := one.standing.doubt(one.label))]
    for text in doubts[:_MOST_OF_A_KIND]:
        yield Caution("guessing", text)
    if len(doubts) > _MOST_OF_A_KIND:
        yield Caution("guessing", phrase("guessing.more", n=len(doubts) - _MOST_OF_A_KIND))


def _unsteady(series: Sequence[Series]) -> Iterator[Caution]:
    spreads = repeat_spreads(series)
    if unsteady := [one for one, spread in spreads.items() if spread > UNSTEADY_REPEATS]:
        text = phrase("warning.unsteady", names=_names(unsteady), spread=max(spreads.values()))
        yield Caution("unsteady", text, unfair=False)


def _unknown_settings(series: Sequence[Series], contrasts: Sequence[Contrast]) -> Iterator[Caution]:
    silent = [one for one in series if one.lead.unstated and not one.spec.script]
    unstated = {name for one in silent for name in one.lead.unstated}
    missing = [name for name in ("model", "preset", "batch_size", "lr", "precision", "threads") if name in unstated]
    if missing and contrasts:
        settings = joined((phrase(f"name.{name}") for name in missing), "and")
        text = phrase("warning.unstated", names=_names(silent), settings=settings)
        yield Caution("unstated", text, unfair=len({one.lead.source for one in series}) > 1)


def _unknown_batches(contrasts: Sequence[Contrast]) -> Iterator[Caution]:
    by_step = (side for pair in contrasts if pair.deciding and pair.pace.unit == "step" for side in pair.sides)
    if unknown := [side for side in dict.fromkeys(by_step) if side.setting("batch_size") is None]:
        yield Caution("batch_size", phrase("warning.unknown_batch", names=_names(unknown)), unfair=False)


def _other_places(contrasts: Sequence[Contrast]) -> Iterator[Caution]:
    """A script's paths and devices, which are expected to differ between two pieces of hardware."""
    for pair in contrasts:
        if not pair.same_place and len({side.setting("places") for side in pair.sides} - {None}) > 1:
            values = joined((setting_among("places", side, pair.sides) for side in pair.sides), "against")
            yield Caution("places", phrase("warning.places", values=values), unfair=False)


def _releases(series: Sequence[Series]) -> Iterator[Caution]:
    """A CPU's replayed step gains from one release to the next, so such runs are neither repeats nor rivals."""
    replayed = [run for one in series if one.spec.device_kind == "cpu" and one.uses("capture") for run in one.runs]
    found = {run.machine.versions["mlhw"] for run in replayed if run.machine and "mlhw" in run.machine.versions}
    if len(found) > 1:
        yield Caution("releases", phrase("warning.releases", versions=joined(sorted(found), "and")))


def _library_versions(contrasts: Sequence[Contrast]) -> Iterator[Caution]:
    for pair in contrasts:
        machines = [side.lead.machine for side in pair.sides]
        found = [machine.versions.get("torch", "").partition("+")[0] if machine else "" for machine in machines]
        if all(found) and found[0] != found[1]:
            yield Caution("versions", phrase("warning.versions", first=min(found), second=max(found)), unfair=False)


def _synthetic(series: Sequence[Series]) -> Iterator[Caution]:
    if any(one.data and one.data.synthetic for one in series):
        yield Caution("synthetic", phrase("warning.synthetic"), unfair=False)


def repeat_spreads(series: Sequence[Series]) -> dict[Series, float]:
    """For each series with repeats, the slowest repeat's epoch or step over the fastest's."""
    repeats = {one: one.values(common_pace([one]).seconds) for one in series}
    return {one: max(times) / min(times) for one, times in repeats.items() if len(times) > 1}
