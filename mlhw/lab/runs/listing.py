"""What a list says of each run, and the search over those words that the dashboard, the commands and Python share."""

import re
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from mlhw.results import RunRow
from mlhw.spec import SCRIPT_DATA, Script
from mlhw.store import runs, studies
from mlhw.store.runs import RunKind as RunKind
from mlhw.workloads import titles
from mlhw.workloads.scripts import command_words, without_folders

# An id is random letters, so a shorter word would find runs by chance.
LEAST_ID_LETTERS = 4
_ACCENTS = re.compile(r"[\u0300-\u036f]")
# Letters and marks that Unicode does not take apart, but that people type plainly.
_PLAIN = str.maketrans("øłđħı’‘“”–—", "oldhi''\"\"--")


class Captions(NamedTuple):
    """The texts that a list shows of a run, beside those in its row. One that would only repeat the title is empty."""

    job: str
    device: str
    study: str  # the name under which it was launched
    step_s: float | None = None  # of a script
    best_r2: float | None = None  # of a regression
    baseline_accuracy: float | None = None  # of always guessing the commonest class


def stored_kinds() -> list[RunKind]:
    """What there is to filter by, and how many runs there are, without reading each run."""
    return runs.kinds()


def captions(rows: Sequence[RunRow]) -> list[Captions]:
    return _captions(rows, runs.scores(rows))


def _captions(rows: Sequence[RunRow], scores: Mapping[str, runs.Scores]) -> list[Captions]:
    study_names, scripts = studies.names(), runs.scripts(rows)
    found = []
    for row in rows:
        script, steps = scripts.get(row.id, (None, None))
        parts = (_command(script),) if script else _job(row.task, row.model, row.dataset, row.preset)
        job = "" if all(part in row.title for part in parts) else ", ".join(parts)
        study = study_names.get(row.study_id or "", "")
        device = titles.device_title(row.device, row.device_name)
        step_s = steps.step_s if steps else None
        found.append(Captions(job, device, "" if study in row.title else study, step_s, *scores.get(row.id, ())))
    return found


def matching(rows: Sequence[RunRow], search: str) -> list[RunRow]:
    """The runs of which a list shows every word of `search`, whatever its case and accents."""
    words = _folded(search).split()
    if not words:
        return list(rows)
    kept = []
    for row, shown in zip(rows, _captions(rows, {}), strict=True):  # no figure is searched
        text = _folded(_searched(row, shown))
        if all(word in text or (len(word) >= LEAST_ID_LETTERS and row.id.startswith(word)) for word in words):
            kept.append(row)
    return kept


def has_words(text: str, search: str) -> bool:
    """Whether the text holds every word of `search`, whatever its case and accents."""
    folded = _folded(text)
    return all(word in folded for word in _folded(search).split())


def _searched(row: RunRow, shown: Captions) -> str:
    """What is shown of a run, and the same things as a command spells them, such as cuda for a card. No folders."""
    parts = [row.title, row.note, row.status, row.machine or "", shown.job, shown.device, shown.study]
    if row.provenance != "measured":
        parts.append(row.provenance)
    if row.device_name != titles.UNKNOWN_DEVICE:
        parts.append(row.device)
    if row.device.startswith("cuda"):
        parts += [titles.device_title(row.device), row.device_name or ""]
    if row.dataset == SCRIPT_DATA:
        parts += ["script", titles.short_name(row.model)]
    elif row.task in ("train", "probe"):
        parts += [titles.short_name(row.model), titles.short_name(row.dataset)]
    return " ".join(parts)


def _command(script: Script) -> str:
    """The script with its arguments, which tell its runs apart, and without the folders of any."""
    return shlex.join(map(without_folders, command_words(script)))


@lru_cache(maxsize=1024)
def _job(task: str, model: str, dataset: str, preset: str | None) -> tuple[str, ...]:
    if task == "train":
        return (titles.job_title(model, dataset), preset) if preset else (titles.job_title(model, dataset),)
    # A benchmark's model and dataset are only the spec's defaults.
    return ("Probe", titles.job_title(model, dataset)) if task == "probe" else (task.capitalize(),)


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN)
