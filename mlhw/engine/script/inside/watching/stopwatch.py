"""Time the stretches between updates of the weights, and the parts of each."""

from __future__ import annotations

import os
from collections import deque
from time import perf_counter
from typing import Any

import torch

from mlhw.engine.script.inside import channel

_SEND_EVERY_S = 0.25  # a step empties the caches, so a report on its own costs many times what it does among others


class Stopwatch:
    """On an NVIDIA GPU a stretch is timed by events in the stream, so that nothing waits.

    Its parts are then the host's alone, until the engine asks for steps in which each part waits for the GPU.
    """

    def __init__(self) -> None:
        self.part = "between"
        self.began = self._since = perf_counter()
        self._spent: dict[str, float] = {}
        self._device = torch.device("cpu")
        self._waits = False
        self._send_due = 0.0
        self._event: Any = None
        self._pending: deque[tuple[Any, Any, dict[str, Any]]] = deque()

    def switch(self, part: str) -> None:
        """End the current part. A gap is named with what follows it, which tells what it was for."""
        if self._waits:
            self._synchronize()
        now = perf_counter()
        name = f"{self.part} {part}" if self.part in ("between", "loaded") else self.part
        self._spent[name] = self._spent.get(name, 0.0) + now - self._since
        self.part, self._since = part, now

    def lap(self, report: dict[str, Any], device: torch.device) -> None:
        """End the stretch, and have `report` sent with its times."""
        self._device = device
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return  # asking about an event would spoil the script's CUDA graph
        if device.type == "mps":  # its queue is waited for once an update, since its events are not dependable
            self._synchronize()
        self.switch("between")
        report["seconds"], report["parts"], report["synchronized"] = self._since - self.began, self._spent, self._waits
        self.began, self._spent = self._since, {}
        before, self._event = self._event, None
        if device.type == "cuda":
            self._event = torch.cuda.Event(enable_timing=True)
            self._event.record(torch.cuda.current_stream(device))
        self._pending.append((before, self._event, report))
        if self._waits or self._since >= self._send_due:
            self._send_due = self._since + _SEND_EVERY_S
            self._send_finished()
            self._waits = device.type != "cpu" and os.access(channel.in_scratch(channel.SPLIT_REQUEST), os.F_OK)
        if self._waits:
            self._synchronize()
            self._since = perf_counter()  # the wait for earlier work is no part of this stretch

    def flush(self) -> None:
        if self._pending:
            self._synchronize()
            self._send_finished()

    def _send_finished(self) -> None:
        finished = []
        while self._pending and (self._pending[0][1] is None or self._pending[0][1].query()):
            start, end, report = self._pending.popleft()
            if start is not None and end is not None:
                report["seconds"] = start.elapsed_time(end) / 1000
            finished.append(report)
        channel.send_all("update", finished)

    def _synchronize(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        elif self._device.type == "mps":
            torch.mps.synchronize()
