"""The tracer against outside oracles: real CPU steps, torch's FLOP counter and published parameter counts."""

import json
from itertools import accumulate

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from mlhw.engine.models import build
from mlhw.engine.trace.recorder import BRANCH_NOTE
from mlhw.engine.trace.rules import RECURRENT_NOTE
from mlhw.engine.trace.step import build_weightless, profile_module
from mlhw.engine.trace.subject import trace_subject
from mlhw.errors import InputError
from mlhw.lab.estimates.profiles import shipped_file
from mlhw.predictor.job import Job, Variant
from mlhw.predictor.memory.timeline import live_peak_bytes, timeline
from mlhw.predictor.operators import work_of
from mlhw.predictor.profiles import Subject, dump_profile, load_profile

TRAIN = [Variant()]


def traced(factory, shape, *, tokens=False, variants=TRAIN, cuda=True):
    return profile_module("m", build_weightless(factory), shape, takes_tokens=tokens, variants=variants, cuda=cuda)


def traced_peak(profile, batch, **job):
    return live_peak_bytes(timeline(profile, Job(model="m", batch_size=batch, **job)))


def real_peak(forward, shape, batch, *, tokens=False):
    """The most that the CPU allocator has handed out during a real step, by torch's profiler."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profiler:
        inputs = torch.randint(100, (batch, *shape)) if tokens else torch.randn(batch, *shape)
        logits = forward(inputs)
        nn.functional.cross_entropy(logits, torch.zeros(batch, dtype=torch.int64)).backward()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


@pytest.fixture(autouse=True)
def _one_thread():
    """Each thread has scratch memory of its own, which is not a tensor of the step."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("name", "shape", "batch"), [("torchvision:mobilenet_v2", (3, 64, 64), 16), ("transformer", (96,), 24)]
)
def test_the_traced_peak_is_within_3_percent_of_a_real_cpu_step(name, shape, batch):
    tokens = len(shape) == 1
    profile = traced(lambda: build(name, shape, 10), shape, tokens=tokens, cuda=False)
    real = real_peak(build(name, shape, 10), shape, batch, tokens=tokens)
    assert traced_peak(profile, batch) == pytest.approx(real, rel=0.03)


def test_checkpointing_by_arithmetic_matches_a_really_checkpointed_step():
    def network():
        blocks = [nn.TransformerEncoderLayer(32, 2, 128, dropout=0, batch_first=True) for _ in range(8)]
        return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(32 * 32, 4))

    def forward(states):
        for block in model[:8]:
            states = checkpoint(block, states, use_reentrant=False)
        return model[8:](states)

    model, profile = network(), traced(network, (32, 32), cuda=False)
    predicted = traced_peak(profile, 64, checkpointing=True)
    assert predicted == pytest.approx(real_peak(forward, (32, 32), 64), rel=0.03)
    assert predicted < traced_peak(profile, 64) / 3


@pytest.mark.parametrize("batch", [1, 7])
def test_arithmetic_agrees_with_torchs_counter_at_any_batch(batch):
    profile = trace_subject(Subject("smallcnn", (1, 28, 28), 10), TRAIN)
    with FlopCounterMode(display=False) as counter:
        build("smallcnn", (1, 28, 28), 10)(torch.zeros(batch, 1, 28, 28)).sum().backward()
    assert profile.parameters == 421_642
    assert work_of(profile, Job(model="m", batch_size=batch)).flops == counter.get_total_flops()


def test_grouped_convolutions_cost_twice_as_much_backward_as_forward():
    profile = traced(lambda: nn.Sequential(nn.BatchNorm2d(32), nn.Conv2d(32, 32, 3, groups=32)), (32, 10, 10))
    kernels = [kernel for kernel in work_of(profile, Job(model="m", batch_size=1)).kernels if kernel.flops]
    assert [kernel.flops for kernel in kernels] == [2 * 32 * 9 * 64, 4 * 32 * 9 * 64]


