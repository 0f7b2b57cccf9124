"""A user's own model gains from each mechanism, or falls back with a notice; its losses never change."""

import shutil

import pytest
import torch
from pytest import approx
from torch.nn import functional as F

from mlhw.engine.benchmarks.self_test import step_losses
from mlhw.engine.capture import player, pooled_convolution, pooled_gradients, products, rewrites
from mlhw.engine.capture.tape import Value, aten
from mlhw.engine.training.profiling import profile_steps
from mlhw.workloads.loop_options import OPTIONS
from tests.support import need

FORCED = {"capture": True, "channels_last": True}
CONVOLUTION = "self.conv = nn.Conv2d(1, 4, 3, padding=1)\nself.fc = nn.Linear(64, 10)"

CHECKPOINT = "from torch.utils.checkpoint import checkpoint"


@pytest.mark.parametrize(
    ("forward", "pool_first"),
    [
        ("return self.fc(F.max_pool2d(F.relu(self.conv(x)), 2).view(len(x), -1))", True),
        ("return self.fc(F.max_pool2d(self.conv(x).relu_(), 3, 2, 1).flatten(1))", True),
        ("y = F.relu(self.conv(x))\nreturn self.fc((F.max_pool2d(y, 2) + F.avg_pool2d(y, 2)).flatten(1))", False),
        ("y = self.conv(x)\nreturn self.fc((F.max_pool2d(y.relu(), 2) + F.avg_pool2d(y, 2)).flatten(1))", False),
        ("return self.fc(F.max_pool2d(self.conv(x).relu(), 2).sub_(1).flatten(1))", False),
        (
            "y = F.max_pool2d(self.conv(x).relu(), 2).flatten(2)\ny += self.fc.bias[0]\nreturn self.fc(y.flatten(1))",
            False,
        ),
        (
            "y, at = F.max_pool2d(self.conv(x).relu(), 2, return_indices=True)\n"
            "return self.fc((y + at / 640).flatten(1))",
            False,
        ),
    ],
)
def test_pooling_goes_first_only_where_nothing_else_sees_the_difference(
    tuned_like_reference, own_model, forward, pool_first
):
    options = tuned_like_reference(model=own_model(forward, CONVOLUTION)).setup.options
    assert (options["capture"], options["channels_last"], options["pool_first"]) == (True, True, pool_first)


@pytest.mark.parametrize(
    ("forward", "init"),
    [
        ("return self.fc(F.dropout(x.flatten(1), 0.3, self.training))", "self.fc = nn.Linear(64, 10)"),
        ("return self.fc(x.flatten(1)) * torch.tensor([1.0]).add_(1)", "self.fc = nn.Linear(64, 10)"),
        ("y = self.fc(x.flatten(1))\nv = y[:, :10]\nreturn y.relu() + v + y", "self.fc = nn.Linear(64, 10)"),
        ("return self.fc(x.flatten(1) / self.t.add_(1))", "self.fc = nn.Linear(64, 10)\nself.t = torch.ones(())"),
        ("return self.fc(x.flatten(1))", "self.fc = nn.LazyLinear(10)\nself.unused = nn.Linear(2, 2)"),
        (
            "return self.b(self.a(self.a(x.flatten(1)).relu()))",
            "self.a = nn.Linear(64, 64)\nself.b = nn.Linear(64, 10)\nself.b.weight.requires_grad_(False)",
        ),
        (
            "return self.fc(self.gru(x[:, 0])[0].flatten(1))",
            "self.gru = nn.GRU(8, 8, batch_first=True)\n" + CONVOLUTION,
        ),
        ("x -= 0.5\nreturn self.fc(F.max_pool2d(self.conv(x), 2).flatten(1))", CONVOLUTION),
        (
            "y = F.max_pool2d(self.conv(x), 2)\nreturn self.fc(y.view(len(x), -1) if self.training else y.flatten(1))",
            CONVOLUTION,
        ),
        (
            "return self.fc((x * self.mask).flatten(1))",
            "self.fc = nn.Linear(64, 10)\nself.register_buffer('mask', torch.arange(8.0).expand(8, 8))",
        ),
    ],
    ids=[
        *("dropout", "fresh constant", "aliases", "tensor state", "lazy and unused", "shared and frozen", "recurrent"),
        *("input changed in place", "view only in training", "expanded buffer"),
    ],
)
def test_unusual_models_replay_exactly(tuned_like_reference, own_model, forward, init):
    loop = tuned_like_reference(model=own_model(forward, init))
    assert loop.setup.options["capture"] and not loop.notices


