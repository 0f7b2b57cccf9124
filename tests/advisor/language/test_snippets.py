"""The settings that the advice prints are run here, by the real transformers and peft."""

import ast
import os
from pathlib import Path

import pytest

from mlhw.advisor.language.snippets import PLACEHOLDER, snippet
from mlhw.predictor.catalog import find_gpu
from mlhw.predictor.language.finetune.prediction import predict_fine_tune
from mlhw.predictor.language.jobs import FineTune
from mlhw.workloads import hub
from mlhw.workloads.language.names import language_model


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A saved model, in a folder whose name would break code that did not quote it."""
    pytest.importorskip("peft")
    pytest.importorskip("bitsandbytes")
    transformers = pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("models") / "it's tiny"
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=100, **sizes)).save_pretrained(folder)
    return language_model(str(folder))


@pytest.fixture(autouse=True)
def _own_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # TrainingArguments writes to it


def executed(model, job):
    names = {}
    exec(snippet(model, job, epochs=1), names)
    return names["model"], names["args"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:'pin_memory'")
@pytest.mark.parametrize(
    "settings",
    [
        {"method": "full", "precision": "fp32", "optimizer": "sgd_momentum", "attention": "eager"},
        {"method": "lora", "lora_rank": 4, "lora_targets": "q_proj+down_proj", "checkpointing": True},
        {"method": "qlora", "double_quant": True, "optimizer": "adafactor"},
        {"method": "qlora", "kbit_upcast": False, "checkpointing": True},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_a_trainer_takes_a_step_of_the_job_that_was_predicted(tiny, settings):
    import torch
    from transformers import Trainer

    job = FineTune(model=tiny.name, batch_size=4, accumulation=2, seq_len=8, **settings)
    model, args = executed(tiny, job)
    trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    assert trained == predict_fine_tune(tiny, job, find_gpu("4090")).trainable_parameters
    is_float32 = job.precision == "fp32" or (job.method == "qlora" and job.kbit_upcast)
    assert model.get_input_embeddings().weight.dtype == (torch.float32 if is_float32 else torch.bfloat16)
    assert getattr(model, "is_loaded_in_4bit", False) == (job.method == "qlora")

    data = [{"input_ids": list(range(8)), "labels": list(range(8))}] * 4
    done = Trainer(model, args, train_dataset=data).train()
    assert done.global_step == 1 and 0 < done.training_loss < 20
    assert model.is_activation_checkpointing == job.checkpointing


@pytest.mark.slow
def test_the_settings_that_need_gpus_are_at_least_accepted(tiny):
    lean = {"checkpointing": True, "chunked_loss": True, "offload": "activations", "optimizer": "paged_adamw_8bit"}
    _, args = executed(tiny, FineTune(model=tiny.name, method="lora", **lean))
    assert (args.use_liger_kernel, args.optim.value) == (True, "paged_adamw_8bit")
    assert args.activation_checkpointing_kwargs == {"offload": True}
    sharded = FineTune(model=tiny.name, method="qlora", n_gpus=2, sharding="zero3", offload="params+optimizer")
    _, args = executed(tiny, sharded)
    assert args.fsdp_plugin_args["cpu_offload"] and args.fsdp_plugin_args["reshard_after_forward"]


@pytest.mark.slow
@pytest.mark.usefixtures("tiny")
def test_named_targets_reach_the_experts(tmp_path):
    from transformers import MixtralConfig, MixtralForCausalLM

    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 8}
    MixtralForCausalLM(MixtralConfig(vocab_size=100, **sizes)).save_pretrained(tmp_path / "experts")
    shape = language_model(str(tmp_path / "experts"))
    job = FineTune(model=shape.name, method="lora", lora_targets="q_proj+up_proj+down_proj")
    trained, _ = executed(shape, job)[0].get_nb_trainable_parameters()
    assert trained == predict_fine_tune(shape, job, find_gpu("4090")).trainable_parameters


def test_a_users_text_stays_a_string():
    name = "a'); import os #\nb"
    model = language_model("SmolLM2 135M").but(hub_id=name)
    code = snippet(model, FineTune(model="x", method="lora", lora_targets="q_proj+');boom('"), epochs=1)
    assert name in [node.value for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant)]
    assert "boom" not in code


def code_for(typed, **settings):
    model = language_model(typed)
    return snippet(model, FineTune(model=model.name, **{"method": "lora"} | settings), 1, typed)


@pytest.mark.parametrize(
    ("model", "attention", "written_as"),
    [
        ("Gemma 2 2B", "sdpa", "flash_attention_2"),
        ("Gemma 2 2B", None, "eager"),
        ("gpt-oss 20B", "sdpa", "eager"),
        ("Llama 3.1 8B", "sdpa", "sdpa"),
    ],
)
def test_sdpa_is_written_only_for_a_model_that_has_it(model, attention, written_as):
    assert f"attn_implementation={written_as!r}" in code_for(model, attention=attention)


def test_the_weights_that_are_loaded_are_those_that_were_named(monkeypatch):
    def out_of_reach(_model):
        raise hub.HubError("The Hub is out of reach.")

    monkeypatch.setattr(hub, "hub_config", out_of_reach)
    for hub_id in ("meta-llama/Llama-3.1-8B-Instruct", "TheBloke/Llama-2-7B-GPTQ"):
        assert repr(hub_id) in code_for(hub_id)
    assert "This id is the base model's" in code_for("Llama 3.1 8B Instruct")
    assert PLACEHOLDER in code_for("Llama 3.1 8B AWQ", method="qlora")


@pytest.mark.slow
def test_published_four_bit_weights_compute_in_the_predicted_type(tiny, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig

    in_float32 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    packed = AutoModelForCausalLM.from_pretrained(Path(tiny.name).parent, quantization_config=in_float32)
    packed.save_pretrained(tmp_path / "packed")
    shape = language_model(str(tmp_path / "packed"))
    model, _ = executed(shape, FineTune(model=shape.name, method="qlora", kbit_upcast=False))
    assert {layer.compute_dtype for layer in model.modules() if hasattr(layer, "compute_dtype")} == {torch.bfloat16}
