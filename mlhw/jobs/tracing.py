"""Trace models and measure the CPU's rates in a child process, since only the engine may import torch."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from base64 import b64decode
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from typing import IO, Any

from mlhw.errors import InputError
from mlhw.machine.processes import tail
from mlhw.predictor.job import Variant
from mlhw.predictor.profiles import CpuRates, Subject
from mlhw.safe_text import last_line
from mlhw.spec import Script

TIME_LIMIT_S = 300.0
_MESSAGE_BYTES = 2**20  # an error that lists a model's weights is one long line
_CLEAN_UP_S = 10.0


class Tracer(AbstractContextManager["Tracer"]):
    """Sends requests to a child process, which starts at the first. If it dies, only that request fails."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[str] | None = None
        self._messages: IO[bytes] | None = None

    def __exit__(self, *_: object) -> None:
        self._stop()

    def trace(self, subject: Subject, variants: Sequence[Variant]) -> bytes:
        """The profile as `dump_profile` writes it. Raises `InputError` with the reason if there is none."""
        return b64decode(self._ask({"subject": subject, "variants": variants}, f"Tracing {subject.model}")["profile"])

    def trace_script(self, script: Script, time_limit_s: float) -> bytes:
        """A script's profile. The child keeps to the limit itself, for each step, and ends the script in any case."""
        request = {"script": script.model_dump(), "time_limit_s": time_limit_s}
        try:
            return b64decode(self._ask(request, f"Tracing {script.name}", limited=False)["profile"])
        finally:
            if self._child:
                self._child.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._child.wait(_CLEAN_UP_S)

    def measure_cpu(self, threads: int) -> CpuRates:
        return CpuRates(**self._ask({"threads": threads}, "Probing the CPU"))

    def _ask(self, request: dict[str, Any], activity: str, *, limited: bool = True) -> dict[str, Any]:
        child = self._child or self._start()
        assert child.stdin is not None and child.stdout is not None
        deadline = time.monotonic() + TIME_LIMIT_S
        timer = threading.Timer(TIME_LIMIT_S, child.kill)
        if limited:
            timer.start()
        try:
            with suppress(BrokenPipeError):
                print(json.dumps(request), file=child.stdin, flush=True)
            line = child.stdout.readline()
        finally:
            timer.cancel()
        if not line.endswith("\n"):
            last_words = self._stop()
            if limited and time.monotonic() >= deadline:
                raise InputError(f"{activity} took over {TIME_LIMIT_S:g} s and was stopped. Try a smaller input.")
            raise InputError(f"{activity} ended its process, with status {child.returncode}. {last_words}".strip())
        answer: dict[str, Any] = json.loads(line)
        if "error" in answer:
            raise InputError(answer["error"])
        return answer

    def _start(self) -> subprocess.Popen[str]:
        self._messages = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the child
        # -P keeps a file in the current folder, such as the user's own torch.py, from being imported.
        command = [sys.executable, "-P", "-m", "mlhw.engine.trace"]
        self._child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._messages, text=True
        )
        return self._child

    def _stop(self) -> str:
        """End the child, and return the start of the last line that it printed."""
        if self._child is None or self._messages is None:
            return ""
        child, self._child = self._child, None
        with suppress(BrokenPipeError), child:
            child.kill()
        child.wait()
        with self._messages:
            return last_line(tail(self._messages, _MESSAGE_BYTES))[:300]
