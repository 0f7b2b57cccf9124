"""A whole script's finished epochs are kept, however its run is stopped."""

import json

import pytest

from mlhw import events, lab
from mlhw.engine.script import salvage
from mlhw.engine.script.following import Following
from mlhw.engine.script.inside import channel
from mlhw.engine.script.reports import ReportReader
from mlhw.jobs.engine_process import salvage_epochs
from mlhw.machine.scratch import scratch_folder
from mlhw.results import Epoch, Machine, ScriptSteps
from tests.engine.script.test_steps import BEGINS, FACTS, LOADER, update

SCRIPT = lab.Script(path="train.py", whole=True)
# Its three epochs take milliseconds, and the kill follows at once, so the engine has had no time to read of them.
KILLS = """
import os, signal, sys, time, torch
rows = torch.randn(20, 4)
batches = torch.utils.data.DataLoader(rows, batch_size=5) if sys.argv[1] == "loader" else rows.split(5)
model = torch.nn.Linear(4, 1)
for epoch in range(3):
    for batch in batches:
        model(batch).sum().backward()
        with torch.no_grad():
            model.weight -= 0.01 * model.weight.grad
        model.zero_grad()
os.kill(os.getppid() if sys.argv[2] == "engine" else os.getpid(), signal.SIGKILL)
time.sleep(600)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("batches", "victim"), [("loader", "engine"), ("loader", "script"), ("list", "engine")])
def test_a_kill_right_after_an_epoch_loses_none(tmp_path, batches, victim):
    (tmp_path / "train.py").write_text(KILLS)
    length = 4 if batches == "list" else None
    run = lab.measure(tmp_path / "train.py", [batches, victim], whole=True, steps_per_epoch=length, threads=1)
    assert (run.status, [epoch.epoch for epoch in run.epochs]) == ("interrupted", [1, 2, 3])
    assert (run.script_steps.samples_per_step, run.setup.n_parameters) == (5, 5)
    assert {"evaluation_cut", "few_steps"} <= {notice.code for notice in run.notices}


def started_log(tmp_path, *more):
    header = events.Header(spec=lab.RunSpec(script=SCRIPT))
    log = tmp_path / f"{header.id}.jsonl"
    events.append(log, header, events.Started(), Machine(name="node"), *more)
    return log


def lines(*reports):
    return "".join(json.dumps(report) + "\n" for report in reports).encode()


def epoch(step_s):
    return {"kind": "updates", "pid": 1, "updates": [update(step_s, **BEGINS), update(step_s), update(step_s)]}


def test_it_reads_on_from_the_bookmark_and_logs_each_epoch_once(tmp_path):
    steps = ScriptSteps(device="cpu", steps=3, step_s=1)
    log = started_log(tmp_path, steps, Epoch(epoch=1, train_s=3), Epoch(epoch=2, train_s=6))
    before = lines({**LOADER, "batches": 3}, {"kind": "facts", "pid": 1, **FACTS}, epoch(1), epoch(2))
    after = lines(epoch(3), epoch(4))
    reports, following = tmp_path / channel.REPORTS, Following(SCRIPT)
    reports.write_bytes(before + after[:20])
    with reports.open("rb") as file:
        reader = ReportReader(file)
        following.take(reader.read_new())
        following.new_epochs(following.findings())
        salvage.leave_bookmark(tmp_path, following, reader.offset)
    reports.write_bytes(b"?" * len(before) + after)

    salvage.salvage(log, tmp_path)
    salvage.salvage(log, tmp_path)

    run = events.read_run(log)
    assert [(one.epoch, one.train_s) for one in run.epochs] == [(1, 3), (2, 6), (3, 9), (4, 12)]
    assert [notice.code for notice in run.notices] == ["evaluation_cut"]


def test_reports_that_cannot_be_read_are_not_passed_over_in_silence(tmp_path):
    log = started_log(tmp_path)
    with scratch_folder(log.stem):
        salvage_epochs(log)
    assert [notice.code for notice in events.read_run(log).notices] == ["epochs_unread"]
