"""Two gloo ranks under a real torchrun."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from pytest import approx

from mlhw.engine.training import parallel
from mlhw.events import Ended, EventWriter, Header, read_run
from mlhw.spec import RunSpec
from tests.support import until

ENGINE = """
import sys, time, pathlib
from mlhw.engine.execute import execute
from mlhw.events import EventWriter, read_run
path = pathlib.Path(sys.argv[1])
execute(read_run(path).spec, EventWriter(path), time.monotonic())
"""


@pytest.fixture
def under_way(tmp_path):
    """An engine process whose two ranks have finished an epoch: the process, its descendants and its log."""
    with EventWriter(tmp_path / "run.jsonl") as log:
        log.write(Header(spec=RunSpec(nproc=2, threads=1, epochs=10_000, batch_size=8)))
    with subprocess.Popen([sys.executable, "-c", ENGINE, log.path]) as engine:
        try:
            until(lambda: read_run(log.path).epochs or engine.poll() is not None, 300, 0.2)
            yield engine, psutil.Process(engine.pid).children(recursive=True), log.path
        finally:
            engine.kill()


def are_gone(processes):
    try:
        return all(not process.is_running() or process.status() == psutil.STATUS_ZOMBIE for process in processes)
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_two_ranks_match_one(trained, own_model):
    # Iris has 112 and 38 rows: batches of 37 split unevenly, and the last has no row for the second rank.
    init = "self.fc = nn.Linear(4, 3)\nself.unused = nn.Linear(2, 2)"
    job = {"model": own_model("return self.fc(x)", init), "dataset": "iris", "batch_size": 37, "lr": 0.05, "epochs": 4}
    one, two = trained(**job), trained(**job, nproc=2, accumulation=2)
    assert two.status == "succeeded", two.error
    assert [epoch.loss for epoch in two.epochs] == approx([epoch.loss for epoch in one.epochs], abs=1e-5)
    assert [epoch.accuracy for epoch in two.epochs] == [epoch.accuracy for epoch in one.epochs]
    assert two.confusion == one.confusion is not None
    assert sum(two.phases.values()) == approx(two.wall_s, abs=1e-3)
    assert two.breakdown.backward_s > 0


@pytest.mark.slow
def test_one_ranks_death_ends_the_run(under_way):
    engine, descendants, log = under_way
    next(process for process in descendants if process.environ().get("RANK") == "1").kill()
    engine.wait(120)
    run = read_run(log)
    assert run.status == "failed" and "killed by signal 9" in run.error
    assert run.epochs
    until(lambda: are_gone(descendants))


@pytest.mark.slow
def test_ranks_listen_only_on_loopback_and_never_outlive_the_engine(under_way):
    engine, descendants, _ = under_way
    sockets = [socket for process in descendants for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets} in ({"127.0.0.1"}, {"::1"})
    os.kill(engine.pid, signal.SIGKILL)
    until(lambda: are_gone(descendants))


def test_the_rank_that_failed_first_gives_the_reason():
    lost, cause = (Ended(status="failed", error=text) for text in ("Connection closed by peer", "ValueError: my bug"))
    assert parallel._together(RunSpec(nproc=2), [lost, cause], "exitcode  : 1") == cause


SHORT_OF_MEMORY = """
self.steps += self.training and len(x) > 3  # not the checks on a few samples
if torch.distributed.get_rank() == 1 and self.steps > {after}:
    torch.empty(2**60, dtype=torch.uint8)
return self.fc(x)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("after", "status", "n_epochs"), [(3, "failed", 1), (4, "succeeded", 2)])
def test_a_rank_that_alone_runs_out_of_memory_ends_the_run(own_model, tmp_path, after, status, n_epochs):
    # An epoch has two steps, so the fourth is in the last epoch and the fifth in the profiled pass.
    model = own_model(SHORT_OF_MEMORY.format(after=after), "self.fc = nn.Linear(4, 3)\nself.steps = 0")
    spec = RunSpec(model=model, dataset="iris", batch_size=56, epochs=2, nproc=2, threads=1, preset="reference")
    with EventWriter(tmp_path / "run.jsonl") as log:
        log.write(Header(spec=spec))
    subprocess.run([sys.executable, "-c", ENGINE, log.path], timeout=300, check=True)
    run = read_run(log.path)
    assert (run.status, len(run.epochs)) == (status, n_epochs), run.error
    if status == "failed":
        assert run.error_kind == "out_of_memory" and "should fit" in run.error
        assert [reading.name for reading in run.readings] == ["samples_that_fit"]
    else:
        assert any(notice.code == "profile" and "allocate" in notice.text for notice in run.notices)
