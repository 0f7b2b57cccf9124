"""Read the trainer_state.json of transformers, which times the whole training but no single epoch."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlhw import units
from mlhw.datasets.spelling import shown
from mlhw.errors import InputError
from mlhw.lab.exchange.logs import columns, files
from mlhw.lab.exchange.logs.records import Log, LoggedEpoch, LoggedRun, Remark, Stated, check_length, no_times
from mlhw.spec import MAX_EPOCHS

Entry = dict[str, float]


def read(file: Path, stated: Stated) -> Log:
    state = _load(file)
    check_length(file.name, len(state["log_history"]))
    entries = [_numbers(entry) for entry in state["log_history"] if isinstance(entry, dict)]
    entries = [one for one in entries if 0 <= one.get("epoch", -1) <= MAX_EPOCHS and 0 <= one.get("step", -1) < 2**53]
    if not any(entry["epoch"] and entry["step"] for entry in entries):
        raise InputError(f"{file.name} has no entry in its log_history with a step and an epoch up to {MAX_EPOCHS:,}.")
    counts: dict[str, int] = {}
    for entry in entries:
        for key in entry:
            counts[key] = counts.get(key, 0) + 1
    # Its own keys are known, and so many of them are times that only the held-out ones are worth offering.
    held_out = {
        key: count for key, count in counts.items() if columns.names_held_out(key) or key == stated.accuracy_column
    }
    accuracy = columns.identify(file.name, held_out, stated.but(time_column=None)).get("accuracy")

    epochs = [LoggedEpoch() for _ in range(math.ceil(round(max(entry["epoch"] for entry in entries), 2)) or 1)]
    run = LoggedRun(epochs, place=file.name)
    if batch_size := _numbers(state).get("train_batch_size"):
        run.settings["batch_size"] = batch_size
    scores = (
        [entry[accuracy] for entry in entries if accuracy in entry and 0 <= entry[accuracy] <= 100] if accuracy else []
    )
    if accuracy and scores:
        # With no single epochs, the run keeps only the best.
        epochs[-1].accuracy = columns.as_accuracy(accuracy, max(scores), percentages=max(scores) > 1)
        run.remarks.append(Remark(f"The accuracy is the best of {shown(accuracy)}.", kept=False))
    losses = [entry["loss"] for entry in entries if "loss" in entry]
    if losses:
        epochs[0].loss, epochs[-1].loss = losses[0], losses[-1]
    if not stated.epoch_seconds:
        run.mean_epoch_s = _mean_epoch_s(file.name, entries, _numbers(state).get("save_steps", 0), run.remarks)
    return Log([run], tuple(held_out))


def _load(file: Path) -> dict[str, Any]:
    try:
        state = json.loads(files.read_text(file))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.name} cannot be read as JSON: {error}.") from None
    if not isinstance(state, dict) or not isinstance(state.get("log_history"), list):
        raise InputError(f"{file.name} has no log_history. Of JSON files, mlhw reads transformers' trainer_state.json.")
    return state


def _numbers(fields: dict[str, Any]) -> Entry:
    numeric = {key: value for key, value in fields.items() if type(value) in (int, float)}
    return {key: float(value) for key, value in numeric.items() if isinstance(value, float) or abs(value) < 2**63}


def _mean_epoch_s(name: str, entries: Sequence[Entry], save_steps: float, remarks: list[Remark]) -> float:
    timed = [n for n, entry in enumerate(entries) if 0 < entry.get("train_runtime", 0) < math.inf]
    if not timed:
        raise no_times(
            f"{name} has no train_runtime. A checkpoint's never has: the one that trainer.save_state() writes after "
            "the training does, and the events under runs/ time each epoch."
        )
    last, before = entries[timed[-1]], entries[: timed[-1]]
    if not (last["step"] and last["epoch"]):
        raise no_times(f"The train_runtime of {name} covers no step.")
    resumed_at = _resumed_at(last, before, save_steps)
    if resumed_at is None:
        text = "Its train_loss is below its logged losses, as after a resume. If it was resumed, the mean is too low."
        remarks.append(Remark(text, "Then give --epoch-seconds, or import the events under runs/."))
        resumed_at = 0
    n_epochs = last["epoch"] * (1 - resumed_at / last["step"])
    evaluations = [entry for entry in before if entry["step"] > resumed_at or not resumed_at]
    eval_s = sum(value for entry in evaluations for key, value in entry.items() if _is_eval_runtime(key))
    if not (n_epochs > 0 and 0 <= eval_s < last["train_runtime"]):
        raise no_times(f"The train_runtime of {name} does not fit its epochs and evaluations.")
    text = (
        f"The log times no single epoch, so there is no steady state. The mean is train_runtime, less "
        f"{units.duration(eval_s)} of evaluation, over {n_epochs:.3g} epochs, and includes saving checkpoints."
    )
    if resumed_at:
        text += f" The run was resumed at step {resumed_at:,.0f}, and train_runtime covers only what came after."
    remarks.append(Remark(text))
    return (last["train_runtime"] - eval_s) / n_epochs


def _is_eval_runtime(key: str) -> bool:
    return key.startswith("eval_") and key.endswith("_runtime")


def _resumed_at(last: Entry, before: Sequence[Entry], save_steps: float) -> float | None:
    """The step at which the last process took over, as the closing figures show: 0 with no resume, None if unclear."""
    rate = last.get("train_steps_per_second", 0)
    if 0 < rate < math.inf:
        # Version 5 counts that process's steps in the rate, which it rounds to three decimals.
        missing, doubt = (
            last["step"] - rate * last["train_runtime"],
            0.0005 * last["train_runtime"] + 0.01 * last["step"],
        )
        if missing > doubt:
            return round(missing)
    return _resumed_by_loss(last, [entry for entry in before if "loss" in entry], save_steps)


def _resumed_by_loss(last: Entry, losses: Sequence[Entry], save_steps: float) -> float | None:
    """Version 4's train_loss is the last process's sum of losses over all the steps. Find the checkpoint that fits."""
    if not losses or not all(0 <= value < 1e12 for value in (last.get("train_loss", -1), *(e["loss"] for e in losses))):
        return 0
    steps = np.array([0, *(entry["step"] for entry in losses), last["step"]])
    # Each logged loss is the mean since the one before. The steps after the last are taken to be like it.
    spans = np.diff(steps) * [*(entry["loss"] for entry in losses), losses[-1]["loss"]]
    sums = np.concatenate([[0], np.cumsum(spans)])
    own_sum = last["train_loss"] * last["step"]
    doubt = 0.003 * own_sum + spans[-1] / 2
    if sums[-1] - own_sum <= 0.05 * own_sum + doubt:
        return 0
    estimate = float(np.interp(sums[-1] - own_sum, sums, steps))
    for interval in (last["step"] / last["epoch"], save_steps):
        if 1 <= interval < math.inf:
            checkpoint = round(estimate / interval) * interval
            if abs(sums[-1] - np.interp(checkpoint, steps, sums) - own_sum) <= doubt:
                return round(checkpoint)
    return None
