"""Epochs from the user's own script. The figures are made up, and chosen so that a misreading shows."""

import openpyxl
import pytest

from mlhw.errors import InputError
from mlhw.lab.exchange import bundles
from mlhw.lab.exchange.own_runs import import_file
from mlhw.lab.runs import history
from mlhw.lab.studies import comparisons, saved_studies
from tests.in_process import mlhw, mlhw_json

CLEAN = """\
epoch,train_s,loss,accuracy,device,batch_size
1,2.5,0.9,0.81,cpu,64
2,2.0,0.5,0.9,cpu,64
3,2.2,0.25,0.925,cpu,64
1,4.0,0.9,0.8,cuda,64
2,0.5,0.5,0.91,cuda,64
3,0.55,0.25,0.92,cuda,64
"""


def imported(text, name="results.csv", **options):
    added = import_file(text if isinstance(text, bytes) else text.encode(), name=name, **options)
    return history.get_runs(added.imported + added.skipped)


def figures(run):
    return [(epoch.epoch, epoch.train_s, epoch.loss, epoch.accuracy) for epoch in run.epochs]


def test_a_csv_gives_a_verdict_and_importing_it_again_adds_nothing(tmp_path):
    (tmp_path / "results.csv").write_text(CLEAN)
    (tmp_path / "renamed.csv").write_text(CLEAN)

    first = mlhw_json("import", tmp_path / "results.csv")
    second = import_file(tmp_path / "renamed.csv")

    assert (first["imported"], first["skipped"], second.imported, len(second.skipped)) == (2, 0, (), 2)
    assert len(history.list_runs()) == 2
    cpu, gpu = saved_studies.study_runs("results")
    assert figures(cpu) == [(1, 2.5, 0.9, 0.81), (2, 2.0, 0.5, 0.9), (3, 2.2, 0.25, 0.925)]
    assert (cpu.spec.device, gpu.spec.device, gpu.source) == ("cpu", "cuda:0", "results.csv")
    assert {"lr", "preset", "seed", "model"} <= set(gpu.unstated)
    assert not {"device", "batch_size", "epochs"} & set(gpu.unstated)
    assert comparisons.compare(cpu.id, gpu.id).speedup_steady == pytest.approx(2.1 / 0.525)


@pytest.mark.parametrize(
    "text",
    [
        "Epoch,Time (s),Train Loss,Train Acc,Test Acc\n0,2.5,0.9,70,81\n1,2,0.5,80,90\n2,2.2,0.25,99,92.5\n",
        "epoch,time_ms,loss,val_accuracy\n3,2200,0.25,92.5%\n1,2500,0.9,81%\n2,2000,0.5,90%\n",
        "epoch,cumulative_s,loss,acc\n1,2.5,0.9,0.81\n2,4.5,0.5,0.9\n3,6.7,0.25,0.925\n",
        "seconds,loss,accuracy\n2.5,0.9,0.81\n2,0.5,0.9\n2.2,0.25,0.925\n",
        "epoch,epochTime,loss,accuracy,lr\n1,2.5,0.9,0.81,0.1\n2,2,0.5,0.9,0.01\n3,2.2,0.25,0.925,0.001\n",
        "Resultados\nÉpoca;Tiempo;Pérdida;Exactitud\n1;2,5;0,9;0,81\n2;2;0,5;0,9\n3;2,2;0,25;0,925\n".encode("cp1252"),
    ],
)
def test_other_spellings_give_the_same_epochs(text):
    (run,) = imported(text, device="cpu")
    assert figures(run) == [(1, 2.5, 0.9, 0.81), (2, 2.0, 0.5, 0.9), (3, 2.2, 0.25, 0.925)]
    assert "lr" in run.unstated


def test_a_workbook_is_not_taken_for_a_bundle_and_a_bundle_is(tmp_path):
    book = openpyxl.Workbook()
    for line in CLEAN.splitlines():
        book.active.append([float(cell) if cell[0].isdigit() else cell for cell in line.split(",")])
    book.save(tmp_path / "results.xlsx")
    ids = import_file(tmp_path / "results.xlsx").imported
    assert ids == import_file(CLEAN.encode()).skipped
    assert import_file(bundles.bundle_bytes(ids), name="saved by a browser").skipped == ids


