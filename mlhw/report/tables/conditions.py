"""The tables of what was run, and on what."""

from collections.abc import Callable, Sequence

from mlhw.analysis.language import Text, joined, phrase, quantity, translated
from mlhw.analysis.series import Series, dataset_title, model_title, setting_text
from mlhw.report.tables.comparison_tables import Table
from mlhw.results import Machine, Run
from mlhw.spec import RunSpec
from mlhw.units import MISSING
from mlhw.workloads.loop_options import OPTIONS

# Shown only where they leave their default, since most runs have no use for them.
_RARE_SETTINGS = ("nproc", "accumulation", "checkpointing", "image_size", "seq_len", "loader_workers", "target")


def set_up(series: Sequence[Series]) -> Table:
    """What was run. A setting that the source does not state says so, and never shows a default."""
    rows: list[tuple[Text, Text]] = []

    def add(name: str, text: Callable[[Series], Text | None]) -> None:
        if values := {str(value): value for one in series if (value := text(one))}:
            rows.append((phrase(f"row.{name}"), joined(values.values(), "semicolon")))

    add("model", _model)
    add("dataset", _data)
    for name in ("epochs", "batch_size", "optimizer", "lr", "precision", "preset", "threads", *_RARE_SETTINGS):
        default = RunSpec.model_fields[name].default
        if name not in _RARE_SETTINGS or any(one.setting(name) not in (None, default) for one in series):
            add(name, lambda one, name=name: _setting(one, name))  # type: ignore[misc]
    add("options", _options)
    seeds = sorted({run.spec.seed for one in series for run in one.runs if "seed" not in run.unstated})
    add("seeds", lambda _: joined(map(str, seeds)) if seeds else phrase("cell.not_stated"))
    return Table(phrase("table.set_up"), (phrase("column.setting"), phrase("column.value")), tuple(rows), False)


def machines(runs: Sequence[Run]) -> list[Machine]:
    """Each machine once, with the most that any of its snapshots says."""
    found: dict[tuple[str, str | None, int | None], Machine] = {}
    for machine in sorted((run.machine for run in runs if run.machine), key=lambda machine: len(machine.versions)):
        found[machine.name, machine.cpu_model, machine.allotted_cores] = machine
    return sorted(found.values(), key=lambda machine: (bool(machine.gpus), machine.name))


def environments(known: Sequence[Machine]) -> Table:
    def cores(machine: Machine) -> Text | None:
        if machine.allotted_cores and machine.logical_cores:
            return phrase("cell.cores", allotted=machine.allotted_cores, logical=machine.logical_cores)
        return str(machine.allotted_cores or machine.logical_cores or "")

    def gpus(machine: Machine) -> Text | None:
        cards = [phrase("cell.gpu", name=gpu.name, memory=gpu.memory_mib) for gpu in machine.gpus]
        return joined(cards, "semicolon") if cards else phrase("cell.no_gpu") if machine.cpu_model else None

    facts: dict[Text, list[Text | None]] = {
        "CPU": [machine.cpu_model for machine in known],
        "cores": [cores(machine) for machine in known],
        "RAM": [quantity(machine.ram_mib, "memory") if machine.ram_mib else None for machine in known],
        "GPU": [gpus(machine) for machine in known],
        "driver": [machine.driver for machine in known],
        "system": [machine.os for machine in known],
    }
    libraries = {"python": "Python", "torch": "PyTorch", "cuda": "CUDA", "cudnn": "cuDNN", "mlhw": "mlhw"}
    facts.update({title: [machine.versions.get(name) for machine in known] for name, title in libraries.items()})
    facts["CUDA"] = [version if machine.gpus else None for machine, version in zip(known, facts["CUDA"], strict=True)]
    rows = [
        (
            phrase(f"row.{name}") if name in ("cores", "driver", "system") else name,
            *(value or MISSING for value in values),
        )
        for name, values in facts.items()
        if any(values)
    ]
    header: tuple[Text, ...] = (phrase("column.machine"), *(machine.name for machine in known))
    return Table(phrase("table.environments"), header, tuple(rows), numeric=False)


def _model(series: Series) -> Text:
    name, setup = model_title(series.setting("model")), series.lead.setup
    return phrase("cell.model", name=name, n=setup.n_parameters) if setup and setup.n_parameters else name


def _data(series: Series) -> Text | None:
    name, data = dataset_title(series.setting("dataset")), series.lead.setup.data if series.lead.setup else None
    if data is None:
        return name if series.timed else None
    shape = "×".join(map(str, data.input_shape))
    return phrase("cell.data", name=name, train=data.n_train, test=data.n_test, shape=shape, classes=len(data.classes))


def _setting(series: Series, name: str) -> Text | None:
    if name in series.lead.unstated:
        return phrase("cell.not_stated")
    if (value := series.setting(name)) is None:
        return None
    if name == "optimizer":
        return phrase(f"cell.{value}")
    if isinstance(value, bool):
        return setting_text(name, value)
    return value if isinstance(value, str) else quantity(value, "count" if isinstance(value, int) else "exact")


def _options(series: Series) -> Text | None:
    """What the tuned preset settled on, since machines differ in that."""
    on = [name for name, value in series.lead.setup.options.items() if value is True] if series.lead.setup else []
    if not on or series.spec.preset != "tuned":
        return None
    titles = [translated(f"rung.{name}", OPTIONS[name].title) if name in OPTIONS else name for name in on]
    return phrase("cell.options", device=series.place.device_name, names=joined(titles))
