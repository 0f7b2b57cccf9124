"""Python imports this file at start-up, since mlhw puts its folder on PYTHONPATH. So do the script's own children."""

import importlib
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    # By its path, since the folder around it may be a site-packages with another torch.
    package = os.path.normpath(os.path.join(here, "..", "..", "..", "..", "__init__.py"))
    spec = importlib.util.spec_from_file_location("mlhw", package)
    assert spec and spec.loader
    sys.modules["mlhw"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["mlhw"])
    importlib.import_module("mlhw.engine.script.inside.boot").boot()


def _run_the_hidden_one() -> None:
    """Import the sitecustomize that Python would have found without this one."""
    this = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    else:
        sys.modules["sitecustomize"] = this


if "MLHW_INSIDE" in os.environ and sys.version_info[:2] > (3, 8):
    _start()
    _run_the_hidden_one()
