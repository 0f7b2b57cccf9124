"""How each model_type of transformers computes, from data/models/language/families.toml."""

from functools import cache
from typing import Any, Literal

from pydantic import Field

from mlhw.paths import shipped_toml
from mlhw.spec import Record
from mlhw.workloads.language.shape import Role

SIZE_KEYS = (
    "num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "vocab_size",
    "max_position_embeddings",
)  # fmt: skip


class ExpertKeys(Record):
    router: str = "gate"  # its module
    inner: str = "intermediate_size"  # the key that holds an expert's width
    shared: str | None = None  # the key that holds the shared expert's width


class Family(Record):
    """The defaults describe a Llama without biases."""

    attention: dict[Role, str] = Field({"q": "q_proj", "k": "k_proj", "v": "v_proj", "o": "o_proj"})  # modules by role
    feed_forward: dict[Role, str] = Field({"gate": "gate_proj", "up": "up_proj", "down": "down_proj"})
    experts: ExpertKeys | None = None
    biases: dict[str, tuple[Role, ...]] = Field(default_factory=dict)  # by the key that turns them on, or "always"
    activation: Literal["clamped"] | None = None  # whatever hidden_act says

    norm: Literal["rms", "rms_float32", "layer"] = "rms"
    norms: Literal[1, 2, 4] = 2
    norm_vectors: int | None = None  # that a norm learns, if not a weight and, for a layer norm, a bias
    parallel_key: str | None = None  # the key that makes attention and the feed-forward network share one norm
    qk_norm: Literal["head", "all_heads"] | None = None
    embedding_norm: bool = False

    positions: Literal["rotary", "learned", "alibi"] = "rotary"
    spare_positions: int = 0  # rows of the table beyond the longest context
    sinks: bool = False  # each head learns one more score
    eager_only: bool = False
    # Which layers keep to the window. N is sliding_window_pattern; "upper" and "lower" part at max_window_layers.
    sliding: Literal["all", "each_nth", "all_but_each_nth", "upper", "lower_alternate"] | None = None
    window_switch: bool = False  # the window needs use_sliding_window

    sizes: tuple[int, ...] = ()  # the defaults of SIZE_KEYS. A feed-forward width of 0 is four times the width
    defaults: dict[str, Any] = Field(default_factory=dict)  # of the other keys
    renamed: dict[str, str] = Field(default_factory=dict)  # its own keys, to the usual ones
    ignored: tuple[str, ...] = ()  # keys that add layers which the shape leaves out


@cache
def families() -> dict[str, Family]:
    """By model_type. An entry that is `like` an earlier one takes from it each key that it does not state."""
    entries: dict[str, dict[str, Any]] = {}
    for model_type, entry in shipped_toml("models/language/families.toml").items():
        entries[model_type] = entries.get(entry.pop("like", ""), {}) | entry
    return {model_type: Family(**entry) for model_type, entry in entries.items()}