def test_a_replay_updates_batch_norms_statistics_and_tuning_does_not(prepared, own_model):
    model = own_model("return self.fc(self.norm(x).flatten(1))", CONVOLUTION + "\nself.norm = nn.BatchNorm2d(1)")
    reference, tuned = prepared(model=model, preset="reference"), prepared(model=model, options=FORCED)
    assert tuned.setup.options["capture"]
    for loop in (reference, tuned):
        loop.train_epoch()
    torch.testing.assert_close(tuned.model.norm.state_dict(), reference.model.norm.state_dict(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("line", "top", "reason"),
    [
        ("self.scale *= 0.9; x = x * self.scale", "", "assigns to scale"),
        ("x = x * (2 if x.mean() > 0.305 else 1)", "", "reads values"),
        ("x = x * len(x[x > 0.5]) / 1000", "", "reads values"),
        ("x = torch.from_numpy(x.numpy() * 2)", "", "numpy"),
        ("seen.append(1)", "seen = []", "changes seen"),
        ("time.monotonic()", "import time", "time"),
        ("rng.random()", "import numpy; rng = numpy.random.default_rng(0)", "rng"),
        ("random()", "from random import random", "random"),
        (
            "x = noisy(x)",
            "def make():\n    import numpy\n    return lambda x: x + 0 * numpy.random.rand()\nnoisy = make()",
            "uses numpy",
        ),
        ("x = x + torch.rand(1, generator=noise)", "noise = torch.Generator().manual_seed(0)", "uses noise"),
        ("x = x + 1e-3 * checkpoint(F.dropout, x * self.fc.bias[0], use_reentrant=False)", CHECKPOINT, "random state"),
    ],
)
def test_a_model_whose_python_matters_is_not_replayed_and_the_run_says_why(
    tuned_like_reference, own_model, line, top, reason
):
    model = own_model(f"{line}\nreturn self.fc(x.flatten(1))", "self.fc = nn.Linear(64, 10)\nself.scale = 1.0", top)
    loop = tuned_like_reference(model=model)
    assert not loop.setup.options["capture"]
    assert loop.notices[0].code == "fallback" and reason in loop.notices[0].text


def test_showing_cudnn_every_shape_leaves_no_trace(tuned_like_reference, own_model, monkeypatch):
    monkeypatch.setitem(OPTIONS, "cudnn_autotune", OPTIONS["cudnn_autotune"]._replace(devices=("cpu",)))
    model = own_model(
        "return self.fc(F.dropout(F.max_pool2d(self.conv(x), 2).flatten(1), 0.3, self.training))", CONVOLUTION
    )
    assert tuned_like_reference(model=model).setup.options["cudnn_autotune"]


def test_a_wrong_rewrite_is_caught_before_training(tuned_like_reference, monkeypatch):
    def wrong(tape):
        next(call for call in tape.calls if call.function is aten.relu.default).function = aten.abs.default

    monkeypatch.setattr(rewrites, "reuse_memory", wrong)
    assert "differed from the plain loop" in tuned_like_reference().notices[0].text


def test_an_earlier_runs_proof_is_never_relied_on(prepared, monkeypatch):
    options = {**FORCED, "join_calls": False}
    assert prepared(options=options).setup.options["capture"]
    monkeypatch.setitem(player._DIRECT, aten.relu_.default, torch.abs_)  # the tape itself is the same
    assert not prepared(options=options).setup.options["capture"]


def test_a_model_with_a_sparse_buffer_trains_without_a_replay(tuned_like_reference, own_model):
    init = "self.fc = nn.Linear(64, 10)\nself.register_buffer('graph', torch.eye(64).to_sparse())"
    loop = tuned_like_reference(
        model=own_model("return self.fc(torch.sparse.mm(self.graph, x.flatten(1).t()).t())", init)
    )
    assert "sparse" in loop.notices[0].text


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
@pytest.mark.parametrize("preset", ["reference", "tuned"])
def test_checks_before_training_leave_a_rebound_buffer_and_the_mode_as_they_were(prepared, own_model, preset):
    init = CONVOLUTION + "\nself.register_buffer('mean', torch.zeros(()))\nself.drop = torch.jit.script(nn.Dropout())"
    forward = "self.mean = self.mean + x.mean()\nreturn self.fc(F.max_pool2d(self.conv(self.drop(x)), 2).flatten(1))"
    loop = prepared(model=own_model(forward, init), preset=preset)
    assert loop.model.mean == 0 and loop.model.drop.training


def test_the_profiled_pass_does_not_time_its_own_preparation(prepared, monkeypatch):
    loop = prepared(options=FORCED)
    monkeypatch.delattr(player, "_compile")
    assert profile_steps(loop, step_s=0.1).forward_s > 0


def test_a_model_that_depends_on_the_layout_keeps_its_own(tuned_like_reference, own_model):
    forward = "y = self.conv(x)\nreturn self.fc(y.as_strided((len(y), 64), (256, 1)))"
    loop = tuned_like_reference(model=own_model(forward, CONVOLUTION))
    assert not loop.setup.options["channels_last"] and "layout" in loop.notices[0].text


def test_sparse_gradients_fall_back_from_the_fused_optimizer(tuned_like_reference, own_model):
    model = own_model("return self.embed(x).mean(1)", "self.embed = nn.Embedding(1000, 4, sparse=True)")
    loop = tuned_like_reference(model=model, dataset="tokens", optimizer="sgd", steps=3)
    assert "sparse" in loop.notices[0].text


@pytest.mark.parametrize("works", [True, False])
def test_compile_is_rehearsed_before_the_epochs_or_falls_back(prepared, monkeypatch, works):
    graphs, real = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        return graph if works else 1 / 0

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda model, **how: real(model, backend=backend, **how))
    loop = prepared(options={"compile": True})
    before = len(graphs)
    assert step_losses(loop, 24) == approx(step_losses(prepared(preset="reference"), 24), abs=1e-4)
    assert len(graphs) == before > 0
    assert (loop.setup.options["compile"], bool(loop.notices)) == (works, not works), loop.notices


