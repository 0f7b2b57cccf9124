"""What a script's run may ask for, and the devices that it can be given. Nothing here runs the script."""

import os
import shlex
import sys
from pathlib import Path

from mlhw.errors import InputError
from mlhw.machine import devices, nvidia
from mlhw.spec import LEFT_TO_SCRIPT, RunSpec, Script
from mlhw.workloads.scripts import located

_AMD_DRIVER = Path("/dev/kfd")


def check_script(spec: RunSpec, script: Script, *, here: bool) -> RunSpec:
    """The spec with its script's paths made absolute. With `here`, its device must be one of this machine's."""
    _refuse_under_torchrun(script)
    refuse_own_settings(spec)
    script = located(script)
    if here and spec.device not in devices_for(script):
        devices.require(spec.device)
    return spec.but(script=script)


def refuse_own_settings(spec: RunSpec) -> None:
    """Raise `InputError` if a script's spec has a setting that the script would never see."""
    if spec.task != "train":
        raise InputError(f"A script is measured as it trains, so its task cannot be {spec.task}. Leave task out.")
    default = RunSpec()
    if stated := [field for field in LEFT_TO_SCRIPT if getattr(spec, field) != getattr(default, field)]:
        raise InputError(
            f"A script decides its own {' and '.join(stated)}. Leave that out, and use the script's own arguments."
        )


def devices_for(script: Script) -> list[str]:
    """The devices here that the script may be able to use, the CPU first."""
    usable = [device.id for device in devices.usable_devices()]
    if _runs_on_our_python(script):
        return usable
    # Another interpreter has its own build of torch, so only the hardware counts.
    driver = nvidia.driver()
    cards = [f"cuda:{gpu.index}" for gpu in driver.gpus] if isinstance(driver, nvidia.Driver) else []
    if not cards and _AMD_DRIVER.exists():
        cards = ["cuda:0"]
    return list(dict.fromkeys([*usable, *cards]))


def best_device(script: Script) -> str:
    """The device that the script would take under plain Python: the first GPU, if there is one."""
    return next((device for device in devices_for(located(script)) if device != "cpu"), "cpu")


def _runs_on_our_python(script: Script) -> bool:
    return script.python in (None, sys.executable)


def _refuse_under_torchrun(script: Script) -> None:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        processes = os.environ.get("LOCAL_WORLD_SIZE", "2")
        command = shlex.join(["mlhw", "measure", "torchrun", "--nproc-per-node", processes, *script.words])
        raise InputError(f"torchrun started mlhw, so each process would measure alone. Put mlhw first: {command}")
