"""Tables of epochs in the tools' shapes. The figures are made up, and chosen so that a misreading shows."""

from itertools import accumulate

import pytest

from mlhw.errors import InputError
from mlhw.lab.exchange.logs.records import UnclearLogError
from mlhw.lab.exchange.own_runs import import_file


def timed(header, cells):
    return f"epoch,{header}\n" + "".join(f"{epoch},{cell}\n" for epoch, cell in enumerate(cells, start=1))


def seconds(run):
    return [epoch.train_s for epoch in run.timed_epochs]


def notices(run):
    return " ".join(notice.text for notice in run.notices)


@pytest.mark.parametrize(
    ("durations", "steady", "best"), [([10, 10, 10, 25, 10, 10, 10, 10], 10, 0.85), ([30, 2, 2, 2, 2], 2, 0.7)]
)
def test_ultralytics_time_is_a_running_total_however_uneven(read, durations, steady, best):
    rows = [f"{total},1,{0.5 + n / 20:.2f}" for n, total in enumerate(accumulate(durations))]
    (run,) = read(timed("time,train/loss,metrics/accuracy_top1", rows))
    assert (seconds(run), run.steady_epoch_s, run.best_accuracy) == (durations, steady, best)


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("time", [10, 20, 30, 55, 65, 75], [10, 10, 10, 25, 10, 10]),
        ("time", [12, 22, 32, 13, 23, 33], [12, 10, 10, 13, 10, 10]),
        ("elapsed", [12, 22, 32], [12, 10, 10]),
        ("cumulative_s", [10, 12, 22, 32], [10, 12, 10, 10]),
        ("total_time_min", [1, 2, 3], [60, 60, 60]),
        ("time", [10, 10.1, 10.3], [10, 10.1, 10.3]),
        ("time", [9, 5, 5.2, 5.3, 5.1, 5.4], [9, 5, 5.2, 5.3, 5.1, 5.4]),
        ("epoch_time", [30, 31, 32, 33, 34], [30, 31, 32, 33, 34]),
        ("train_s", [10, 20, 30, 40], [10, 20, 30, 40]),
        ("time", ["01:15", "01:02", "1:01:03"], [75, 62, 3663]),
        ("duration", ["1m 15s", "62s", "900ms"], [75, 62, 0.9]),
        ("duration", ["0 days 00:01:15.5", "0:01:02"], [75.5, 62]),
        ("time", [1750000000.25, 1750000012.75, 1750000024.75], [12.5, 12]),
        ("timestamp", [1750000000250, 1750000012750, 1750000024750], [12.5, 12]),
        ("time", ["2025-06-15T23:59:50", "2025-06-16T00:00:02", "2025-06-16T00:00:15"], [12, 13]),
        ("fecha", ["01/02/2025 23:59:50", "02/02/2025 00:00:02", "02/02/2025 00:00:15"], [12, 13]),
        ("timestamp", ["23:59:50", "00:00:02", "00:00:15"], [12, 13]),
        ("timestamp", [45823.5, 45823.50013888889, 45823.500289351854], [12, 13]),
        ("start_time,end_time", ["1750000000,1750000009", "1750000020,1750000025"], [9, 5]),
        ("timestamp", [1750000000 + s for s in (0, 10, 21, 4000, 4012)], [10, 11, 12]),
        ("iter,step_ms", ["100,50", "200,40"], [5, 4]),
        ("cumulative_s", [30, 50, 58, 78, 98], [30, 20, 8, 20, 20]),
        ("hora", ["14:03", "14:15", "14:28"], [720, 780]),
        ("fecha,hora", ["03/04/2025,10:00:00", "03/04/2025,10:00:30"], [30]),
        ("inicio,fin", ["10:00:00,10:00:30", "10:00:31,10:00:51"], [30, 20]),
        ("Duración (mm:ss)", ["01:30", "01:10"], [90, 70]),
        ("train_loss,valid_loss,time", ["1,1,00:02", "1,1,00:03", "1,1,00:04"], [2, 3, 4]),
        ("train_loss,valid_loss,time", ["1,1,1:02:03", "1,1,59:58:00"], [3723, 3598]),
        ("cumulative_s,eval_s", ["12,2", "24,3"], [10, 9]),
    ],
)
def test_a_time_is_told_by_its_name_and_by_how_it_moves(read, header, cells, expected):
    (run,) = read(timed(header, cells))
    assert seconds(run) == expected


