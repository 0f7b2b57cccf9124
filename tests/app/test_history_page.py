import json

import pytest

from mlhw import lab
from mlhw.events import Started, advance, new_id
from mlhw.lab.runs import queueing
from mlhw.results import Epoch, Setup
from mlhw.store import runs
from tests.app.pages import drawn, named, text_of
from tests.made_runs import finished, finished_events


def titles(app):
    return list(app.dataframe[0].value["Run"])


@pytest.fixture
def polls(open_page, monkeypatch):
    """For each drawing of a page, a function that says whether its next poll would redraw it."""
    made = []
    monkeypatch.setattr(
        "ui.common.live.redraw_on_change", lambda marker, seen, **_: made.append(lambda: marker() != seen)
    )
    return made


def test_the_page_and_the_library_find_the_same_runs(open_page):
    runs.add([finished("Ñandú", preset="reference"), finished("Other", dataset="/data/nandu/plants.csv")])
    for search in ("nandu", "reference"):
        assert titles(open_page("history", q=search)) == [row.title for row in lab.list_runs(search=search)]
        assert titles(open_page("history", q=search)) == ["Ñandú"]


def test_history_is_redrawn_for_a_new_run_and_for_a_listed_runs_epoch(open_page, polls, monkeypatch):
    monkeypatch.setattr("mlhw.lab.runs.history.refresh", lambda: None)  # which would miss the run's worker
    open_page("history")
    assert not polls[-1]()
    run = advance(lab.submit(lab.RunSpec(), name="live"), [Started()])
    assert polls[-1]()
    runs.save(run)
    app = open_page("history")
    open_page("history", q="another")
    *_, listing, hiding = polls
    assert not listing()
    runs.save(advance(run, [Epoch(epoch=1, train_s=1), Epoch(epoch=2, train_s=1)]))
    assert listing() and not hiding()
    assert list(drawn(app).dataframe[0].value["Epochs"]) == [2]


def test_ticks_stay_on_their_runs_when_another_arrives(open_page):
    older = queueing.record(finished_events("older"))
    app = open_page("history")
    app.session_state[f"runs-{hash((older.id,))}"] = {"selection": {"rows": [0]}}
    drawn(app)
    queueing.record(finished_events("newer"))
    assert "2 runs, 1 ticked." in text_of(drawn(app))
    assert "Delete **older**?" in text_of(app)


def test_ticks_are_sent_again_when_a_row_changes_since_a_sort_may_move_it(open_page):
    run = queueing.record(finished_events("before"))
    app = open_page("history")
    app.session_state[f"runs-{hash((run.id,))}"] = {"selection": {"rows": [0]}}
    assert not drawn(drawn(app)).dataframe[0].proto.selection_state
    lab.annotate(run.id, name="after")
    assert json.loads(drawn(app).dataframe[0].proto.selection_state)["selection"]["rows"] == [0]


def test_filters_counts_and_downloads_cover_the_runs_that_are_not_listed(open_page, monkeypatch):
    downloads = {}
    monkeypatch.setattr("ui.common.links.download", lambda label, content, *_, **__: downloads.update({label: content}))
    newer = finished("newer").but(epochs=())
    runs.add([finished("oldest", model="smallcnn"), *(newer.model_copy(update={"id": new_id()}) for _ in range(1000))])
    app = open_page("history")
    assert titles(app) == ["newer"] * 1000 and "1,001 runs." in text_of(app)
    assert named(app.multiselect, "Model").options == ["MLP", "SmallCNN"]
    assert b"oldest" in downloads["CSV"]()
    assert titles(drawn(app.toggle[0].set_value(True)))[-1] == "oldest"
    app = open_page("history", by_model="SmallCNN")
    assert titles(app) == ["oldest"] and "1 of 1,001 runs." in text_of(app)
    assert b"newer" not in downloads["CSV"]()


def test_epochs_that_are_all_under_a_second_are_listed_in_milliseconds(open_page):
    runs.add([finished("quick").but(epochs=(Epoch(epoch=1, train_s=1), Epoch(epoch=2, train_s=0.25)))])
    (table,) = open_page("history").dataframe
    assert list(table.value["Steady epoch"]) == [250]
    assert json.loads(table.proto.columns)["Steady epoch"]["type_config"]["format"].endswith(" ms")


def test_the_import_examples_are_drawn_only_when_asked_for(open_page):
    app = open_page("history")
    assert not app.code
    app.session_state["import"] = True
    assert any("Recorder" in code.value for code in drawn(app).code)


def test_a_filter_stays_when_its_last_run_goes(open_page):
    gone, kept = finished("gone", model="smallcnn"), finished("kept")
    runs.add([gone, kept])
    app = open_page("history", by_model="SmallCNN")
    lab.delete_runs([gone.id])
    assert named(drawn(app).multiselect, "Model").value == ["smallcnn"]


def test_filters_tell_apart_two_files_of_one_name_and_two_cards_of_one_number(open_page):
    runs.add(
        [
            finished(name, dataset=f"/{name}/data.csv", device="cuda").but(setup=Setup(device_name=card))
            for name, card in (("a", "Tesla T4"), ("b", "NVIDIA A100"))
        ]
    )
    assert titles(open_page("history", by_dataset="data.csv")) == ["a"]
    assert titles(open_page("history", by_dataset="data.csv (b)")) == ["b"]
    assert titles(open_page("history", by_device="A100")) == ["b"]
    assert titles(open_page("history", by_device="GPU 0")) == ["b", "a"]
