"""Each folder of tests/frozen holds a database and a bundle that an earlier mlhw wrote. Never edit one.

The runs of 0.1.0 and format-2 are made up, not measured. `expected.json` is what that version read.
"""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from mlhw import events, lab
from mlhw.jobs.bundles import FORMAT
from mlhw.lab.exchange import bundles
from mlhw.lab.runs import history
from mlhw.lab.studies import saved_studies
from mlhw.store import schema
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


@pytest.mark.parametrize(
    "version", [one for one in VERSIONS if (one / "study.toml").exists()], ids=lambda one: one.name
)
def test_an_earlier_study_file_is_the_same_plan_and_joins_the_same_study(version):
    expected = json.loads((version / "expected.json").read_bytes())["studies"][0]
    plan = lab.load_study(version / "study.toml")
    assert within(plan.model_dump(mode="json"), expected["plan"]) == expected["plan"]
    assert saved_studies.saved_as(plan).id == expected["id"]


def test_todays_formats_are_frozen_too():
    """Whoever raises a format or adds a migration adds a folder, while the code that writes it is at hand."""
    frozen = set()
    for version in VERSIONS:
        with closing(sqlite3.connect(f"{(version / 'store.sqlite').as_uri()}?immutable=1", uri=True)) as store:
            frozen.add(("database", *store.execute("SELECT version_num FROM alembic_version").fetchone()))
        with zipfile.ZipFile(version / "bundle.zip") as bundle:
            manifest = json.loads(bundle.read("manifest.json"))
            header = json.loads(bundle.read(f"runs/{manifest['runs'][0]}.jsonl").partition(b"\n")[0])
        frozen |= {("bundle", manifest["format"]), ("log", header["format"])}
    assert {("database", schema.REVISIONS[-1]), ("bundle", FORMAT), ("log", events.FORMAT)} <= frozen
