"""tests/frozen/scripts-and-weights holds a home of real runs, less its caches, and its database and a bundle of it.

Never edit it. The paths and the CPU's name were replaced. `expected.json` is what the version that wrote it read.
"""

import io
import json
import runpy
from pathlib import Path

import pytest

from mlhw import lab, money, paths
from mlhw.advisor import prices
from mlhw.datasets import library
from mlhw.jobs import bundles
from mlhw.lab import data
from mlhw.lab.studies import saved_studies
from tests.promises.commands import printed_json
from tests.promises.conftest import FROZEN
from tests.support import within

EXPECTED = json.loads((FROZEN / "scripts-and-weights" / "expected.json").read_bytes())
IDS = {run["name"]: run["id"] for run in EXPECTED["runs"]}

pytestmark = pytest.mark.usefixtures("later_home")


def test_its_logs_and_studies_open_whole():
    for records, get in ((EXPECTED["runs"], lab.get_run), (EXPECTED["studies"], lab.get_study)):
        assert within([get(one["id"]).model_dump(mode="json") for one in records], records) == records
    assert len(lab.list_runs()) == len(EXPECTED["runs"])


def test_its_study_file_joins_its_study(tmp_path):
    (tmp_path / "train.py").touch()
    file = tmp_path / "study.toml"
    file.write_bytes((FROZEN / "scripts-and-weights" / "script-study.toml").read_bytes())
    assert saved_studies.saved_as(lab.load_study(file)).id == lab.get_study("Script study").id


def test_what_a_script_printed_is_still_found():
    assert "epoch 9" in paths.output_path(IDS["Whole script"]).read_text()


def test_its_currency_and_the_prices_typed_in_it_are_kept():
    assert (money.currency().code, money.currency().rate) == ("EUR", 0.9)
    money.set_currency("EUR", 0.8)
    edited = prices.load_prices()
    (rental,) = (one for one in edited.rentals if one.provider == "Campus")
    in_usd = (edited.cards["GeForce RTX 4090"].usd, rental.usd_per_hour, edited.running.usd_per_kwh)
    assert [money.price(usd) for usd in in_usd] == ["€1,700", "€0.20", "€0.30"]
    assert [(host.session_h, host.weekly_h) for host in edited.free if host.provider == "Campus"] == [(6, 20)]


def test_its_dataset_keeps_its_target_and_the_column_that_is_left_out():
    found = lab.inspect_dataset("flats")
    assert (found.target, found.info.fingerprint) == ("rent", lab.get_run(IDS["Rents"]).setup.data.fingerprint)
    assert library.find("flats").ignore == ("flat",)


def test_a_deleted_upload_keeps_its_name_from_other_content():
    content = Path(library.find("flats").path).read_bytes()
    assert Path(data.upload_dataset("old-flats.csv", content)).name == "old-flats (2).csv"


@pytest.mark.slow
def test_its_weights_are_exported_and_still_give_their_scores(tmp_path):
    import pandas
    from sklearn.datasets import load_iris
    from sklearn.metrics import accuracy_score, r2_score

    flats, iris = pandas.read_csv(library.find("flats").path), load_iris()
    cases = {
        "Classes": (
            pandas.DataFrame(iris.data, columns=iris.feature_names),
            iris.target_names[iris.target],
            accuracy_score,
        ),
        "Rents": (flats, flats["rent"].to_numpy(), r2_score),
    }
    for name, (samples, truth, score) in cases.items():
        said = printed_json(f"weights {IDS[name]} -o {tmp_path / name}")
        held_out = json.loads((tmp_path / name / "held_out.json").read_bytes())["positions"]
        predict = runpy.run_path(str(tmp_path / name / "load_model.py"))["predict"]
        assert score(truth[held_out], predict(samples.iloc[held_out])) == pytest.approx(said["score"], abs=1e-4)


def test_a_bundle_of_it_keeps_every_runs_phases():
    runs = [lab.get_run(run["id"]) for run in EXPECTED["runs"]]
    carried = bundles.unpack(io.BytesIO(bundles.pack(runs)), "again.zip").runs
    assert [run.phases for run in carried] == [pytest.approx(run.phases) for run in runs]