@pytest.mark.parametrize(
    ("header", "cells", "answer", "expected"),
    [
        ("time", [30, 32, 34, 36, 38], {"time_is": "total"}, [30, 2, 2, 2, 2]),
        ("time", [300, 302, 304, 306, 308], {"time_is": "epoch"}, [300, 302, 304, 306, 308]),
        ("time", [30, 32, 34, 36, 31, 33, 35], {"time_is": "total"}, [30, 2, 2, 2, 31, 2, 2]),
        ("time", [53211, 53223, 53236], {"time_is": "timestamp"}, [12, 13]),
        ("time", [100, 102, 104, 106], {"time_is": "total"}, [100, 2, 2, 2]),
        ("time", ["00:23:10", "00:23:22", "00:23:35", "00:23:47"], {"time_is": "timestamp"}, [12, 13, 12]),
        ("train_time", [50, 60, 70, 80], {"time_is": "total"}, [50, 10, 10, 10]),
        ("iter,time", ["20,0.5", "20,0.4"], {"time_is": "step"}, [10, 8]),
        ("step,data_time,time", ["24,0.4,2.5", "48,0.4,2"], {"time_is": "epoch"}, [2.5, 2]),
        ("step,time", ["400,0.26", "800,0.25"], {"time_is": "step"}, [104, 100]),
        ("s/it", [0.26, 0.25], {"steps_per_epoch": 400}, [104, 100]),
        ("time,duration", ["1,7", "1,6"], {"time_column": "Duration"}, [7, 6]),
        ("took", [7, 6], {"time_column": "took"}, [7, 6]),
    ],
)
def test_an_unclear_time_is_a_question_that_a_flag_answers(read, header, cells, answer, expected):
    with pytest.raises(UnclearLogError, match="--" + next(iter(answer)).replace("_", "-")):
        read(timed(header, cells))
    assert seconds(read(timed(header, cells), **answer)[0]) == expected


@pytest.mark.parametrize(
    ("header", "cells", "doubted"),
    [
        ("time", [10.1, 10.2, 10.4, 10.5, 10.9], False),
        ("time", [14, 10, 10.1, 10.2, 10.3, 10.4], False),
        ("time", [10, 11, 12], True),
        ("time", [19.2, 27.7, 19.4, 27.3], True),
        ("time", [4000, 4010, 4100], True),
        ("epoch_time", [10, 10.1, 25], True),
        ("step,time", ["24,0.9", "48,0.31", "72,0.3"], True),
        ("step,data_time,time", ["469,1.2,12", "938,1.2,10"], True),
        ("data_time,time", ["0.01,0.25", "0.01,0.24"], True),
    ],
)
def test_ordinary_epochs_need_no_flag_and_a_small_doubt_is_noted(read, header, cells, doubted):
    (run,) = read(timed(header, cells))
    assert seconds(run) == [float(str(cell).rpartition(",")[2]) for cell in cells]
    assert ("Assumed" in notices(run)) == doubted


def test_one_run_that_is_surely_a_total_casts_doubt_on_its_file(read):
    rows = [f"{n},{time}\n" for run in ([10, 20, 30, 40], [9, 9.1, 9.2, 9.4]) for n, time in enumerate(run)]
    with pytest.raises(UnclearLogError, match="--time-is"):
        read("epoch,time\n" + "".join(rows))


def test_a_last_epoch_with_fewer_rows_of_steps_is_unfinished(read):
    (run,) = read("epoch,step,elapsed\n1,50,5\n1,100,10\n2,150,15\n2,200,20\n3,250,25\n3,300,30\n4,350,35\n")
    assert seconds(run) == [10, 10, 10] and "unfinished" in notices(run)


def test_a_regression_keeps_its_held_out_r2(read):
    (run,) = read(timed("r2_score,time,val_r2_score", ["0.5,3,-0.4", "0.9,2,0.7"]))
    assert (run.metric, [epoch.r2 for epoch in run.epochs], run.best_accuracy) == ("r2", [-0.4, 0.7], None)
    assert "Assumed" in notices(read(timed("time,r2", ["3,0.5"]))[0])
    assert read(timed("time,r2", ["3,12"]))[0].best_score is None
    assert "R² was 0.7" in notices(read(timed("loss,val_r2", ["3,0.7"]), epoch_seconds=2)[0])


def test_a_reports_table_gives_back_its_r2_and_counts_no_paused_epoch(read):
    (run,) = read(timed("train_s,accuracy,r2,paused", ["3,,0.2,0", "2,,0.6,0", "22,,0.5,1"]))
    assert (run.steady_epoch_s, run.best_score) == (2, 0.6)


def test_a_test_in_the_last_epochs_own_row_is_its_accuracy(read):
    assert read(timed("time,val_acc,test_acc", ["5,0.5,", "4,0.6,0.7"]))[0].best_accuracy == 0.7


def test_a_time_beside_the_loaders_is_a_steps(read):
    rows = ["train,1,400,0.012,1.8,0.262", "train,2,400,0.012,0.9,0.25"]
    (run,) = read("\n".join(["mode,epoch,iter,data_time,loss,time", *rows]))
    assert seconds(run) == [104.8, 100] and "400 steps" in notices(run)


