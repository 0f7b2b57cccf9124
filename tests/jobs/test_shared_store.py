"""Several machines on one real PostgreSQL. Each is a real `mlhw worker` with a home and a name of its own."""

import io
import os
import signal
import subprocess
import sys
import zipfile
from collections import Counter
from urllib.parse import quote

import pytest

from mlhw import paths
from mlhw.events import read_run
from mlhw.lab.exchange import bundles
from mlhw.lab.machines import overview
from mlhw.lab.runs import history, queueing
from mlhw.spec import RunSpec
from mlhw.store import workers
from tests import stand_in_engine
from tests.stand_in_engine import HELD_EPOCHS
from tests.support import mlhw, until

pytestmark = pytest.mark.services

BRIEF, HELD = RunSpec(epochs=2), RunSpec(epochs=HELD_EPOCHS)
# A stand-in for a GPU, which only has to be offered.
WITH_GPU = """\
import sys
from mlhw.machine import devices
devices._cuda_devices = lambda: [devices.Device(id="cuda:0", name="Stand-in GPU")]
from mlhw.cli import main
main()
"""


class Fleet:
    def __init__(self, folder):
        self.folder = folder
        self.stand_in = folder / "stand-in"
        self.processes = {}

    def name(self, short):
        return f"{os.environ['MLHW_MACHINE']}-{short}"

    def start(self, short, *flags, gpu=False, real_engine=False):
        own = {"MLHW_HOME": str(self.folder / short), "MLHW_MACHINE": self.name(short)}
        own |= {} if real_engine else stand_in_engine.install(self.stand_in)
        command = [sys.executable, *(["-c", WITH_GPU] if gpu else ["-m", "mlhw"]), "worker", *flags]
        with (self.folder / f"{short}.out").open("ab") as output:
            self.processes[short] = subprocess.Popen(command, env=os.environ | own, stdout=output, stderr=output)

    def wait_until_online(self):
        names = {self.name(short) for short, process in self.processes.items() if process.poll() is None}
        until(lambda: names <= {seen.offer.name for seen in workers.sightings() if seen.online}, every_s=0.2)

    def output(self, short):
        return (self.folder / f"{short}.out").read_text()

    def release(self, run):
        (self.stand_in / f"{run.id}.go").touch()

    def log(self, short, run):
        return read_run(self.folder / short / "runs" / f"{run.id}.jsonl")


