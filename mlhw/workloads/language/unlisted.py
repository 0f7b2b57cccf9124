"""Whether a model_type that families.toml does not list can be read as a Llama, and with which changes."""

from mlhw.workloads.language.families import SIZE_KEYS, ExpertKeys, Family, families
from mlhw.workloads.language.settings import Settings

# Parts of the names of keys that stand for layers which a LanguageModel cannot describe.
_OTHER_LAYERS = {
    "latent attention": ("kv_lora_rank",),
    "state-space or recurrent layers": (
        "mamba", "ssm_", "state_size", "conv_kernel", "conv_L_cache", "lru_width", "hybrid_", "attention_hidden_size",
        "linear_key_head_dim",
    ),
    "layers that differ in shape": ("per_layer", "block_configs", "ffn_multipliers", "cross_attention_layers"),
    "layers of a kind of its own": ("H_cycles", "kv_channels", "dynamic_mask", "keep_window_size"),
}  # fmt: skip
_KINDS_OF_LAYER = ("full_attention", "sliding_attention", "chunked_attention", "attention")
_UNGATED = ("gelu", "relu", "relu2", "xielu")  # nearly all that use these activations have no gate
_EXPERT_COUNTS = ("num_experts", "n_routed_experts", "moe_num_experts")


def obstacle(config: Settings, heads: str) -> str | None:
    """Why this is no Llama, as words that follow its name. `heads` are the classes that its configuration names."""
    is_decoder = "ForCausalLM" in heads or "ForConditionalGeneration" in heads
    if not (is_decoder or (not heads and "num_key_value_heads" in config.values)) or "type_vocab_size" in config.values:
        return "is not a decoder-only language model"
    stated = [key for key, value in config.values.items() if value]
    for layers, marks in _OTHER_LAYERS.items():
        if any(mark in key for key in stated for mark in marks):
            return f"has {layers}"
    if any(kind not in _KINDS_OF_LAYER for kind in config.items("layer_types")):
        return "has layers other than attention"
    if any(type(config.values.get(key)) is not int for key in SIZE_KEYS if key != "max_position_embeddings"):
        return "does not state its sizes under the usual keys"
    if any("expert" in key for key in stated) and not (_expert_count(config) and "num_experts_per_tok" in stated):
        return "does not state its experts under the usual keys"
    return None


def like_llama(config: Settings) -> tuple[Family, Settings]:
    """Llama's family with the configuration's experts, window and activation, and the keys that this family reads."""
    values = dict(config.values)
    changes: dict[str, object] = {"sizes": (), "window_switch": "use_sliding_window" in values}
    if type(values.get("sliding_window")) is int:
        changes["sliding"] = "all"
    if values.get("hidden_act") in _UNGATED:
        changes["feed_forward"] = {"up": "up_proj", "down": "down_proj"}
    if count := _expert_count(config):
        inner = "moe_intermediate_size" if values.get("moe_intermediate_size") else "intermediate_size"
        shared = config.count("n_shared_experts", config.count("num_shared_experts", 0)) * config.count(inner)
        if "intermediate_size_mlp" in values:  # Llama 4 has one shared expert, and no key for it
            shared = config.count(inner)
        values = {"shared_expert_intermediate_size": shared} | values | {"num_experts": count}
        changes["experts"] = ExpertKeys(inner=inner, shared="shared_expert_intermediate_size")
    if config.word("transformers_version").startswith("4."):
        values.setdefault("tie_word_embeddings", True)  # those versions left the key out when it was true
    return families()["llama"].model_copy(update=changes), Settings(values, config.called)


def _expert_count(config: Settings) -> int:
    return next((config.values[key] for key in _EXPERT_COUNTS if type(config.values.get(key)) is int), 0)
