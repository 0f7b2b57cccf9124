"""The options of the one training loop, the presets made of them, and the ladder that turns them on in turn."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mlhw.errors import InputError, unknown
from mlhw.paths import shipped_toml
from mlhw.spec import OptionValue, RunSpec

AUTO = "auto"
_SPELLINGS: dict[str, OptionValue] = {
    **dict.fromkeys(("true", "on", "yes", "1"), True),
    **dict.fromkeys(("false", "off", "no", "0"), False),
    AUTO: AUTO,
}


class LoopOption(NamedTuple):
    """One table of data/options/loop.toml, which explains the fields."""

    name: str
    title: str
    description: str
    tuned: OptionValue
    code: str
    devices: Sequence[str] = ("cpu", "cuda", "mps")
    needs: str | None = None

    @property
    def allowed(self) -> tuple[OptionValue, ...]:
        return (True, False, AUTO) if self.tuned == AUTO else (True, False)


OPTIONS = {name: LoopOption(name=name, **fields) for name, fields in shipped_toml("options/loop.toml").items()}
PRESETS: dict[str, dict[str, OptionValue]] = {
    "reference": dict.fromkeys(OPTIONS, False),
    "tuned": {name: option.tuned for name, option in OPTIONS.items()},
}


class Rung(NamedTuple):
    """One rung of the ladder. `options` go on the reference preset, and include those of the rungs below."""

    title: str
    description: str
    code: str
    options: dict[str, OptionValue]


def ladder(device_kinds: tuple[str, ...] = ("cpu", "cuda", "mps")) -> tuple[Rung, ...]:
    """From the textbook script to the tuned preset, through each option that acts on one of these devices."""
    rungs = [Rung("Textbook script", "A DataLoader, the default optimizer, and the loss read at every step.", "", {})]
    for option in OPTIONS.values():
        # Prefetching does nothing once the data is resident, which is the first rung.
        if option.tuned and option.name != "prefetch" and set(option.devices) & set(device_kinds):
            rungs.append(Rung(option.title, option.description, option.code, {**rungs[-1].options, option.name: True}))
    return tuple(rungs)


def rung_of(options: Mapping[str, OptionValue]) -> Rung | None:
    """The rung that a spec's options stand for, on whichever ladder has it."""
    ladders = (ladder(), ladder(("cpu",)), ladder(("cuda",)), ladder(("mps",)))
    return next((rung for rungs in ladders for rung in rungs if rung.options == options), None)


def check_options(spec: RunSpec) -> None:
    """Raise `InputError` unless a training run's options exist and its settings can go together."""
    if spec.task != "train":
        return
    for name in spec.options:
        if name not in OPTIONS:
            raise unknown("loop option", name, OPTIONS)
    asked = _overrides(spec)
    chosen = {**PRESETS[spec.preset], **asked}
    for name, value in asked.items():
        if value and (needed := OPTIONS[name].needs) and not chosen[needed]:
            raise InputError(f"The loop option {name} needs {needed}. Turn that on as well.")
    if asked.get("capture") is True and chosen["compile"]:
        raise InputError("The loop options capture and compile replace each other. Turn on only one.")
    if spec.accumulation * spec.nproc > spec.batch_size:
        raise InputError(
            f"A batch of {spec.batch_size} cannot be split into {spec.accumulation * spec.nproc} parts. "
            "Raise the batch size, or lower the accumulation or the number of processes."
        )
    if spec.precision == "tf32" and spec.device_kind != "cuda":
        raise InputError(f"tf32 exists only on NVIDIA GPUs. On {spec.device}, use fp32 or amp.")
    if spec.nproc > 1 and spec.device_kind == "mps":
        raise InputError("Apple's GPU cannot be shared between data-parallel processes. Use one process.")


def options_for(spec: RunSpec) -> dict[str, OptionValue]:
    """Every loop option for this run: the preset's, then the spec's own, and off where the device lacks it."""
    chosen = {**PRESETS[spec.preset], **_overrides(spec)}
    if chosen["compile"]:
        chosen["capture"] = False
    for name, option in OPTIONS.items():
        if spec.device_kind not in option.devices or (option.needs and not chosen[option.needs]):
            chosen[name] = False
    return chosen


def _overrides(spec: RunSpec) -> dict[str, OptionValue]:
    asked = {}
    for name, given in spec.options.items():
        if name in OPTIONS:
            value = _SPELLINGS.get(str(given).strip().lower())
            if value is None or value not in OPTIONS[name].allowed:
                allowed = ", ".join(str(choice).lower() for choice in OPTIONS[name].allowed)
                raise InputError(f"The loop option {name} cannot be {given!r}. Choose from: {allowed}.")
            asked[name] = value
    return asked
