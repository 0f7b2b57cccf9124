import pytest

from mlhw import workloads
from mlhw.advisor.models import name_of, title_of
from mlhw.engine.models.zoo import from_transformers
from mlhw.errors import InputError
from mlhw.workloads.language.names import language_model, needs_language_path

BERT = {"model_type": "bert", "architectures": ["BertForMaskedLM"], "vocab_size": 28996}
VIT = {"model_type": "vit", "architectures": ["ViTForImageClassification"], "image_size": 224}
GATED = r"me/gated is gated. Accept its licence at https://huggingface.co/me/gated, and set HF_TOKEN"


@pytest.mark.parametrize("file", ["config.json", "adapter_config.json"])
def test_a_configuration_is_fetched_once(hub, llama, file):
    adapter = {"peft_type": "LORA", "base_model_name_or_path": "me/base", "target_modules": ["q_proj"]}
    hub.put("me/base", llama)
    hub.put("me/model", llama if file == "config.json" else adapter, file)
    model = language_model("https://huggingface.co/me/model")
    assert (model.name, model.parameters) == ("me/model", 20_255_232)
    hub.asked.clear()
    assert language_model("me/model") == model
    assert hub.asked == []


def test_an_address_keeps_its_revision_and_folder(hub, llama):
    hub.put("me/model", llama)
    hub.put("me/model", llama | {"num_hidden_layers": 2}, "small/config.json", "v2")
    model = language_model("https://huggingface.co/me/model/blob/v2/small/config.json")
    assert model.layers == language_model(model.name).layers == 2


def test_a_gated_model_needs_its_licence_and_a_token(hub, llama, monkeypatch):
    hub.put("me/gated", llama)
    hub.gated.add("me/gated")
    for _ in range(2):
        with pytest.raises(InputError, match=GATED):
            language_model("me/gated")
    assert len(hub.asked) == 1
    monkeypatch.setenv("HF_TOKEN", "hf_accepted")
    monkeypatch.setattr("mlhw.workloads.hub._RETRY_AFTER_S", 0)
    assert language_model("me/gated").layers == 4


@pytest.mark.slow
def test_the_engine_says_the_same_of_a_gated_model(hub):
    hub.gated.add("me/gated")
    with pytest.raises(InputError, match=GATED):
        from_transformers("me/gated", None, None)


def test_a_prefixed_id_is_traced_if_the_hub_has_it_and_else_takes_the_shipped_shape(hub, llama):
    hub.put("Qwen/Qwen3-4B", llama)
    hub.gated.add("mistralai/Mistral-7B-v0.1")
    assert not needs_language_path("transformers:Qwen/Qwen3-4B")
    assert needs_language_path("transformers:mistralai/Mistral-7B-v0.1")
    assert language_model("transformers:mistralai/Mistral-7B-v0.1").name == "mistral-7b-v0.1"


@pytest.mark.parametrize(
    ("typed", "scheme", "bits"),
    [
        ("unsloth/Meta-Llama-3.1-8B-Instruct-bnb-4bit", "nf4", 4),
        ("hugging-quants/Meta-Llama-3.1-8B-Instruct-AWQ-INT4", "awq", 4),
        ("someone/Llama-3.1-8B-GPTQ-Int8", "gptq", 8),
        ("bartowski/Meta-Llama-3.1-8B-Instruct-GGUF", None, None),
        ("hf.co/bartowski/Meta-Llama-3.1-8B-Instruct-GGUF:Q4_K_M", None, None),
    ],
)
def test_offline_a_re_upload_is_read_from_its_name_with_a_note(hub, monkeypatch, typed, scheme, bits):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    model = language_model(typed)
    assert model.parameters == 8_030_261_248 and "taken to be Llama 3.1 8B" in model.notes[0]
    assert ((model.quantised.scheme, model.quantised.bits) if model.quantised else (None, None)) == (scheme, bits)
    assert len(model.notes) == 2


def test_offline_an_unknown_id_says_so(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        language_model("me/model")


def test_a_hub_that_is_down_is_not_tried_again_and_again(hub, monkeypatch):
    hub.shutdown()
    hub.server_close()
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("It waits to try again."))
    with pytest.raises(InputError, match="cannot be reached for me/model"):
        language_model("me/model")


def test_a_re_uploads_own_configuration_wins_over_its_name(hub, llama):
    hub.put("me/Llama-3.1-8B", llama)
    assert language_model("me/Llama-3.1-8B").layers == 4


def test_a_model_that_is_no_decoder_goes_to_the_tracer_with_its_kind_of_input(hub, save):
    hub.put("bert-base-cased", BERT)
    hub.put("google/vit", VIT)
    save("vit.json", VIT)
    for typed, name, takes in (
        ("transformers:bert-base-cased", "bert-base-cased", "tokens"),
        ("bert-base-cased", "bert-base-cased", "tokens"),
        ("google/vit", "google/vit", "image"),
        ("https://huggingface.co/google/vit/tree/main", "google/vit", "image"),
        ("vit.json", "vit.json", "image"),
    ):
        assert not needs_language_path(typed)
        assert name_of(typed) == f"transformers:{name}"
        assert workloads.model_info(name_of(typed)).takes == (takes,)
    assert title_of(name_of("google/vit")) == "vit"
