"""The mildest change that makes a language model fit a GPU to run."""

from collections.abc import Iterator
from dataclasses import replace

from mlhw.advisor.answers import counts_of
from mlhw.advisor.language.running_offers import varied
from mlhw.predictor.catalog import gpus_and_macs
from mlhw.predictor.language.generation.engines import LLAMA_CPP
from mlhw.predictor.language.generation.prediction import GenerationPrediction
from mlhw.predictor.language.generation.setting import MAX_GPUS
from mlhw.predictor.memory.footprint import largest_power_of_two
from mlhw.units import counted

# Our judgement: these formats lose so much that a shorter context comes first, and no context is cut below this.
LOSSY = ("Q3_K_M", "Q2_K")
SHORTEST_CONTEXT = 1024


def mildest(asked: GenerationPrediction) -> GenerationPrediction | None:
    """The first of the changes that surely fits, or None if none does."""
    fitting = (found for found in _changed(asked) if found.fit == "yes" and found.setting.refusal(found.gpu) is None)
    return next(fitting, None)


def changes_between(asked: GenerationPrediction, found: GenerationPrediction) -> list[str]:
    """Phrases to follow "with"."""
    job = found.job
    differs = {
        found.engine: found.engine != asked.engine,
        f"weights in {found.quantisation}": found.quantisation != asked.quantisation,
        f"{counted(job.batch_size, 'sequence')} at a time": job.batch_size != asked.job.batch_size,
        f"a context of {found.setting.context:,} tokens": found.setting.context != asked.setting.context,
        f"{job.n_gpus} GPUs": job.n_gpus != asked.job.n_gpus,
        f"a Mac of {found.gpu.vram_gb:g} GB": found.gpu != asked.gpu,
    }
    return [phrase for phrase, applies in differs.items() if applies]


def _changed(asked: GenerationPrediction) -> Iterator[GenerationPrediction]:
    """From the mildest: fewer sequences, fewer bits, a shorter context, far fewer bits, and then more hardware."""
    smaller = _smaller_formats(asked)
    sound = [asked, *(found for found in smaller if found.quantisation not in LOSSY)]
    lossy = [found for found in smaller if found.quantisation in LOSSY]
    for formats in (sound, lossy):
        for found in formats:
            yield from _with_fewer_sequences(found)
        for found in formats:
            yield from _with_a_shorter_context(varied(found, batch_size=1))
    for found in (*sound, *lossy):
        yield from _on_more_hardware(found)


def _smaller_formats(asked: GenerationPrediction) -> list[GenerationPrediction]:
    """The engine's own, and then those of llama.cpp that are smaller still."""
    found = [asked]
    for engine in dict.fromkeys((asked.setting.engine, LLAMA_CPP)):
        name = asked.job.engine if engine == asked.setting.engine else engine.name
        for quantisation in engine.ladder:
            other = varied(asked, engine=name, quantisation=quantisation)
            runs = other.setting.refusal(asked.gpu) is None
            if runs and other.setting.weights.total < found[-1].setting.weights.total:
                found.append(other)
    return found[1:]


def _with_fewer_sequences(found: GenerationPrediction) -> Iterator[GenerationPrediction]:
    count = found.job.batch_size
    while count:
        yield varied(found, batch_size=count)
        count = largest_power_of_two(count - 1)


def _with_a_shorter_context(found: GenerationPrediction) -> Iterator[GenerationPrediction]:
    """The prompt gives way first, and the answer keeps up to half of what there is."""
    context = min(found.longest_context, found.setting.context) // SHORTEST_CONTEXT * SHORTEST_CONTEXT
    text = context - (found.setting.prompt_tokens - found.job.seq_len)
    if text >= 2:
        new_tokens = min(found.job.new_tokens, max(text // 2, text - found.job.seq_len))
        yield varied(found, seq_len=text - new_tokens, new_tokens=new_tokens)


def _on_more_hardware(found: GenerationPrediction) -> Iterator[GenerationPrediction]:
    """More of the GPU, or a Mac with the same chip and more memory."""
    gpu = found.gpu
    if counts_of(gpu):
        yield from (varied(found, n_gpus=count) for count in range(found.job.n_gpus + 1, MAX_GPUS + 1))
    elif gpu.is_mac:
        chip = gpu.name.removesuffix(f"{gpu.vram_gb:g} GB")
        larger = [mac for mac in gpus_and_macs() if mac.name.startswith(chip) and mac.vram_gb > gpu.vram_gb]
        yield from (replace(found, gpu=mac) for mac in larger)
