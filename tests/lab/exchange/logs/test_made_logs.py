"""Logs that the real tools wrote, against the tools' own times and accuracies. make_logs.py made them."""

import io
import json
import shutil
import sys
import zipfile
from pathlib import Path
from statistics import fmean

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from mlhw.errors import InputError
from mlhw.lab.exchange.logs import files, records
from mlhw.lab.exchange.logs.records import UnclearLogError
from mlhw.lab.exchange.own_runs import import_file
from mlhw.lab.runs import history

MADE = Path(__file__).parent / "made"


def own(tool, part=None):
    figures = json.loads((MADE / tool / "own.json").read_text())
    return figures[part] if part else figures


def zipped(folder, file, extra=()):
    with zipfile.ZipFile(file, "w") as archive:
        for one in folder.rglob("*"):
            archive.write(one, Path("run", one.relative_to(folder)))
        for name in extra:
            archive.writestr(name, b"\0\5\26\7")
    return file


# The slack is in seconds: for the first epoch, which may hold the tool's start-up, and for the others.
@pytest.mark.parametrize(
    ("log", "part", "first_slack", "slack"),
    [
        ("tensorboard/events", None, 0.02, 0.02),
        ("lightning/events", "events", 0.1, 0.02),
        ("lightning/metrics.csv", "csv", 1e-9, 1e-9),
        ("keras/events", None, 1.1, 0.02),
        ("transformers/events", "whole", 0.02, 0.15),  # a checkpoint is saved between its epochs
        ("mlflow", None, 0.02, 0.02),
        ("ultralytics/results.csv", None, 1.2, 0.7),  # it writes its row before a checkpoint, and stops its clock after
        ("fastai/history.csv", None, 1, 1),  # whole seconds
    ],
)
def test_each_tools_log_gives_the_tools_own_epochs(read, log, part, first_slack, slack):
    (run,) = read(MADE / log)
    expected = own(log.split("/")[0], part)
    assert run.first_epoch_s == pytest.approx(expected["seconds"][0], abs=first_slack)
    assert [epoch.train_s for epoch in run.epochs[1:]] == pytest.approx(expected["seconds"][1:], abs=slack)
    assert [epoch.accuracy for epoch in run.epochs] == pytest.approx(expected["accuracies"], abs=1e-5)
    assert all(epoch.loss for epoch in run.epochs) and not run.pauses


def test_tensorboards_export_leaves_out_the_first_epoch_and_the_time_across_a_resume(read):
    (run,) = read(MADE / "tensorboard/run-run-tag-Accuracy_test.csv")
    seconds = own("tensorboard")["seconds"]
    assert {epoch.epoch: epoch.train_s for epoch in run.timed_epochs} == pytest.approx(
        {2: seconds[1], 3: seconds[2], 5: seconds[4]}, abs=0.02
    )
    assert run.best_accuracy == pytest.approx(max(own("tensorboard")["accuracies"]))


@pytest.mark.parametrize("log", ["transformers/whole", "transformers/resumed", "transformers-4/resumed"])
def test_a_trainers_state_gives_the_mean_of_the_epochs_that_it_timed(read, log):
    (run,) = read(MADE / log)
    assert run.mean_epoch_s == pytest.approx(fmean(own(*log.split("/"))["seconds"]), abs=0.1)
    assert (run.steady_epoch_s, run.spec.epochs, run.spec.batch_size, run.best_accuracy) == (None, 3, 8, 1)


@pytest.mark.parametrize(
    ("log", "n_epochs", "best"),
    [
        ("keras/training.csv", 4, max(own("keras")["accuracies"])),
        ("keras/unvalidated.csv", 4, None),
        ("timm/summary.csv", 3, max(own("timm")["accuracies"])),
        ("transformers/whole/checkpoint-12", 2, 1),
    ],
)
def test_a_log_without_times_asks_for_an_epochs_seconds(read, log, n_epochs, best):
    with pytest.raises(UnclearLogError, match="--epoch-seconds"):
        read(MADE / log)
    (run,) = read(MADE / log, epoch_seconds=42)
    assert (run.mean_epoch_s, run.steady_epoch_s, run.spec.epochs, run.best_accuracy) == (42, None, n_epochs, best)
    assert any("stated at the import" in notice.text for notice in run.notices)


def test_an_mlflow_run_keeps_its_name_and_valid_parameters(read, tmp_path):
    folder = shutil.copytree(next((MADE / "mlflow/mlruns/0").iterdir()), tmp_path / "run")
    (folder / "params/seed").write_text("random")
    for file in [folder / "meta.yaml", *folder.glob("metrics/*")]:
        file.write_bytes(file.read_text().replace("\n", "\r\n").encode("utf-16"))
    (run,) = read(folder)
    assert (run.name, run.spec.model, run.spec.batch_size, run.spec.lr) == ("first try", "linear", 8, 0.1)
    assert "seed" in run.unstated and "device" not in run.unstated
    assert run.id == read(MADE / "mlflow")[0].id


