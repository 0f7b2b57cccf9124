"""The campaign's short form."""

import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from mlhw import paths
from mlhw.events import Ended, EventWriter, Header, Started
from mlhw.lab.runs import queueing
from mlhw.machine.scratch import scratch_folder
from mlhw.results import Epoch
from mlhw.spec import RunSpec, Script
from tests.faults import campaign, project
from tests.faults.ledger import PROMISES, Ledger
from tests.support import need, until

FROZEN = Path(__file__).parents[1] / "frozen" / "scripts-and-weights"
SHORT = SimpleNamespace(kills=5, tabs=4, each=1, seed=0)


@pytest.mark.parametrize("fault", campaign.FAULTS, ids=lambda fault: fault.__name__)
@pytest.mark.slow
def test_no_promise_is_broken(fault, home):
    need(not campaign.lacking(fault), campaign.lacking(fault))
    _, audit = campaign.stage(fault, home, SHORT)
    assert audit["runs"] > 0
    assert {promise: audit[promise] for promise in PROMISES} == dict.fromkeys(PROMISES, 0)


def test_the_ledger_notices_a_lost_epoch_a_second_start_and_a_missing_cause(home):
    run = queueing.record([Header(spec=RunSpec()), Started(), Ended(status="failed")])
    with EventWriter(paths.log_path(run.id)) as log:
        log.write(Started(), Epoch(epoch=1, train_s=1))
    audit = Ledger(home).audit()
    assert [promise for promise in PROMISES if audit[promise]] == ["epochs lost", "run twice", "without a cause"]


def broken(ledger):
    audit = ledger.audit(patience_s=0)
    return [promise for promise in PROMISES if audit[promise]]


def whole_script(*events, printed):
    """The ended run of a script of two epochs, which said that it had finished that many."""
    spec = RunSpec(script=Script(path="train.py", args=["2"], whole=True))
    run = queueing.record([Header(spec=spec), Started(), *events])
    paths.write_atomically(paths.output_path(run.id), "finished epoch 1\n" * printed)
    return run


def test_the_ledger_notices_a_scripts_lost_epoch(home):
    whole_script(Epoch(epoch=1, train_s=1), Ended(status="cancelled"), printed=1)
    assert broken(Ledger(home)) == []
    whole_script(Epoch(epoch=1, train_s=1), Ended(status="cancelled"), printed=2)
    assert broken(Ledger(home)) == ["epochs lost"]


def test_the_ledger_notices_a_false_status(home):
    both = (Epoch(epoch=1, train_s=1), Epoch(epoch=2, train_s=1))
    run = whole_script(*both, Ended(status="succeeded"), printed=2)
    assert broken(Ledger(home)) == []
    log = paths.log_path(run.id)
    log.write_text(log.read_text().replace("succeeded", "cancelled"))
    whole_script(both[0], Ended(status="succeeded"), printed=1)
    whole_script(*both, Ended(status="interrupted", error="killed"), printed=0)
    queueing.record([Header(spec=RunSpec(epochs=2)), Started(), *both, Ended(status="succeeded")])  # with no weights
    assert Ledger(home).audit()["false status"] == 4


@pytest.mark.parametrize("name", ["model.safetensors", "model.json", "held_out.json", "load_model.py"])
def test_the_ledger_notices_half_written_weights(home, name):
    run = queueing.record([Header(spec=RunSpec()), Started(), Ended(status="cancelled")])
    folder = shutil.copytree(min(FROZEN.glob("home/weights/*/*")), paths.weights_path(run.id, run.started_at))
    assert broken(Ledger(home)) == []
    whole = (folder / name).read_bytes()
    (folder / name).write_bytes(whole[: len(whole) // 3])
    assert broken(Ledger(home)) == ["broken weights"]


def test_the_ledger_notices_a_draft_of_weights_and_a_scratch_folder(home):
    ledger = Ledger(home)
    ledger.engines.add(os.getpid())
    (paths.weights_dir("abcdefghjk") / "1.draft").mkdir(parents=True)
    with scratch_folder():
        assert ledger.audit()["stray drafts"] == 2


@pytest.mark.parametrize("change", [Path.unlink, lambda file: file.write_text("new"), lambda file: file.chmod(0o400)])
def test_the_ledger_notices_a_changed_file(home, change):
    ledger = Ledger(home)
    brief, whole = (Path(project.job(kind, ledger).script.folder) for kind in ("brief", "whole"))
    change(whole / "best.pt")
    assert broken(ledger) == []
    change(brief / "best.pt")
    assert broken(ledger) == ["changed files"]


def test_the_ledger_notices_an_orphan_that_is_no_python(home):
    with subprocess.Popen(["sleep", "600"]) as orphan:
        try:
            until(Ledger(home).processes)
            assert broken(Ledger(home)) == ["orphan processes"]
        finally:
            orphan.kill()
