"""A row of a table of cases that fine-tunes or runs a language model."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast, get_args

from mlhw.advisor.language.settings import OF_LORA, OF_QLORA
from mlhw.errors import unknown
from mlhw.lab.estimates.table import cases
from mlhw.predictor.catalog import GpuSpec, find_gpu
from mlhw.predictor.language.generation.formats import engine_for, format_for_precision
from mlhw.predictor.language.jobs import FineTune, Generation, MemoryKind
from mlhw.workloads.language.names import is_language_model, language_model, needs_language_path
from mlhw.workloads.language.shape import LanguageModel

NUMBER_COLUMNS = ("lora_rank", "new_tokens", "images")
_WORD_COLUMNS = (
    *("method", "kbit_upcast", "double_quant", "chunked_loss"),
    *("sharding", "offload", "framework", "engine"),
)
SETTING_COLUMNS = (*NUMBER_COLUMNS, *_WORD_COLUMNS, "lora_targets", "quantisation")
COLUMNS = (*SETTING_COLUMNS, "memory_kind")
_NO = ("false", "no", "off", "0", "n", "f")

_SHARED = ("batch_size", "seq_len", "n_gpus", "images", "training", "attention", "torch_version")
_OF_GENERATION = ("new_tokens", "engine", "quantisation")
_OF_A_FINE_TUNE = (
    *("method", "precision", "tf32", "optimizer", "accumulation", "checkpointing", "chunked_loss", "compile"),
    *("sharding", "offload", "framework"),
)


def is_language_case(cells: Mapping[str, str], folder: Path) -> bool:
    """Whether the language predictor answers this row. Paths are relative to `folder`."""
    given = cases.given_cells(cells, ("model",))
    if not given:
        return False
    model = cases.located(given["model"], folder)
    return needs_language_path(model) or (bool(language_settings(cells)) and is_language_model(model))


def language_settings(cells: Mapping[str, str]) -> dict[str, str]:
    """The row's cells that state a setting which only a language model has."""
    return cases.given_cells(cells, SETTING_COLUMNS)


def is_off(cell: str) -> bool:
    return cases.word_in("", cell) in _NO


def asks_to_generate(cells: Mapping[str, str]) -> bool:
    given = cases.given_cells(cells, (*_OF_GENERATION, "method", "training"))
    if "new_tokens" in given or "engine" in given or is_off(given.get("training", "")):
        return True
    return "quantisation" in given and "method" not in given


def parse_language_case(cells: Mapping[str, str], folder: Path) -> tuple[LanguageModel, FineTune | Generation, GpuSpec]:
    """The model, the job and the GPU. Paths are relative to `folder`. Raises `InputError` naming the cell."""
    given = cases.given_cells(cells, (*cases.COLUMNS, *SETTING_COLUMNS))
    cases.require_cells(given)
    model = language_model(cases.located(given["model"], folder))
    values = cases.settings(given, (*cases.NUMBER_COLUMNS, *NUMBER_COLUMNS), (*cases.WORD_COLUMNS, *_WORD_COLUMNS))
    if "quantisation" in given:
        values["quantisation"] = given["quantisation"]
    if "lora_targets" in given:
        values["lora_targets"] = "+".join(name for name in re.split(r"[+,;\s]+", given["lora_targets"]) if name)
    job: FineTune | Generation
    if asks_to_generate(cells):
        used = {column: value for column, value in values.items() if column in (*_SHARED, *_OF_GENERATION)}
        used.setdefault("quantisation", format_for_precision(values.get("precision")))
        if "engine" not in used:
            used["engine"] = engine_for(used["quantisation"], model).name
        job = Generation.parse(used | {"model": model.name, "training": False})
    else:
        values = _as_published(model) | values
        used = {column: value for column, value in values.items() if column in _read_by(values["method"])}
        if model.quantised:
            used.setdefault("kbit_upcast", False)  # LoRA on such weights is QLoRA
        job = FineTune.parse(used | {"model": model.name})
    return model, job, find_gpu(given["gpu"])


def memory_kind_of(cells: Mapping[str, str]) -> MemoryKind:
    """Which peak the row asks for. By default, what nvidia-smi shows."""
    kind = cases.word_in("memory_kind", cases.given_cells(cells, ("memory_kind",)).get("memory_kind", "smi"))
    if kind not in get_args(MemoryKind):
        raise unknown("memory_kind", kind, get_args(MemoryKind))
    return cast(MemoryKind, kind)


def assumptions(cells: Mapping[str, str], job: FineTune | Generation) -> list[str]:
    """Sentences on the row's blanks that matter, and on its cells that this job has no use for."""
    given = cases.given_cells(cells, (*cases.COLUMNS, *SETTING_COLUMNS))
    read: tuple[str, ...]
    if isinstance(job, Generation):
        read, task = (*_SHARED, *_OF_GENERATION), "generation"
        if "quantisation" not in given:
            read += ("precision",)
        taken: dict[str, object] = {"engine": job.engine, "seq_len": job.seq_len, "new_tokens": job.new_tokens}
    else:
        read, task = _read_by(job.method), f"a fine-tune with the method {job.method}"
        taken = {"method": job.method, "precision": job.precision, "seq_len": job.seq_len}
        if job.method != "full":
            taken |= {"lora_rank": job.lora_rank, "lora_targets": job.lora_targets}
        if job.method == "qlora":
            taken["kbit_upcast"] = str(job.kbit_upcast).lower()
    sentences = []
    if blanks := [f"{column} {value}" for column, value in taken.items() if column not in given]:
        sentences.append(f"Not stated, so assumed: {', '.join(blanks)}.")
    unread = [column for column, cell in given.items() if column not in (*read, "model", "gpu") and not is_off(cell)]
    if unread:
        sentences.append(f"Not used in {task}: {', '.join(unread)}.")
    return sentences


def _read_by(method: str) -> tuple[str, ...]:
    """The columns that a fine-tune by this method reads."""
    own = {"lora": OF_LORA, "qlora": (*OF_LORA, *OF_QLORA)}.get(method, ())
    return (*_SHARED, *_OF_A_FINE_TUNE, *own)


def _as_published(model: LanguageModel) -> dict[str, Any]:
    """The settings that an adapter's folder or a quantised configuration implies."""
    values: dict[str, Any] = {"method": "full"}
    if model.adapter:
        values = {"method": "lora", "lora_rank": model.adapter.rank, "lora_targets": "+".join(model.adapter.targets)}
    if model.quantised:
        values |= {"method": "qlora", "double_quant": model.quantised.double_quant, "kbit_upcast": False}
    return values