@pytest.fixture
def fleet(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("MLHW_DB_URL", postgres.new_database())
    fleet = Fleet(tmp_path)
    yield fleet
    for process in fleet.processes.values():
        process.kill()
        process.wait()
    postgres.start()
    for short in fleet.processes:
        assert "Traceback" not in fleet.output(short), fleet.output(short)


def mid_run(run):
    until(lambda: len(history.get_run(run.id).epochs) == 2, every_s=0.2)


def ended(run):
    return queueing.wait(run.id, timeout_s=180)


def page(name, monkeypatch):
    """Everything that a page of the dashboard sends to the browser."""
    from streamlit.testing.v1 import AppTest

    monkeypatch.syspath_prepend(paths.bundled("app"))
    monkeypatch.setattr("ui.auth.access.beyond_loopback", lambda: False)
    app = AppTest.from_file(str(paths.bundled("app") / "main.py"), default_timeout=120)
    app.switch_page(f"app_pages/{name}.py").run()
    assert not app.exception
    return "".join(str(element.proto) for element in app.main)


def count(status):
    return len(history.list_runs(statuses=[status]))


def test_three_workers_drain_200_runs_through_a_restart_and_a_killed_worker(fleet, postgres, monkeypatch):
    for short in "abc":
        fleet.start(short)
    fleet.wait_until_online()
    specs = [BRIEF.but(seed=seed) for seed in range(200)]
    specs[30], specs[120] = HELD.but(machine=fleet.name("a")), HELD.but(machine=fleet.name("c"))
    queued = queueing.submit_many(specs)
    across_restart, killed = queued[30], queued[120]

    mid_run(across_restart)
    postgres.stop()
    assert len(stand_in_engine.starts(fleet.stand_in)) < 200  # the others were at work when it went down
    fleet.release(across_restart)
    until(lambda: fleet.log("a", across_restart).status == "succeeded")  # it trained on, into its log
    until(lambda: all("cannot be used" in fleet.output(short) for short in "abc"))
    postgres.start()

    mid_run(killed)
    fleet.processes["c"].kill()
    until(lambda: count("succeeded") == 199, timeout_s=400, every_s=0.5)
    monkeypatch.setenv("MLHW_LEASE_S", "1")  # rather than wait a minute for the dead worker's lease to end
    lost = ended(killed)

    assert (lost.status, len(lost.epochs)) == ("interrupted", 2)
    assert fleet.name("c") in lost.error
    begun = stand_in_engine.starts(fleet.stand_in)
    assert Counter(run_id for run_id, _ in begun) == {run.id: 1 for run in queued}
    assert {machine for _, machine in begun} == {fleet.name(short) for short in "abc"}
    stored = history.get_runs([run.id for run in queued if run is not killed])
    assert all(len(run.epochs) == run.spec.epochs and run.machine.name == dict(begun)[run.id] for run in stored)
    for name in map(fleet.name, "abc"):  # each machine timed one run at a time
        own = sorted((run for run in stored if run.machine.name == name), key=lambda run: run.started_at)
        assert [run.id for run in own] == [run_id for run_id, at in begun if at == name and run_id != killed.id]


def test_a_run_goes_to_the_machine_or_device_that_it_asks_for_and_says_so_if_none_is_online(fleet):
    fleet.start("plain")
    fleet.wait_until_online()
    on_gpu, on_named, anywhere = queueing.submit_many(
        [BRIEF.but(device="cuda"), BRIEF.but(machine=fleet.name("gpu")), BRIEF]
    )
    assert ended(anywhere).machine.name == fleet.name("plain")
    assert "No machine with cuda:0 is online" in overview.why_waiting(on_gpu.id)
    assert f"{fleet.name('gpu')} is not online" in overview.why_waiting(on_named.id)

    fleet.start("gpu", gpu=True)
    assert [ended(run).machine.name for run in (on_gpu, on_named)] == [fleet.name("gpu")] * 2

    held, behind = queueing.submit_many([HELD.but(device="cuda"), BRIEF.but(device="cuda")])
    mid_run(held)
    listed = {state.machine.name: state for state in overview.list_machines()}
    busy, idle = listed[fleet.name("gpu")], listed[fleet.name("plain")]
    assert (busy.state, busy.devices, busy.running, busy.queued) == ("busy", ("cpu", "cuda:0"), held.id, (behind.id,))
    assert (idle.state, idle.queued) == ("idle", ())
    queueing.cancel(held.id)
    assert [(run.status, len(run.epochs)) for run in map(ended, (held, behind))] == [("cancelled", 2), ("succeeded", 2)]


def test_a_model_file_runs_only_where_its_owner_allows_code(fleet, postgres, tmp_path):
    ran = tmp_path / "ran"
    model = tmp_path / "net.py"
    model.write_text(
        f"import os, pathlib, torch\npathlib.Path({str(ran)!r}).write_text(repr(dict(os.environ)))\n"
        "def make():\n    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))\n"
    )
    fleet.start("wary")
    fleet.wait_until_online()
    own, plain = queueing.submit_many([RunSpec(model=f"{model}:make", epochs=1, threads=1), BRIEF])
    assert ended(plain).status == "succeeded"
    assert "--allow-code" in overview.why_waiting(own.id)
    assert not ran.exists()

    fleet.start("willing", "--allow-code", real_engine=True)
    run = ended(own)
    assert (run.status, run.machine.name) == ("succeeded", fleet.name("willing"))
    assert "MLHW_DB_URL" not in ran.read_text()


def test_a_machine_that_was_given_up_on_comes_back_with_its_result(fleet, monkeypatch):
    fleet.start("laptop")
    fleet.wait_until_online()
    run = queueing.submit(HELD)
    mid_run(run)
    fleet.processes["laptop"].send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setenv("MLHW_LEASE_S", "1")
        assert ended(run).status == "interrupted"
    fleet.release(run)
    fleet.processes["laptop"].send_signal(signal.SIGCONT)
    until(lambda: history.get_run(run.id).status == "succeeded", every_s=0.2)
    assert len(history.get_run(run.id).epochs) == HELD_EPOCHS


def test_the_password_is_in_no_output_log_or_bundle(fleet, postgres, tmp_path, monkeypatch):
    fleet.start("a")
    fleet.wait_until_online()
    run = ended(queueing.submit(BRIEF))
    with zipfile.ZipFile(io.BytesIO(bundles.bundle_bytes([run.id]))) as bundle:
        seen = [bundle.read(name).decode() for name in bundle.namelist()]
    with postgres.connect(os.environ["MLHW_DB_URL"]) as connection:
        seen += [repr(connection.execute(f"TABLE {table}").fetchall()) for table in ("runs", "workers")]
    seen += [page("machines", monkeypatch), page("history", monkeypatch)]
    assert fleet.name("a") in seen[-2].replace("\\", "")
    commands = [mlhw("doctor", "--json")]
    unescaped = os.environ["MLHW_DB_URL"].replace(quote(postgres.password, safe=""), postgres.password)
    commands.append(mlhw("runs", env={"MLHW_DB_URL": unescaped}, status=1))
    postgres.stop()
    until(lambda: "cannot be used" in fleet.output("a"))
    commands.append(mlhw("runs", "--json", status=1))
    seen.append(page("machines", monkeypatch))

    assert "cannot be used" in commands[-1].stderr and "cannot be used" in seen[-1]
    seen += [done.stdout + done.stderr for done in commands]
    seen += [file.read_text(errors="replace") for file in tmp_path.rglob("*") if file.is_file()]
    assert not [text for text in seen if "s3cr" in text or "of-the-store" in text.replace("\\", "")]
