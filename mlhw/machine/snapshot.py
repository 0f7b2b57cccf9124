"""A snapshot of this machine and its libraries."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from mlhw import __version__
from mlhw.machine import nvidia
from mlhw.machine.allotment import allotment, allotted_ram_mib
from mlhw.results import Machine

_LIBRARIES = ("torch", "torchvision", "numpy", "scikit-learn", "timm", "transformers")


def machine_name() -> str:
    """This machine's name: MLHW_MACHINE, or else the host's name."""
    on_colab = "COLAB_RELEASE_TAG" in os.environ  # whose hosts have a new random name each time
    host = "Colab" if on_colab else platform.node().partition(".")[0]
    return os.environ.get("MLHW_MACHINE") or host or "local"


def snapshot() -> Machine:
    driver = nvidia.driver()
    working = driver if isinstance(driver, nvidia.Driver) else None
    cores = allotment()
    return Machine(
        name=machine_name(),
        os=f"{platform.system()} {platform.release()} {platform.machine()}",
        cpu_model=cpu_model(),
        logical_cores=os.cpu_count(),
        allotted_cores=cores.cores,
        allotted_by=cores.source,
        ram_mib=round(allotted_ram_mib()),
        gpus=working.gpus if working else (),
        driver=working.version if working else None,
        versions=_versions(),
    )


@cache
def cpu_model() -> str:
    with suppress(OSError):
        if platform.system() == "Darwin":
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or "CPU"
        if named := re.search(r"^model name\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return " ".join(named[1].split())
    return f"{platform.machine()} CPU"


@cache
def cpu_features() -> str:
    """The CPU's instruction sets, which tell apart CPUs that a hypervisor, or Linux on Arm, gives one name."""
    with suppress(OSError):
        if found := re.search(r"^(?:flags|Features)\s*:.*$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[0]
    return cpu_model()


@cache
def torch_cuda_version() -> tuple[int, int] | None:
    """The CUDA that the installed torch was built for; None for a CPU build. Read as text: importing takes seconds."""
    with suppress(metadata.PackageNotFoundError, OSError):
        text = metadata.distribution("torch").locate_file("torch/version.py").read_text()
        if built := re.search(r"^cuda\b.*=\s*['\"](\d+)\.(\d+)", text, re.MULTILINE):
            return int(built[1]), int(built[2])
    return None


@cache
def _versions() -> dict[str, str]:
    versions = {"mlhw": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    if cuda := torch_cuda_version():
        versions["cuda"] = f"{cuda[0]}.{cuda[1]}"
    return versions
