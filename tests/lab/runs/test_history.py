import csv
import io
import shutil

import pytest

from mlhw import paths, workloads
from mlhw.errors import InputError, StoreError
from mlhw.jobs import launcher
from mlhw.lab.exchange import bundles
from mlhw.lab.machines import doctor, overview
from mlhw.lab.runs import history, published, queueing
from mlhw.lab.studies import deletion, saved_studies
from mlhw.spec import RunSpec
from mlhw.store import database
from tests.in_process import mlhw, mlhw_json
from tests.made_runs import finished, finished_events


@pytest.fixture
def no_worker(monkeypatch):
    monkeypatch.setattr(launcher, "tend", lambda: None)


def test_names_and_notes_are_kept_as_typed_but_never_as_formulas():
    run = queueing.record(finished_events())
    history.annotate(run.id[:8], name="=HYPERLINK(1)")
    assert history.annotate(run.id, note="two\nlines").name == "=HYPERLINK(1)"
    (row,) = csv.DictReader(io.StringIO(history.runs_csv(history.list_runs())))
    assert (row["title"], row["note"], row["best_accuracy"]) == ("'=HYPERLINK(1)", "two\nlines", "0.9")
    assert row["best_r2"] == ""
    assert history.annotate(run.id, name="").title == "MLP on Digits, CPU, tuned"
    with pytest.raises(InputError, match="at most 200"):
        history.annotate(run.id, name="x" * 201)


def test_delete_is_all_or_nothing_and_takes_the_log(no_worker):
    done, waiting = queueing.record(finished_events()), queueing.submit(RunSpec())
    with pytest.raises(InputError, match="Cancel it first"):
        deletion.delete_runs([done.id, waiting.id])
    assert len(history.list_runs()) == 2
    deletion.delete_runs([done.id])
    assert [log.stem for log in paths.logs_dir().iterdir()] == [waiting.id]
    with pytest.raises(InputError, match="There is no run"):
        history.get_run(done.id)


def test_one_bad_spec_or_a_second_click_queues_nothing(no_worker):
    with pytest.raises(InputError, match="Did you mean smallcnn"):
        queueing.submit_many([RunSpec(), RunSpec(model="smalcnn")], study_name="both")
    with pytest.raises(InputError, match="epochs"):
        queueing.submit(RunSpec().model_copy(update={"epochs": 10**9}))
    first, again = (queueing.submit_many([RunSpec(), RunSpec(seed=1)], key="k", study_name="both") for _ in range(2))
    assert first == again
    assert saved_studies.get_study("both").runs == tuple(run.id for run in first)
    assert len(list(paths.logs_dir().iterdir())) == len(history.list_runs()) == 2


def test_a_comparison_is_saved_once_renamed_and_deleted_without_its_runs():
    ids = [queueing.record(finished_events()).id for _ in range(2)]
    saved = saved_studies.save_comparison(" mine ", ids)
    assert saved_studies.save_comparison("mine", ids) == saved == saved_studies.get_study("mine")
    assert saved_studies.annotate_study(saved.id, name="ours") == saved_studies.get_study("ours")
    saved_studies.delete_study("ours")
    with pytest.raises(InputError, match="Unknown study"):
        saved_studies.get_study("ours")
    assert len(history.list_runs()) == 2


@pytest.mark.parametrize("start", [0, 4096])
def test_doctor_rebuilds_a_damaged_store_from_the_logs_and_keeps_the_file(home, start):
    runs = [history.annotate(queueing.record(finished_events()).id, name=name, note="n") for name in "ab"]
    saved = saved_studies.save_comparison("mine", [run.id for run in runs])
    paths.log_path("brokenlog").write_text("{")
    database.close_all()
    file = home / "mlhw.db"
    damaged = file.read_bytes()[:start].ljust(file.stat().st_size, b"\xff")
    file.write_bytes(damaged)
    assert "is damaged. `mlhw doctor --rebuild`" in mlhw("runs", status=1).stderr
    assert [finding.title for finding in doctor.check_machine() if finding.level == "error"] == ["Store"]

    rebuilt = mlhw_json("doctor", "--rebuild")["rebuilt"]
    assert (rebuilt["runs"], rebuilt["studies"], rebuilt["unreadable"]) == (2, 1, ["brokenlog.jsonl"])
    assert (home / rebuilt["kept"]).read_bytes() == damaged
    assert saved_studies.get_study("mine") == saved
    assert saved_studies.study_runs("mine") == runs


