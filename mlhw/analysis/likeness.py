"""Whether a comparison of hardware sets like against like: the same job, the same loop and the same arithmetic."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mlhw.analysis.labels import option_title, setting_among, setting_text
from mlhw.analysis.language import Text, joined, phrase
from mlhw.analysis.pace import STEP, common_pace
from mlhw.analysis.parity import same_data
from mlhw.analysis.series import Series, differing
from mlhw.workloads import is_classical
from mlhw.workloads.loop_options import OPTIONS

# One loop settles these anew on each device, by what it times or finds there.
_SETTLED_BY_DEVICE = frozenset({"channels_last", "pick_kernels", "fit_threads", "keep_memory", "prefetch"})
# Where two runs of scripts differ in one of these, their times are not of the hardware alone.
_UNDERMINING = ("model", "n_parameters", "precision", "compiled", "batch_size", "nproc", "checkpointing", "arguments")


@dataclass(frozen=True)
class Unlike:
    """One way in which two sides differ, other than their hardware."""

    clause: Text
    certain: bool = True  # False where a source leaves it unsaid


def qualified(claim: Text, reasons: Iterable[Unlike]) -> Text:
    """The claim, followed in the same sentence by what keeps it from being like for like."""
    distinct = {str(reason.clause): reason for reason in reasons}.values()
    if not distinct:
        return claim
    key = "unlike.certain" if any(reason.certain for reason in distinct) else "unlike.possible"
    return phrase(key, claim=claim, reasons=joined((reason.clause for reason in distinct), "and"))


def between(first: Series, second: Series, labels: tuple[Text, Text] | None = None) -> list[Unlike]:
    """How two measured series are unlike. On one device, a loop or a precision that differs is the subject itself."""
    if is_classical(first.spec.model) or is_classical(second.spec.model):
        return []
    names = dict(zip((first, second), labels or (first.label, second.label), strict=True))
    if scripts := [one for one in names if one.spec.script]:
        alone = [Unlike(phrase("unlike.one_script", name=names[scripts[0]]))]
        return alone if len(scripts) == 1 else list(_scripts(first, second))
    unknown = [names[one] for one in names if not one.states_loop]
    one_device = first.place == second.place
    reasons = []
    if unknown and not (one_device and len(unknown) == 2):
        key = "unlike.unknown_loop" if len(unknown) == 1 else "unlike.unknown_loops"
        reasons.append(Unlike(phrase(key, name=unknown[0]), certain=False))
    if one_device:
        return reasons
    if not unknown:
        reasons += _loops(first, second, names)
    precisions = [one.setting("precision") for one in names]
    if None not in precisions and precisions[0] != precisions[1]:
        reasons.append(other_arithmetic(*precisions))
    elif None in precisions and not unknown:
        reasons.append(Unlike(phrase("unlike.unknown_arithmetic"), certain=False))
    if "model" in differing((first, second)):
        reasons.append(Unlike(phrase("unlike.models")))
    if None not in (first.setting("dataset"), second.setting("dataset")) and not same_data(first, second):
        reasons.append(Unlike(phrase("unlike.data")))
    return reasons


def with_prediction(measured: Series, *, replayed: bool, precision: str | None) -> list[Unlike]:
    """How a series is unlike its job as predicted on a GPU, `replayed` or not and in this precision."""
    reasons = []
    if measured.uses("capture") and not replayed:
        reasons.append(Unlike(phrase("unlike.replay", name=measured.label)))
    if measured.uses("compile"):
        reasons.append(Unlike(phrase("unlike.compiled", name=measured.label)))
    reasons += _own_kernels(measured, "cuda", measured.label)
    if precision and precision != measured.setting("precision"):
        reasons.append(other_arithmetic(measured.setting("precision"), precision))
    return reasons


def other_arithmetic(first: str, second: str) -> Unlike:
    return Unlike(phrase("unlike.arithmetic", values=joined((first, second), "against")))


def _scripts(first: Series, second: Series) -> Iterator[Unlike]:
    """How two runs of scripts are unlike, by what was found in them. On one device, that is the subject itself."""
    sides, differences = (first, second), differing((first, second))

    def values(name: str) -> Text:
        return joined((setting_among(name, one, sides) for one in sides), "against")

    if first.place != second.place:
        for name in _UNDERMINING:
            if name in differences:
                yield Unlike(phrase(f"script_differs.{name}", values=values(name)), certain=name != "arguments")
        if not same_data(first, second):
            yield Unlike(phrase("unlike.data"))
    changed = not {"model", "arguments"}.isdisjoint(differences)
    if changed and common_pace(sides) is STEP and not all(one.setting("batch_size") for one in sides):
        yield Unlike(phrase("unlike.unknown_batch"), certain=False)


def _loops(first: Series, second: Series, names: dict[Series, Text]) -> Iterator[Unlike]:
    presets = [setting_text("preset", one.spec.preset) for one in (first, second)]
    if presets[0] != presets[1]:
        yield Unlike(phrase("unlike.presets", values=joined(presets, "against")))
        return
    if first.uses("capture") != second.uses("capture"):
        yield Unlike(phrase("unlike.replay", name=names[first if first.uses("capture") else second]))
    kinds = {first.spec.device_kind, second.spec.device_kind}
    apart = [
        option_title(name)
        for name, option in OPTIONS.items()
        if name != "capture" and kinds <= set(option.devices) and _differ_in(name, first, second)
    ]
    if apart:
        yield Unlike(phrase("unlike.options", options=joined(apart)))
    yield from _own_kernels(first, second.spec.device_kind, names[first])
    yield from _own_kernels(second, first.spec.device_kind, names[second])


def _differ_in(option: str, first: Series, second: Series) -> bool:
    left_open = option in _SETTLED_BY_DEVICE and first.spec.options.get(option) == second.spec.options.get(option)
    return not left_open and first.uses(option) != second.uses(option)


def _own_kernels(one: Series, other_kind: str, name: Text) -> Iterator[Unlike]:
    """The rewrites and kernels that changed a series' replayed step, and that the other kind of device has none of."""
    used = [
        option_title(option.name)
        for option in OPTIONS.values()
        if option.needs and other_kind not in option.devices and option.name != "capture"
        if one.used_options.get(option.name) is True
    ]
    if used:
        yield Unlike(phrase("unlike.kernels", name=name, options=joined(used)))
