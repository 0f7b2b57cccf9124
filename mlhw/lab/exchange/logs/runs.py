"""Make a stored run of what a log holds and what the user states."""

import hashlib
import math
import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any, get_args

from mlhw import units
from mlhw.datasets.spelling import key
from mlhw.errors import InputError
from mlhw.events import ID_LETTERS, Ended, Header, Label, run_from
from mlhw.lab.exchange.logs.records import LoggedEpoch, LoggedRun, Remark, Stated, no_times
from mlhw.lab.exchange.recorder import stated_spec
from mlhw.results import Epoch, Machine, Notice, Pause, Run, Setup, Summary
from mlhw.spec import MAX_NAME_CHARS, Optimizer, Precision, Record
from mlhw.workloads.titles import UNKNOWN_DEVICE, device_title

_CHOICES = {"optimizer": get_args(Optimizer), "precision": get_args(Precision)}
_GPU = re.compile(r"gpu|cuda|nvidia|tesla|geforce|quadro|titan|[rg]tx|\b(?:[tlp]4|[ahvp]\d{2,3}g?|l40s?|k80)\b", re.I)
_STATABLE = ("device", "model", "dataset", "batch_size")
_MOST_NOTICES = 12


def digest_id(*parts: object) -> str:
    """An id that follows from the content, so that the same figures are the same run in any file."""
    return "".join(ID_LETTERS[byte % len(ID_LETTERS)] for byte in hashlib.sha256(repr(parts).encode()).digest()[:10])


def check_setting(role: str, value: Any) -> None:
    """Raise an `InputError` unless a run can have this setting."""
    if role == "device":
        _device(value)
    elif role not in ("run", "machine", *_CHOICES):
        stated_spec({role: value})


def build(logged: LoggedRun, source: str, stated: Stated, shared: Sequence[Remark], taken: Container[str]) -> Run:
    """The run, with an id that is not `taken`. What is assumed on the way is added to `logged.remarks`."""
    settings = _settings(logged, stated)
    run_name, machine = settings.pop("run", ""), settings.pop("machine", None)
    device_name = UNKNOWN_DEVICE
    if "device" in settings:
        settings["device"], device_name = _device(settings["device"])
    spec, unstated = stated_spec({**settings, "epochs": len(logged.epochs)})
    figures = _figures(logged, stated)
    epochs = [(e.epoch, e.train_s, e.loss, e.accuracy, e.eval_s) for e in figures if isinstance(e, Epoch)]
    summary = [(spec.epochs, one.mean_epoch_s, one.best_accuracy) for one in figures if isinstance(one, Summary)]
    # Released ids follow from this tuple: change it, and a log that was imported before would be imported again.
    run_id = digest_id((sorted(settings.items()), device_name, machine, run_name, epochs or summary))
    while run_id in taken:  # two repeats may agree to the last digit
        run_id = digest_id(run_id)
    name = "" if run_name.isdecimal() else run_name
    file_name = "TensorBoard log" if "tfevents" in source else Path(source).stem
    if not name and "device" in unstated:
        name = file_name
    elif not name and {"model", "dataset"} <= set(unstated):
        name = f"{file_name}, {device_title(spec.device, device_name)}"
    kept = list(dict.fromkeys(remark.text for remark in (*shared, *logged.remarks) if remark.kept))
    events: list[Record] = [
        Header(id=run_id, spec=spec, source=source, unstated=unstated),
        Label(name=name[:MAX_NAME_CHARS]),
        Setup(device_name=device_name, threads=None if "threads" in unstated else spec.threads),
        *(Notice(code="imported", text=text) for text in kept[:_MOST_NOTICES]),
    ]
    if machine:
        events.append(Machine(name=machine))
    return run_from([*events, *figures, Ended(status="diverged" if _diverged(logged.epochs) else "succeeded")])


def _settings(logged: LoggedRun, stated: Stated) -> dict[str, Any]:
    settings = dict(logged.settings)
    for role in _STATABLE:
        value = getattr(stated, role)
        if value and role in settings:
            if key(str(settings[role])).removesuffix(".0") != key(str(value)):
                text = f"The log gives its own {role.replace('_', ' ')}, which is kept."
                logged.remarks.append(Remark(text, kept=False))
        elif value:
            settings[role] = float(value) if role == "batch_size" else value  # as a column would give it
    for role, choices in _CHOICES.items():
        choice = settings.pop(role, "").lower()
        if choice in choices:
            settings[role] = choice
    return settings


