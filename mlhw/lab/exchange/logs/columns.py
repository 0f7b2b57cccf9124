"""Identify a log's columns or tags, by the names that tools and scripts give them in English or Spanish."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Literal, NamedTuple

from mlhw.datasets.spelling import name_key, shown, some
from mlhw.errors import unknown
from mlhw.lab.exchange.logs.records import NO_COLUMN, Remark, Stated, UnclearLogError

EXPECTED = (
    *("epoch", "época", "epoca", "train_s", "time", "seconds", "tiempo", "loss", "accuracy", "device"),
    *("wall time", "timestamp", "step", "value"),
)
# What a time's name says of it. "documented" is `train_s`, which is never second-guessed; "open" says nothing.
Hint = Literal["documented", "epoch", "open", "elapsed", "total", "timestamp", "start", "step"]

HELD_OUT = "(test|val|valid|validation|eval|evaluation|prueba|validacion)"
TRAINING = "(train|training|entrenamiento)"
_TIME = "(time|duration|elapsed|runtime|tiempo|duracion)"
_STEP = "(step|it|iter|iteration|batch|paso)"
_TOP_1 = "((acc|accuracy)(_?(top_?)?1)?|top_?1(_acc|_accuracy)?|exactitud|acierto)"
_ACCURACY = f"(epoch_)?((sparse_)?categorical_|binary_|multiclass_)?{_TOP_1}(_epoch)?"
_LOSS = "((avg_|mean_|epoch_)?loss|perdida)"
_R2 = "(epoch_)?(r2|r_?squared)(_?score)?"
_ERROR_RATE = "error_rate"  # fastai's usual metric
# Names go from the most telling to the least. A time's unit has been taken off.
_TIMES: dict[str, Hint] = {
    f"{TRAINING}(_{_TIME})?|{_TIME}_(de_)?{TRAINING}": "epoch",
    f"({TRAINING}_)?epoch(_{_TIME})?|{_TIME}_(per_|por_|de_)?(epoch|epoca)": "epoch",
    "time|duration|tiempo|duracion|": "open",
    "elapsed(_time)?|time_elapsed|wall_time|tiempo_transcurrido": "elapsed",
    f"(cumulative|cum)(_{_TIME})?|{_TIME}_(cumulative|acumulado)": "total",
    f"total(_{_TIME})?|{_TIME}_total|runtime|relative(_time)?": "elapsed",
    "end(ed|ed_at|_time)|(epoch|time)_end|finished(_at)?|(hora_(de_)?)?fin": "timestamp",
    "time_?stamp|date_?time|(fecha_(y_)?)?hora": "timestamp",
    "date|fecha": "timestamp",
    "start(ed|ed_at|_time)|(epoch|time)_start|(hora_(de_)?)?inicio": "start",
    f"({TRAINING}_)?{_STEP}(_{_TIME})?|{_TIME}_(per_|por_)?{_STEP}": "step",
}
_NAMES = {
    "epoch": ("epochs?|epocas?|epoch_(number|no|index|idx)", f"{TRAINING}_epoch"),
    "step": ("(global_|trainer_global_)?steps?|iters?|iterations?|batch_(idx|index)",),
    "phase": ("mode|phase|split|stage",),
    "time": tuple(_TIMES),
    "start": tuple(pattern for pattern, hint in _TIMES.items() if hint == "start"),
    "eval_s": (f"{HELD_OUT}(_{_TIME})?|{_TIME}_{HELD_OUT}",),
    "loss": (
        f"{TRAINING}_(loss_epoch|epoch_loss)|loss_epoch",
        f"{TRAINING}_loss|loss_{TRAINING}",
        _LOSS,
        f"({TRAINING}_)?loss_step",
    ),
    "accuracy": (
        f"test_{_ACCURACY}|{_ACCURACY}_test",
        f"({HELD_OUT}|metrics)_{_ACCURACY}|{_ACCURACY}_{HELD_OUT}",  # Ultralytics calls its validation "metrics"
        _ACCURACY,
        _ERROR_RATE,
    ),
    "r2": (f"test_{_R2}|{_R2}_test", f"{HELD_OUT}_{_R2}|{_R2}_{HELD_OUT}", _R2),
    "paused": ("paused",),
    "run": ("run|run_id|run_name|name|repeat|trial",),
    "device": ("device|dispositivo|hardware",),
    "machine": ("machine|host|hostname|maquina",),
    "model": ("model|modelo", "model_name|arch"),
    "dataset": ("dataset|data_set",),
    "batch_size": ("batch_size|batchsize|bs", "(per_device_)?train_batch_size"),
    "lr": ("lr|learning_rate",),
    "seed": ("seed|semilla",),
    "threads": ("(num_|n_)?threads|hilos",),
    "optimizer": ("optimizer|optimiser|optimizador",),
    "precision": ("precision",),
}
_UNITS = {
    "s|secs?|seconds?|seg|segundos?|(h?h_)?mm_ss": 1.0,
    "ms|msec|milliseconds?": 1e-3,
    "mins?|minutes?|minutos?": 60.0,
    "h|hours?|horas": 3600.0,
}
SETTINGS = tuple(_NAMES)[tuple(_NAMES).index("run") :]
NUMERIC_SETTINGS = ("batch_size", "lr", "seed", "threads")


class Time(NamedTuple):
    """A column of times, and what its name says of it."""

    column: str
    hint: Hint
    unit_s: float | None  # the seconds in the unit that its name gives


def identify(name: str, filled: Mapping[str, int], stated: Stated, n_rows: int = 0) -> dict[str, str]:
    """The column of each role that the log has. `filled` counts each column's values, of a table's `n_rows`."""
    names = {column: words(column) for column in filled}
    chosen = {"time": stated.time_column, "accuracy": stated.accuracy_column}
    by_role: dict[str, str] = {}
    for role in _NAMES:
        if given := chosen.get(role):
            if given.lower() != NO_COLUMN:
                by_role[role] = _given(given, filled)
            continue
        tiers = [[column for column in filled if _is_called(names[column], tier, role)] for tier in _NAMES[role]]
        sparse = not n_rows or filled.get(by_role.get("time", "")) != n_rows
        if role in ("accuracy", "r2") and sparse and any(filled[column] > 1 for column in tiers[1]):
            # A tool logs its test after the training, where it belongs to no epoch.
            tiers = [[column for column in tier if filled[column] > 1] for tier in tiers]
        matches = next((tier for tier in tiers if tier), [])
        if len(matches) > 1 and role in chosen:
            both = f"{name} has both {matches[0]!r} and {matches[1]!r}."
            raise UnclearLogError(both, f"Choose one with --{role}-column.", f"{role}_column", list(filled))
        if matches and not (role == "r2" and stated.accuracy_column):
            by_role[role] = matches[0]
    return by_role


def time_of(column: str, header: Mapping[str, int]) -> Time:
    name, unit_s = _without_unit(words(column))
    hint: Hint = next((hint for pattern, hint in _TIMES.items() if re.fullmatch(pattern, name)), "open")
    if words(column) == "train_s":
        hint = "documented"
    elif name in ("duration", "duracion"):
        hint = "epoch"
    elif name == "time" and {"train", "metrics"} <= {
        other.lower().partition("/")[0] for other in header if "/" in other
    }:
        hint = "total"  # Ultralytics' results.csv
    return Time(column, hint, unit_s)


def assumed_held_out(by_role: Mapping[str, str], header: Mapping[str, int], stated: Stated) -> list[Remark]:
    """The note on a score whose name gives no part of the data, unless the other columns tell."""
    column = by_role.get("accuracy") or by_role.get("r2", "")
    score = _ACCURACY if "accuracy" in by_role else _R2
    if stated.accuracy_column or not re.fullmatch(f"{score}|{_ERROR_RATE}", words(column)):
        return []
    names = {words(other) for other in header}
    has_training = any(re.fullmatch(f"{TRAINING}_{score}|{score}_{TRAINING}", name) for name in names)
    if has_training or {"train_loss", "valid_loss"} <= names:  # fastai's metrics are the validation's
        return []
    if "train_s" in names:  # mlhw's own format, in which that is the column's meaning
        text = f"Read {shown(column)} as held-out. Call a score on the training data train_{words(column)}."
        return [Remark(text, kept=False)]
    text = f"Assumed that {shown(column)} is on held-out data. Keras and many scripts give that name to the training's."
    return [Remark(text, f"If it is the training's, add --accuracy-column {NO_COLUMN}.")]


def names_held_out(column: str) -> bool:
    return bool(re.search(f"(^|_)({HELD_OUT}|metrics)(_|$)", words(column)))


def as_accuracy(column: str, value: float, *, percentages: bool) -> float:
    fraction = round(value / 100, 12) if percentages else value
    return round(1 - fraction, 12) if words(column) == _ERROR_RATE else fraction


def left_out(header: Mapping[str, int], by_role: Mapping[str, str]) -> list[Remark]:
    unused = [column for column in header if column not in by_role.values()]
    return [Remark(f"Left out: {some(unused, 12)}.", kept=False)] if unused else []


def unit_s(column: str) -> float:
    """The seconds in the unit that a time's name gives, or 1."""
    return _without_unit(words(column))[1] or 1.0


