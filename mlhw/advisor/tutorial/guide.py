"""The hardware guide's rules and tables, as it states them. The data is in data/catalog/guide.toml."""

from functools import cache
from typing import Literal

from pydantic import Field

from mlhw.paths import shipped_toml
from mlhw.spec import Record

Topic = Literal["experiments", "speed", "memory", "gpus", "builds"]
PartKind = Literal["CPU", "GPU", "RAM", "Board", "Storage", "PSU", "Case", "Cooling"]


class Rules(Record):
    cpu_is_enough: tuple[str, ...]
    cpu_is_better: tuple[str, ...]
    gpu_is_needed: tuple[str, ...]
    cpu_below_samples: int
    cpu_below_parameters: int
    gpu_above_samples: int
    gpu_above_parameters: int


class Mistake(Record):
    topic: Topic
    text: str
    benchmark: str | None = None  # ours that repeats the experiment at fault


class Experiment(Record):
    key: str  # our benchmark of the same thing
    name: str
    setup: str
    figures: str | None = None
    seconds: dict[str, float] = Field(default_factory=dict)  # the same figures, by device or disk
    command: str  # ours, to repeat it


class Speedup(Record):
    task: str
    cpu_s: float
    gpu_s: float
    speedup: float
    benchmark: str | None = None  # ours that times the same task
    model: str | None = None  # for inference, the guide's name of the model


class ImagenetEpoch(Record):
    device: str
    epoch_s: float
    gpu: str | None = None
    n_gpus: int = 1


class Level(Record):
    name: str
    gb: float


class Vram(Record):
    formula: str
    example: str
    training_batch: int
    levels: tuple[Level, ...]
    remedies: tuple[str, ...]


class VramModel(Record):
    name: str
    parameters: float
    inference_gb: float
    training_gb: float | None = None
    training_text: str | None = None
    model: str | None = None  # None where only the parameter count is known
    seq_len: int | None = None


class GpuTier(Record):
    name: str
    vram_gb: tuple[int, int]
    batch: str
    use: str
    examples: tuple[str, ...]
    cuda_cores: tuple[int, int]
    bandwidth_gb_s: tuple[int, int]


class GpuPick(Record):
    budget: str
    pick: str


class CpuTier(Record):
    name: str
    min_cores: int
    max_cores: int | None = None
    examples: tuple[str, ...]


class CpuPick(Record):
    budget: str
    pick: str
    cores: int
    threads: int
    base_ghz: float
    boost_ghz: float


class StorageKind(Record):
    name: str
    mb_s: tuple[int, int]
    usd_per_gb: float
    use: str


class StorageLevel(Record):
    name: str
    nvme_gb: int
    sata_gb: int


class Part(Record):
    kind: PartKind
    name: str
    usd: float


class Build(Record):
    name: str
    headline_low_usd: float
    headline_high_usd: float | None = None
    use: str
    gpu: str
    n_gpus: int
    ram_gb: float
    storage_gb: float
    psu_w: float
    cpu_tdp_w: float
    parts: tuple[Part, ...]

    @property
    def total_usd(self) -> float:
        return sum(part.usd for part in self.parts)

    def part(self, kind: PartKind) -> Part:
        return next(part for part in self.parts if part.kind == kind)


class Guide(Record):
    source: str
    price_caveat: str
    timing_caveat: str
    mistakes: tuple[Mistake, ...]
    rules: Rules
    experiments: tuple[Experiment, ...]
    speedups: tuple[Speedup, ...]
    imagenet: tuple[ImagenetEpoch, ...]
    vram: Vram
    vram_models: tuple[VramModel, ...]
    gpu_tiers: tuple[GpuTier, ...]
    gpu_notes: tuple[str, ...]
    gpu_picks: tuple[GpuPick, ...]
    cpu_tiers: tuple[CpuTier, ...]
    min_base_ghz: float
    min_boost_ghz: float
    cpu_picks: tuple[CpuPick, ...]
    ram_levels: tuple[Level, ...]
    ram_per_dataset: float
    storage_kinds: tuple[StorageKind, ...]
    storage_levels: tuple[StorageLevel, ...]
    builds: tuple[Build, ...]


@cache
def guide() -> Guide:
    return Guide.model_validate(shipped_toml("catalog/guide.toml"))


def recommended_vram_gb() -> float:
    return next(level.gb for level in guide().vram.levels if level.name == "Recommended")


def rule_of_thumb(parameters: int, samples: int) -> str:
    """What the guide's size thresholds say of a job. They can disagree with each other."""
    rules = guide().rules
    for_cpu, for_gpu = [], []
    for count, what, cpu_below, gpu_above in (
        (parameters, "parameters", rules.cpu_below_parameters, rules.gpu_above_parameters),
        (samples, "samples", rules.cpu_below_samples, rules.gpu_above_samples),
    ):
        if count < cpu_below:
            for_cpu.append(f"under {cpu_below:,} {what}")
        if count > gpu_above:
            for_gpu.append(f"over {gpu_above:,} {what}")
    if for_cpu and for_gpu:
        return f"The guide's size rules disagree here: a CPU for {for_cpu[0]}, a GPU for {for_gpu[0]}."
    if for_cpu or for_gpu:
        return f"The guide's size rules say {'a CPU' if for_cpu else 'a GPU'}: {' and '.join(for_cpu or for_gpu)}."
    return "This job falls between the guide's size rules for a CPU and for a GPU."
