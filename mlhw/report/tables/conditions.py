"""The tables of what was run, and on what."""

import shlex
from collections.abc import Hashable, Iterable, Sequence

from mlhw.analysis.labels import dataset_title, label_for, option_title, setting_text, sized_model
from mlhw.analysis.language import Text, joined, phrase, quantity
from mlhw.analysis.scores.guessing import for_metric
from mlhw.analysis.series import Series
from mlhw.report.tables.comparison_tables import Table
from mlhw.results import Machine, Run
from mlhw.spec import RunSpec
from mlhw.units import MISSING

# Shown only where they leave their default, since most runs have no use for them.
_RARE_SETTINGS = (
    *("nproc", "accumulation", "checkpointing", "image_size", "seq_len", "loader_workers"),
    *("target", "ignore"),
)
_SCRIPTS_SIDE_BY_SIDE = 3


def set_up(series: Sequence[Series]) -> Table:
    """What was run. A setting that the source does not state says so, and never shows a default."""
    found = {one: _found(one) for one in series if one.spec.script}
    texts: dict[str, Iterable[Text | None]]
    if others := [one for one in series if one not in found]:
        # Beside another run's settings, those found in a script could not be told from them.
        texts = _settings(others) | {
            name: [facts[name] for facts in found.values()] for name in ("script", "arguments")
        }
    else:
        texts = {name: [facts.get(name) for facts in found.values()] for name in _worth_a_row(found)}
        if 1 < len(series) <= _SCRIPTS_SIDE_BY_SIDE:
            columns = tuple((phrase(f"row.{name}"), *(text or MISSING for text in row)) for name, row in texts.items())
            header = (phrase("column.setting"), *(one.label for one in series))
            return Table(phrase("table.set_up"), header, columns, numeric=False)
    rows = []
    for name, values in texts.items():
        if distinct := {str(value): value for value in values if value}:
            rows.append((phrase(f"row.{name}"), joined(distinct.values(), "semicolon")))
    return Table(phrase("table.set_up"), (phrase("column.setting"), phrase("column.value")), tuple(rows), numeric=False)


def _settings(series: Sequence[Series]) -> dict[str, Iterable[Text | None]]:
    texts: dict[str, Iterable[Text | None]] = {"model": map(sized_model, series), "dataset": map(_data, series)}
    notes = (note for one in series if one.data and not one.data.synthetic for note in one.data.warnings)
    texts["data_notes"] = [" ".join(dict.fromkeys(notes))]
    for name in ("epochs", "batch_size", "optimizer", "lr", "precision", "preset", "threads", *_RARE_SETTINGS):
        if name not in _RARE_SETTINGS or _leaves_default(name, series):
            texts[name] = [_setting(one, name) for one in series]
    texts["options"] = [_options(one, series) for one in series]
    seeds = sorted({run.spec.seed for one in series for run in one.runs if "seed" not in run.unstated})
    texts["seeds"] = [joined(map(str, seeds)) if seeds else phrase("cell.not_stated")]
    return texts


def _worth_a_row(found: dict[Series, dict[str, Text]]) -> list[str]:
    names = dict.fromkeys(name for facts in found.values() for name in facts)
    return [name for name in names if name not in _RARE_SETTINGS or _leaves_default(name, found)]


def _leaves_default(name: str, series: Iterable[Series]) -> bool:
    return any(one.setting(name) not in (None, RunSpec.model_fields[name].default) for one in series)


def _found(series: Series) -> dict[str, Text]:
    """What a script was given, and what was found in it."""
    script, steps, unknown = series.spec.script, series.lead.script_steps, phrase("cell.not_found")
    facts: dict[str, Text] = {
        "script": series.setting("model"),
        "arguments": shlex.join(script.args) if script and script.args else phrase("cell.none"),
        "timed": setting_text("whole", series.setting("whole")),
    }
    if steps is None:
        return facts
    models = [phrase("cell.model", name=model.name, n=model.n_parameters) for model in steps.models]
    workers = series.setting("loader_workers")
    return facts | {
        "model": joined(models, "and") if models else unknown,
        "batch_size": _value(series, "batch_size") or unknown,
        "steps_per_epoch": quantity(steps.steps_per_epoch, "count") if steps.steps_per_epoch else unknown,
        "optimizer": ", ".join(steps.optimizers) or unknown,
        "precision": series.setting("precision") or unknown,
        "compiled": phrase("cell.yes" if steps.compiled else "cell.no"),
        "loader": phrase("cell.no_loader") if workers is None else setting_text("loader_workers", workers),
        **{name: _value(series, name) or unknown for name in ("threads", "nproc", "accumulation", "checkpointing")},
        "torch": series.setting("torch") or unknown,
    }


