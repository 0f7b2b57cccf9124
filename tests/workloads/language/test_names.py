import json
import subprocess
import sys
from pathlib import Path

import pytest

from mlhw import workloads
from mlhw.advisor.models import name_of
from mlhw.errors import InputError
from mlhw.workloads.language.names import (
    is_language_model,
    is_local_path,
    language_model,
    local_paths,
    needs_language_path,
    shipped_language_models,
)
from mlhw.workloads.language.shape import Adapter
from mlhw.workloads.language.shipped import shipped

LORA = {"peft_type": "LORA", "r": 8, "target_modules": ["v_proj", "q_proj"]}
SPELLINGS = {
    "llama-3.1-8b": [
        "Llama 3.1 8B", "llama3.1-8b", "llama3.1:8b", "LLaMA‑3.1 8 B", "Meta-Llama-3.1-8B-Instruct", "llama_3_1_8b",
        "meta-llama/Meta-Llama-3.1-8B", "meta-llama/Llama-3.1-8B-Instruct", "transformers:Llama 3.1 8B",
        "https://huggingface.co/meta-llama/Llama-3.1-8B/tree/main", "hf.co/meta-llama/Llama-3.1-8B?library=vllm",
        "transformers:https://huggingface.co/meta-llama/Llama-3.1-8B/blob/main/config.json",
    ],
    "llama-2-7b": ["Llama 2 7B", "meta-llama/Llama-2-7b-chat-hf", "transformers:meta-llama/Llama-2-7b-hf"],
    "llama-3-8b": ["llama3:8b", "meta-llama/Meta-Llama-3-8B"],
    "gemma-2b": ["gemma:2b", "google/gemma-1.1-2b-it"],
    "gemma-2-2b": ["gemma2:2b", "google/gemma-2-2b-it"],
    "mixtral-8x7b": ["Mixtral 8×7B", "mistralai/Mixtral-8x7B-Instruct-v0.1"],
    "mistral-7b-v0.2": ["mistralai/Mistral-7B-Instruct-v0.2"],
    "qwen3-30b-a3b": ["Qwen 3 30B A3B", "qwen3:30b"],
    "phi-1.5": ["microsoft/phi-1_5"],
    "tinyllama-1.1b": ["Tiny Llama", "TinyLlama/TinyLlama-1.1B-Chat-v1.0"],
    "gpt-oss-20b": ["GPT-OSS 20B", "gpt-oss:20b"],
}  # fmt: skip


def test_a_shipped_model_is_known_by_any_spelling_without_the_hub(hub):
    for name, spellings in SPELLINGS.items():
        for typed in spellings:
            assert (language_model(typed).name, language_model(typed).notes) == (name, ()), typed
            assert needs_language_path(typed) and not is_local_path(typed)
    assert hub.asked == []


def test_every_shipped_shape_is_known_by_its_title_and_id_and_has_its_published_size(hub):
    for name, title in shipped_language_models().items():
        model, entry = language_model(name), shipped()[name]
        assert language_model(title) == language_model(entry.hub_id) == model
        assert model.notes == ()
        if entry.parameters:
            text = model.parameters - (model.vision.parameters if model.vision else 0)
            assert text == pytest.approx(entry.parameters, rel=0.002), name
    assert language_model("gemma-3-4b").vision.tokens == 256
    assert language_model("gpt-oss-20b").quantised.experts_only