@pytest.mark.parametrize("log", ["keras/events", "mlflow", "transformers/whole", "ultralytics"])
def test_a_zip_of_a_folder_is_the_same_run(read, tmp_path, log):
    litter = ("__MACOSX/run/._events.out.tfevents.1.host", "run/weights/last.pt", "../results.csv")
    file = zipped(MADE / log, tmp_path / "run.zip", litter)
    assert read(file.read_bytes(), name="run.zip")[0].id == read(MADE / log)[0].id


def test_a_folder_of_runs_is_saved_together_with_what_the_user_states(tmp_path):
    for name, tool in (("laptop", "tensorboard"), ("colab", "keras")):
        shutil.copytree(MADE / tool / "events", tmp_path / "runs" / name)
    added = import_file(tmp_path / "runs", device="Tesla T4", model="resnet18", dataset="cifar10", batch_size=128)
    colab, laptop = history.get_runs(added.imported)
    assert (colab.name, laptop.name, len(added.studies)) == ("colab", "laptop", 1)
    assert (colab.setup.device_name, colab.spec.model, colab.spec.batch_size) == ("Tesla T4", "resnet18", 128)
    assert not {"device", "model", "dataset", "batch_size"} & set(colab.unstated)


def test_a_record_that_is_no_event_ends_the_file_and_a_tensor_that_is_no_number_is_passed_over(read):
    content = min((MADE / "tensorboard/events").iterdir()).read_bytes()
    odd = Event(wall_time=1)
    odd.summary.value.add(tag="odd", tensor={"dtype": "DT_FLOAT", "tensor_content": bytes(8)})
    more = io.BytesIO()
    for record in (odd.SerializeToString(), b"\xff\xff"):
        RecordWriter(more).write(record)
    (run,) = read(content + more.getvalue(), name="renamed")
    assert len(run.epochs) == 3 and any("or damaged" in notice.text for notice in run.notices)


def test_an_event_file_is_known_by_its_content_and_read_up_to_a_cut(read):
    content = min((MADE / "tensorboard/events").iterdir()).read_bytes()
    assert len(read(content, name="renamed")[0].epochs) == 3
    (run,) = read(content[:-10], name="renamed")
    assert len(run.epochs) == 2 and any("cut short" in notice.text for notice in run.notices)
    with pytest.raises(InputError, match="holds no scalars"):
        read(b"no events at all", name="events.out.tfevents.1.host")


@pytest.mark.parametrize(
    ("module", "source"),
    [("tensorboard.compat.proto.event_pb2", MADE / "keras/events"), ("mlflow", b"SQLite format 3\0")],
)
def test_without_the_extra_the_message_says_how_to_install_it(read, monkeypatch, module, source):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r'pip install "mlhw\[logs\]"'):
        read(source)


@pytest.mark.parametrize(
    "log", ["keras/events", "mlflow", "transformers/whole/trainer_state.json", "fastai/history.csv"]
)
@pytest.mark.parametrize(("limit", "value"), [("MAX_LOG_MIB", 1e-4), ("MAX_ROWS", 3)])
def test_every_reader_has_its_limits(read, monkeypatch, log, limit, value):
    monkeypatch.setattr(records, limit, value)
    with pytest.raises(InputError, match="the limit"):
        read(MADE / log)


def test_a_folder_with_no_log_or_too_many_files_is_refused(read, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="empty holds no log"):
        read(tmp_path / "empty")
    monkeypatch.setattr(files, "MAX_FILES", 3)
    for source in (MADE / "mlflow", zipped(MADE / "mlflow", tmp_path / "runs.zip")):
        with pytest.raises(InputError, match="over 3 files"):
            read(source)


@pytest.mark.slow
def test_mlflows_database_is_read_and_left_as_it_was(read, tmp_path, monkeypatch):
    """It is written here, since MLflow opens only a database of its own version."""
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    from mlflow import MlflowClient

    file, start_ms = tmp_path / "mlflow.db", 1_750_000_000_000
    client = MlflowClient(f"sqlite:///{file}")
    run_id = client.create_run("0", start_ms, run_name="on the A100").info.run_id
    client.log_param(run_id, "batch_size", 32)
    for epoch, (seconds, accuracy) in enumerate([(9, 0.5), (13, 0.75), (18, 0.7)]):
        client.log_metric(run_id, "val/acc", accuracy, start_ms + 1000 * seconds, epoch)
    before = file.read_bytes()
    (run,) = read(file)
    assert [(epoch.train_s, epoch.accuracy) for epoch in run.epochs] == [(9, 0.5), (4, 0.75), (5, 0.7)]
    assert (run.name, run.spec.batch_size, file.read_bytes()) == ("on the A100", 32, before)
