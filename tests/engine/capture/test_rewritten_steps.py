"""Whole steps whose calls were joined, merged or left out train as the plain loop does."""

from dataclasses import replace

import pytest
import torch

from mlhw.engine.capture import attention, joined_calls, merged_copies
from mlhw.engine.capture.c_code.program import Function, compiled
from mlhw.engine.capture.tape import Call, Tape, Value, aten

pytestmark = pytest.mark.usefixtures("gcc")
TWO_LAYERS = "self.a, self.b = nn.Linear(64, 20), nn.Linear(20, 10)"
ON_ONE_PIXEL = """
self.first, self.deep = nn.Conv2d(1, 128, 4, 4), nn.Conv2d(128, 192, 3, 2, 1)
self.deeper, self.fc = nn.Conv2d(192, 96, 3, 1, 1, bias=False), nn.Linear(96, 10)
"""


def calls_of(loop):
    return loop.step.by_size[64].tape.kernel_calls()


def left_to_torch(loop):
    return {call.function.__name__ for call in calls_of(loop) if not call.is_view} - {"compiled_calls"}


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd", "sgd_momentum"])
def test_a_small_mlp_runs_wholly_in_c(tuned_like_reference, every_kernel_wins, optimizer):
    loop = tuned_like_reference(optimizer=optimizer, lr=0.01)
    assert loop.setup.options["join_calls"] and not loop.notices
    assert left_to_torch(loop) == set()


@pytest.mark.parametrize(
    ("middle", "left"),
    [
        ("F.leaky_relu(h, 0.3) * -h.sigmoid() - torch.sub(h.tanh(), h, alpha=0.5) / 3", {"sigmoid", "tanh"}),
        ("F.leaky_relu_(h.add_(self.a.bias)).t().contiguous().t() / (h * h + 1).detach()", set()),
        ("F.dropout(h.relu(), 0.3, self.training)", {"empty_like", "bernoulli_", "div_"}),
        ("h - h.view(-1, 4, 5).sum(-1).sum(1, keepdim=True) / 20", set()),
        ("F.log_softmax(h * 50, 1) / 50 + (h[:, :, None] @ h[:, None, :] * 0.01).sum(1)", set()),
        ("h + torch.div(h, 0.5, rounding_mode='floor').detach() * 0 + h.log_softmax(0)", None),
    ],
    ids=["elementwise", "in place and transposed", "dropout", "sums", "softmax and stacks", "unknown forms"],
)
def test_other_small_calls_join_or_stay_between(tuned_like_reference, every_kernel_wins, own_model, middle, left):
    loop = tuned_like_reference(model=own_model(f"h = self.a(x.flatten(1))\nreturn self.b({middle})", TWO_LAYERS))
    assert loop.setup.options["join_calls"] and not loop.notices
    if left is not None:
        assert {name.partition(".")[0] for name in left_to_torch(loop)} == left


def test_a_tensor_that_is_reshaped_in_place_keeps_the_calls_apart(tuned_like_reference, every_kernel_wins, own_model):
    loop = tuned_like_reference(model=own_model("return self.b(self.a(x.flatten(1)).unsqueeze_(0)[0])", TWO_LAYERS))
    assert loop.setup.options["capture"] and not loop.setup.options["join_calls"]


def test_calls_are_not_joined_if_that_is_no_faster(tuned_like_reference, every_kernel_wins, monkeypatch):
    monkeypatch.setattr(joined_calls, "winner", lambda times: False)
    loop = tuned_like_reference()
    assert not loop.setup.options["join_calls"] and "addmm.default" in left_to_torch(loop)


def test_without_a_compiler_a_small_step_is_still_replayed(tuned_like_reference, every_kernel_wins, monkeypatch):
    monkeypatch.setenv("PATH", "")
    loop = tuned_like_reference()
    assert loop.setup.options["capture"] and not loop.setup.options["join_calls"]
    assert [(notice.code, "needs gcc" in notice.text) for notice in loop.notices] == [("compiler", True)]


