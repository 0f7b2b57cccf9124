import psutil
import pytest

from mlhw.errors import InputError
from mlhw.lab.estimates import background_forecast
from mlhw.lab.runs import queueing
from mlhw.spec import RunSpec
from tests.support import until

pytestmark = pytest.mark.slow

UNTRACED = RunSpec(model="mlp:*-7-*")


@pytest.fixture
def helper(monkeypatch):
    """The child that starts on a forecast. What is queued stays queued."""
    monkeypatch.setattr("mlhw.jobs.launcher._start_worker", lambda *_: None)
    monkeypatch.setattr(background_forecast, "_helper", background_forecast._Helper())
    assert not background_forecast.is_ready(UNTRACED)
    child = background_forecast._helper.child
    yield psutil.Process(child.pid)
    background_forecast.stop()
    child.wait()


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_it_and_its_tracer_give_way_to_a_run_queued_from_anywhere(helper):
    (tracer,) = until(helper.children)
    queueing.submit(RunSpec())
    until(lambda: has_ended(helper) and has_ended(tracer))
    assert not background_forecast.is_traced(UNTRACED)
    with pytest.raises(InputError, match="until the queue is empty"):
        background_forecast.is_ready(UNTRACED)
