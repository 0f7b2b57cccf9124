import shutil
from pathlib import Path

import pytest

from mlhw import lab
from tests.promises.commands import printed

FROZEN = Path(__file__).parents[1] / "frozen"


def _copy_home(version, home):
    shutil.copytree(FROZEN / version / "home", home)
    # A dataset's name stands for an absolute path, which the frozen file has with $MLHW_HOME for the folder.
    for named in home.glob("datasets/named/*.json"):
        named.write_text(named.read_text().replace("$MLHW_HOME", str(home)))
    printed("doctor --rebuild")
    return home


@pytest.fixture
def stored_home(home):
    """A copy of the home folder that mlhw 0.1.0 wrote, with a database rebuilt from its logs."""
    return _copy_home("0.1.0", home)


@pytest.fixture
def later_home(home):
    """The same of a home with scripts, outcomes, weights and a currency."""
    return _copy_home("scripts-and-weights", home)


@pytest.fixture
def long_run(stored_home, stand_in_engine):
    """A run that outlasts the test. While it does, nothing starts to time the CPU or to load torch."""
    return lab.submit(lab.RunSpec(epochs=1, lr=600))
