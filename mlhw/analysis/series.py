"""A series: the repeats of one spec on one machine, which differ only by seed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

from mlhw.analysis.identity import Name, data_fingerprint
from mlhw.analysis.language import Text, phrase
from mlhw.analysis.scores.guessing import Standing
from mlhw.analysis.scripts import settings as of_scripts
from mlhw.results import Breakdown, Metric, Provenance, Run
from mlhw.spec import OptionValue, RunSpec
from mlhw.workloads import titles
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.loop_options import PRESETS

# What tells two series on one device apart, in the order in which a label names it.
SETTINGS = (
    *("model", "dataset", "preset", "precision", "threads", "batch_size", "nproc", "options", "epochs", "optimizer"),
    *("lr", "accumulation", "checkpointing", "image_size", "seq_len", "loader_workers", "target", "ignore"),
    *of_scripts.OWN,
)
LOOP_SETTINGS = frozenset({"preset", "options", "precision"})
# These are compared on one device only. A CPU's threads say nothing of a GPU's, and each machine has its own paths.
_OF_ONE_PLACE = frozenset({"threads", "places", "torch", "whole"})
STEP_PARTS = (*Breakdown.model_fields, "other_s")
_NETWORK_ONLY = frozenset(SETTINGS) - {"model", "dataset", "threads", "target", "ignore"}


class Place(NamedTuple):
    """The hardware that a series ran on. A published T4 is not the T4 that was measured."""

    machine: str
    device: str
    device_name: str
    cpu_model: str  # one machine's name may cover a cluster's unlike nodes
    provenance: Provenance
    source: str  # of a table that names no machine: two such files may well come from two


@dataclass(frozen=True, eq=False)
class Series:
    """The repeats of one spec. Times are geometric means, so that their ratios lie at the centre of the intervals."""

    runs: tuple[Run, ...]
    label: Text = ""
    label_has_provenance: bool = False
    names: Mapping[str, Name] = field(default_factory=dict)  # of its model and dataset, among those compared
    hardware: tuple[Place, ...] = ()  # all that is compared, its own included

    @cached_property
    def _usable(self) -> tuple[Run, ...]:
        """The finished repeats, or else those that have an epoch or a step, and did not diverge."""
        usable = [run for run in self.runs if run.status != "diverged" and (training_s(run) or run.step_s)]
        return tuple([run for run in usable if run.status == "succeeded"] or usable)

    @cached_property
    def timed(self) -> tuple[Run, ...]:
        """The repeats to take times from. A disturbed one counts only if no undisturbed one has finished."""
        quiet = [run for run in self._usable if run.status == "succeeded" and not has_notice(run, "disturbed")]
        return tuple(quiet) or self._usable

    @cached_property
    def set_aside(self) -> tuple[Run, ...]:
        """The disturbed repeats whose times are left out."""
        timed = {run.id for run in self.timed}
        return tuple(run for run in self._usable if run.id not in timed)

    @cached_property
    def counted(self) -> tuple[Run, ...]:
        """The repeats to take scores from, which no disturbance changes. One that was measured again counts once."""
        seeds = set() if self.spec.script else {run.spec.seed for run in self.timed}  # a script ignores the seed
        return (*self.timed, *(run for run in self.set_aside if run.spec.seed not in seeds))

    @cached_property
    def lead(self) -> Run:
        """The repeat whose settings and machine stand for the series: the first that is timed, or else started."""
        candidates = self.timed or [run for run in self.runs if run.setup] or self.runs
        return candidates[0]

    @property
    def marked_label(self) -> Text:
        """The label for a chart or a table, which always says so when the series was not measured."""
        if self.provenance == "measured" or self.label_has_provenance:
            return self.label
        return phrase("label.marked", name=self.label, mark=phrase(f"provenance.{self.provenance}"))

    @property
    def data(self) -> DatasetInfo | None:
        return self.lead.setup.data if self.lead.setup else None

    @property
    def fingerprint(self) -> str | None:
        return data_fingerprint(self.lead)

    @property
    def used_options(self) -> Mapping[str, OptionValue]:
        """The loop options that the engine settled on."""
        return self.lead.setup.options if self.lead.setup else {}

    @property
    def states_loop(self) -> bool:
        """Whether its training loop is known, which that of an imported table or a user's script is not."""
        return "preset" not in self.lead.unstated

    def uses(self, option: str) -> bool:
        """Whether a loop option was on: as the engine settled it, or else as it was asked for."""
        asked = self.spec.options.get(option, PRESETS[self.spec.preset][option])
        return self.used_options.get(option, False if self.used_options else asked) is True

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
        run = self.lead
        source = "" if self.machine else run.source or ""
        return Place(self.machine, run.spec.device, _device_name(run), _cpu_model(run), run.provenance, source)

    def name_of(self, part: str) -> Name:
        """The name of its model or its dataset."""
        return self.names.get(part) or Name(titles.short_name(getattr(self.spec, part)))

    def setting(self, name: str) -> Any:
        """The value of a setting that was really used, or None where it is unknown or has no meaning."""
        run = self.lead
        if run.spec.script and name not in ("model", "dataset"):
            return self._of_script.get(name)
        if name in run.unstated or name in of_scripts.OWN or (run.fit and name in _NETWORK_ONLY):
            return None
        if name == "ignore" and run.source and not run.spec.ignore:  # an older import does not list it as unstated
            return None
        if name in ("threads", "precision") and run.setup and getattr(run.setup, name):
            return getattr(run.setup, name)
        if name in ("model", "dataset"):
            return str(self.name_of(name))
        if name == "options":
            return tuple(sorted(run.spec.options.items()))
        return getattr(run.spec, name)

    @cached_property
    def _of_script(self) -> dict[str, Any]:
        return of_scripts.settings_of(self.lead, self.spec.script) if self.spec.script else {}

    def worded(self, key: str) -> str:
        """The key of a phrase about the series, which for a script has a wording of its own."""
        return f"{key}_script" if self.spec.script else key

    def values(self, measure: Callable[[Run], float | None]) -> list[float]:
        return [value for value in map(measure, self.timed) if value is not None]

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
    def step_s(self) -> float | None:
        return self.typical(lambda run: run.step_s)

    @cached_property
    def scaled_epoch_s(self) -> float | None:
        return self.typical(lambda run: run.scaled_epoch_s)

    @cached_property
    def training_s(self) -> float | None:
        return self.typical(training_s)

    @cached_property
    def metric(self) -> Metric:
        return self.lead.metric

    @cached_property
    def score(self) -> float | None:
        """The mean of the repeats' best scores."""
        known = [run.best_score for run in self.counted if run.best_score is not None]
        return fmean(known) if known else None

    @property
    def accuracy(self) -> float | None:
        return self.score if self.metric == "accuracy" else None

    @cached_property
    def baseline_accuracy(self) -> float | None:
        """The accuracy of always guessing the commonest class, where there is an accuracy to set beside it."""
        known = [share for run in self.counted if (share := run.baseline_accuracy) is not None]
        return fmean(known) if known and self.accuracy is not None else None

    @property
    def standing(self) -> Standing | None:
        return Standing.of(self.lead, self.score, self.baseline_accuracy)


