"""The benchmarks and their settings, which a spec keeps in `options`. Shared by the forms, the CLI and the engine."""

import re
from typing import Any, NamedTuple

from mlhw.errors import InputError, unknown
from mlhw.paths import shipped_toml
from mlhw.spec import OptionValue, Record, RunSpec

NONE = "none"  # as a spec's model or dataset: this benchmark uses none
MAX_CASES = 16  # values of one setting
MAX_IMAGES = 10_000_000  # in one pass of the input benchmark
IMAGE_SIZE = 224
DTYPE_BYTES = {"float64": 8, "float32": 4, "bfloat16": 2, "float16": 2}
SEGMENTER = "Segmentation (DeepLabV3)"
DETECTOR = "Detection (SSDlite)"


class Setting(Record):
    """One setting in data/options/benchmarks.toml, which explains the fields."""

    name: str
    title: str
    description: str
    default: OptionValue
    limits: tuple[int, int] | None = None
    choices: tuple[str, ...] = ()
    many: bool = True


class Benchmark(NamedTuple):
    name: str
    title: str
    description: str
    settings: tuple[Setting, ...]


def _benchmark(name: str, title: str, description: str, settings: dict[str, Any]) -> Benchmark:
    return Benchmark(name, title, description, tuple(Setting(name=key, **fields) for key, fields in settings.items()))


BENCHMARKS = {name: _benchmark(name, **fields) for name, fields in shipped_toml("options/benchmarks.toml").items()}
# Two training jobs from the hardware guide, which are offered beside the benchmarks.
PRESETS = {
    "exercise-1": RunSpec(model="mlp:1000-512-256-10", dataset="random-rows", epochs=10, batch_size=10_000),
    "iris-forest": RunSpec(model="forest", dataset="iris"),
}
NAMES = (*BENCHMARKS, *PRESETS)
DEFAULT_MODEL = "torchvision:resnet50"
# The fields of a spec that each one uses, beside the device, the threads and its own settings.
FIELDS = {
    "input": ("model", "dataset", "batch_size", "image_size"),
    "inference": ("model", "dataset", "target", "precision", "image_size", "seq_len"),
    "exercise-1": ("precision", "preset"),
}


def default_spec(name: str) -> RunSpec:
    """The spec of a benchmark or a preset with nothing changed."""
    if name in PRESETS:
        return PRESETS[name]
    model = DEFAULT_MODEL if "model" in FIELDS.get(name, ()) else NONE
    return RunSpec.parse({"task": name, "model": model, "dataset": NONE})


def benchmark_of(spec: RunSpec) -> str | None:
    """The benchmark, probe or ready preset that this job is. None for any other training run."""
    if spec.task != "train":
        return spec.task
    return next((name for name, job in PRESETS.items() if (job.model, job.dataset) == (spec.model, spec.dataset)), None)


def is_predicted(spec: RunSpec) -> bool:
    """Whether a benchmark's result is predicted instead of run, as GPU memory is where there is no CUDA device."""
    return spec.task == "memory" and spec.device_kind != "cuda"


def settings_of(spec: RunSpec) -> dict[str, OptionValue]:
    """Every setting of the spec's benchmark, checked and in one spelling. Raises `InputError`."""
    known = {setting.name: setting for setting in BENCHMARKS[spec.task].settings}
    for name in spec.options:
        if name not in known:
            raise unknown(f"setting of the {spec.task} benchmark", name, known)
    return {name: _checked(setting, spec.options.get(name, setting.default)) for name, setting in known.items()}


def words(spec: RunSpec, name: str) -> list[str]:
    return str(settings_of(spec)[name]).split(",")


def numbers(spec: RunSpec, name: str) -> list[int]:
    return [int(word) for word in words(spec, name)]


def min_seconds(spec: RunSpec) -> float:
    return numbers(spec, "min_ms")[0] / 1000


def _checked(setting: Setting, given: OptionValue) -> OptionValue:
    parts = re.split(r"[,;\s]+", str(given).lower()) if setting.many else [str(given).strip()]
    values = list(dict.fromkeys(part for part in parts if part))
    if not 1 <= len(values) <= MAX_CASES:
        raise InputError(f"{setting.name} needs from 1 to {MAX_CASES} values, as in {setting.default}.")
    if setting.limits:
        low, high = setting.limits
        for value in values:
            if not (re.fullmatch(r"0|[1-9][0-9]{0,8}", value) and low <= int(value) <= high):
                raise InputError(
                    f"{setting.name} cannot be {value[:40]!r}. Use whole numbers from {low} to {high}, "
                    f"as in {setting.default}."
                )
        return ",".join(sorted(values, key=int)) if setting.many else int(values[0])
    for value in values:
        if setting.choices and value not in setting.choices:
            raise unknown(f"value of {setting.name}", value, setting.choices)
    return ",".join(values)
