"""Tokens a second: the work's seconds times the fitted factors, with a range and notes on what no reading covers."""

from collections.abc import Collection
from math import exp, hypot
from typing import Literal

from mlhw.predictor.catalog import GpuSpec, slice_text
from mlhw.predictor.coefficients import coefficients, with_factors
from mlhw.predictor.language.generation import work
from mlhw.predictor.language.generation.engines import LLAMA_CPP, backend_of
from mlhw.predictor.language.generation.setting import Setting
from mlhw.predictor.ranges import Gap, class_log_width
from mlhw.predictor.timing.step import overlapped_s
from mlhw.spec import Record

Section = Literal["generation", "prompt"]

# The host queues work while the GPU does it, so the slower of the two nearly sets the pace.
OVERLAP_POWER = 8
# These are judgement: the width that each gap in the readings adds to a range, and the same for a large gap.
_GAP, _LARGE_GAP = 0.12, 0.3
# Generation waits mostly for memory, which a laptop's power limit slows far less than its arithmetic. Also judgement.
_POWER_DOUBT_SHARE: dict[Section, float] = {"generation": 0.4, "prompt": 1}
# The longest that the tables have: llama.cpp's context, and the other engines'.
_LONGEST_IN_LLAMA_CPP, _LONGEST_IN_OTHERS = 16_384, 32_768
_BUILDS_NOTE = (
    "Speeds are for a mix of llama.cpp's builds since 2023. The newest generate a little faster, and may read a long "
    "prompt twice as fast."
)


class Speed(Record):
    """Tokens a second over all the sequences, with an 80% range."""

    per_s: float
    low_per_s: float
    high_per_s: float


def token_s(setting: Setting, gpu: GpuSpec) -> float:
    """The mean time of a step that adds a token to each sequence."""
    context = setting.prompt_tokens + setting.job.new_tokens / 2
    times = _scaled(work.token_work(setting, gpu, context), setting, gpu, "generation")
    host_s = sum(seconds for kind, seconds in times.items() if kind.startswith("host"))
    device_s = sum(times.values()) - host_s
    if setting.job.batch_size > 1:
        # Each further sequence costs the arithmetic of a prompt's token. Its share of the reading is counted above.
        further = _scaled(work.prompt_work(setting, gpu, 1, setting.job.batch_size - 1), setting, gpu, "prompt")
        device_s += sum(seconds for kind, seconds in further.items() if kind not in ("weights", "layers"))
    return overlapped_s(host_s, device_s, OVERLAP_POWER)


def prompt_s(setting: Setting, gpu: GpuSpec) -> float:
    """The time to read all the prompts. It is never less than a step of generation, which it ends with."""
    ideal = work.prompt_work(setting, gpu, setting.prompt_tokens, setting.job.batch_size)
    return max(sum(_scaled(ideal, setting, gpu, "prompt").values()), token_s(setting, gpu))


def images_s(setting: Setting, gpu: GpuSpec) -> float:
    """The time to encode the images, at the pace of the prompt's matrix products."""
    flops = work.image_flops(setting)
    ideal = {"matrices": flops / work.matrix_flops(setting, gpu), "arithmetic": flops / (gpu.fp32_tflops * 1e12)}
    return sum(_scaled(ideal, setting, gpu, "prompt").values()) if flops else 0


def speed_of(per_s: float, setting: Setting, gpu: GpuSpec, section: Section) -> Speed:
    fitted = coefficients()[section]
    width = class_log_width(fitted, range_class(setting, gpu))
    of_power = gpu.power.log_width * _POWER_DOUBT_SHARE[section] if gpu.power else 0
    factor = exp(hypot(width, of_power, *(gap.log_width for gap in gaps(setting, gpu, section, fitted["covered"]))))
    return Speed(per_s=per_s, low_per_s=per_s / factor, high_per_s=per_s * factor)


def range_class(setting: Setting, gpu: GpuSpec) -> str:
    """The group of cross-validated errors that gives the range."""
    if setting.engine != LLAMA_CPP:
        return "eager PyTorch" if setting.engine.eager else setting.engine.name
    return f"llama.cpp on {backend_of(gpu)}"


def coverage(setting: Setting, gpu: GpuSpec) -> dict[str, str]:
    """Phrases that describe this case, by topic. The fit stores those of its readings as `covered`."""
    engine = setting.engine.name
    return {
        "engine": engine,
        "hardware": f"{engine} on {_architecture_text(gpu)}",
        "format": f"{engine} with {setting.format.name} weights",
        "experts": f"{engine} on {backend_of(gpu)} with {'experts' if setting.model.experts else 'a dense model'}",
        "count": f"{engine} on {'several' if setting.job.n_gpus > 1 else 'single'} {gpu.vendor} GPUs",
    }


def gaps(setting: Setting, gpu: GpuSpec, section: Section, covered: Collection[str]) -> list[Gap]:
    """The parts of this job that no fitted reading covers. Each note is a phrase, for `speed_notes` to list."""
    job, topics = setting.job, coverage(setting, gpu)
    if topics["engine"] not in covered:
        rate = "prompt rate" if section == "prompt" else "speed"
        return [Gap(_LARGE_GAP, f"the {rate} of {setting.engine.name}")]
    found = []
    for topic, phrase in topics.items():
        if phrase not in covered:
            # A GGUF format is much like the others, whose bytes it is scaled by.
            is_large = topic != "format" or setting.engine != LLAMA_CPP
            found.append(Gap(_LARGE_GAP if is_large else _GAP, phrase))
    if job.batch_size > 1:
        found.append(Gap(_LARGE_GAP if section == "generation" else _GAP, "several sequences at once"))
    longest = _LONGEST_IN_LLAMA_CPP if setting.engine == LLAMA_CPP else _LONGEST_IN_OTHERS
    if setting.context > longest:
        found.append(Gap(_LARGE_GAP, f"a context of over {longest:,} tokens"))
    if gpu.slice:
        found.append(Gap(_GAP, "a slice of a GPU"))
    return found


def speed_notes(setting: Setting, gpu: GpuSpec) -> list[str]:
    sections: tuple[Section, ...] = ("generation", "prompt")
    missing = [gap.note for each in sections for gap in gaps(setting, gpu, each, coefficients()[each]["covered"])]
    notes = []
    if missing:
        notes.append(f"The range is wider, as no published reading covers {'; '.join(dict.fromkeys(missing))}.")
    if setting.engine == LLAMA_CPP:
        notes.append(_BUILDS_NOTE)
    elif setting.engine.eager:
        notes.append("Python sets the pace of a short context, so the host's CPU matters more than the GPU.")
    if gpu.slice:
        notes.append(slice_text(gpu))
    if gpu.power:
        notes.append(gpu.power.note)
    return notes


def _architecture_text(gpu: GpuSpec) -> str:
    architecture = work.lineage_of(gpu)[1]
    return f"Apple {architecture} chips" if gpu.is_mac else f"{architecture} GPUs"


def _scaled(ideal: work.Seconds, setting: Setting, gpu: GpuSpec, section: Section) -> work.Seconds:
    return with_factors(ideal, work.traits_of(setting, gpu), coefficients()[section]["log_factors"])
