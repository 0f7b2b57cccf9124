"""Time the stretches between updates of the weights, and the parts of each."""

from __future__ import annotations

import os
from collections import deque
from time import perf_counter
from typing import Any

import torch

from mlhw.engine.script.inside import channel

_SEND_EVERY_S = 0.5  # a step empties the caches, so a report on its own costs many times what it does among others
_Mark = tuple[str, float]  # a part, and when it began


class Stopwatch:
    """On an NVIDIA GPU a stretch is timed by events in the stream, so that nothing waits.

    Its parts are then the host's alone, until the engine asks for steps in which each part waits for the GPU.
    """

    def __init__(self) -> None:
        self.part = "between"
        self.began = perf_counter()
        self._marks: list[_Mark] = [(self.part, self.began)]
        self._device, self._kind = torch.device("cpu"), "cpu"
        self._waits = self._hurries = False
        self._send_due = 0.0
        self._event: Any = None
        self._pending: deque[tuple[Any, Any, dict[str, Any], list[_Mark]]] = deque()

    def switch(self, part: str) -> None:
        """End the current part, and begin another."""
        if self._waits:
            self._synchronize()
        if self._hurries:
            self._send_finished()
        self.part = part
        self._marks.append((part, perf_counter()))

    def lap(self, report: dict[str, Any], device: torch.device) -> None:
        """End the stretch, and have `report` sent with its times."""
        if device is not self._device:
            self._device, self._kind = device, device.type  # which PyTorch spells out anew each time, slowly
        if self._is_capturing():
            return
        if self._kind == "mps":  # its queue is waited for once an update, since its events are not dependable
            self._synchronize()
        self.switch("between")
        marks, now = self._marks, self._marks[-1][1]
        report["seconds"], report["synchronized"] = now - self.began, self._waits
        self.began, self._marks = now, [marks[-1]]
        before, self._event = self._event, None
        if self._kind == "cuda":
            self._event = torch.cuda.Event(enable_timing=True)
            self._event.record(torch.cuda.current_stream(device))
        self._hurries = False
        self._pending.append((before, self._event, report, marks))
        if self._waits or now >= self._send_due:
            self._send_due = now + _SEND_EVERY_S
            self._send_finished()
            self._waits = self._kind != "cpu" and os.access(channel.in_scratch(channel.SPLIT_REQUEST), os.F_OK)
        if self._waits:
            self._synchronize()
            self._marks = [("between", perf_counter())]  # the wait for earlier work is no part of this stretch

    def flush(self) -> None:
        if self._pending:
            self._synchronize()
            self._send_finished()

    def hurry(self) -> None:
        """Send the stretches so far as soon as the device has got through them, without waiting for it."""
        self._hurries = True
        self._send_finished()

    def _send_finished(self) -> None:
        if self._is_capturing():
            return
        finished = []
        while self._pending and (self._pending[0][1] is None or self._pending[0][1].query()):
            start, end, report, marks = self._pending.popleft()
            if start is not None and end is not None:
                report["seconds"] = start.elapsed_time(end) / 1000
            report["parts_us"] = _parts_us(marks)
            finished.append(report)
        if not self._pending:
            self._hurries = False
        if finished:
            channel.send("updates", updates=finished)

    def _is_capturing(self) -> bool:
        """Whether the script records a CUDA graph, which asking about an event would spoil."""
        return self._kind == "cuda" and torch.cuda.is_current_stream_capturing()

    def _synchronize(self) -> None:
        if self._kind == "cuda":
            torch.cuda.synchronize(self._device)
        elif self._kind == "mps":
            torch.mps.synchronize()


def _parts_us(marks: list[_Mark]) -> dict[str, int]:
    """The microseconds spent in each part. A gap is named with what follows it, which tells what it was for."""
    spent: dict[str, int] = {}
    part, began = marks[0]
    for following, ended in marks[1:]:
        name = f"{part} {following}" if part in ("between", "loaded") else part
        spent[name] = spent.get(name, 0) + round((ended - began) * 1e6)
        part, began = following, ended
    return spent
