"""Runs sorted into series: the repeats of one spec on one machine, which differ only by seed."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

from mlhw.analysis.language import Text, joined, phrase, translated
from mlhw.results import Provenance, Run
from mlhw.spec import OptionValue, RunSpec
from mlhw.workloads import titles
from mlhw.workloads.loop_options import ladder, rung_of

# What tells two series on one device apart, in the order in which a label names it.
SETTINGS = (
    *("model", "dataset", "preset", "precision", "threads", "batch_size", "nproc", "options", "epochs", "optimizer"),
    *("lr", "accumulation", "checkpointing", "image_size", "seq_len", "loader_workers", "target"),
)
_NETWORK_ONLY = frozenset(SETTINGS) - {"model", "dataset", "threads", "target"}


_REPEAT_NUMBER = re.compile(r"(?<![a-z])(run|rep|repeat|trial|seed)[ _=#-]*\d+", re.IGNORECASE)


class Place(NamedTuple):
    """The hardware that a series ran on. A published T4 is not the T4 that was measured."""

    machine: str
    device: str
    device_name: str
    cpu_model: str  # one machine's name may cover a cluster's unlike nodes
    provenance: Provenance


@dataclass(frozen=True, eq=False)
class Series:
    """Repeats. Times are geometric means, so that their ratios are the ones that the intervals surround."""

    runs: tuple[Run, ...]
    label: Text = ""

    @cached_property
    def timed(self) -> tuple[Run, ...]:
        """The finished repeats; failing that, the unfinished ones that have an epoch. Never a diverged one."""
        usable = [run for run in self.runs if run.status != "diverged" and training_s(run)]
        return tuple([run for run in usable if run.status == "succeeded"] or usable)

    @cached_property
    def lead(self) -> Run:
        """The repeat that stands for the settings and the machine."""
        return next(iter(self.timed), None) or next((run for run in self.runs if run.setup), self.runs[0])

    @property
    def spec(self) -> RunSpec:
        return self.lead.spec

    @property
    def provenance(self) -> Provenance:
        return self.lead.provenance

    @property
    def finished(self) -> bool:
        return bool(self.timed) and self.lead.status == "succeeded"

    @property
    def classical(self) -> bool:
        return self.lead.fit is not None

    @property
    def machine(self) -> str:
        return self.lead.machine.name if self.lead.machine else self.spec.machine or ""

    @cached_property
    def place(self) -> Place:
        return Place(self.machine, self.spec.device, device_name(self.lead), _cpu_model(self.lead), self.provenance)

    def setting(self, name: str) -> Any:
        """What was really used, or None where that is unknown or has no meaning."""
        return setting(self.lead, name)

    def values(self, measure: Callable[[Run], float | None]) -> list[float]:
        return [value for run in self.timed if (value := measure(run)) is not None]

    def typical(self, seconds: Callable[[Run], float | None]) -> float | None:
        values = [value for value in self.values(seconds) if value > 0]
        return geometric_mean(values) if values else None

    def mean(self, measure: Callable[[Run], float | None]) -> float | None:
        values = self.values(measure)
        return fmean(values) if values else None

    @cached_property
    def first_s(self) -> float | None:
        return self.typical(lambda run: run.first_epoch_s)

    @cached_property
    def steady_s(self) -> float | None:
        return self.typical(lambda run: run.steady_epoch_s)

    @cached_property
    def mean_s(self) -> float | None:
        return self.typical(lambda run: run.mean_epoch_s)

    @property
    def epoch_s(self) -> float | None:
        """The steady epoch, or the mean one where there is no steady state."""
        return self.steady_s or self.mean_s

    @cached_property
    def training_s(self) -> float | None:
        return self.typical(training_s)

    @cached_property
    def accuracy(self) -> float | None:
        return self.mean(lambda run: run.best_accuracy)


def training_s(run: Run) -> float | None:
    """All the epochs, or a classical model's fit. Evaluation is left out."""
    if run.fit:
        return run.fit.fit_s
    if run.epochs:
        return sum(epoch.train_s for epoch in run.epochs)
    return run.mean_epoch_s * run.spec.epochs if run.mean_epoch_s else None


def setting(run: Run, name: str) -> Any:
    if name in run.unstated or (run.fit and name in _NETWORK_ONLY):
        return None
    if name in ("threads", "precision") and run.setup and getattr(run.setup, name):
        return getattr(run.setup, name)
    if name in ("model", "dataset"):
        return titles.short_name(getattr(run.spec, name))
    if name == "options":
        return tuple(sorted(run.spec.options.items()))
    return getattr(run.spec, name)


def device_name(run: Run) -> str:
    """ "CPU", or a GPU's model once the run has met it."""
    if run.spec.device == "cpu" and "device" not in run.unstated:
        return "CPU"
    if run.setup:
        return run.setup.device_name.removeprefix("NVIDIA ").removeprefix("GeForce ")
    return "Apple GPU" if run.spec.device == "mps" else "GPU"


def _cpu_model(run: Run) -> str:
    """Of a run on the CPU. An imported table has no machine, but may name the CPU as its device."""
    if device_name(run) != "CPU":
        return ""
    model = (run.machine.cpu_model if run.machine else None) or (run.setup.device_name if run.setup else "")
    return "" if model == "CPU" else model


def fingerprint(run: Run) -> str | None:
    return run.setup.data.fingerprint if run.setup and run.setup.data else None


def series_of(runs: Iterable[Run]) -> list[Series]:
    """The labelled series of these runs, in order of appearance."""
    return labelled(repeats_of(runs))


