import importlib.util
import json
import sys

import pytest

from mlhw import paths


@pytest.fixture
def kept(trained):
    """The finished run of a spec, and the folder of its weights."""

    def train(**fields):
        run = trained(**fields)
        assert run.status == "succeeded", run.error
        return run, paths.weights_path(run.id, run.started_at)

    return train


@pytest.fixture
def loader(monkeypatch):
    """The load_model.py of a folder as a module, with the positions of held_out.json as `.held_out`."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(folder):
        spec = importlib.util.spec_from_file_location("load_model", folder / "load_model.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        module.held_out = json.loads((folder / "held_out.json").read_text())["positions"]
        return module

    return load
