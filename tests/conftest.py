import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from mlhw.machine.locks import timing_lock
from tests.support import need, stop_worker

pytest_plugins = ["tests.services", "tests.old_sqlite"]
SHARED = Path(__file__).resolve().parents[2] / "shared"
# Its last arguments are SOURCE -lm -o LIBRARY.
REMEMBERING_GCC = """#!/bin/bash
[[ ${{@: -3:2}} == "-lm -o" ]] || exec {compiler} "$@"
kept={folder}/$({{ echo "${{@:1:$#-4}}"; cat "${{@: -4:1}}"; }} | cksum | tr ' ' -)
cp "$kept" "${{@: -1}}" 2>/dev/null && exit
{compiler} "$@" && cp "${{@: -1}}" "$kept.$$" && mv "$kept.$$" "$kept"
"""


def _remembering(compiler, base):
    """A folder with a `gcc` that builds each kernel once, though every test has a home and a cache of its own."""
    folder = base / "compiler"
    folder.mkdir()
    (folder / "gcc").write_text(REMEMBERING_GCC.format(compiler=compiler, folder=folder))
    (folder / "gcc").chmod(0o755)
    return folder


@pytest.fixture(scope="session", autouse=True)
def _never_the_users_home(tmp_path_factory):
    """Covers fixtures of a wider scope than `home`."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("MLHW_")]:
            patch.delenv(name)
        patch.setenv("MLHW_HOME", str(tmp_path_factory.mktemp("session-home")))
        patch.setenv("MLHW_MACHINE", f"test-{uuid.uuid4().hex[:6]}")
        # Tests share the cores, and OpenMP's default of spinning while it waits then slows all of them.
        patch.setenv("OMP_WAIT_POLICY", "PASSIVE")
        # For the same reason, any run that a page launches would count as disturbed.
        patch.setenv("MLHW_MEASURE_AGAIN", "0")
        if compiler := shutil.which("gcc"):
            patch.setenv("PATH", str(_remembering(compiler, tmp_path_factory.getbasetemp())), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has an empty home folder, and leaves no worker behind."""
    folder = tmp_path / "home"
    monkeypatch.setenv("MLHW_HOME", str(folder))
    # And a timing lock of its own: the last test's engine may not yet have noticed that its worker is gone.
    monkeypatch.setenv("MLHW_MACHINE", f"test-{uuid.uuid4().hex[:6]}")
    lock = timing_lock()
    yield folder
    stop_worker(folder)
    lock.unlink(missing_ok=True)
    if database := sys.modules.get("mlhw.store.database"):
        database.close_all()


@pytest.fixture(autouse=True)
def _quick_tests_start_no_engine(request, monkeypatch):
    """Keeps `make quick` quick: a test that starts an engine, a tracer or a worker must say so."""
    if any(request.node.get_closest_marker(mark) for mark in ("slow", "browser", "services")):
        return
    start = subprocess.Popen.__init__

    def checked(self, args, *more, **options):
        if isinstance(args, list | tuple) and {"mlhw.engine", "mlhw.engine.trace", "mlhw.jobs.worker"} & set(args):
            pytest.fail("This test starts an engine, a tracer or a worker. Mark it with @pytest.mark.slow.")
        start(self, args, *more, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", checked)


@pytest.fixture(autouse=True)
def _keep_main_module(monkeypatch):
    """Streamlit's AppTest leaves the page as `__main__`, which a later test's spawned processes would then run."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])


@pytest.fixture(scope="session")
def shared():
    """The folder of real datasets and published tables that lies beside the checkout."""
    need(SHARED.is_dir(), "the ../shared folder is absent")
    return SHARED


@pytest.fixture
def stand_in_engine(monkeypatch):
    """Runs sleep for `lr` seconds an epoch instead of training."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "standin"))