@pytest.mark.slow
def test_a_shipped_model_needs_no_large_library():
    script = (
        "import sys; from mlhw.workloads.language.names import language_model; language_model('google/gemma-3-4b-it');"
        "assert not {'torch', 'transformers', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_name_that_fits_models_of_one_size_gets_the_newest_and_says_so():
    model = language_model("Llama 8B")
    assert model.notes == ("Llama 8B is taken to mean Llama 3.1 8B. It could also be Llama 3 8B.",)
    assert language_model("Qwen 7B").name == "qwen2.5-7b"


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("Qwen", "Choose from: Qwen2.5 0.5B, .*Qwen3 8B"),
        ("Llama 3.2", "Choose from: Llama 3.2 1B, Llama 3.2 3B"),
        ("Falcon", "Choose from: Falcon 7B"),
        ("Llama 3.1 9B", "Did you mean .*Llama 3.1 8B"),
        ("lama 3.1 8b", "Did you mean Llama 3.1 8B"),
        ("Qwen2 7B", "Unknown language model"),
        ("meta-llama/Llama-3.1-9B", "no file or public Hugging Face model .* Did you mean .*Llama 3.1 8B"),
        ("someone/Llama-3.1-8B-pruned", "no file or public Hugging Face model"),
        ("https://example.invalid/meta-llama/Llama-3.1-8B", "not the address of a model on huggingface.co"),
        ("https://huggingface.co/datasets/some/data", "not the address of a model"),
        ("./absent", "no configuration file at"),
    ],
)
def test_a_name_that_fits_none_or_many_gets_the_way_out(hub, typed, message):
    with pytest.raises(InputError, match=message):
        language_model(typed)
    assert needs_language_path(typed) and not is_language_model(typed)


@pytest.mark.parametrize("size", ["10M", "125m", "350M", "1.5B", "7B", "13 B", "20B", "70B", "175B", "1T"])
def test_a_size_gets_a_typical_model_that_has_it(size):
    model = language_model(size)
    assert model.parameters == pytest.approx(float(size[:-1]) * 1000 ** "  MBT".index(size[-1].upper()), rel=0.01)
    assert 2 <= model.feed_forward[0].outputs / model.width <= 6
    assert model.typical and "typical" in model.notes[0]
    assert language_model(model.name) == model


def test_other_models_keep_their_path_without_the_hub(hub):
    others = ["resnet50", "vgg11", "torchvision:vgg11", "timm:resnet18", "dir/net.py:build", "dir/net.py", "mlp", ""]
    for typed in [*others, "dall-e", "5K", "BERT-base", "gpt2-smal", "transformers:bert-bse"]:
        assert not needs_language_path(typed) and not is_language_model(typed), typed
    for typed in ("GPT-2 large", "transformers:gpt2"):
        assert is_language_model(typed) and not needs_language_path(typed)
    assert hub.asked == []


def test_a_file_or_folder_is_read_and_named_for_any_working_folder(save, llama):
    file = save("my model/config.json", llama)
    for typed in ("my model", "my model/config.json", f'"{file.parent}"', "transformers:./my model"):
        model = language_model(typed)
        assert (model.name, model.title, model.parameters) == (str(file), "my model", 20_255_232)


def test_a_prefixed_configuration_is_traced_unless_a_trace_would_be_wrong(save, llama):
    save("plain.json", llama)
    save("four-bit.json", llama | {"quantization_config": {"load_in_4bit": True}})
    save("experts.json", llama | {"model_type": "mixtral"})
    assert needs_language_path("plain.json") and not needs_language_path("transformers:plain.json")
    assert needs_language_path("transformers:four-bit.json") and needs_language_path("transformers:experts.json")