def test_repeats_and_interleaved_rows_are_told_apart():
    repeats = imported("epoch,train_s,device\n1,3,cpu\n2,1,cpu\n1,3,cpu\n2,1,cpu\n1,4,cpu\n2,2,cpu\n")
    assert [run.steady_epoch_s for run in repeats] == [1, 1, 2]
    assert len({run.id for run in repeats}) == 3
    cpu, gpu = imported("epoch,train_s,device\n1,5,ＣＰＵ.\n1,9,Tesla T4\n2,6,cpu\n2,1,Tesla T4\n")
    assert (cpu.steady_epoch_s, gpu.steady_epoch_s, gpu.setup.device_name) == (6, 1, "Tesla T4")


def test_a_device_that_nobody_stated_is_not_called_a_cpu():
    added = import_file(b"epoch,train_s\n1,2\n2,1\n", name="colab.csv")
    (run,) = history.get_runs(added.imported)
    other = imported("epoch,train_s\n1,9\n2,8\n", name="cluster.csv")[0]
    assert "device" in run.unstated and any("--device" in note for note in added.notes)
    assert "CPU" not in run.title + comparisons.compare(other.id, run.id).verdict + mlhw("show", run.id).stdout


def test_a_loss_that_ends_as_nan_is_a_diverged_run():
    (run,) = imported("epoch,train_s,loss,accuracy\n1,2,3.5,0.5\n2,1,inf,0.1\n3,1,nan,0.1\n")
    assert (run.status, run.best_accuracy, [epoch.loss for epoch in run.epochs]) == (
        "diverged",
        None,
        [3.5, None, None],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("epoch,train_s\n", "no epochs"),
        ("epoch,loss\n1,0.5\n2,0.4\n", "no column with each epoch's time"),
        ("epoch,train_s\n1,2\n2,\n", "Line 3 .* time above zero"),
        ("epoch,train_s\n1,2\n2,-1\n", "Line 3 .* time above zero"),
        ("epoch,train_s\n1,2\n2,2\n3,soon\n", "Line 4 .* not a number"),
        ("epoch,train_s\n1,2\n2,2\n4,2\n", "Line 4 .* epoch 3 should come"),
        ("epoch,train_s,model\n1,2,cnn\n2,2,cnm\n", "Line 3 .* its model differs"),
        ("epoch,train_s\n5,2\n6,2\n", "epoch 1 should come"),
        ("epoch,time\n1,2\n2,4.1\n3,6\n", "running total"),
        ("epoch,train_s,accuracy\n1,2,0.8\n2,2,0.9\n3,2,91\n", "Line 4 .* one scale"),
        ("epoch,train_s,accuracy\n1,2,450\n", "no fraction or percentage"),
        ("epoch,train_s,device\n1,2,cpu\n1,2,abacus\n", "Line 3 .*'abacus' is unknown"),
        ("epoch,train_s,batch_size\n1,2,0\n", "batch_size cannot be"),
        ("epoch,time,duration\n1,2,3\n", "both 'time' and 'duration'"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused_whole(text, message):
    with pytest.raises(InputError, match=message):
        imported(text)
    assert history.list_runs() == []


def test_a_missing_file_and_a_damaged_bundle_are_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv"):
        import_file(tmp_path / "gone.csv")
    with pytest.raises(InputError, match=r"Nothing was imported from half\.zip"):
        import_file(b"PK\x03\x04 and no more", name="half.zip")


def test_a_dry_run_shows_the_epochs_as_the_flags_read_them_and_stores_nothing(tmp_path):
    (tmp_path / "log.csv").write_text("epoch,time\n1,30\n2,32\n3,34\n")
    shown = mlhw("import", tmp_path / "log.csv", "--time-is", "total", "--model", "yolo11n", "--dry-run").stdout
    assert "3 epochs, steady epoch 2.00 s" in shown and "30.0 s" in shown
    assert history.list_runs() == []