def words(column: str) -> str:
    """A column's name in ASCII snake case: Época, trainTime and Time (s) become epoca, train_time and time_s."""
    plain = unicodedata.normalize("NFKD", column[:200]).encode("ascii", "ignore").decode()
    plain = re.sub("(?<=[a-z])(?=[A-Z])", " ", plain).lower()
    plain = re.sub(rf"\b{_STEP}/s", r"\1 per s", plain)  # it/s is a rate, where step_s is a time
    return "_".join(re.findall("[a-z0-9]+", plain))


def _given(given: str, header: Mapping[str, int]) -> str:
    column = given if given in header else next((one for one in header if name_key(one) == name_key(given)), None)
    if column is None:
        raise unknown("column", given, header)
    return column


def _is_called(name: str, pattern: str, role: str) -> bool:
    if role in ("time", "eval_s"):
        name, unit = _without_unit(name)
        is_moment = _TIMES.get(pattern) in ("timestamp", "start")
        if not (unit or is_moment or re.search(_TIME, name)):  # "epoch" is no time, but "epoch_s" is
            return False
    elif role == "accuracy":
        name = re.sub("_(pct|percent)$", "", name)
    return bool(re.fullmatch(pattern, name))


def _without_unit(name: str) -> tuple[str, float | None]:
    """The name without its unit of time, and the seconds in that unit if it has one."""
    for spellings, seconds in _UNITS.items():
        if unit := re.search(f"(^|_)(in_|en_)?({spellings})$", name):
            return name[: unit.start()], seconds
        if unit := re.match(f"({spellings})_(per_)?(?=(epoch|{_STEP})$)", name):
            return name[unit.end() :], seconds
    return name, None
