"""scikit-learn's models, which train without epochs and without torch."""

import subprocess
import sys

import numpy as np
import pytest

from mlhw.engine.training import classical
from mlhw.errors import InputError
from mlhw.workloads import MODELS


@pytest.mark.parametrize("dataset", ["iris", "digits"])
@pytest.mark.parametrize("model", [name for name, model in MODELS.items() if model.classical and name != "linear"])
def test_a_classical_model_learns_and_has_no_epochs(perform, model, dataset):
    run = perform(model=model, dataset=dataset)
    assert run.fit.accuracy > 0.8 and run.fit.r2 is None
    assert np.trace(run.confusion) / np.sum(run.confusion) == run.fit.accuracy
    assert run.epochs == () and run.steady_epoch_s is None
    assert run.phases["training"] >= run.fit.fit_s
    assert sum(run.phases.values()) == pytest.approx(run.wall_s)


def test_every_classical_model_has_a_builder():
    assert set(classical.BUILDERS) == {name for name, model in MODELS.items() if model.classical}


def test_a_classical_model_downloads_an_absent_dataset_as_a_network_does(perform, monkeypatch):
    def offline(dataset, _):
        raise InputError("The download was tried.")

    monkeypatch.setattr("mlhw.datasets.builtin.download.download", offline)
    assert perform("failed", model="tree", dataset="mnist").error == "The download was tried."


def test_a_classical_model_keeps_to_its_threads(perform, monkeypatch):
    from threadpoolctl import threadpool_info

    seen, real_fit = [], classical.RandomForestClassifier.fit

    def fit(self, x, y):
        seen.append((self.n_jobs, {pool["num_threads"] for pool in threadpool_info()}))
        return real_fit(self, x, y)

    monkeypatch.setattr(classical.RandomForestClassifier, "fit", fit)
    assert perform(model="forest", dataset="iris", threads=1).setup.threads == 1
    assert seen == [(1, {1})]
    assert perform(model="tree", dataset="iris", threads=2).setup.threads == 1


@pytest.mark.slow
def test_a_classical_model_never_imports_torch(tmp_path):
    script = f"""
import sys, time, pathlib
from mlhw.engine.execute import execute
from mlhw.events import EventWriter
from mlhw.spec import RunSpec
execute(RunSpec(model="tree", dataset="iris"), EventWriter(pathlib.Path({str(tmp_path / "log")!r})), time.monotonic())
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert '"type":"fit"' in (tmp_path / "log").read_text()
