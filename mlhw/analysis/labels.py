"""What a comparison calls its series, their settings and their devices."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mlhw.analysis.language import Text, joined, phrase, translated
from mlhw.analysis.series import Place, Series, chosen_differences
from mlhw.safe_text import shortened
from mlhw.spec import OptionValue
from mlhw.workloads import titles
from mlhw.workloads.loop_options import OPTIONS, Rung, ladder, rung_of

REPEAT_NUMBER = re.compile(r"(?<![a-z])(run|rep|repeat|trial|seed)[ _=#-]*\d+", re.IGNORECASE)
_LONGEST_ARGUMENTS = 60


def model_title(model: str | None) -> Text:
    return translated(f"model.{model}", titles.model_title(model)) if model else phrase("label.own_model")


def sized_model(series: Series) -> Text:
    """A series' model, with its number of parameters where that is known."""
    name, setup = model_title(series.setting("model")), series.lead.setup
    return phrase("cell.model", name=name, n=setup.n_parameters) if setup and setup.n_parameters else name


def dataset_title(dataset: str | None) -> Text:
    return translated(f"dataset.{dataset}", titles.dataset_title(dataset)) if dataset else phrase("label.own_data")


def setting_text(name: str, value: Any) -> Text:
    """A setting as a label shows it: "tuned", "2 threads", "batch 64"."""
    if name == "options":
        return _options_text(dict(value))
    if name in ("checkpointing", "compiled", "whole"):
        return phrase(f"setting.{name}" if value else f"setting.no_{name}")
    if name == "ignore":
        return (
            phrase("setting.ignore", columns=_shortened([", ".join(value)])) if value else phrase("setting.no_ignore")
        )
    if name == "torch":
        return f"PyTorch {value}"
    if name in ("model", "dataset"):
        return model_title(value) if name == "model" else dataset_title(value)
    return value if isinstance(value, str) else phrase(f"setting.{name}", value=value)


def setting_among(name: str, one: Series, among: Sequence[Series]) -> Text:
    """A series' setting as a label shows it. Of a script's arguments, only those that not all the others have."""
    if name not in ("arguments", "places"):
        return setting_text(name, one.setting(name))
    every = [other.setting(name) for other in among if other.spec.script]
    if own := [option for option in one.setting(name) if not all(option in others for others in every)]:
        return _shortened(own)
    lacking = (option for others in every for option in others if option not in one.setting(name))
    flags = dict.fromkeys(re.split("[ =]", option)[0] for option in lacking)
    return phrase("setting.without", flags=_shortened(list(flags))) if flags else _shortened(one.setting(name))


def _shortened(options: Sequence[str]) -> str:
    """The options on one line. A long one loses its middle, since paths differ at their ends."""
    return shortened(" ".join(options), _LONGEST_ARGUMENTS)


def _options_text(options: Mapping[str, OptionValue]) -> Text:
    if not options:
        return phrase("setting.no_options")
    if any(options == ladder((kind,))[-1].options for kind in ("cpu", "cuda")):
        return phrase("setting.all_options")
    if rung := rung_title(options):
        return phrase("setting.rung", rung=rung)
    return joined(name if value is True else f"{name}={str(value).lower()}" for name, value in options.items())


def option_title(option: str) -> Text:
    return translated(f"rung.{option}", OPTIONS[option].title) if option in OPTIONS else option


def rung_key(rung: Rung) -> str:
    """The option that a rung adds to the one below, which is also its key in the phrase book."""
    return list(rung.options)[-1] if rung.options else "textbook"


def rung_title(options: Mapping[str, OptionValue]) -> Text | None:
    """The name of the ladder's rung that has exactly these options."""
    rung = rung_of(options)
    return translated(f"rung.{rung_key(rung)}", rung.title) if rung else None


def label_details(one: Series, among: Sequence[Series], settings: Sequence[str] = ()) -> list[Text]:
    """What tells a series from the others, apart from its device's name: its hardware, then the named settings."""
    details: list[Text] = []
    if one.machine and len({other.machine for other in among} - {""}) > 1:
        details.append(one.machine)
    here = one.place
    if here.source and any(other.place != here and _of_one_kind(other.place, here) for other in among):
        details.append(here.source)
    on_machine = [other.place for other in among if other.machine == here.machine]
    twins = [place for place in on_machine if place.device_name == here.device_name]
    if any(place.device != here.device for place in twins):
        details.append(here.device)
    if here.cpu_model and any(place.cpu_model not in ("", here.cpu_model) for place in twins):
        details.append(here.cpu_model)
    known = [name for name in settings if one.setting(name) is not None]
    # A script's run is brief unless it says otherwise.
    details += [setting_among(name, one, among) for name in known if name != "whole" or one.setting(name)]
    if one.provenance != "measured" and len({other.provenance for other in among}) > 1:
        details.append(phrase(f"provenance.{one.provenance}"))
    return details


def _of_one_kind(first: Place, second: Place) -> bool:
    """Whether two places are known by the same words, though they come from different sources."""
    alike = first.device_name == second.device_name and first.provenance == second.provenance
    return alike and first.source != second.source and not (first.cpu_model and first.cpu_model != second.cpu_model)


def label_for(one: Series, among: Sequence[Series], settings: Sequence[str] = ()) -> Text:
    """A series' device, with its `label_details` in brackets."""
    device: Text = one.place.device_name
    if device == titles.UNKNOWN_DEVICE:
        device = translated("device.unstated", titles.UNKNOWN_DEVICE)
    details = label_details(one, among, settings)
    return phrase("label.details", name=device, details=joined(details)) if details else device


def labelled(series: Sequence[Series]) -> list[Series]:
    """The series, each labelled with its runs' own name, or else with what sets it apart from the others."""
    settings = chosen_differences(series)
    mixed = len({one.provenance for one in series}) > 1
    given = {one: _given_name(one) for one in series}
    shared = {name for name, count in Counter(given.values()).items() if count > 1}
    named = []
    for one, name in given.items():
        if name and name not in shared:
            named.append(replace(one, label=name))
        else:
            described = label_for(one, series, settings)
            label = phrase("label.marked", name=name, mark=described) if name else described
            named.append(replace(one, label=label, label_has_provenance=mixed))
    uses = Counter(str(one.label) for one in named)
    return [
        one if uses[str(one.label)] == 1 else replace(one, label=phrase("label.run", name=one.label, id=one.lead.id))
        for one in named
    ]


def _given_name(series: Series) -> str:
    """The name that the user gave to all the repeats, or "" if they do not share one."""
    names = {run.name for run in series.runs}
    if len(names) > 1 and series.lead.source:
        names = {REPEAT_NUMBER.sub("", name).strip(" ,_-") for name in names}
    return names.pop() if len(names) == 1 else ""
