"""The traced step against a real one, of transformers with peft and bitsandbytes on the CPU."""

import pytest
import torch

from mlhw.predictor.language.finetune.memory import held_by
from mlhw.predictor.language.finetune.step import parameters_of, trace
from mlhw.predictor.language.jobs import FineTune
from mlhw.workloads.language.names import language_model

pytestmark = pytest.mark.slow

SIZES = {
    "hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 5, "num_attention_heads": 4,
    "num_key_value_heads": 2, "vocab_size": 1024, "max_position_embeddings": 512,
    "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
}  # fmt: skip
OWN_SIZES = {
    "gpt_neox": {"num_key_value_heads": None},
    "gemma2": {"head_dim": 48},
    "qwen3_moe": {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64},
    "gpt_oss": {"num_local_experts": 8, "head_dim": 32},
}


@pytest.fixture(autouse=True)
def _one_thread():
    """Each thread has scratch memory of its own, which is not a tensor of the step."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def real_model(folder, family, job):
    import peft
    import transformers

    dtype = torch.bfloat16 if job.half_weights else torch.float32
    sizes = {name: size for name, size in (SIZES | OWN_SIZES.get(family, {})).items() if size is not None}
    config = transformers.AutoConfig.for_model(family, **sizes)
    transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(folder)
    options = {"dtype": dtype, "attn_implementation": job.attention or "sdpa"}
    if job.method == "qlora":
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=dtype,
            bnb_4bit_use_double_quant=job.double_quant,
        )
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="cpu", **options)
    if job.method == "qlora" and job.kbit_upcast:
        model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
    if job.checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if job.method != "full":
        targets = job.lora_targets if job.lora_targets == "all-linear" else job.lora_targets.split("+")
        model = peft.get_peft_model(model, peft.LoraConfig(r=job.lora_rank, target_modules=targets))
    return model.train()


def stored_bytes(model):
    tensors = list(model.parameters())
    for state in [p.quant_state for p in model.parameters() if getattr(p, "quant_state", None)]:
        tensors += [state.absmax, state.state2.absmax] if state.nested else [state.absmax]
    return sum(tensor.nbytes for tensor in tensors)


def real_peak_bytes(model, job):
    """The most that a step's passes hold at once beside the weights, by torch's profiler."""
    tokens = torch.randint(3, SIZES["vocab_size"], (job.part_size, job.seq_len))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profiler:
        for _ in range(job.parts):
            output = model(input_ids=tokens, labels=tokens, use_cache=False)
            output.loss.backward()
            del output
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = torch.tensor([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())])
    return int(changes.cumsum(0).max())


def check(folder, family, settings, tolerance):
    job = FineTune(model=family, batch_size=2, seq_len=128, lora_rank=8, **settings)
    real = real_model(folder, family, job)
    model = language_model(str(folder))

    trained = sum(p.numel() for p in real.parameters() if p.requires_grad)
    assert parameters_of(model, job).trainable_parameters == trained
    assert held_by(model, job).weights == pytest.approx(stored_bytes(real), rel=0.001)
    assert trace(model, job).peak_bytes == pytest.approx(real_peak_bytes(real, job), rel=tolerance)


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "lora"},
        {"method": "lora", "lora_targets": "q_proj+v_proj", "accumulation": 2, "attention": "eager"},
        {"method": "lora", "lora_targets": "q_proj+k_proj+v_proj+o_proj", "checkpointing": True},
        {"method": "qlora", "checkpointing": True},
        {"method": "qlora", "kbit_upcast": False, "double_quant": True},
        {"method": "full", "precision": "fp32", "checkpointing": True},
    ],
    ids=lambda settings: " ".join(f"{name}={value}" for name, value in settings.items()),
)
def test_the_traced_tensors_are_within_3_percent_of_a_real_step(tmp_path, settings):
    check(tmp_path, "llama", settings, 0.03)


@pytest.mark.parametrize("family", ["gemma2", "phi3", "gpt_neox", "qwen3_moe", "gpt_oss"])
def test_other_kinds_of_layer_are_within_5_percent(tmp_path, family):
    attention = "eager" if family in ("gemma2", "gpt_oss") else None
    check(tmp_path, family, {"method": "lora", "attention": attention}, 0.05)
