"""Turn what is found of a script into the records of a run's log."""

from mlhw import __version__, units
from mlhw.engine.script.environment import device_of
from mlhw.engine.script.findings import Findings
from mlhw.engine.script.following import Following
from mlhw.errors import InputError
from mlhw.machine import snapshot
from mlhw.results import Machine, Notice, ScriptSteps, Setup
from mlhw.spec import RunSpec


def records_of(
    found: Findings, spec: RunSpec, machine: Machine, fingerprint: str | None
) -> tuple[Machine, Setup, ScriptSteps]:
    facts = found.facts
    device = device_of(spec, facts["device"])
    if device.partition(":")[0] not in ("cpu", "cuda", "mps"):
        raise InputError(f"The script trains on {device}, and mlhw can time only cpu, cuda and mps.")
    setup = Setup(
        device_name=facts["device_name"] or snapshot.cpu_model(),
        threads=facts["threads"],
        precision=facts["precision"],
        options=found.options,
        loader_workers=found.loader["workers"] if found.loader else None,
        n_parameters=facts["n_parameters"],
        model_fingerprint=fingerprint,
    )
    return machine.but(versions={"mlhw": __version__, **facts["versions"]}), setup, found.record(device)


def notices_of(found: Findings, following: Following, spec: RunSpec, *, is_done: bool = False) -> list[Notice]:
    """What to know of a script's last figures. A brief measurement `is_done` once it has timed all its steps."""
    notices = found.notices()
    if not is_done and not (following.script.whole and following.is_warm):
        taken = units.counted(following.n_steps, "step")
        text = f"The script ended after {taken}, so its last {len(found.timed):,} gave the step's time."
        warning = "" if following.is_warm else " That may include warm-up."
        notices.append(Notice(code="few_steps", text=text + warning))
    if epoch := following.unevaluated_epoch:
        text = f"The script was stopped after epoch {epoch:,}, whose evaluation was therefore not timed."
        notices.append(Notice(code="evaluation_cut", text=text))
    if spec.device != "cpu" and found.facts["device"] == "cpu":
        text = f"The script could see {spec.device}, but trained on the CPU. Check its own arguments."
        notices.append(Notice(code="device_unused", text=text))
    return notices
