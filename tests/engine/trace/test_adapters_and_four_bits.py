"""LoRA and QLoRA, in a script and in a factory, against real steps of peft and bitsandbytes on the CPU."""

import json
import runpy
from functools import cache
from itertools import accumulate

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from mlhw.advisor.question import Question
from mlhw.engine.trace.pretrained import QUANTISED_NOTE
from mlhw.engine.trace.step import RECOMPUTES_NOTE
from mlhw.engine.trace.subject import trace_subject
from mlhw.lab.estimates import advice, script_profiles
from mlhw.predictor.job import Job, Variant
from mlhw.predictor.memory.timeline import tensor_bytes
from mlhw.predictor.operators import work_of
from mlhw.predictor.profiles import Subject
from mlhw.spec import Script

pytestmark = pytest.mark.slow

BATCH, TOKENS = 2, 96
LLAMA = {
    "model_type": "llama", "hidden_size": 256, "intermediate_size": 704, "num_hidden_layers": 2, "vocab_size": 1000,
    "num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": False, "dtype": "float32",
}  # fmt: skip
LINEAR_PARAMETERS = 2 * 256 * (256 + 128 + 128 + 256 + 3 * 704)
TRAIN = f"""
from pathlib import Path
import bitsandbytes, torch
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

DEVICE = "cuda" if torch.cuda.is_available() and __name__ == "__main__" else "cpu"

def base(**options):
    return AutoModelForCausalLM.from_pretrained(Path(__file__).parent, attn_implementation="eager", **options)

def adapted(model):
    return get_peft_model(model, LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"))

def lora():
    return adapted(base())

def qlora():
    settings = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    return adapted(prepare_model_for_kbit_training(base(quantization_config=settings, device_map=DEVICE)))

def eight_bits():
    return adapted(base(quantization_config=BitsAndBytesConfig(load_in_8bit=True)))

def prepared(factory):
    model = factory().to(DEVICE).train()
    return model, bitsandbytes.optim.AdamW(model.parameters(), optim_bits=8, is_paged=DEVICE == "cuda")

def backward(model):
    tokens = torch.ones({BATCH}, {TOKENS}, dtype=torch.long).to(DEVICE)
    output = model(tokens, labels=tokens, use_cache=False)
    output.loss.backward()

if __name__ == "__main__":
    model, optimizer = prepared(qlora)
    for _ in range(3):
        backward(model), optimizer.step(), optimizer.zero_grad()
"""


def written(folder):
    (folder / "config.json").write_text(json.dumps(LLAMA))
    (folder / "train.py").write_text(TRAIN)
    return folder / "train.py"


@pytest.fixture(scope="module")
def weightless(tmp_path_factory):
    """The script, beside a configuration and no weights."""
    return written(tmp_path_factory.mktemp("weightless"))


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """For each method, the bytes of a real step's weights, optimizer state and pass, and the pass's arithmetic."""
    from transformers import AutoConfig, AutoModelForCausalLM

    file = written(tmp_path_factory.mktemp("real"))
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(file.parent)).save_pretrained(file.parent)
    script, threads = runpy.run_path(str(file)), torch.get_num_threads()
    torch.set_num_threads(1)  # each thread has scratch memory of its own
    found = {method: real_step(script, method) for method in ("lora", "qlora")}
    torch.set_num_threads(threads)
    return found


def real_step(script, method):
    model, optimizer = script["prepared"](script[method])
    with FlopCounterMode(display=False) as counter:
        script["backward"](model)
    optimizer.step()
    optimizer.zero_grad()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profiler:
        script["backward"](model)
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    states = {id(one): one for state in optimizer.state.values() for one in state.values() if torch.is_tensor(one)}
    return {
        "weights": sum(tensor.nbytes for tensor in model.state_dict().values()),  # with the scales
        "optimizer": sum(state.nbytes for state in states.values()),
        "pass": max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))),
        "flops": counter.get_total_flops(),
    }


def sizes(profile, **job):
    held = tensor_bytes(profile, Job(model="m", batch_size=BATCH, **job))
    return {"weights": held.weights, "optimizer": held.optimizer, "pass": held.gradients + held.activations}


@cache
def factory(file, name):
    return trace_subject(Subject(f"{file}:{name}", (TOKENS,)), [Variant()])


def test_a_qlora_script_holds_within_3_percent_of_what_its_real_step_does(weightless, real):
    profile = script_profiles.trace(Script(path=str(weightless)))
    facts = profile.script
    assert (facts.optimizer, facts.checkpointing, facts.scales) == ("paged_adamw_8bit", True, True)
    assert ("4 bits", False, LINEAR_PARAMETERS, LINEAR_PARAMETERS // 2) in profile.weight_groups
    assert "torch.compile" not in " ".join(profile.notes)  # though bitsandbytes compiles functions of its own
    summary = advice.answer_for_script(Question(), profile, None, measure=False).summary
    assert "batch 2, a 4-bit base, PagedAdamW8bit, checkpointing" in summary
    for part, size in sizes(profile, optimizer=facts.optimizer).items():
        assert size == pytest.approx(real["qlora"][part], rel=0.03), part


@pytest.mark.parametrize("method", ["lora", "qlora"])
def test_a_factorys_peft_model_holds_within_3_percent_of_what_its_real_step_does(weightless, real, method):
    profile = factory(weightless, method)
    for part, size in sizes(profile, optimizer="adamw_8bit").items():
        assert size == pytest.approx(real[method][part], rel=0.03), part
    assert (RECOMPUTES_NOTE in profile.notes) == (method == "qlora")


def test_frozen_weights_cost_no_arithmetic_for_gradients_of_their_own(weightless, real):
    assert work_of(factory(weightless, "lora"), Job(model="m", batch_size=BATCH)).flops == real["lora"]["flops"]


def test_each_use_of_a_4_bit_weight_dequantises_it_and_a_second_checkpointing_changes_nothing(weightless):
    profile = factory(weightless, "qlora")
    written_bytes = sum(
        op.fixed_bytes * op.calls for op in profile.pass_for(Variant()).ops if op.name == "dequantize_4bit"
    )
    # Forward, recomputed and backward, but for the few whose input needs no gradient: 4 bits read, and 32 written.
    assert written_bytes == pytest.approx(3 * LINEAR_PARAMETERS * 4.5, rel=0.1)
    assert sizes(profile, checkpointing=True) == sizes(profile)


def test_another_quantisation_is_said_to_be_counted_in_16_bits(weightless):
    profile = factory(weightless, "eight_bits")
    assert QUANTISED_NOTE in profile.notes
    assert [group.dtype for group in profile.weight_groups if not group.trained] == ["bfloat16"]