def test_a_rebuild_never_sets_a_newer_store_aside(home):
    with database.transaction(write=True) as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    database.close_all()
    with pytest.raises(StoreError, match="newer mlhw"):
        doctor.rebuild_store()
    assert not list(home.glob("*damaged*"))


def test_a_rebuilt_study_keeps_its_published_runs_and_not_its_deleted_ones():
    kept, deleted = (queueing.record(finished_events()) for _ in range(2))
    shipped = published.runs()[0]
    saved_studies.save_comparison("mine", [shipped.id, kept.id, deleted.id])
    deletion.delete_runs([deleted.id])
    paths.log_path("a-folder").mkdir()
    assert doctor.rebuild_store().unreadable == ("a-folder.jsonl",)
    assert saved_studies.study_runs("mine") == [shipped, kept]


def test_damage_inside_a_record_is_named_and_mended():
    run = queueing.record(finished_events())
    with database.transaction(write=True) as connection:
        connection.exec_driver_sql("UPDATE runs SET record = substr(record, 2)")
    with pytest.raises(StoreError, match=r"cannot be read.*--rebuild"):
        history.get_run(run.id)
    doctor.rebuild_store()
    assert history.get_run(run.id) == run


def test_a_run_queued_after_the_home_was_deleted_reaches_other_processes(home, no_worker):
    history.list_runs()
    shutil.rmtree(home)
    run = queueing.submit(RunSpec())
    database.close_all()
    assert history.get_run(run.id).status == "queued"


def test_a_home_that_is_a_file_is_named(home):
    home.touch()
    with pytest.raises(StoreError, match=r"is a file\. Set MLHW_HOME"):
        history.list_runs()


def test_one_id_in_place_of_a_list_is_that_run(tmp_path):
    run, other = (queueing.record(finished_events()) for _ in range(2))
    assert bundles.export_bundle(run.id, tmp_path / "one.zip").runs == (run.id,)
    deletion.delete_runs(run.id)
    assert [row.id for row in history.list_runs(statuses="succeeded")] == [other.id]


def test_search_ignores_case_beyond_ascii():
    run = queueing.record(finished_events("Álvaro"))
    assert [row.id for row in history.list_runs(search="álv")] == [run.id]


@pytest.mark.parametrize("path", ["a\0.zip", "~no-such-user/a.zip", "."])
@pytest.mark.parametrize("read", [bundles.import_bundle, saved_studies.load_study])
def test_a_path_that_cannot_be_read_gets_a_message(read, path):
    with pytest.raises(InputError, match="cannot be read"):
        read(path)


@pytest.mark.parametrize("settings", [{"target": "a\udcf1o"}, {"model": "a\0.py:f"}, {"options": {"a": "\udcf1"}}])
def test_text_that_cannot_be_stored_is_refused(settings):
    with pytest.raises(InputError, match="NUL or bytes that are not UTF-8"):
        RunSpec.parse(settings)


def test_a_lease_that_is_no_number_queues_nothing(monkeypatch):
    monkeypatch.setenv("MLHW_LEASE_S", "1m")
    with pytest.raises(InputError, match="MLHW_LEASE_S"):
        queueing.submit(RunSpec())
    assert history.list_runs() == []


@pytest.mark.parametrize("model", [*workloads.MODELS, "transformers:bert-large", "torchvision:vit_l_16"])
def test_every_network_has_a_preset_and_no_classical_model_does(model):
    assert finished(model=model).has_preset != workloads.is_classical(model)


def test_a_run_that_nothing_holds_up_has_no_reason_to_wait(no_worker):
    first, _, third = (queueing.submit(RunSpec()).id for _ in range(3))
    assert (overview.why_waiting(first), overview.why_waiting(first, if_next=None)) == ("Starting.", None)
    assert overview.why_waiting(third, if_next=None) == "Waiting behind 2 other runs."
