"""AMD GPUs as ROCm's build of torch shows them, which is as `cuda` devices. A child process asks it."""

import hashlib
import json
import os
import platform
import subprocess
import sys
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import psutil

from mlhw import paths
from mlhw.machine import torch_build
from mlhw.results import Gpu
from mlhw.safe_text import last_line

UNVERIFIED = (
    "mlhw is unverified on AMD GPUs, and reads no telemetry from them. "
    "`mlhw doctor --self-test` checks this one against the CPU."
)
_SETTINGS = ("HIP_", "ROCR_", "HSA_", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "SLURM_JOB_ID")
_TIMEOUT_S = 120
_ASK_TORCH = """
import json, torch
cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count() if torch.cuda.is_available() else 0))
print(json.dumps([[card.name, card.total_memory] for card in cards]))
"""


class Answer(NamedTuple):
    gpus: tuple[Gpu, ...] = ()
    failure: str | None = None  # why torch could not be asked


def ask_torch() -> Answer:
    """The GPUs that torch can use. Importing it takes seconds, so the answer is kept until what decides it changes."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_SETTINGS))
    may_use_driver = os.access("/dev/kfd", os.R_OK | os.W_OK)
    started = platform.node(), psutil.boot_time() // 60
    key = repr((started, sys.executable, torch_build.installed(), settings, may_use_driver, os.getgroups()))
    return _answer_for(hashlib.sha256(key.encode()).hexdigest()[:16])


@cache
def _answer_for(key: str) -> Answer:
    path = paths.cache_dir() / "amd" / f"{key}.json"
    with suppress(OSError, ValueError, TypeError):
        return _parsed(path.read_text())
    try:
        command = [sys.executable, "-P", "-c", _ASK_TORCH]  # -P: a torch.py in the working folder is not torch
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT_S, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return Answer(failure="it did not answer")
    if done.returncode:
        return Answer(failure=last_line(done.stderr)[:200] or f"exit status {done.returncode}")
    cards = last_line(done.stdout)
    with suppress(OSError):  # a read-only home costs only the time to ask again
        paths.write_atomically(path, cards)
    return _parsed(cards)


def _parsed(cards: str) -> Answer:
    gpus = [
        Gpu(index=index, name=name or "AMD GPU", memory_mib=n_bytes / 2**20)
        for index, (name, n_bytes) in enumerate(json.loads(cards))
    ]
    return Answer(tuple(gpus))
