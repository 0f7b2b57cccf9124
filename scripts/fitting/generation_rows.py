"""Read the published speeds of language models, with what each row's flags say of how it was measured."""

from pathlib import Path
from typing import NamedTuple

from mlhw.lab.estimates.table.language_cases import parse_language_case
from mlhw.predictor.catalog import GpuSpec, find_gpu
from mlhw.predictor.language.generation.setting import Setting, setting_of
from mlhw.predictor.language.jobs import Generation
from mlhw.workloads.language.shape import LanguageModel
from scripts.fitting.tables import read_records


class Row(NamedTuple):
    source: str
    setting: Setting  # as `mlhw predict` reads the row
    gpu: GpuSpec
    flags: dict[str, str]
    prompt_per_s: float | None
    generated_per_s: float | None
    out_of_memory: bool

    @property
    def model(self) -> LanguageModel:
        return self.setting.model

    @property
    def family(self) -> str:
        return self.model.family

    @property
    def context_in_test(self) -> int:
        """The most tokens that were in the cache. llama-bench's two tests each start from an empty one."""
        job = self.setting.job
        return max(job.seq_len, job.new_tokens) if "separate_tests" in self.flags else job.seq_len + job.new_tokens

    @property
    def gpu_in_test(self) -> GpuSpec:
        """A Mac with the memory that it had, which the row's name for it leaves open."""
        if self.gpu.vendor != "Apple" or "memory_gb" not in self.flags:
            return self.gpu
        return find_gpu(self.gpu.name.replace(f"{self.gpu.vram_gb:g} GB", f"{self.flags['memory_gb']} GB"))


def read_rows(table: Path) -> list[Row]:
    return [_row(record, table.parent) for record in read_records(table)]


def _row(record: dict[str, str], folder: Path) -> Row:
    model, job, gpu = parse_language_case(record, folder)
    assert isinstance(job, Generation)
    prompt, generated = (record[f"{rate}_tokens_per_s"] for rate in ("prompt", "generated"))
    return Row(
        source=record["source"],
        setting=setting_of(model, job),
        gpu=gpu,
        flags=dict(flag.partition("=")[::2] for flag in record["flag"].split(";")),
        prompt_per_s=float(prompt) if prompt else None,
        generated_per_s=float(generated) if generated else None,
        out_of_memory=record["oom"] == "true",
    )