def repeats_of(runs: Iterable[Run]) -> list[Series]:
    """Unlabelled series. A run that has not met its machine yet joins a series of the same spec."""
    runs = list({run.id: run for run in runs}.values())
    started = [run for run in runs if run.setup or training_s(run)]
    keys = {run.id: _repeat_key(run) for run in started}
    waiting_joins: dict[Hashable, Hashable] = {}
    for run in started:
        for machine in (None, run.machine.name if run.machine else None):
            waiting_joins[_asked(run), machine] = keys[run.id]
    groups: dict[Hashable, list[Run]] = {}
    for run in runs:
        asked = (_asked(run), run.machine.name if run.machine else None)
        groups.setdefault(keys.get(run.id) or waiting_joins.get(asked, asked), []).append(run)
    return [Series(tuple(group)) for group in groups.values()]


def _asked(run: Run) -> str:
    return run.spec.model_dump_json(exclude={"seed"})


def _repeat_key(run: Run) -> Hashable:
    data = fingerprint(run) or run.spec.dataset
    settings = tuple(setting(run, name) for name in SETTINGS if name != "dataset")
    where = (run.machine.name if run.machine else "", run.spec.device, run.setup.device_name if run.setup else "")
    # What a user's own script changes between its runs may show in nothing but their names.
    variant = _REPEAT_NUMBER.sub("", run.name) if run.source else ""
    # Two files of one name in different folders are different models.
    return (run.spec.task, run.spec.model, data, settings, where, run.provenance, run.source, variant)


def differing(series: Sequence[Series]) -> list[str]:
    """The settings in which these series are known to differ. A CPU's threads say nothing of a GPU's."""
    names = []
    for name in SETTINGS:
        groups = [series]
        if name == "threads":
            groups = [[one for one in series if one.place == place] for place in {one.place for one in series}]
        if any(len({one.setting(name) for one in group} - {None}) > 1 for group in groups):
            names.append(name)
    prints = {fingerprint(one.lead) for one in series}
    same_content = len(prints) == 1 and None not in prints
    # Processes share out the cores, so unless threads were named, theirs only follow from their number.
    shared_out = "nproc" in names and not any(one.spec.threads for one in series)
    return [name for name in names if not {"dataset": same_content, "threads": shared_out}.get(name)]


def model_title(model: str | None) -> Text:
    return translated(f"model.{model}", titles.model_title(model)) if model else phrase("label.own_model")


def dataset_title(dataset: str | None) -> Text:
    return translated(f"dataset.{dataset}", titles.dataset_title(dataset)) if dataset else phrase("label.own_data")


def setting_text(name: str, value: Any) -> Text:
    """A setting as a label shows it: "tuned", "2 threads", "batch 64"."""
    if name == "options" and any(dict(value) == ladder((kind,))[-1].options for kind in ("cpu", "cuda")):
        return phrase("setting.all_options")
    if name == "options" and value and (rung := rung_title(dict(value))):
        return phrase("setting.rung", rung=rung)
    if name == "options":
        parts = [key if on is True else f"{key}={str(on).lower()}" for key, on in value]
        return joined(parts) if parts else phrase("setting.no_options")
    if name == "checkpointing":
        return phrase("setting.checkpointing" if value else "setting.no_checkpointing")
    if name in ("model", "dataset"):
        return model_title(value) if name == "model" else dataset_title(value)
    return value if isinstance(value, str) else phrase(f"setting.{name}", value=value)


def rung_title(options: Mapping[str, OptionValue]) -> Text | None:
    """The name of the ladder's rung that has exactly these options."""
    rung = rung_of(options)
    return translated(f"rung.{next(reversed(rung.options), 'textbook')}", rung.title) if rung else None


def rung_description(options: Mapping[str, OptionValue]) -> Text:
    rung = rung_of(options)
    return translated(f"rung_about.{next(reversed(rung.options), 'textbook')}", rung.description) if rung else ""


def label_for(one: Series, among: Sequence[Series], names: Sequence[str]) -> Text:
    """The device, then the machine and those of the named settings that it has."""
    details: list[Text] = []
    if len({other.machine for other in among} - {""}) > 1 and one.machine:
        details.append(one.machine)
    here = one.place
    twins = [other.place for other in among if other.machine == here.machine]
    twins = [place for place in twins if place.device_name == here.device_name]
    if any(place.device != here.device for place in twins):
        details.append(here.device)
    if here.cpu_model and any(place.cpu_model not in ("", here.cpu_model) for place in twins):
        details.append(here.cpu_model)
    details += [setting_text(name, value) for name in names if (value := one.setting(name)) is not None]
    if one.provenance != "measured" and len({other.provenance for other in among}) > 1:
        details.append(phrase(f"provenance.{one.provenance}"))
    device: Text = here.device_name
    if device == titles.UNKNOWN_DEVICE:
        device = translated("device.unstated", titles.UNKNOWN_DEVICE)
    return phrase("label.details", name=device, details=joined(details)) if details else device


def hardware_label(one: Series, among: Sequence[Series]) -> Text:
    """The device, with as much as tells it from those of the other series."""
    return label_for(one, among, ())


def labelled(series: Sequence[Series]) -> list[Series]:
    """Each series named by its runs' own name, or else by what sets it apart from the others."""
    names = differing(series)
    labels = []
    for one in series:
        given = {run.name for run in one.runs}
        if len(given) > 1 and one.lead.source:
            given = {_REPEAT_NUMBER.sub("", name).strip(" ,_-") for name in given}
        labels.append(given.pop() if len(given) == 1 and "" not in given else label_for(one, series, names))
    seen = Counter(map(str, labels))
    return [
        replace(one, label=label if seen[str(label)] == 1 else phrase("label.run", name=label, id=one.lead.id))
        for one, label in zip(series, labels, strict=True)
    ]
