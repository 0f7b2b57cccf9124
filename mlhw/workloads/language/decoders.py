"""The shape of a text decoder, from its configuration and what is known of its model_type."""

from typing import Any, Literal

from mlhw.workloads.language.families import SIZE_KEYS, Family
from mlhw.workloads.language.settings import Settings
from mlhw.workloads.language.shape import Experts, LanguageModel, Linear, Role

_USUAL_KEYS = {
    "n_layer": "num_hidden_layers", "n_embd": "hidden_size", "n_embed": "hidden_size", "n_inner": "intermediate_size",
    "n_head": "num_attention_heads", "n_positions": "max_position_embeddings", "activation_function": "hidden_act",
    "attn_pdrop": "attention_dropout", "resid_pdrop": "residual_dropout", "hidden_dropout": "residual_dropout",
    "num_local_experts": "num_experts",
}  # fmt: skip
_GELU_FORMULAS = ("gelu_new", "gelu_fast", "gelu_accurate", "gelu_python", "gelu_python_tanh")
# transformers keeps all the experts' matrices in two parameters of these names.
_EXPERT_MODULES: dict[Role, str] = {"gate_up": "gate_up_proj", "down": "down_proj"}
_MOST_LAYERS = 10_000


def with_usual_keys(config: Settings, family: Family) -> Settings:
    """The configuration under Llama's keys, with the family's defaults for those that it omits."""
    renamed = _USUAL_KEYS | family.renamed
    own = {renamed[key]: value for key, value in config.values.items() if key in renamed and value is not None}
    defaults = dict(zip(SIZE_KEYS, family.sizes, strict=False)) | family.defaults
    return Settings(defaults | config.values | own, config.called)