def metrics_of(series: Iterable[Series]) -> list[Metric]:
    """The metrics in which these series are scored, as far as they are known. Accuracy comes first."""
    return sorted({one.metric for one in series if one.data or one.score is not None})


def has_notice(run: Run, code: str) -> bool:
    return any(notice.code == code for notice in run.notices)


def training_s(run: Run) -> float | None:
    """The time of all the epochs, or of a classical model's fit, without evaluation."""
    if run.fit:
        return run.fit.fit_s
    if run.epochs:
        return sum(run.counted_train_s)
    return run.mean_epoch_s * run.spec.epochs if run.mean_epoch_s else None


def steady_or_mean_s(run: Run) -> float | None:
    return run.steady_epoch_s or run.mean_epoch_s


def mean_breakdown(runs: Iterable[Run]) -> dict[str, float]:
    """The mean seconds of each part of a step, over the runs that were profiled. Empty if none was."""
    steps = [parts for parts in map(_step_parts_s, runs) if parts]
    return {name: fmean(parts.get(name, 0) for parts in steps) for name in STEP_PARTS} if steps else {}


def _step_parts_s(run: Run) -> dict[str, float]:
    if (steps := run.script_steps) and steps.shares:
        return {f"{part}_s": share * steps.step_s for part, share in steps.shares}
    return dict(run.breakdown or {})


def _device_name(run: Run) -> str:
    """The device's short name: "CPU", or a GPU's model once the run has started on it."""
    if run.spec.device == "cpu" and "device" not in run.unstated:
        return "CPU"
    if run.setup:
        return titles.card_title(run.setup.device_name)
    return "Apple GPU" if run.spec.device == "mps" else "GPU"


def _cpu_model(run: Run) -> str:
    """The CPU's model, for a run on the CPU. An imported table has no machine, but may name the CPU as its device."""
    if run.spec.device != "cpu" or "device" in run.unstated:
        return ""
    if run.machine and run.machine.cpu_model:
        return run.machine.cpu_model
    # A source that names no model stores the bare "CPU".
    return run.setup.device_name if run.setup and run.setup.device_name != "CPU" else ""


def differing(series: Sequence[Series]) -> list[str]:
    """The settings in which these series are known to differ."""
    names = []
    for name in SETTINGS:
        groups: Iterable[Sequence[Series]] = by_place(series).values() if name in _OF_ONE_PLACE else [series]
        if any(len({one.setting(name) for one in group} - {None}) > 1 for group in groups):
            names.append(name)
    # Processes share out the cores, so unless threads were named, theirs only follow from their number.
    if "threads" in names and "nproc" in names and not any(one.spec.threads for one in series):
        names.remove("threads")
    return names


def chosen_differences(series: Sequence[Series]) -> list[str]:
    """The `differing` settings, without those that only follow from a script's other code or other arguments."""
    names = differing(series)
    if all(one.spec.script for one in series) and not {"model", "arguments"}.isdisjoint(names):
        return [name for name in names if name not in of_scripts.FOUND]
    return names


def by_place(series: Iterable[Series]) -> dict[Place, list[Series]]:
    """The series on each piece of hardware, in order of appearance."""
    groups: dict[Place, list[Series]] = {}
    for one in series:
        groups.setdefault(one.place, []).append(one)
    return groups
