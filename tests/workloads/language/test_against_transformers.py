"""The shapes that are read from configurations, against the models that transformers builds from them."""

import copy
import json

import pytest

from mlhw.workloads.language.configs import from_config
from mlhw.workloads.language.families import families
from mlhw.workloads.language.vision import pairings

pytestmark = pytest.mark.slow

TEXT_TYPES = [name for name in families() if "_vl_" not in name]  # the others are built with their image encoders
# No two sizes are alike, so that one which stands in the place of another changes a count.
TINY = {"num_hidden_layers": 7, "hidden_size": 48, "num_attention_heads": 4, "vocab_size": 101, "pad_token_id": 0}
OWN_SIZES = {
    "intermediate_size": 72, "n_inner": 72, "ffn_dim": 72, "ffn_hidden_size": 72, "moe_intermediate_size": 20,
    "shared_expert_intermediate_size": 28, "num_key_value_heads": 2, "head_dim": 16, "num_experts": 5,
    "num_local_experts": 5, "num_experts_per_tok": 3, "word_embed_proj_dim": 48, "rotary_dim": 6,
}  # fmt: skip
WINDOW = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 3}
FLIPPED = {
    "falcon": [{"parallel_attn": False, "multi_query": False}, {"new_decoder_architecture": True, "num_kv_heads": 2}],
    "gpt_bigcode": [{"multi_query": False}],
    "stablelm": [{"use_parallel_residual": True}],
    "gemma3_text": [{"sliding_window_pattern": 3}],
}


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


def build(transformers, values, auto="AutoModelForCausalLM"):
    import torch

    config = transformers.CONFIG_MAPPING[values["model_type"]].from_dict(copy.deepcopy(values))
    with torch.device("meta"):
        return getattr(transformers, auto).from_config(config)


def class_defaults(transformers, model_type):
    return json.loads(transformers.CONFIG_MAPPING[model_type]().to_json_string(use_diff=False))


def tiny_configs(transformers, model_type):
    """One with the class's defaults, one with every switch the other way, and those of the family's own switches."""
    defaults, family = class_defaults(transformers, model_type), families()[model_type]
    sizes = {key: size for key, size in OWN_SIZES.items() if key in defaults}
    if model_type in ("falcon", "gpt_bigcode"):
        del sizes["num_key_value_heads"]  # derived from multi_query
    if model_type == "cohere2":
        del sizes["head_dim"]  # derived from the width
    plain = {"model_type": model_type} | TINY | sizes
    switches = [key for key in defaults if key.endswith("bias") or key == "tie_word_embeddings"]
    flipped = {key: not defaults[key] for key in switches} | {key: on for key, on in WINDOW.items() if key in defaults}
    assert set(family.biases) - {"always"} <= set(switches)
    return [plain, plain | flipped, *(plain | changes for changes in FLIPPED.get(model_type, ()))]


def matrices(model):
    """The name, sorted sizes and bias of each matrix in the first layer."""
    parameters = {name: tuple(value.shape) for name, value in model.named_parameters() if ".0." in name}
    found = set()
    for name, shape in parameters.items():
        module = name.removesuffix(".weight")
        if len(shape) > 1 and not name.endswith("_bias") and min(shape) > 1:
            has_bias = f"{module}.bias" in parameters or f"{module}_bias" in parameters
            found.add((module.rpartition(".")[2], *sorted(shape[-2:]), has_bias))
    return found


def sliding_layers(config):
    if kinds := getattr(config, "layer_types", None):
        return kinds.count("sliding_attention")
    return config.num_hidden_layers if getattr(config, "sliding_window", None) else 0


@pytest.mark.parametrize("model_type", TEXT_TYPES)
def test_a_decoder_has_the_parameters_and_modules_of_the_real_one(transformers, model_type):
    for values in tiny_configs(transformers, model_type):
        ours, real = from_config(values, "tiny", "Tiny"), build(transformers, values)
        experts = (ours.experts.router, *ours.experts.shared) if ours.experts else ()
        linears = (*ours.attention, *ours.feed_forward, *experts)
        assert ours.parameters == real.num_parameters(), values
        assert {(one.name, *sorted((one.inputs, one.outputs)), one.bias) for one in linears} == matrices(real)
        assert real.get_submodule(ours.head.name) is real.get_output_embeddings()
        assert ours.sliding_layers == sliding_layers(real.config), values
        assert ours.notes == ()
        if ours.eager_only:
            assert not real._supports_sdpa
        else:
            assert real._supports_sdpa or real._supports_flash_attn


@pytest.mark.parametrize("model_type", families())
def test_omitted_keys_take_the_defaults_of_the_real_class(transformers, model_type):
    stated = class_defaults(transformers, model_type)
    stated.pop("architectures", None)
    assert from_config({"model_type": model_type}, "x", "x") == from_config(stated, "x", "x")


ENCODER = {"num_hidden_layers": 2, "hidden_size": 32, "intermediate_size": 40, "num_attention_heads": 2}
SQUARE = ENCODER | {"image_size": 56, "patch_size": 14}
QWEN = {"depth": 2, "num_heads": 2, "hidden_size": 32, "intermediate_size": 40, "out_hidden_size": 48}
VISION = {
    "qwen2_vl": {"depth": 2, "num_heads": 2, "embed_dim": 32, "hidden_size": 48},
    "qwen2_5_vl": QWEN,
    "qwen3_vl": QWEN | {"deepstack_visual_indexes": [0, 1]},
    "paligemma": SQUARE | {"projection_dim": 48, "vision_use_head": False},
    "llava_onevision": SQUARE | {"vision_use_head": False},
}


@pytest.mark.parametrize("model_type", pairings())
def test_a_vision_language_model_has_the_parameters_of_the_real_one(transformers, model_type):
    pairing = pairings()[model_type]
    text = TINY | {"model_type": pairing.text, "intermediate_size": 72, "num_key_value_heads": 2, "head_dim": 12}
    encoder = VISION.get(model_type, SQUARE)
    if model_type.startswith(("llava", "mistral3")):
        encoder = encoder | {"model_type": pairing.encoder}
    values = {"model_type": model_type, "text_config": text, "vision_config": encoder, "projection_dim": 48}
    values["tie_word_embeddings"] = "gemma" in model_type
    real = build(transformers, values, "AutoModelForImageTextToText")
    assert from_config(values, "tiny", "Tiny").parameters == real.num_parameters()


@pytest.mark.parametrize("model_type", ["helium", "arcee", "ernie4_5", "glm4_moe", "llama4_text"])
def test_an_unlisted_decoder_is_near_the_real_one_in_size(transformers, model_type):
    values = class_defaults(transformers, model_type) | {"architectures": ["SomeForCausalLM"]}
    ours = from_config(values, "x", "x")
    assert ours.parameters == pytest.approx(build(transformers, values).num_parameters(), rel=0.025)
    assert "read as a Llama" in ours.notes[0]
