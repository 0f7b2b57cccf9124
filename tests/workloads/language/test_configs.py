import pytest

from mlhw.errors import InputError
from mlhw.workloads.language.configs import NotADecoderError, from_config
from mlhw.workloads.language.shape import Quantised

CLIP = {"model_type": "clip_vision_model", "hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4}
CLIP |= {"num_attention_heads": 4, "image_size": 224, "patch_size": 14}


def read(config):
    return from_config(config, "config.json", "Mine")


def test_all_experts_are_stored_and_only_some_used(llama):
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 2, "vocab_size": 1000}
    model = read(llama | sizes | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2})
    assert (model.parameters, model.active_parameters) == (13_427_968, 3_990_784)


def test_a_few_layers_without_experts_are_noted_and_many_refused(llama):
    config = llama | {"model_type": "qwen3_moe", "num_hidden_layers": 20}
    assert read(config | {"mlp_only_layers": [0]}).notes == (
        "All 20 layers are counted with experts, though 1 has none.",
    )
    with pytest.raises(NotADecoderError, match="experts in only some"):
        read(config | {"decoder_sparse_step": 2})


def weights(**keys):
    return {
        "quant_method": "compressed-tensors",
        "config_groups": {"group_0": {"weights": keys}},
        "ignore": ["lm_head"],
    }


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, {"scheme": "nf4", "bits": 4, "group_size": 64}),
        (
            {"load_in_4bit": True, "bnb_4bit_use_double_quant": True},
            {"scheme": "nf4", "bits": 4, "group_size": 64, "double_quant": True},
        ),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True, "load_in_4bit": False}, {"scheme": "int8", "bits": 8}),
        ({"quant_method": "gptq", "bits": 3, "group_size": -1}, {"scheme": "gptq", "bits": 3}),
        ({"quant_method": "awq", "bits": 4, "group_size": 64}, {"scheme": "awq", "bits": 4, "group_size": 64}),
        ({"quant_method": "mxfp4"}, {"scheme": "mxfp4", "bits": 4, "group_size": 32, "experts_only": True}),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, {"scheme": "fp8", "bits": 8}),
        (weights(num_bits=8, type="float"), {"scheme": "fp8", "bits": 8}),
        (weights(num_bits=4, type="int", group_size=128), {"scheme": "gptq", "bits": 4, "group_size": 128}),
    ],
)
def test_a_quantization_config_says_how_the_weights_are_stored(llama, stated, expected):
    assert read(llama | {"quantization_config": stated}).quantised == Quantised(**expected)


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"quantization_config": {"quant_method": "aqlm"}}, "(aqlm) is unknown here"),
        ({"quantization": {"bits": 4, "group_size": 64}}, "counted as GPTQ with 4 bits"),
        ({"quantization_config": {"load_in_4bit": True, "llm_int8_skip_modules": ["model.layers.1.mlp"]}}, "layers.1"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "a language model's head"),
        ({"model_type": "brand_new"}, "read as a Llama"),
        ({"model_type": "cohere", "use_qk_norm": True}, "use_qk_norm"),
        ({"model_type": "opt", "word_embed_proj_dim": 256}, "though they are 256"),
        ({"audio_config": {"layers": 2}}, "audio encoder is left out"),
        ({"vision_config": {"kind": "new"}}, "the images are left out"),
        ({"vision_config": CLIP}, "like LLaVA's"),
    ],
)
def test_what_is_ignored_or_approximated_is_noted(llama, changes, note):
    assert [note in sentence for sentence in read(llama | changes).notes] == [True]


def test_an_image_takes_a_token_for_each_patch(llama):
    model = read({"model_type": "llava", "text_config": llama, "vision_config": CLIP})
    assert (model.family, model.vision.patches, model.vision.tokens) == ("llama", 257, 256)
    assert model.active_parameters == 20_255_232 < model.parameters


def test_qwens_text_keys_may_stand_beside_its_vision_config(llama):
    model = read(llama | {"model_type": "qwen2_5_vl", "vision_config": {"hidden_size": 1280}})
    assert (model.width, model.vision.width, model.vision.patches, model.vision.tokens) == (512, 1280, 4096, 1024)
    assert "896×896" in model.notes[0]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"kv_lora_rank": 512}, "latent attention"),
        ({"mamba_d_state": 16}, "state-space"),
        ({"layer_types": ["linear_attention", "full_attention"]}, "layers other than attention"),
        ({"is_encoder_decoder": True}, "encoder-decoder"),
        ({"architectures": ["BertForMaskedLM"]}, "not a decoder-only"),
        ({"hidden_size": None, "d_model": 512}, "sizes under the usual keys"),
        ({"expert_count": 8}, "experts under the usual keys"),
    ],
)
def test_layers_that_the_shape_cannot_describe_are_refused(llama, changes, reason):
    with pytest.raises(NotADecoderError, match=f"{reason}.*--script"):
        read(llama | {"model_type": "other"} | changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"hidden_size": "512"}, {"hidden_size": 0}, {"num_hidden_layers": 10**12}, {"vocab_size": True},
        {"num_key_value_heads": 9}, {"tie_word_embeddings": "false"}, {"attention_dropout": float("nan")},
        {"quantization_config": "4bit"}, {"architectures": "Llama"}, {"model_type": ["llama"]},
    ],
    ids=str,
)  # fmt: skip
def test_a_value_that_cannot_be_is_named(llama, changes):
    with pytest.raises(InputError, match=f'In config.json, "{next(iter(changes))}" is .* It must be'):
        read(llama | changes)
