"""Runs built from events, for tests that need records but no training."""

from mlhw.events import Ended, Header, Label, Started, run_from
from mlhw.results import Breakdown, Epoch, Machine, Notice, Phase, Reading, Sample, Setup
from mlhw.spec import RunSpec


def queued(**spec):
    return run_from([Header(spec=RunSpec(**spec))])


def finished_events(name="", *, study_id=None, **spec):
    """One of every kind of record that a training run can have."""
    return [
        Header(spec=RunSpec(epochs=3, **spec), study_id=study_id),
        Label(name=name),
        Started(),
        Machine(name="node-7", cpu_model="Some CPU", versions={"torch": "2.9.1"}),
        Setup(device_name="Some CPU", threads=2, options={"resident": True, "tile": 8, "layout": "nhwc"}),
        Phase(name="startup", seconds=1.5),
        Epoch(epoch=1, train_s=0.5, loss=2.0, accuracy=0.5, eval_s=0.01),
        Sample(t_s=0.5, epoch=1, cpu_cores=1.9, ram_mib=700),
        Epoch(epoch=2, train_s=0.1, loss=None, accuracy=0.9),
        Epoch(epoch=3, train_s=0.3, loss=0.1 + 0.2, accuracy=0.8),
        Breakdown(input_s=1e-3, transfer_s=0, forward_s=2e-3, backward_s=3e-3, optimizer_s=1e-4),
        Reading(name="rate", value=3.5, unit="GFLOP/s", labels={"size": 64}),
        Notice(code="disturbed", text="Other programs ran."),
        Ended(status="succeeded", wall_s=2.41, peak_ram_mib=700),
    ]


def finished(name="", **spec):
    return run_from(finished_events(name, **spec))
