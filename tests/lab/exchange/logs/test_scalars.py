"""Logs of scalars and trainer states whose figures are made up, for the shapes that the real logs lack."""

import json

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from mlhw.errors import InputError
from mlhw.lab.exchange.logs.records import UnclearLogError

START = 1_750_000_000


def exported(points):
    return "Wall time,Step,Value\n" + "".join(f"{START + at},{step},{value}\n" for at, step, value in points)


def tagged(points):
    """As MLflow's page exports metrics, with timestamps in milliseconds."""
    rows = (f"a,{tag},{value},{step},{round(1000 * (START + at))}\n" for at, tag, step, value in points)
    return "run_id,key,value,step,timestamp\n" + "".join(rows)


def seconds(run):
    return {epoch.epoch: epoch.train_s for epoch in run.timed_epochs}


def test_an_export_gives_the_time_between_its_values_and_guesses_no_accuracy(read):
    text = exported((0.25 + 12.5 * n, n, 0.5 + n / 20) for n in range(6))
    (run,) = read(text)
    assert (run.steady_epoch_s, run.mean_epoch_s, run.spec.epochs, run.best_accuracy) == (12.5, 12.5, 6, None)
    assert read(text, accuracy_column="Value")[0].best_accuracy == 0.75
    assert read(text, name="run-a-tag-val_acc (1).csv")[0].best_accuracy == 0.75
    assert read(text, name="run-a-tag-train_acc.csv")[0].best_accuracy is None


@pytest.mark.parametrize("steps", [range(400), range(50, 401, 50), range(30, 421, 30)])
def test_values_of_steps_are_not_taken_for_epochs(read, steps):
    text = exported((step / 10, step, 1) for step in steps)
    with pytest.raises(UnclearLogError, match="--steps-per-epoch"):
        read(text)
    assert seconds(read(text, steps_per_epoch=100)[0]) == pytest.approx({2: 10, 3: 10, 4: 10})


def test_a_validation_every_469_steps_is_an_epochs_and_takes_the_losses_before_it(read):
    losses = [(step / 100, "train/loss", step, step // 469) for step in range(0, 3 * 469, 7)]
    accuracies = [(4.69 * n, "val/acc", 469 * n - 1, 30 * n) for n in (1, 2, 3)]
    (run,) = read(tagged(losses + accuracies))
    figures = [(epoch.train_s, epoch.loss, epoch.accuracy) for epoch in run.epochs]
    assert figures == [pytest.approx((4.69, 1, 0.6)), pytest.approx((4.69, 2, 0.9))]


def test_a_time_that_the_script_logged_beats_the_timestamps(read):
    (run,) = read(tagged((100 * n, "epoch_time", n, 9 - n) for n in range(3)))
    assert seconds(run) == {1: 9, 2: 8, 3: 7}


def test_a_held_out_r2_is_kept(read):
    (run,) = read(tagged((10 * n, "val/r2", n, n / 4 - 0.25) for n in range(3)))
    assert (run.metric, run.best_score) == ("r2", 0.25)


def test_a_resume_replaces_epochs_and_a_new_start_is_another_run(read):
    (resumed,) = read(exported([(0, 0, 1), (10, 1, 1), (20, 2, 1), (30, 3, 1), (60, 2, 1), (71, 3, 1), (83, 4, 1)]))
    assert seconds(resumed) == {2: 10, 4: 11, 5: 12}
    first, second = read(exported([(0, 0, 1), (10, 1, 1), (20, 2, 1), (60, 0, 1), (62, 1, 1)]))
    assert (seconds(first), seconds(second)) == ({2: 10, 3: 10}, {2: 2})


def test_values_that_were_written_afterwards_time_nothing(read):
    with pytest.raises(UnclearLogError, match="--epoch-seconds"):
        read(exported((n / 10_000, n, 1) for n in range(5)))


def test_values_with_no_step_are_counted_and_one_final_value_is_no_epoch(read):
    (run,) = read(tagged((10 * n, "val_acc", 0, n / 10) for n in range(4)))
    assert (seconds(run), run.best_accuracy) == ({2: 10, 3: 10, 4: 10}, 0.3)
    with pytest.raises(UnclearLogError):
        read(tagged([(500, "test_acc", 0, 0.9)]))


def write_events(folder, tag, values, every_s=10):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"events.out.tfevents.{START}.{tag.replace('/', '_')}").open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=START, file_version="brain.Event:2").SerializeToString())
        for step, value in enumerate(values):
            summary = {"value": [{"tag": tag, "simple_value": value}]}
            writer.write(Event(wall_time=START + every_s * (step + 1), step=step, summary=summary).SerializeToString())


def test_folders_are_parts_of_a_run_only_where_a_tool_makes_them_so(read, tmp_path):
    write_events(tmp_path / "split/acc_train", "acc", [0.9, 0.99])
    write_events(tmp_path / "split/acc_val", "acc", [0.6, 0.7])
    write_events(tmp_path / "yolo/train", "metrics/accuracy_top1", [0.4, 0.5], every_s=3)
    write_events(tmp_path / "test", "acc", [0.1, 0.2])
    write_events(tmp_path / "crashed", "val_acc", [0.1])
    runs = {run.name: run for run in read(tmp_path)}
    assert {name: (run.steady_epoch_s, run.best_accuracy) for name, run in runs.items()} == {
        "split": (10, 0.7),
        "yolo/train": (3, 0.5),
        "test": (10, 0.2),
    }
    assert any("Assumed" in notice.text for notice in runs["test"].notices)
    assert read(tmp_path / "split/acc_train")[0].best_accuracy is None


def state(losses, **closing):
    history = []
    for epoch, loss in enumerate(losses, start=1):
        at = {"epoch": float(epoch), "step": 100 * epoch}
        history += [{**at, "loss": loss}, {**at, "eval_accuracy": 0.6 + 0.08 * epoch, "eval_runtime": 2.0}]
    return json.dumps({"train_batch_size": 16, "log_history": [*history, {**at, **closing}, history[-1]]})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_trainers_state_gives_a_mean_without_the_evaluations(read, encoding):
    (run,) = read(state([1.0, 0.5, 0.3], train_runtime=96.0, train_loss=0.6).encode(encoding), name="state.txt")
    assert (run.spec.epochs, run.mean_epoch_s, run.steady_epoch_s, run.best_accuracy) == (3, 30, None, 0.84)


def test_version_4_shows_a_resume_only_by_its_mean_loss(read):
    (run,) = read(state([1.0, 0.5, 0.4], train_runtime=64.0, train_loss=0.3), name="trainer_state.json")
    assert run.mean_epoch_s == 30
    (unclear,) = read(state([1.0, 0.5, 0.4], train_runtime=64.0, train_loss=0.4), name="trainer_state.json")
    assert any("If it was resumed" in notice.text for notice in unclear.notices)


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "as JSON"), ("[]", "no log_history"), ('{"log_history": [1, {"epoch": "one"}]}', "no entry")],
)
def test_other_json_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, name="trainer_state.json")


def test_an_untimed_first_epoch_is_neither_the_second_nor_missing_from_the_total(read):
    (run,) = read(exported([(0, 0, 1), (12, 1, 1), (22, 2, 1), (32, 3, 1)]))
    assert (run.first_epoch_s, run.steady_epoch_s, sum(run.counted_train_s)) == (None, 10, 42)