def test_compiled_code_reads_a_batch_that_comes_in_another_layout(shared_cache):
    source, result = Value.like(torch.empty(3, 5)), Value.like(torch.empty(3, 5), constant=True)
    function = Function()
    function.loop(result, "$result = $source * $factor;", {"result": result, "source": source, "factor": 2})
    batch = torch.randn(5, 3).t()
    compiled([function])[0].function(batch)
    assert torch.equal(result.constant, batch * 2)


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd_momentum"])
def test_weights_that_only_meet_padding_are_left_out_and_still_decay(prepared, every_kernel_wins, own_model, optimizer):
    model = own_model("return self.fc(self.deeper(self.deep(self.first(x).tanh()).tanh()).flatten(1))", ON_ONE_PIXEL)
    job = {"model": model, "optimizer": optimizer}
    reference = prepared(**job, preset="reference")
    tuned = prepared(**job, options={"capture": True, "channels_last": True})
    assert tuned.setup.options["skip_zeros"] and not tuned.notices
    corner = reference.model.deeper.weight[:, :, 0, 0].clone()
    assert tuned.train_epoch() == pytest.approx(reference.train_epoch(), abs=1e-4)
    assert torch.equal(reference.model.deeper.weight[:, :, 0, 0], corner) == (optimizer != "adamw")
    for name, idle in (("deep", (..., 0)), ("deeper", (..., 0, 0))):
        ours, theirs = (getattr(loop.model, name).weight for loop in (tuned, reference))
        torch.testing.assert_close(ours[idle], theirs[idle], atol=0, rtol=1e-5)
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def test_a_filter_that_serves_twice_is_updated_whole(tuned_like_reference, every_kernel_wins, own_model):
    forward = """
        wide = self.first(F.interpolate(x, 12)).tanh()
        return self.fc(self.deep(wide[:, :, :1, :1]).flatten(1)[:, :96] + self.deep(wide).mean((2, 3))[:, :96])
    """
    options = tuned_like_reference(model=own_model(forward, ON_ONE_PIXEL), steps=3).setup.options
    assert options["capture"] and not options["skip_zeros"]


def test_a_transformer_gets_short_attention_and_one_copy_of_its_heads(tuned_like_reference, every_kernel_wins):
    loop = tuned_like_reference(model="transformer", dataset="tokens", seq_len=16, steps=4)
    functions = [call.function for call in calls_of(loop)]
    assert not loop.notices and not {attention._FORWARD, attention._BACKWARD} & set(functions)
    assert aten.select_backward.default not in functions


def test_attention_that_cannot_be_built_leaves_the_replay_on(
    tuned_like_reference, every_kernel_wins, monkeypatch, tmp_path
):
    (broken := tmp_path / "broken.c").write_text("not C")
    monkeypatch.setattr(attention, "_SOURCE", broken)
    loop = tuned_like_reference(model="transformer", dataset="tokens", seq_len=16, steps=2)
    assert attention._FORWARD in [call.function for call in calls_of(loop)]


def test_a_loop_over_a_thousand_time_steps_is_left_alone():
    step, whole = (Value.like(torch.empty(shape, device="meta")) for shape in ((64, 8), (64, 1000, 8)))
    calls, total = [], None
    for place in range(1000):
        calls.append(Call(aten.select_backward.default, (step, whole.shape, 1, place), result=replace(whole)))
        if total:
            calls.append(Call(aten.add.Tensor, (total, calls[-1].result), result=replace(whole)))
        total = calls[-1].result
    assert merged_copies.merge_copies(Tape(step, step, calls, total, [])) == 0


def merged_result(moves, *sources):
    """The result of these calls, as `merge_copies` leaves them, and how many chains it merged."""
    tensors = {Value.like(source): source for source in sources}
    values, calls = list(tensors), []
    for function, *args in moves:
        args = [values[int(arg)] if isinstance(arg, str) else arg for arg in args]
        result = function(*(tensors[arg] if isinstance(arg, Value) else arg for arg in args))
        values.append(Value.like(result))
        tensors[values[-1]] = result
        calls.append(Call(function, tuple(args), result=values[-1]))
    tape = Tape(values[0], values[0], calls, values[-1], [])
    count = merged_copies.merge_copies(tape)
    last = tape.calls[-1]
    found = last.function(*(tensors[arg] if isinstance(arg, Value) else arg for arg in last.args))
    assert torch.equal(found, result) and found.stride() == result.stride()
    return count


@pytest.mark.parametrize(("second_place", "count"), [(2, 1), (0, 0)], ids=["apart", "overlapping"])
def test_padded_parts_are_merged_only_if_they_do_not_overlap(second_place, count):
    moves = [
        (aten.select_backward.default, "0", [128, 3, 64], 1, 0),
        (aten.select_backward.default, "1", [128, 3, 64], 1, second_place),
        (aten.add.Tensor, "2", "3"),
    ]
    assert merged_result(moves, torch.randn(128, 64), torch.randn(64, 128).t()) == count


@pytest.mark.parametrize(
    ("view", "count"),
    [
        ((aten.t.default, "1"), 1),
        ((aten.slice.Tensor, "1", 0, 0, 100), 0),
        ((aten.expand.default, "1", [2, 200, 200]), 0),
        ((aten.view.dtype, "1", torch.int32), 0),
    ],
    ids=["transposed", "cut", "repeated", "another type"],
)
def test_two_copies_become_one_only_if_every_value_moves_once(view, count):
    moves = [(aten.clone.default, "0"), view, (aten.clone.default, "2")]
    assert merged_result(moves, torch.randn(200, 200)) == count