def test_a_folder_with_a_models_name_is_read_unless_that_is_the_shipped_name(save, llama):
    save("Llama-3.1-8B-mine/config.json", llama)
    save("llama-2-7b/config.json", llama)
    save("7B/params.json", {})
    assert language_model("Llama-3.1-8B-mine").layers == 4
    assert language_model("llama-2-7b").notes == ("The local llama-2-7b is not read. To use it, write ./llama-2-7b.",)
    assert language_model("7B").typical


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_configuration_reads_the_same_in_any_encoding(tmp_path, llama, encoding):
    file = tmp_path / "config.json"
    file.write_text(json.dumps(llama | {"by": "Peña"}, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    assert language_model(str(file)).parameters == 20_255_232
    assert workloads.transformers_config(str(file))["by"] == "Peña"


def test_weights_are_not_read(tmp_path):
    (tmp_path / "model.gguf").write_bytes(b"GGUF")
    with pytest.raises(InputError, match="weights are never read"):
        language_model(str(tmp_path / "model.gguf"))


@pytest.mark.parametrize("base", ["../../base", "base", "me/base"])
def test_an_adapter_is_its_base_with_its_settings(hub, save, llama, base):
    hub.put("me/base", llama)
    save("base/config.json", llama)
    save("out/lora/adapter_config.json", LORA | {"base_model_name_or_path": base})
    for typed in ("out/lora", "transformers:out/lora/adapter_config.json"):
        model = language_model(typed)
        assert (model.title, model.parameters, model.notes) == ("lora on base", 20_255_232, ())
        assert model.adapter == Adapter(rank=8, targets=("q_proj", "v_proj"))
        assert needs_language_path(typed)


@pytest.mark.parametrize(
    ("changes", "targets", "note"),
    [
        ({"target_modules": None}, ("q_proj", "v_proj"), "are assumed"),
        ({"target_modules": r".*\.(k|up)_proj"}, ("k_proj", "up_proj"), "pattern"),
        ({"target_modules": ["layers.3.self_attn.o_proj"]}, ("o_proj",), "single layers"),
        ({"target_modules": ["o_proj", "embed_tokens"]}, ("o_proj",), "embed_tokens are left out"),
        ({"target_modules": "all-linear", "use_dora": True}, ("all-linear",), "ignored: use_dora"),
        (
            {"base_model_name_or_path": "/gone/models--a--Llama-2-7b-hf/snapshots/01"},
            ("q_proj", "v_proj"),
            "not at hand",
        ),
    ],
)
def test_what_an_adapter_leaves_open_is_noted(save, changes, targets, note):
    save("lora/adapter_config.json", LORA | {"base_model_name_or_path": "meta-llama/Llama-2-7b-hf"} | changes)
    model = language_model("lora")
    assert (model.layers, model.adapter.targets) == (32, targets)
    assert [note in sentence for sentence in model.notes] == [True]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"peft_type": "PREFIX_TUNING"}, "only LoRA"),
        ({"base_model_name_or_path": None}, "the base model's id or path"),
        ({"base_model_name_or_path": "."}, "not at hand"),
        ({"target_modules": ["c_attn"]}, "some of q_proj, k_proj"),
    ],
)
def test_an_adapter_that_cannot_be_used_says_why(save, changes, message):
    save("lora/adapter_config.json", LORA | {"base_model_name_or_path": "Llama 2 7B"} | changes)
    with pytest.raises(InputError, match=message):
        language_model("lora")
    assert needs_language_path("transformers:lora")


def test_no_file_is_read_for_a_name_that_is_not_a_local_path(hub, save, llama):
    mine = llama | {"vocab_size": 777}
    for path in ("secret", "me/model/config.json", "GPT2/config.json", " spaced/config.json", "7B/config.json"):
        file = save(path, mine)
    hub.put("me/model", llama)
    bases = [str(file), "./secret", "secret", "me/model", "transformers:GPT2", "transformers:./secret"]
    for number, base in enumerate(bases):
        hub.put(f"me/lora{number}", LORA | {"base_model_name_or_path": base}, "adapter_config.json")
    names = ["secret", "secret/", "secret/.", " spaced", "GPT2", "7b", "me/model", "https://huggingface.co/me/model"]
    names += ["hf.co/me/model/tree/main/../../../secret", *(f"me/lora{number}" for number in range(len(bases)))]

    def vocabularies(typed):
        if is_language_model(typed):
            yield language_model(typed).vocabulary
            yield language_model(language_model(typed).name).vocabulary
        for name in (typed, name_of(typed)):
            if name.startswith("transformers:") and "/../" not in name:
                yield (workloads.transformers_config(name.removeprefix("transformers:")) or {}).get("vocab_size")

    spellings = [prefix + name for name in names for prefix in ("", "transformers:")]
    remote = [typed for typed in spellings if not is_local_path(typed)]
    assert {"https://huggingface.co/me/model", "me/lora0", "GPT2", "7b"} <= set(remote)
    assert [typed for typed in remote if 777 in vocabularies(typed)] == []


def test_the_paths_of_an_adapter_include_its_base(save, llama):
    base = save("elsewhere/config.json", llama)
    adapter = save("lora/adapter_config.json", LORA | {"base_model_name_or_path": str(base.parent)})
    assert list(local_paths("lora")) == [Path("lora"), adapter, base]
    assert list(local_paths("Llama 2 7B")) == []
