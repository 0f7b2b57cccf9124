"""Each folder of tests/frozen holds a database, a bundle and a study file that an earlier mlhw wrote. Never edit one.

Their runs are made up, not measured. `expected.json` is what that version read.
"""

import json
import shutil
from pathlib import Path

import pytest

from mlhw import lab
from mlhw.lab.exchange import bundles
from mlhw.lab.runs import history
from mlhw.lab.studies import saved_studies
from tests.support import within

VERSIONS = sorted(file.parent for file in Path(__file__).parents[1].glob("frozen/*/expected.json"))


@pytest.mark.parametrize("kind", ["database", "bundle"])
@pytest.mark.parametrize("version", VERSIONS, ids=lambda folder: folder.name)
def test_what_an_earlier_version_wrote_opens_whole(home, version, kind):
    if kind == "database":
        home.mkdir()
        shutil.copy(version / "store.sqlite", home / "mlhw.db")
    else:
        bundles.import_bundle(version / "bundle.zip")
    expected = json.loads((version / "expected.json").read_bytes())
    found = {
        "runs": [history.get_run(row.id).model_dump(mode="json") for row in history.list_runs()],
        "studies": [saved_studies.get_study(study["id"]).model_dump(mode="json") for study in expected["studies"]],
    }
    assert within(found, expected) == expected


@pytest.mark.parametrize("version", VERSIONS, ids=lambda folder: folder.name)
def test_an_earlier_study_file_is_the_same_plan_and_joins_the_same_study(version):
    expected = json.loads((version / "expected.json").read_bytes())["studies"][0]
    plan = lab.load_study(version / "study.toml")
    assert within(plan.model_dump(mode="json"), expected["plan"]) == expected["plan"]
    assert saved_studies.saved_as(plan).id == expected["id"]
