"""The stopwatch on a stand-in GPU, which runs behind the host and does its work only when it is waited for."""

import pytest
import torch

from mlhw.engine.script.inside import channel
from mlhw.engine.script.inside.watching.stopwatch import Stopwatch

GPU = torch.device("cuda:0")


class StandInGpu:
    def __init__(self):
        self.queued_ms = self.done_ms = 0
        self.waits = 0

    def synchronize(self, device):
        self.done_ms, self.waits = self.queued_ms, self.waits + 1

    def event(gpu, enable_timing):
        class Event:
            def record(self, stream):
                self.at_ms = gpu.queued_ms

            def query(self):
                return gpu.done_ms >= self.at_ms

            def elapsed_time(self, end):
                assert end.query()
                return end.at_ms - self.at_ms

        return Event()


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    card = StandInGpu()
    card.sent = []
    monkeypatch.setattr(torch.cuda, "Event", card.event)
    monkeypatch.setattr(torch.cuda, "synchronize", card.synchronize)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(channel, "given", lambda: {"scratch": str(tmp_path)})
    monkeypatch.setattr(channel, "send", lambda kind, updates: card.sent.extend(updates))
    return card


def take_step(stopwatch, gpu, work_ms):
    for part in ("forward", "backward"):
        stopwatch.switch(part)
        gpu.queued_ms += work_ms / 2
    stopwatch.lap({}, GPU)


def test_timed_steps_never_wait_and_get_the_gpus_own_time(gpu):
    stopwatch = Stopwatch()
    for work_ms in (900, 40, 60):
        take_step(stopwatch, gpu, work_ms)
    assert (gpu.waits, gpu.sent) == (0, [])
    stopwatch.flush()
    assert [(report["seconds"], report["synchronized"]) for report in gpu.sent[1:]] == [(0.04, False), (0.06, False)]


def test_each_part_waits_only_while_the_engine_asks_for_it(gpu, tmp_path):
    stopwatch = Stopwatch()
    (tmp_path / channel.SPLIT_REQUEST).touch()
    take_step(stopwatch, gpu, 10)
    (tmp_path / channel.SPLIT_REQUEST).unlink()
    before = gpu.waits
    take_step(stopwatch, gpu, 10)
    take_step(stopwatch, gpu, 10)
    assert gpu.waits - before == 3  # before forward, and after forward and backward
    stopwatch.flush()
    assert [report["synchronized"] for report in gpu.sent] == [False, True, False]


def test_an_epochs_last_step_is_sent_during_the_evaluation_once_the_gpu_has_caught_up(gpu):
    stopwatch = Stopwatch()
    take_step(stopwatch, gpu, 10)
    stopwatch.hurry()
    assert gpu.sent == []
    gpu.done_ms = gpu.queued_ms
    stopwatch.switch("evaluation")
    assert (len(gpu.sent), gpu.waits) == (1, 0)


def test_no_event_is_asked_about_while_the_script_records_a_graph(gpu, monkeypatch):
    stopwatch = Stopwatch()
    take_step(stopwatch, gpu, 10)
    gpu.done_ms = gpu.queued_ms
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    stopwatch.hurry()
    take_step(stopwatch, gpu, 10)
    assert gpu.sent == []
