"""What the trace makes of a user's model: its weights' types, its experts, and the loss that it is trained on."""

import json

import pytest

from mlhw.advisor.assumptions import precision_title
from mlhw.engine.trace.subject import trace_subject
from mlhw.predictor.catalog import find_gpu
from mlhw.predictor.job import Job, Variant
from mlhw.predictor.memory.timeline import tensor_bytes
from mlhw.predictor.operators import work_of
from mlhw.predictor.prediction import predict
from mlhw.predictor.profiles import Subject, dump_profile, load_profile

NETS = """
import torch
from torch import nn
from torch.nn import functional as F

class Tuned(nn.Module):
    def __init__(self, dtype=torch.bfloat16):
        super().__init__()
        self.head = nn.Linear(1024, 10, bias=False)
        self.base = nn.Linear(1024, 1024, bias=False, dtype=dtype).requires_grad_(False)
        self.top = nn.Linear(1024, 1024, bias=False, dtype=dtype)

    def forward(self, x):
        return self.head(self.top(self.base(x)).float())

def in_float16():
    return Tuned(torch.float16)

class Every(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(50_000, 8), nn.Linear(8, 50_000)

    def forward(self, tokens):
        return self.head(self.words(tokens))

class Last(Every):
    def forward(self, tokens):
        return self.head(self.words(tokens)[:, -1])

class Nano(Every):
    def forward(self, tokens, targets=None):
        if targets is None:
            return self.head(self.words(tokens)[:, [-1], :]), None
        scores = self.head(self.words(tokens))
        return scores, F.cross_entropy(scores.flatten(0, 1), targets.flatten())

class Sentiment(Every):
    def forward(self, tokens):
        return self.words(tokens).mean(1)

def price():
    return nn.Linear(10, 1)
"""
SQUARE, HEAD = 1024 * 1024, 1024 * 10
LOGITS_BYTES = 8 * 512 * 50_000 * 4
EXPERTS = {
    "model_type": "mixtral", "architectures": ["MixtralForCausalLM"], "num_local_experts": 8, "num_experts_per_tok": 2,
    "hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 2, "num_attention_heads": 8,
    "num_key_value_heads": 2, "vocab_size": 1000, "tie_word_embeddings": False,
}  # fmt: skip


@pytest.fixture
def trace(tmp_path):
    (tmp_path / "net.py").write_text(NETS)
    return lambda name: load_profile(dump_profile(trace_subject(Subject(f"{tmp_path}/net.py:{name}"), [Variant()])))


def on(gpu, profile, **job):
    return predict(profile, Job(**{"model": "m", "batch_size": 8, **job}), find_gpu(gpu))


def test_each_weight_has_its_own_type_and_only_trained_ones_have_gradients_and_state(trace):
    profile = trace("Tuned")
    trained = 2 * SQUARE + 4 * HEAD
    assert tensor_bytes(profile, Job(model="m"))[:3] == (2 * SQUARE + trained, trained, 2 * trained)
    assert tensor_bytes(profile, Job(model="m", precision="bf16")).weights == 2 * (2 * SQUARE + HEAD)
    assert "1,048,576 frozen in bfloat16, 1,048,576 trained in bfloat16 and 10,240 trained" in " ".join(profile.notes)
    assert precision_title(profile, Job(model="m")) == "the model's own types"


def test_the_activations_of_16_bit_layers_have_16_bits(trace):
    tensors = trace("Tuned").pass_for(Variant()).tensors
    assert tensors.size_bytes[:4].tolist() == [2048, 2048, 2048, 4096]  # the input, two layers' outputs, and a cast


def test_a_model_in_bfloat16_is_slow_on_a_card_that_only_emulates_it(trace):
    times = {
        gpu: [on(gpu, trace(name), batch_size=65536).step.step_ms for name in ("Tuned", "in_float16")]
        for gpu in ("T4", "L4")
    }
    assert times["T4"][0] > 2 * times["T4"][1] and times["L4"][0] == times["L4"][1]


def test_scores_for_every_position_get_cross_entropy_and_the_note_says_so(trace):
    profile = trace("Every")
    assert "the loss is taken to be cross-entropy on its output of batch×512×50000" in profile.notes[0]
    assert tensor_bytes(profile, Job(model="m", batch_size=8)).activations == pytest.approx(4 * LOGITS_BYTES, rel=0.01)


def test_a_model_that_scores_the_last_position_without_targets_is_given_targets(trace):
    profile = trace("Nano")
    assert "only the last position of 512: its output is batch×1×50000" in profile.notes[0]
    assert "`targets`" in profile.notes[0] and "--script" in profile.notes[0]
    assert on("T4", profile).memory.tensors_mib == pytest.approx(on("T4", trace("Every")).memory.tensors_mib, rel=0.01)


def test_a_model_that_only_ever_scores_the_last_position_is_questioned_and_not_said_to_fit(trace):
    last, every = (on("T4", trace(name), batch_size=64) for name in ("Last", "Every"))
    assert (last.fit, every.fit) == ("tight", "no")
    assert last.memory.high_mib > every.memory.tensors_mib
    assert "Is this how it trains?" in last.memory.notes[1] and "--script" in last.memory.notes[1]


def test_a_classifier_of_text_is_not_questioned(trace):
    profile = trace("Sentiment")
    assert profile.notes[0] == "In training, the loss is taken to be cross-entropy on its output of batch×8."
    assert "last position" not in " ".join(profile.notes) and not profile.untraced_sample_bytes


def test_a_model_with_one_output_is_traced_as_a_regression(trace):
    assert "In training, the loss is taken to be squared error on its output of batch×1." in trace("price").notes


@pytest.mark.slow
def test_all_experts_are_stored_and_only_a_tokens_own_are_computed(tmp_path):
    (tmp_path / "experts.json").write_text(json.dumps(EXPERTS))
    profile = trace_subject(Subject(f"transformers:{tmp_path}/experts.json", (128,)), [Variant()])
    one, two = (Job(model="m", batch_size=size) for size in (64, 128))
    products = sum(kernel.flops * kernel.calls for kernel in work_of(profile, one).kernels if kernel.kind == "matmul")
    looked_up = 1000 * 256 + 5 * 256  # the embeddings and the norms, which are in no product
    assert (profile.parameters, products) == (13_427_968, 6 * 64 * 128 * (3_990_784 - looked_up))
    grown = tensor_bytes(profile, two).activations / tensor_bytes(profile, one).activations
    assert grown == pytest.approx(2, rel=0.05)


@pytest.mark.slow
def test_a_vit_is_traced_with_images_of_its_own_size(tmp_path):
    config = {"model_type": "vit", "architectures": ["ViTForImageClassification"], "num_hidden_layers": 1}
    (tmp_path / "vit.json").write_text(json.dumps(config | {"image_size": 64}))
    profile = trace_subject(Subject(f"transformers:{tmp_path}/vit.json"), [Variant()])
    assert (profile.input_shape, profile.takes_tokens) == ((3, 64, 64), False)