def test_attention_with_dropout_stays_fused_and_autocast_follows_cudas_lists():
    variants = [Variant(), Variant(eager_attention=True), Variant(autocast=True)]
    profile = traced(lambda: nn.TransformerEncoderLayer(64, 4, 64, batch_first=True), (1024, 64), variants=variants)
    scores_bytes = 4 * 1024 * 1024 * 4
    assert traced_peak(profile, 1) < scores_bytes < traced_peak(profile, 1, attention="eager") / 2
    half = {op.name: op.half for op in profile.pass_for(Variant(autocast=True)).ops}
    assert half["addmm"] and half["_scaled_dot_product_efficient_attention"] and not half["native_layer_norm"]


def test_an_lstm_is_counted_and_flagged_as_approximate():
    profile = trace_subject(Subject("lstm", (50,), 4))
    forward = next(kernel for kernel in work_of(profile, Job(model="m", batch_size=8)).kernels if kernel.flops)
    assert forward.flops == 2 * 8 * 50 * 4 * 128 * (128 + 128)
    assert profile.notes == (RECURRENT_NOTE,)


def test_a_huge_model_allocates_nothing():
    profile = traced(lambda: nn.Linear(1_000_000, 1_000_000, bias=False), (1_000_000,))
    assert profile.parameters == 10**12


def test_a_width_that_the_marker_batch_divides_is_not_taken_for_the_batch():
    profile = traced(lambda: nn.Linear(10007, 3), (10007,))
    assert work_of(profile, Job(model="m", batch_size=5)).flops == 2 * 2 * 5 * 10007 * 3


def test_a_decoder_that_turns_autocast_off_for_its_rotary_table_is_traced(tmp_path):
    pytest.importorskip("transformers")
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 500, "hidden_size": 64}
    config |= {"intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    (tmp_path / "config.json").write_text(json.dumps(config))
    profile = trace_subject(Subject(f"transformers:{tmp_path / 'config.json'}", seq_len=48))
    layer = 2 * 64 * 64 + 2 * 64 * 32 + 3 * 64 * 128 + 2 * 64
    assert (profile.parameters, profile.input_shape) == (2 * 500 * 64 + 2 * layer + 64, (48,))
    assert profile.takes_tokens and profile.uses_attention and not profile.notes


def test_a_users_model_says_what_was_assumed_or_why_it_cannot_be_traced(tmp_path):
    (tmp_path / "nets.py").write_text(
        "from torch import nn\n"
        "class Branching(nn.Linear):\n"
        "    def forward(self, x): return super().forward(x if x.sum() > 0 else -x)\n"
        "class Selecting(nn.Linear):\n"
        "    def forward(self, x): return super().forward(x[x[:, 0] > 0])\n"
        "def branching(): return Branching(20, 3)\n"
        "def selecting(): return Selecting(20, 3)\n"
    )
    profile = trace_subject(Subject(f"{tmp_path}/nets.py:branching"), TRAIN)
    assert profile.input_shape == (20,)
    assert profile.notes[1:] == (BRANCH_NOTE, "A sample is taken to be 20, from the model's first layer.")
    with pytest.raises(InputError, match=r"selecting cannot be traced for samples of 20: .*mlhw probe"):
        trace_subject(Subject(f"{tmp_path}/nets.py:selecting"), TRAIN)


@pytest.mark.parametrize("subject", [Subject("smallcnn", (1, 28, 28), 10), Subject("transformer", (64,), 4)])
def test_shipped_profiles_are_what_the_tracer_gives_today(subject):
    shipped = load_profile(shipped_file(subject).read_bytes())
    fresh = load_profile(dump_profile(trace_subject(subject)))
    for precision in ("fp32", "amp"):
        job = Job(model="m", batch_size=64, precision=precision)
        assert work_of(shipped, job).flops == work_of(fresh, job).flops
        assert traced_peak(shipped, 64, precision=precision) == pytest.approx(
            traced_peak(fresh, 64, precision=precision), rel=0.02
        )