def decoder(config: Settings, family: Family, model_type: str) -> LanguageModel:
    """`config` has the usual keys. The model is named as the configuration is."""
    layers, width = config.count("num_hidden_layers", most=_MOST_LAYERS), config.count("hidden_size")
    heads, vocabulary = config.count("num_attention_heads", most=width), config.count("vocab_size")
    kv_heads, head_width = _kv_heads(config, heads), config.count("head_dim", width // heads)
    biased = {role for key, roles in family.biases.items() if key == "always" or config.flag(key) for role in roles}
    inner = config.count(family.experts.inner) if family.experts else config.count("intermediate_size", 4 * width)
    context = config.count("max_position_embeddings", 0)
    sliding_layers = _sliding_layers(config, family, layers)
    ignored = [key for key in family.ignored if config.values.get(key)]
    model = LanguageModel(
        name=config.called,
        title=config.called,
        family=model_type,
        layers=layers,
        width=width,
        heads=heads,
        kv_heads=kv_heads,
        head_width=head_width,
        vocabulary=vocabulary,
        longest_context=context or None,
        attention=_attention(family.attention, width, heads * head_width, kv_heads * head_width, biased),
        feed_forward=_feed_forward(_EXPERT_MODULES if family.experts else family.feed_forward, width, inner, biased),
        head=Linear("head", "lm_head", width, vocabulary, "head" in biased),
        tied=config.flag("tie_word_embeddings"),
        experts=_experts(config, family, width, biased),
        sliding_window=config.count("sliding_window") if sliding_layers else None,
        sliding_layers=sliding_layers,
        norm=family.norm,
        norms=_norms(config, family),
        qk_norm=family.qk_norm is not None,
        activation=family.activation or ("gelu_formula" if config.word("hidden_act") in _GELU_FORMULAS else "fused"),
        rotary_share=_rotary_share(config, family, head_width),
        learned_positions=context + family.spare_positions if family.positions == "learned" else 0,
        attention_softcap=config.number("attn_logit_softcapping") > 0,
        logit_softcap=config.number("final_logit_softcapping") > 0,
        eager_only=family.eager_only,
        attention_dropout=config.number("attention_dropout", most=1) > 0,
        residual_dropout=config.number("residual_dropout", most=1) > 0,
        notes=tuple(f"The layers that {key} adds are left out." for key in ignored),
    )
    return model.model_copy(update=_corrections(model, config, family))


def _kv_heads(config: Settings, heads: int) -> int:
    if config.flag("new_decoder_architecture"):  # Falcon 40B and later
        return config.count("num_kv_heads", heads, most=heads)
    return 1 if config.flag("multi_query") else config.count("num_key_value_heads", heads, most=heads)


def _attention(modules: dict[Role, str], width: int, queries: int, keys: int, biased: set[Role]) -> tuple[Linear, ...]:
    sizes = {"q": (width, queries), "k": (width, keys), "v": (width, keys), "qkv": (width, queries + 2 * keys)}
    sizes["o"] = (queries, width)
    return tuple(Linear(role, name, *sizes[role], role in biased) for role, name in modules.items())


def _feed_forward(modules: dict[Role, str], width: int, inner: int, biased: set[Role]) -> tuple[Linear, ...]:
    sizes = {"gate": (width, inner), "up": (width, inner), "gate_up": (width, 2 * inner), "down": (inner, width)}
    return tuple(Linear(role, name, *sizes[role], role in biased) for role, name in modules.items())


def _experts(config: Settings, family: Family, width: int, biased: set[Role]) -> Experts | None:
    if family.experts is None:
        return None
    count = config.count("num_experts")
    shared = config.count(family.experts.shared, 0) if family.experts.shared else 0
    return Experts(
        count=count,
        active=config.count("num_experts_per_tok", most=count),
        router=Linear("router", family.experts.router, width, count, "router" in biased),
        shared=_feed_forward(family.feed_forward, width, shared, biased) if shared else (),
    )


def _norms(config: Settings, family: Family) -> Literal[1, 2, 4]:
    if not family.parallel_key or not config.flag(family.parallel_key):
        return family.norms
    usual = 2 if config.flag("new_decoder_architecture") else 1
    return 2 if config.count("num_ln_in_parallel_attn", usual) == 2 else 1


def _rotary_share(config: Settings, family: Family, head_width: int) -> float:
    if family.positions != "rotary" or config.flag("alibi"):
        return 0
    share = config.number("partial_rotary_factor", min(1, config.count("rotary_dim", head_width) / head_width), most=1)
    return config.part("rope_parameters").number("partial_rotary_factor", share, most=1)


def _sliding_layers(config: Settings, family: Family, layers: int) -> int:
    if family.sliding is None or (family.window_switch and not config.flag("use_sliding_window")):
        return 0
    if not config.count("sliding_window", 0):
        return 0
    if kinds := config.items("layer_types"):
        return kinds[:layers].count("sliding_attention")
    if family.sliding == "all":
        return layers
    if family.sliding in ("upper", "lower_alternate"):
        lower = min(layers, config.count("max_window_layers", 0))
        return layers - lower if family.sliding == "upper" else (lower + 1) // 2
    each_nth = layers // config.count("sliding_window_pattern", family.defaults["sliding_window_pattern"])
    return each_nth if family.sliding == "each_nth" else layers - each_nth


def _corrections(model: LanguageModel, config: Settings, family: Family) -> dict[str, Any]:
    """The parameters that the shape's other fields miss or count in excess, with a note if they are many."""
    usual_vectors = 2 if model.norm == "layer" else 1
    vectors = usual_vectors if family.norm_vectors is None else family.norm_vectors
    other = (vectors - usual_vectors) * model.width * (model.layers * model.norms + 1)
    if family.qk_norm == "all_heads":
        other += model.layers * (model.heads + model.kv_heads - 2) * model.head_width
    if family.sinks:
        other += model.layers * model.heads
    if family.embedding_norm:
        other += vectors * model.width
    if model.experts and model.experts.shared:
        other += model.layers * model.width  # the gate that weighs the shared expert
    notes = model.notes
    if (narrow := config.count("word_embed_proj_dim", model.width)) != model.width:
        notes += (f"The embedding and the head are counted {model.width:,} wide, though they are {narrow:,}.",)
    return {"other_parameters": other, "notes": notes}