def test_rows_of_steps_and_of_validation_make_one_epoch(read):
    rows = "train,{0},50,0.01,2,0.99,0.3\ntrain,{0},100,0.01,1,0.99,0.1\nval,{0},7,0.01,9,0.{0},0.05\n"
    (run,) = read("mode,epoch,iter,data_time,loss,accuracy,time\n" + rows.format(1) + rows.format(2))
    assert [(e.train_s, e.loss, e.accuracy) for e in run.epochs] == [(20, 1.5, 0.1), (20, 1.5, 0.2)]


def test_lightnings_sparse_rows_are_joined(read):
    epochs = enumerate([6.1, 4.0, 4.1, 3.9])
    rows = "".join(f"{n},,{50 * n + 49},,0.{n + 5},1\n{n},{time},{50 * n + 49},0.5,,\n" for n, time in epochs)
    (run,) = read("epoch,epoch_time,step,train_loss,val_acc,val_loss\n" + rows)
    assert (len(run.epochs), run.steady_epoch_s, run.best_accuracy) == (4, 4.0, 0.8)


@pytest.mark.parametrize("spreadsheet", ["", ":00"])
def test_fastais_minutes_and_seconds_survive_a_spreadsheet(read, spreadsheet):
    rows = [f"1,1,0.25,{time}{spreadsheet}" for time in ("01:15", "01:02", "01:03", "01:02")]
    (run,) = read(timed("train_loss,valid_loss,error_rate,time", rows))
    assert (run.steady_epoch_s, run.best_accuracy) == (62, 0.75)


@pytest.mark.parametrize("totals", [(10, 20, 30, 11, 21), (10, 20, 30, 41, 51)])
def test_an_epoch_that_a_resume_does_again_counts_the_second_time(read, totals):
    rows = zip((1, 2, 3, 3, 4), totals, (0.1, 0.2, 0.9, 0.3, 0.4), strict=True)
    (run,) = read("epoch,cumulative_s,val_acc\n" + "".join(f"{e},{t},{a}\n" for e, t, a in rows))
    assert (seconds(run), run.best_accuracy) == ([10, 10, 11, 10], 0.4)
    assert "goes back to its epoch 3" in notices(run)


def test_a_log_that_begins_at_a_resume_does_not_take_the_total_so_far_for_an_epoch(read):
    (restarted,) = read("epoch,cumulative_s\n11,12\n12,22\n13,32\n")
    (continued,) = read("epoch,cumulative_s\n11,112\n12,122\n13,132\n")
    assert (seconds(restarted), seconds(continued)) == ([12, 10, 10], [10, 10])
    assert seconds(read("epoch,cumulative_s\n2,25\n3,35\n4,45\n")[0]) == [10, 10]


def test_repeats_whose_rows_alternate_are_not_taken_for_resumes(read):
    with pytest.raises(InputError, match="epoch 3 should come"):
        read("epoch,time\n1,5\n1,6\n2,4\n2,3\n")


def test_training_accuracy_is_never_silently_held_out(read):
    text = timed("accuracy,epoch_time,loss", ["0.78,8.4,1", "0.99,5.1,0.5"])
    assert any("held-out" in note for note in import_file(text.encode()).notes)
    assert "Assumed" in notices(read(text)[0])
    assert read(text, accuracy_column="none")[0].best_accuracy is None
    assert "Assumed" not in notices(read(text, accuracy_column="accuracy")[0])
    rows = ["0.78,8.4,1,0.6", "0.99,5.1,0.5,0.7"]
    assert "Assumed" in notices(read(timed("accuracy,epoch_time,loss,val_loss", rows))[0])
    assert read(timed("accuracy,epoch_time,loss,val_accuracy", rows))[0].best_accuracy == 0.7
    assert read(timed("train_acc,epoch_time,loss,val_loss", rows))[0].best_accuracy is None


def test_timms_accuracy_under_one_per_cent_is_a_percentage(read):
    (run,) = read(timed("train_loss,eval_top1,eval_top5", ["6,0.2,0.9", "5,0.8,3.1"]), epoch_seconds=600)
    assert run.best_accuracy == 0.008


def test_a_table_keeps_the_id_that_earlier_versions_gave_it():
    text = b"epoch,train_s,loss,accuracy,device,batch_size\n1,2.5,0.9,0.81,cpu,64\n2,2.0,0.5,0.9,cpu,64\n"
    assert import_file(text).imported == ("wfjwmptnud",)


@pytest.mark.parametrize(
    ("stated", "title"),
    [
        ({}, "maría"),
        ({"device": "RTX 3080"}, "maría, RTX 3080"),
        ({"device": "RTX 3080", "model": "mlp", "dataset": "digits"}, "MLP on Digits, RTX 3080"),
    ],
)
def test_a_log_that_does_not_name_its_job_goes_by_its_file(read, stated, title):
    (run,) = read(timed("train_s", [3, 2, 2]), name="maría.csv", **stated)
    assert run.title == title
