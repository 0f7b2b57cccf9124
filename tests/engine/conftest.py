"""Run the real engine in the test's own process, on one thread, since a fresh torch costs seconds."""

import itertools
import sys
import textwrap
import time

import pytest

from mlhw import paths
from mlhw.engine.clock import PhaseClock
from mlhw.engine.execute import execute
from mlhw.events import EventReader, EventWriter, Header, Started, read_run
from mlhw.results import Notice
from mlhw.spec import RunSpec

_numbers = itertools.count()


def _execute(path, **fields):
    spec = RunSpec(**{"threads": 1, **fields})
    with EventWriter(path) as log:
        log.write(Header(spec=spec), Started())
        execute(spec, log, time.monotonic())
    return read_run(path)


def _share_cache(patch, tmp_path_factory):
    patch.setattr(paths, "cache_dir", lambda: tmp_path_factory.getbasetemp() / "engine-cache")
    # Answers from a busy machine are dropped once it is quiet, which would depend on the tests that run alongside.
    patch.setattr("mlhw.engine.measuring.is_quiet", lambda backend: True)


@pytest.fixture
def shared_cache(tmp_path_factory, monkeypatch):
    """Measure the machine and compile each kernel once for all these tests."""
    _share_cache(monkeypatch, tmp_path_factory)
    yield
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


@pytest.fixture
def trained(tmp_path, shared_cache):
    """The finished run of a spec."""

    def run(**fields):
        run.log = tmp_path / f"{next(_numbers)}.jsonl"
        return _execute(run.log, **{"epochs": 2, **fields})

    return run


@pytest.fixture(scope="session")
def tuned_run(tmp_path_factory):
    """One finished run of three epochs and the path of its log, for tests that only read them."""
    log = tmp_path_factory.mktemp("tuned-run") / "run.jsonl"
    with pytest.MonkeyPatch.context() as patch:
        _share_cache(patch, tmp_path_factory)
        return _execute(log, epochs=3), log


@pytest.fixture
def perform(tmp_path):
    """The finished run of any task, which must end with the given status."""

    def run(status="succeeded", **values):
        done = _execute(tmp_path / f"{next(_numbers)}.jsonl", **values)
        assert done.status == status, done.error
        return done

    return run


@pytest.fixture
def prepared(tmp_path, shared_cache):
    """The loop of a spec, before its first step, with its notices as `.notices`."""
    from mlhw.engine.training.prepare import prepare

    def make(data=None, **fields):
        with EventWriter(tmp_path / f"{next(_numbers)}.jsonl") as log:
            loop = prepare(RunSpec(**{"threads": 1, **fields}), log, PhaseClock(log), data)
        loop.notices = [event for event in EventReader(log.path).read_new() if isinstance(event, Notice)]
        return loop

    return make


@pytest.fixture
def own_model(tmp_path):
    """A user's file with a class Net, from the bodies of its methods; the name to ask for it by."""

    def write(forward, init="self.fc = nn.Linear(64, 10)", top=""):
        path = tmp_path / f"net{next(_numbers)}.py"
        init, forward = (textwrap.indent(textwrap.dedent(body).strip(), " " * 8) for body in (init, forward))
        path.write_text(
            f"import torch\nimport torch.nn.functional as F\nfrom torch import nn\n{top}\n"
            f"class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n{init}\n"
            f"    def forward(self, x):\n{forward}\n"
        )
        return f"{path}:Net"

    return write
