"""The campaign's short form."""

from types import SimpleNamespace

import pytest

from mlhw import paths
from mlhw.events import Ended, EventWriter, Header, Started
from mlhw.lab.runs import queueing
from mlhw.results import Epoch
from mlhw.spec import RunSpec
from tests.faults import campaign
from tests.faults.ledger import PROMISES, Ledger
from tests.support import need

SHORT = SimpleNamespace(kills=6, tabs=4, each=1, seed=0)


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