def test_the_other_kernels_give_the_same_losses(tuned_like_reference, every_kernel_wins):
    need(shutil.which("gcc"), "gcc is not installed")
    options = tuned_like_reference(model="smallcnn", image_size=12, steps=10).setup.options
    assert options["pick_kernels"] and options["skip_zeros"] and options["fuse_pooling"]


def test_without_a_compiler_the_rest_of_the_replay_still_runs(tuned_like_reference, every_kernel_wins, monkeypatch):
    monkeypatch.setenv("PATH", "")
    loop = tuned_like_reference(model="smallcnn", steps=3)
    assert loop.setup.options["pool_first"] and not loop.setup.options["skip_zeros"]
    assert "needs gcc" in loop.notices[0].text


def test_a_kernel_that_does_not_compile_is_named_and_leaves_the_other_on(
    tuned_like_reference, every_kernel_wins, monkeypatch, tmp_path
):
    need(shutil.which("gcc"), "gcc is not installed")
    (broken := tmp_path / "broken.c").write_text("int f(void) { return too_new; }")
    monkeypatch.setattr(pooled_convolution, "_SOURCE", broken)
    loop = tuned_like_reference(model="smallcnn", steps=3)
    assert loop.setup.options["skip_zeros"] and not loop.setup.options["fuse_pooling"]
    assert "pool at once" in loop.notices[0].text and "too_new" in loop.notices[0].text


