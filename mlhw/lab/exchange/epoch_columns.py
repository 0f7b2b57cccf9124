"""Identify the columns of a table of epochs, by the names that scripts give them in English or Spanish."""

import re
import unicodedata
from typing import NamedTuple

from mlhw.datasets.tables import Table
from mlhw.errors import InputError

EXPECTED = ("epoch", "época", "epoca", "train_s", "time", "seconds", "tiempo", "loss", "accuracy", "device")

_TIME = "(time|duration|elapsed|tiempo|duracion)"
_HELD_OUT = "(test|val|valid|validation|eval|evaluation|prueba|validacion)"
_ACCURACY = "(acc|accuracy|top_?1|exactitud|acierto)"
_TRAINING = "(train|training|entrenamiento)"
_RUNNING_TOTAL = f"(cumulative|cum)(_{_TIME})?|{_TIME}_(cumulative|acumulado)"
# For each role, its names from the most telling to the least. A time's unit has been taken off.
_NAMES = {
    "epoch": ("epochs?|epocas?|epoch_(number|no|index|idx)",),
    "train_s": (
        f"{_TRAINING}(_{_TIME})?|{_TIME}_(de_)?{_TRAINING}",
        f"epoch(_{_TIME})?|{_TIME}_(per_|por_|de_)?(epoch|epoca)|(s|sec|secs|seconds)_(per_)?epoch",
        f"{_TIME}|elapsed_time|wall_time|",
        _RUNNING_TOTAL,
    ),
    "eval_s": (f"{_HELD_OUT}(_{_TIME})?|{_TIME}_{_HELD_OUT}",),
    "loss": (f"{_TRAINING}_loss|loss_{_TRAINING}", "(avg_|mean_|epoch_)?loss|perdida"),
    "accuracy": (f"test_{_ACCURACY}|{_ACCURACY}_test", f"{_HELD_OUT}_{_ACCURACY}|{_ACCURACY}_{_HELD_OUT}", _ACCURACY),
    "run": ("run|run_id|run_name|name|repeat|trial",),
    "device": ("device|dispositivo|hardware",),
    "machine": ("machine|host|hostname|maquina",),
    "model": ("model|modelo",),
    "dataset": ("dataset|data_set",),
    "batch_size": ("batch_size|batchsize|bs",),
    "lr": ("lr|learning_rate",),
    "seed": ("seed|semilla",),
    "threads": ("(num_|n_)?threads|hilos",),
    "optimizer": ("optimizer|optimiser|optimizador",),
    "precision": ("precision",),
}
_UNITS = {"s|secs?|seconds?|seg|segundos?": 1.0, "ms|msec|milliseconds?": 1e-3, "mins?|minutes?|minutos?": 60.0}
_MEASURED = ("train_s", "eval_s", "loss", "accuracy")
SETTINGS = tuple(role for role in _NAMES if role not in ("epoch", *_MEASURED))


class Columns(NamedTuple):
    by_role: dict[str, str]
    train_unit_s: float  # seconds in the unit of that column
    eval_unit_s: float
    cumulative: bool  # the time is a running total
    certain: bool  # the time has the documented name, so its meaning is not second-guessed
    notes: list[str]


def identify(table: Table) -> Columns:
    words = {column: _words(column) for column in table.header}
    by_role: dict[str, str] = {}
    for role, patterns in _NAMES.items():
        for pattern in patterns:
            matches = [column for column, name in words.items() if _is_called(name, pattern, role)]
            if len(matches) > 1 and role in _MEASURED:
                raise InputError(f"{table.name} has both {matches[0]!r} and {matches[1]!r}. Keep only one of them.")
            if matches:
                by_role[role] = matches[0]
                break
    if "train_s" not in by_role:
        raise InputError(
            f"{table.name} is not a bundle, and has no column with each epoch's time. Call that column train_s, "
            f"beside epoch, loss, accuracy and device. It has: {', '.join(table.header[:12])[:200]}."
        )
    # Beside a loss and an accuracy, "precision" may be the metric.
    if "precision" in by_role and not len(table.readings(by_role["precision"]).unreadable):
        del by_role["precision"]
    time_name, time_unit_s = _without_unit(words[by_role["train_s"]])
    _, eval_unit_s = _without_unit(_words(by_role.get("eval_s", "")))
    notes = []
    if time_unit_s is None:
        notes.append(f"Read {by_role['train_s']!r} as each epoch's training time, in seconds.")
    if unused := [column for column in table.header if column not in by_role.values()]:
        notes.append(f"Left out: {', '.join(unused[:12])[:200]}.")
    cumulative = bool(re.fullmatch(_RUNNING_TOTAL, time_name))
    certain = words[by_role["train_s"]] == "train_s"
    return Columns(by_role, time_unit_s or 1.0, eval_unit_s or 1.0, cumulative, certain, notes)


def _is_called(name: str, pattern: str, role: str) -> bool:
    if role in ("train_s", "eval_s"):
        name, unit = _without_unit(name)
        if not (unit or re.search(f"{_TIME}|^(s|sec|secs|seconds)_", name)):  # "epoch" is no time, but "epoch_s" is
            return False
    elif role == "accuracy":
        name = re.sub("_(pct|percent)$", "", name)
    return bool(re.fullmatch(pattern, name))


def _without_unit(name: str) -> tuple[str, float | None]:
    """The name without its unit of time, and the seconds in that unit if it has one."""
    for spellings, seconds in _UNITS.items():
        if unit := re.search(f"(^|_)(in_|en_)?({spellings})$", name):
            return name[: unit.start()], seconds
    return name, None


def _words(column: str) -> str:
    """A column's name in ASCII snake case: Época, trainTime and Time (s) become epoca, train_time and time_s."""
    plain = unicodedata.normalize("NFKD", column).encode("ascii", "ignore").decode()
    return "_".join(re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", plain).lower()))
