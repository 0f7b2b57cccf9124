"""The comparison of whole updates, and the checks between epochs, each with the checks before it out of the way."""

import pytest
import torch
from pytest import approx

from mlhw.engine.capture import player, rewrites
from mlhw.engine.capture.tape import Call, aten
from mlhw.engine.proof.findings import Findings
from mlhw.engine.proof.holdings import Holdings

FORCED = {"capture": True, "channels_last": True}
TWO_LAYERS = "self.faint, self.fc = nn.Linear(64, 10), nn.Linear(64, 10)\n"
FAINT = "return self.fc(x.flatten(1)) + 1e-6 * self.faint(x.flatten(1))"
COOLING = "if not self.training:\n    self.heat[0] /= 2\nreturn self.fc(self.conv(x).flatten(1)) / self.heat[0]"


@pytest.fixture
def unexamined(monkeypatch):
    monkeypatch.setattr("mlhw.engine.tuning.tuner.examine", lambda *_: Findings())


def losses(run):
    return [epoch.loss for epoch in run.epochs]


def texts(run_or_loop):
    return " ".join(notice.text for notice in run_or_loop.notices)


def test_a_faint_gradient_that_is_wrong_is_found(prepared, own_model, unexamined):
    hook = "calls = []\nself.faint.weight.register_hook(lambda g: calls.append(1) or g * (len(calls) > 2))"
    loop = prepared(model=own_model(FAINT, TWO_LAYERS + hook), options=FORCED)
    assert "the gradient of faint.weight differed" in texts(loop)


@pytest.mark.parametrize("optimizer", ["adam", "sgd_momentum"])
def test_an_update_that_is_wrong_is_found(prepared, own_model, unexamined, optimizer):
    init = "self.fc = nn.Linear(64, 10)\nself.fc.weight.data = torch.randn(10, 128)[:, :64]"
    loop = prepared(model=own_model("return self.fc(x.flatten(1))", init), optimizer=optimizer)
    assert "“Fused optimizer” is off: fc.weight differed" in texts(loop)


def test_an_error_that_shows_only_in_a_later_update_is_found(prepared, monkeypatch):
    def forget_the_moments(weights, gradients, moments, *rest, **settings):
        torch._foreach_zero_(moments)
        torch._fused_adam_(weights, gradients, moments, *rest, **settings)

    monkeypatch.setitem(player._DIRECT, aten._fused_adam_.default, forget_the_moments)
    assert "“Replay the step” is off: 1.weight differed" in texts(prepared(options={**FORCED, "join_calls": False}))


def test_a_statistic_that_is_wrong_is_found(prepared, own_model, monkeypatch):
    def double_the_mean(tape):
        norm = next(call for call in tape.kernel_calls() if call.function is aten.native_batch_norm.default)
        tape.replace(norm, norm, Call(aten.mul_.Scalar, (norm.args[3], 2)))

    monkeypatch.setattr(rewrites, "reuse_memory", double_the_mean)
    model = own_model("return self.norm(self.fc(x.flatten(1)))", TWO_LAYERS + "self.norm = nn.BatchNorm1d(10)")
    assert "norm.running_mean differed" in texts(prepared(model=model, options=FORCED))


def test_without_room_for_a_copy_the_layout_is_not_taken_on_trust(prepared, monkeypatch):
    monkeypatch.setattr("mlhw.engine.tuning.trials.available_ram_mib", lambda: 0.01)
    loop = prepared(model="smallcnn")
    assert not loop.setup.options["channels_last"] and "too little memory" in texts(loop)
    assert all(weight.is_contiguous() for weight in loop.model.parameters())


@pytest.mark.parametrize("optimizer", ["adam", "sgd_momentum"])
def test_a_change_in_an_evaluation_is_seen_before_the_next_step(trained, own_model, optimizer):
    init = "self.conv, self.fc, self.heat = nn.Conv2d(1, 4, 3), nn.Linear(144, 10), [4.0]"
    forward = COOLING.replace("not self.training", "not self.training and len(x) == 64")  # which no trial has
    job = {"model": own_model(forward, init), "epochs": 3, "optimizer": optimizer, "lr": 1e-4}
    run = trained(**job, options=FORCED)
    assert losses(run) == approx(losses(trained(**job, preset="reference")), rel=1e-4)
    assert "“Replay the step” is off after epoch 1: the model changed heat." in texts(run)
    assert not any(run.setup.options[name] for name in ("capture", "channels_last", "fused_optimizer"))


def test_a_change_that_nothing_else_sees_shows_in_the_next_update(trained, own_model, unexamined, monkeypatch):
    monkeypatch.setattr(Holdings, "first_change", lambda *_: None)
    forward = COOLING.replace("self.conv(x)", "x").replace("/= 2", "*= 0.95")
    job = {"model": own_model(forward, TWO_LAYERS + "self.heat = [4.0]"), "epochs": 3}
    run = trained(**job, options=FORCED)
    assert losses(run) == approx(losses(trained(**job, preset="reference")), abs=1e-4)
    assert "is off after epoch 1" in texts(run) and "differed from the plain loop's" in texts(run)


def test_the_checks_between_epochs_change_nothing_and_count_as_tuning(trained, prepared, own_model, monkeypatch):
    init = TWO_LAYERS + "self.norm = nn.BatchNorm1d(10)"
    job = {"model": own_model("return self.norm(self.fc(F.dropout(x.flatten(1), 0.2, self.training)))", init)}
    loop = prepared(**job, options=FORCED)
    unchecked = [loop.train_epoch() for _ in range(3)]
    run = trained(**job, epochs=3, options=FORCED)
    assert losses(run) == unchecked and run.setup.options["capture"]
    assert trained.log.read_text().count('"name":"tuning"') == 1 + 3
