"""Read the trainer_state.json of transformers, which times the whole training but no single epoch."""

import json
import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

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
    entries = [entry for entry in entries if 0 <= entry.get("epoch", -1) <= MAX_EPOCHS and entry.get("step", -1) >= 0]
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
        run.mean_epoch_s = _mean_epoch_s(file.name, entries, run.remarks)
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


def _mean_epoch_s(name: str, entries: Sequence[Entry], remarks: list[Remark]) -> float:
    timed = [n for n, entry in enumerate(entries) if 0 < entry.get("train_runtime", 0) < math.inf and entry["step"]]
    if not timed:
        raise no_times(
            f"{name} has no train_runtime. A checkpoint's never has: the one that trainer.save_state() writes after "
            "the training does, and the events under runs/ time each epoch."
        )
    last, before = entries[timed[-1]], entries[: timed[-1]]
    resumed_at = _resumed_at(last, before)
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


def _resumed_at(last: Entry, before: Sequence[Entry]) -> float:
    """The step at which the last process took over, or 0. The file does not say, but its closing figures show it."""
    rate = last.get("train_steps_per_second", 0)
    if 0 < rate < math.inf:
        # Version 5 counts that process's steps in the rate, which it rounds to three decimals.
        missing, doubt = (
            last["step"] - rate * last["train_runtime"],
            0.0005 * last["train_runtime"] + 0.01 * last["step"],
        )
        if missing > doubt:
            return round(missing)
    # Earlier versions divide that process's sum of losses by all the steps.
    losses = [entry for entry in before if "loss" in entry]
    if not losses or not last.get("train_loss"):
        return 0
    sums = {0.0: losses[0]["loss"] * losses[0]["step"]}  # by the step at which each logged span begins
    sums |= {start["step"]: end["loss"] * (end["step"] - start["step"]) for start, end in pairwise(losses)}
    expected = last["train_loss"] * last["step"]
    remaining = sum(sums.values()) + losses[-1]["loss"] * (last["step"] - losses[-1]["step"])
    if remaining < 1.05 * expected:
        return 0
    for step, span in sums.items():
        if math.isclose(remaining, expected, rel_tol=0.003):
            return step
        remaining -= span
    return 0
