import pytest

from mlhw import lab
from mlhw.events import Ended, Header, Label, now, run_from
from mlhw.lab.runs import listing
from mlhw.results import Machine, SavedStudy, Setup
from mlhw.spec import RunSpec
from mlhw.store import runs


def made(name, card="Some CPU", *, note="", study_id=None, **spec):
    header, label = Header(spec=RunSpec(**spec), study_id=study_id), Label(name=name, note=note)
    run = run_from([header, label, Machine(name="node-7"), Setup(device_name=card), Ended(status="succeeded")])
    return run.but(id="zzzz" + "".join(filter(str.isdigit, str(name.encode().hex())))[:30])


@pytest.fixture
def stored():
    made_runs = [
        made("Ñandú", preset="reference", note="Straße in Łódź"),
        made("100% N\u0303u", "NVIDIA A100", model="smallcnn", device="cuda", study_id="launched"),
        made("Own", model="/home/robert/net.py:build", dataset="/home/robert/tables/plants.csv"),
        made("Rates", task="matmul"),
    ]
    runs.add(made_runs, [SavedStudy(id="launched", name="Práctica", created_at=now(), runs=(made_runs[1].id,))])
    return made_runs


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("nandu", [0]),
        ("ÑANDÚ", [0]),
        ("strasse lodz", [0]),
        ("ñu", [1]),
        ("reference", [0]),
        ("cuda", [1]),
        ("gpu a100", [1]),
        ("practica", [1]),
        ("100%", [1]),
        ("n_ndu", []),
        ("TUNED smallcnn", [1]),
        ("plants.csv net.py", [2]),
        ("robert", []),
        ("tables", []),
        ("digits", [1, 0]),
        ("matmul node-7", [3]),
        ("zzz", []),
        ("zzzz", [3, 2, 1, 0]),
    ],
)
def test_search_finds_what_is_shown_whatever_the_accents(stored, search, found):
    assert [row.id for row in lab.list_runs(search=search)] == [stored[at].id for at in found]


def test_a_limit_counts_the_matches(stored):
    assert [row.id for row in lab.list_runs(search="digits", limit=1)] == [stored[1].id]


def test_a_named_run_shows_the_job_and_the_study_by_which_it_is_found(stored):
    lab.annotate(stored[0].id, name="")
    *_, named, unnamed = listing.captions(lab.list_runs())
    assert named == ("SmallCNN on Digits, tuned", "A100", "Práctica", None, None, None)
    assert unnamed == ("", "CPU", "", None, None, None)
