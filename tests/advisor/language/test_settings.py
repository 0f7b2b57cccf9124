"""Which way a question takes, and what becomes of a setting that does not apply."""

import pytest

from mlhw import lab
from mlhw.advisor.question import Question
from mlhw.errors import InputError
from mlhw.lab import estimates
from mlhw.predictor.job import Job
from mlhw.predictor.language.jobs import FineTune, Generation

LLAMA = "Llama 3.1 8B"


def job_for(**question):
    return estimates.workload_for(Question.parse(question)).job


@pytest.mark.parametrize(
    ("question", "kind", "method"),
    [
        ({"model": "gpt2"}, Job, None),
        ({"model": "gpt2", "inference": True}, Job, None),
        ({"model": "gpt2", "method": "qlora"}, FineTune, "qlora"),
        ({"model": "transformers:gpt2", "n_gpus": 2}, FineTune, "full"),
        ({"model": "transformers:gpt2", "lora_rank": 8}, FineTune, "lora"),
        ({"model": LLAMA}, FineTune, "lora"),
        ({"model": LLAMA, "double_quant": True}, FineTune, "qlora"),
        ({"model": LLAMA, "inference": True, "checkpointing": False}, Generation, None),
        ({"model": "gpt2", "engine": "vllm"}, Generation, None),
        ({"model": "7B", "quantisation": "Q8_0"}, Generation, None),
        ({"model": LLAMA, "new_tokens": 100, "gpu": "M2 Max"}, Generation, None),
    ],
)
def test_the_task_and_the_method_follow_from_the_question(question, kind, method):
    job = job_for(**question)
    assert (type(job), getattr(job, "method", None)) == (kind, method)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"method": "full", "lora_rank": 8}, "--lora-rank does not apply to --method full.*--method lora"),
        ({"method": "lora", "double_quant": True}, "--double-quant does not apply.*--method qlora"),
        ({"method": "lora", "engine": "vllm"}, "--method is for fine-tuning a model, and --engine for running"),
        ({"lora_rank": 8, "quantisation": "NF4"}, "give --method qlora"),
        ({"inference": True, "optimizer": "sgd"}, "--optimizer does not apply to running"),
        ({"samples": 10, "tokens": 1000}, "Leave one of them out"),
        ({"sharding": "zero3"}, "Add --n-gpus"),
        ({"images": 2}, "reads no images"),
        ({"dataset": "mnist"}, "--samples or --tokens"),
        ({"classes": 3}, "--classes does not apply"),
        ({"batch_size": 2, "accumulation": 16}, "give --batch-size 32"),
        ({"lora_targets": "nothing"}, "q_proj"),
        ({"n_gpus": 2, "gpu": "rtx 4060 laptop"}, "Leave out --n-gpus"),
        ({"model": "resnet50", "method": "lora"}, "--method does not apply to ResNet-50"),
        ({"model": "bert-base", "method": "lora"}, "--method does not apply to BERT-base.*decoder-only"),
        ({"model": "dall-e", "n_gpus": 2}, "--n-gpus does not apply"),
        ({"model": None, "script": "train.py", "method": "lora"}, "--method does not apply to a script"),
        ({"model": None, "method": "lora"}, "Name a model"),
    ],
)
def test_a_setting_that_does_not_apply_is_refused_with_the_way_out(question, message):
    with pytest.raises(InputError, match=message):
        lab.advise(**{"model": LLAMA} | question)


@pytest.mark.parametrize(
    "settings", [{"dataset": "mnist", "classes": 3}, {"inference": True, "optimizer": "sgd", "accumulation": 4}]
)
def test_a_size_still_takes_any_models_settings_and_says_which_do_not_count(settings):
    notes = [note for note in lab.advise("7B", **settings).notes if "does not count here" in note]
    assert [note.split()[0] for note in notes] == [f"--{name}" for name in settings if name != "inference"]


def test_settings_are_taken_as_the_answers_and_transformers_spell_them():
    typed = {"method": "QLoRA", "precision": "bfloat16", "optimizer": "adamw_bnb_8bit", "sharding": "FSDP"}
    job = job_for(model=LLAMA, n_gpus=2, lora_targets="q_proj, v_proj", **typed)
    assert (job.method, job.precision, job.optimizer, job.sharding) == ("qlora", "bf16", "adamw_8bit", "zero3")
    assert job.lora_targets == job_for(model=LLAMA, lora_targets=["q_proj", "v_proj"]).lora_targets == "q_proj+v_proj"


def test_the_job_has_the_length_that_its_images_need():
    assert job_for(model="Gemma 3 4B", seq_len=128).seq_len == 256 + 2


def test_a_cpu_is_not_looked_up_among_the_gpus():
    with pytest.raises(InputError, match="not predicted on a CPU"):
        lab.advise(LLAMA, gpu="CPU", inference=True)


@pytest.mark.parametrize("settings", [{"classes": 2}, {"inference": True, "epochs": 1}, {"accumulation": 4}])
def test_a_quantised_configuration_still_takes_the_settings_of_other_models(written, small_llama, settings):
    stored = {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}}
    found = lab.advise("transformers:" + written("4bit.json", small_llama | stored), batch_size=2, **settings)
    assert found.focus.fit == "yes" and sum("does not count here" in note for note in found.notes) == 1