def machines(runs: Sequence[Run]) -> list[Machine]:
    """Each machine once, as the snapshot of it that knows the most versions."""
    found: dict[Hashable, Machine] = {}
    for machine in sorted((run.machine for run in runs if run.machine), key=lambda machine: len(machine.versions)):
        cards = tuple(gpu.name for gpu in machine.gpus)  # Colab is one name for many machines
        found[machine.name, machine.cpu_model, machine.allotted_cores, cards] = machine
    return sorted(found.values(), key=lambda machine: (bool(machine.gpus), machine.name))


def environments(known: Sequence[Machine]) -> Table:
    """The hardware and software of each machine, in a column of its own."""
    rows = []
    for facts in zip(*map(_facts, known), strict=True):
        titles, values = zip(*facts, strict=True)
        if any(values):
            rows.append((titles[0], *(value or MISSING for value in values)))
    header: tuple[Text, ...] = (phrase("column.machine"), *(machine.name for machine in known))
    return Table(phrase("table.environments"), header, tuple(rows), numeric=False)


def _facts(machine: Machine) -> list[tuple[Text, Text | None]]:
    cores: Text = str(machine.allotted_cores or machine.logical_cores or "")
    if machine.allotted_cores and machine.logical_cores:
        cores = phrase("cell.cores", allotted=machine.allotted_cores, logical=machine.logical_cores)
    cards = [phrase("cell.gpu", name=gpu.name, memory=gpu.memory_mib) for gpu in machine.gpus]
    no_cards = phrase("cell.no_gpu") if machine.cpu_model else None
    return [
        ("CPU", machine.cpu_model),
        (phrase("row.cores"), cores),
        ("RAM", quantity(machine.ram_mib, "memory") if machine.ram_mib else None),
        ("GPU", joined(cards, "semicolon") if cards else no_cards),
        (phrase("row.driver"), machine.driver),
        (phrase("row.system"), machine.os),
        ("Python", machine.versions.get("python")),
        ("PyTorch", machine.versions.get("torch")),
        ("CUDA", machine.versions.get("cuda") if machine.gpus else None),
        ("cuDNN", machine.versions.get("cudnn")),
        ("mlhw", machine.versions.get("mlhw")),
    ]


def _data(series: Series) -> Text | None:
    name, data = dataset_title(series.setting("dataset")), series.data
    if data is None:
        return name if series.timed else None
    shape = "×".join(map(str, data.input_shape))
    key = for_metric("cell.data", series.metric)
    return phrase(key, name=name, train=data.n_train, test=data.n_test, shape=shape, classes=len(data.classes))


def _setting(series: Series, name: str) -> Text | None:
    if name in series.lead.unstated:
        return phrase("cell.not_stated")
    if name == "optimizer" and series.setting(name):
        return phrase(f"cell.{series.setting(name)}")
    return _value(series, name)


def _value(series: Series, name: str) -> Text | None:
    if (value := series.setting(name)) is None:
        return None
    if name == "ignore" and value:
        return ", ".join(value)
    if isinstance(value, bool | str | tuple):
        return setting_text(name, value)
    return quantity(value, "count" if isinstance(value, int) else "exact")


def _options(series: Series, among: Sequence[Series]) -> Text | None:
    """The options that the tuned preset turned on, which differ between machines."""
    on = [name for name, value in series.used_options.items() if value is True]
    if not on or series.spec.preset != "tuned":
        return None
    return phrase("cell.options", device=label_for(series, among), names=joined(map(option_title, on)))