@pytest.mark.parametrize("kernel", [products.onednn_mm, products.onednn_mm_transposed, products.mm_as_convolution])
def test_each_matrix_product(kernel):
    left, right = torch.randn(70, 9).t(), torch.randn(70, 5)
    torch.testing.assert_close(kernel(left, right), left @ right)


@pytest.mark.parametrize(
    ("source", "weight", "stride", "padding", "window", "relu", "threads"),
    [
        ((5, 1, 9, 11), (7, 1, 3, 3), [1, 1], [1, 1], (2, 2, 0), True, 1),
        ((3, 3, 17, 14), (4, 3, 7, 5), [2, 1], [3, 0], (3, 2, 1), False, 2),  # windows overlap, as in ResNet's stem
        ((4, 96, 8, 8), (5, 96, 5, 5), [1, 2], [2, 2], (2, 2, 0), True, 3),  # several blocks, a row at a time
    ],
)
def test_the_sparse_kernel_gives_autograds_gradients(
    shared_cache, instructions, source, weight, stride, padding, window, relu, threads
):
    torch.set_num_threads(threads)
    inputs = [torch.randn(shape, requires_grad=True) for shape in (source, weight, weight[:1])]
    pooled, maxima = F.max_pool2d(F.conv2d(*inputs, stride, padding), *window, return_indices=True)
    output = pooled.relu() if relu else pooled
    gradient = torch.randn_like(output)
    expected = torch.autograd.grad(output, inputs, gradient)
    kernel = pooled_gradients.PooledGradients(*map(Value.like, (*inputs[:2], pooled)), stride, padding)
    for layout in (torch.contiguous_format, torch.channels_last):
        found = kernel(gradient.to(memory_format=layout), output if relu else None, maxima, *inputs[:2], True)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("source", "weight", "stride", "padding", "relu_and_bias"),
    [((3, 3, 9, 15), (48, 3, 3, 5), [1, 2], [1, 0], True), ((2, 5, 8, 8), (128, 5, 1, 1), [1, 1], [0, 0], False)],
)
def test_the_fused_kernel_gives_torchs_values_and_places(
    shared_cache, instructions, source, weight, stride, padding, relu_and_bias
):
    x, w, bias = (torch.randint(-2, 3, shape).float() for shape in (source, weight, weight[:1]))  # exact, with ties
    x[0, 0, 0, 0] = torch.nan
    bias = bias if relu_and_bias else None
    pooled, maxima = F.max_pool2d(F.conv2d(x, w, bias, stride, padding), 2, return_indices=True)
    kernel = pooled_convolution.PooledConvolution(Value.like(x), Value.like(w), stride, padding, relu=relu_and_bias)
    expected = (pooled.relu() if relu_and_bias else pooled, maxima)
    torch.testing.assert_close(kernel(x, w, bias), expected, atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize(("image", "stride"), [((1, 1), [1, 1]), ((2, 2), [2, 2]), ((4, 3), [2, 1]), ((1, 4), [1, 1])])
def test_small_maps_as_matrix_products(image, stride):
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((5, 6, *image), (7, 6, 3, 3), (7,))]
    output = F.conv2d(*inputs, stride, 1)
    gradient = torch.randn_like(output)
    with torch.no_grad():
        found = products.convolution_by_matrices(*inputs, stride, [1, 1])
        gradients = products.gradients_by_matrices(gradient, *inputs, stride, [1, 1], [True] * 3)
    expected = (output, *torch.autograd.grad(output, inputs, gradient))
    torch.testing.assert_close((found, *gradients), expected, atol=1e-4, rtol=1e-4)
