"""Start and end the child process that runs one job."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from mlhw import events
from mlhw.machine import nvidia, scratch
from mlhw.machine.allotment import allowed_cpus
from mlhw.machine.processes import tail
from mlhw.machine.snapshot import machine_name
from mlhw.results import Notice

COMMAND = (sys.executable, "-P", "-m", "mlhw.engine")  # -P: a torch.py in the current folder is not torch
_SALVAGE = (sys.executable, "-P", "-m", "mlhw.engine.script.salvage")
_SALVAGE_S = 30
_UNSALVAGED = Notice(code="epochs_unread", text="The script's last reports could not be read. Epochs may be missing.")
# What sets how fast a run goes, which code it finds or what it keeps. The rest may hold secrets, and is never stored.
_CARRIED = (
    *("CUDA_", "NCCL_", "HIP_", "ROCR_", "HSA_", "GPU_DEVICE_ORDINAL"),
    *("OMP_", "MKL_", "OPENBLAS_", "PYTORCH_", "SLURM_CPUS_PER_TASK", "PYTHONPATH", "HF_HOME"),
    "MLHW_WEIGHTS_MIB",
)
SECRETS = ("MLHW_DB_URL", "MLHW_PASSWORD", "PGPASSWORD")


def own_context(*, with_folder: bool = False) -> dict[str, Any]:
    """The cores and settings of this process. A run gets its submitter's, though another shell started the worker."""
    settings = {name: value for name, value in os.environ.items() if name.startswith(_CARRIED)}
    if settings.get("PYTHONPATH"):
        entries = settings["PYTHONPATH"].split(os.pathsep)
        settings["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in entries)
    folder = {"folder": str(Path.cwd())} if with_folder else {}
    return {"machine": machine_name(), "cpus": allowed_cpus(), "settings": settings, **folder}


def salvage_epochs(log: Path) -> None:
    """If a whole script's engine was killed, have the epochs logged that it left in the script's reports."""
    for folder in scratch.folders_of(log.stem):
        try:
            subprocess.run([*_SALVAGE, log, folder], capture_output=True, timeout=_SALVAGE_S, check=True)
        except (OSError, subprocess.SubprocessError):  # the run must get its ending in any case
            with suppress(OSError):
                events.append(log, _UNSALVAGED)
        shutil.rmtree(folder, ignore_errors=True)


class EngineProcess:
    """A fresh process, alone in its process group. A `standby` one does its imports before it has a job."""

    def __init__(self, context: dict[str, Any] | None = None, *, standby: bool = False) -> None:
        self.context = context or own_context()
        environment = {name: value for name, value in os.environ.items() if not name.startswith((*_CARRIED, *SECRETS))}
        environment |= {name: value for name, value in self.context["settings"].items() if name.startswith(_CARRIED)}
        environment |= nvidia.NUMBERING
        folder = self.context.get("folder")
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - closed in `end`
        self._process = subprocess.Popen(
            [*COMMAND, "--standby"] if standby else COMMAND,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            bufsize=0,
            env=environment,
            cwd=folder if folder and Path(folder).is_dir() else None,
            start_new_session=True,
        )
        self.pid = self._process.pid
        self._log: Path | None = None
        if hasattr(os, "sched_setaffinity"):
            with suppress(OSError):  # the run stores the cores that it really got
                os.sched_setaffinity(self.pid, self.context["cpus"])

    def dispatch(self, log: Path, locks: Sequence[Path]) -> None:
        """Hand over the job: the log that holds its spec, and the locks to hold while it runs."""
        self._log = log
        job = {"log": str(log), "locks": [str(lock) for lock in locks], "dispatched_at": time.monotonic()}
        assert self._process.stdin
        with suppress(BrokenPipeError):  # it died already, which its supervisor will see
            self._process.stdin.write(json.dumps(job).encode() + b"\n")

    @property
    def alive(self) -> bool:
        """Whether it still runs. This does not reap it, so its CPU time stays readable and its id is not reused."""
        try:
            return bool(psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return False

    def end(self) -> tuple[int, str]:
        """Kill whatever is left of it. Returns its exit status (minus the signal's number) and its last output."""
        descendants = []  # some may have left its group
        with suppress(psutil.Error):
            descendants = psutil.Process(self.pid).children(recursive=True)
        # It is not suspended meanwhile: if we were killed just then, it would hold its locks for ever.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        status = self._process.wait()
        if self._log:
            salvage_epochs(self._log)
        scratch.remove_those_of(self.pid)
        assert self._process.stdin
        self._process.stdin.close()
        with self._output as output:
            return status, tail(output, 2000)