def _figures(logged: LoggedRun, stated: Stated) -> list[Record]:
    """The run's epochs and pauses, or its summary if no single epoch is timed."""
    if mean_s := stated.epoch_seconds or logged.mean_epoch_s:
        if stated.epoch_seconds:
            text = f"The mean epoch of {units.duration(mean_s)} was stated at the import, and is not from the log."
            logged.remarks.append(Remark(text))
        best = max((epoch.accuracy for epoch in logged.epochs if epoch.accuracy is not None), default=None)
        if scores := [r2 for r2 in _r2s(logged) if r2 is not None]:
            text = f"Its best R² was {units.r2(max(scores))}, which a run with no timed epoch cannot keep."
            logged.remarks.append(Remark(text))
        return [Summary.parse({"mean_epoch_s": _rounded(mean_s), "best_accuracy": best})]
    if all(epoch.seconds is None for epoch in logged.epochs):
        raise no_times("One timestamp alone cannot time an epoch.")
    figures: list[Record] = []
    for number, (epoch, r2) in enumerate(zip(logged.epochs, _r2s(logged), strict=True), start=1):
        if epoch.seconds is None:
            text = f"Epoch {number} is left out, since the log does not time it. Totals count it as a typical one."
            if epoch.accuracy is not None:
                text += f" Its accuracy was {units.percent(epoch.accuracy)}."
            elif r2 is not None:
                text += f" Its R² was {units.r2(r2)}."
            logged.remarks.append(Remark(text))
            continue
        loss = epoch.loss if epoch.loss is not None and math.isfinite(epoch.loss) else None
        seconds = {"train_s": _rounded(epoch.seconds), "eval_s": _rounded(epoch.eval_s)}
        figures.append(Epoch.parse({"epoch": number, **seconds, "loss": loss, "accuracy": epoch.accuracy, "r2": r2}))
        if epoch.paused_s:
            figures.append(Pause.parse({"seconds": round(epoch.paused_s, 1), "phase": "training", "epoch": number}))
            text = (
                f"Epoch {number} spans {units.duration(epoch.seconds)}, as across a resume, so its time does not count."
            )
            logged.remarks.append(Remark(text))
    return figures


def _r2s(logged: LoggedRun) -> list[float | None]:
    """Each epoch's R². A run has one kind of score, and an accuracy comes first."""
    given = [epoch.r2 for epoch in logged.epochs if epoch.r2 is not None]
    has_accuracy = any(epoch.accuracy is not None for epoch in logged.epochs)
    if given and (has_accuracy or any(r2 > 1 for r2 in given)):
        why = "the run has an accuracy" if has_accuracy else "some values are above 1"
        logged.remarks.append(Remark(f"Left out the R², since {why}.", kept=False))
        return [None] * len(logged.epochs)
    return [epoch.r2 if epoch.r2 is not None and epoch.r2 > -1e200 else None for epoch in logged.epochs]


def _rounded(seconds: float) -> float:
    """Without the noise of arithmetic: 27.6 ms is 0.0276 s exactly."""
    return float(f"{seconds:.12g}")


def _diverged(epochs: Sequence[LoggedEpoch]) -> bool:
    """Whether the last loss is not finite. A column of nothing but NaN is only empty."""
    last = epochs[-1].loss
    if last is None or math.isfinite(last):
        return False
    return math.isinf(last) or any(epoch.loss is not None and math.isfinite(epoch.loss) for epoch in epochs)


def _device(written: str) -> tuple[str, str]:
    """The device's id and its name, from "cuda:0", "GPU" or "Tesla T4"."""
    plain = key(written).lstrip("/").removeprefix("device:")
    if named := re.fullmatch(r"(cpu|mps|cuda|gpu)[: ]?([0-9]{0,3})", plain):
        known = {"cpu": ("cpu", "CPU"), "mps": ("mps", "Apple GPU")}
        return known.get(named[1], (f"cuda:{int(named[2] or 0)}", "GPU"))
    if re.search(r"cpu|xeon|epyc|ryzen|core ?i\d", plain):
        return "cpu", written
    if "mps" in plain:
        return "mps", written
    if _GPU.search(plain):
        return "cuda:0", written
    raise InputError(
        f"The device {written[:60]!r} is unknown. Write cpu, cuda or mps, or put CPU or GPU before its name."
    )
