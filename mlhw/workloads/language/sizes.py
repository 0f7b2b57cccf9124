"""A typical language model of a size such as 7B."""

import math
import re
from functools import lru_cache

from mlhw.errors import InputError
from mlhw.workloads.config_files import Config
from mlhw.workloads.language.configs import from_config
from mlhw.workloads.language.shape import LanguageModel
from mlhw.workloads.language.shipped import shipped, shipped_model

MAX_PARAMETERS = 10**14
SMALLEST_TYPICAL = 10**7  # no language model in use is smaller, so none is typical
_SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
_PATTERNS = (
    "smollm2-135m", "smollm2-360m", "llama-3.2-1b", "llama-3.2-3b", "llama-3.1-8b", "qwen2.5-14b", "qwen2.5-32b",
    "llama-3.1-70b", "llama-3.1-405b",
)  # fmt: skip


def written_size(typed: str) -> int | None:
    """The parameters that "7B" or "350M" means. None for any other text."""
    written = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?) ?([kmbt])", typed.lower(), re.ASCII)
    if written is None:
        return None
    count = round(float(written[1]) * _SUFFIXES[written[2]])
    if not 1 <= count <= MAX_PARAMETERS:
        raise InputError(f"A model cannot have {typed} parameters. Give a count from 1K to 100T, such as 7B.")
    return count


@lru_cache(maxsize=64)
def typical_model(name: str, parameters: int) -> LanguageModel:
    """The shipped model nearest in size, with its depth, and if need be its width, scaled until it has that size."""
    nearest = min(map(shipped_model, _PATTERNS), key=lambda near: abs(math.log(near.parameters / parameters)))
    config: Config = shipped()[nearest.name].text_config | {"model_type": "llama"}
    scale = (parameters / nearest.parameters) ** (1 / 3)
    if not 0.8 < scale < 1.25:  # far from any pattern, depth alone would give a shape that nobody builds
        kv_heads = max(1, round(nearest.kv_heads * scale))
        heads = kv_heads * (nearest.heads // nearest.kv_heads)
        config |= {
            "num_key_value_heads": kv_heads,
            "num_attention_heads": heads,
            "hidden_size": heads * nearest.head_width,
            "intermediate_size": config["intermediate_size"] * heads // nearest.heads,
            "vocab_size": round(nearest.vocabulary * min(1, scale)),
        }
    title = f"A typical {name.upper().replace(' ', '')} model"
    rough = from_config(config, name, title)
    outside_layers = rough.embedding_parameters + rough.head_parameters
    per_layer = (rough.parameters - outside_layers) / rough.layers
    layers = round((parameters - outside_layers) / per_layer)
    left_over = parameters - outside_layers - layers * per_layer  # by rounding; the feed-forward width takes it up
    inner = config["intermediate_size"] + left_over / (3 * layers * rough.width)
    config |= {"num_hidden_layers": layers, "intermediate_size": 16 * round(inner / 16)}
    model = from_config(config, name, title)
    note = (
        f"Only a size was given, so this is a typical language model: {nearest.title} scaled to {model.layers} layers "
        f"of width {model.width:,}, with a vocabulary of {model.vocabulary:,}. Name the model for its own figures."
    )
    return model.model_copy(update={"typical": True, "notes": (note,)})
