"""Every preset and option trains the same model on the same batches as the textbook script."""

import numpy as np
import pytest
import torch
from pytest import approx

from mlhw import datasets
from mlhw.datasets.builtin import published
from mlhw.engine.benchmarks.self_test import step_losses
from mlhw.engine.tuning.survey import survey
from tests.engine import textbook

OPTIMIZERS = {
    "adam": (1e-3, torch.optim.Adam),
    "adamw": (1e-3, torch.optim.AdamW),
    "sgd": (0.1, torch.optim.SGD),
    "sgd_momentum": (0.1, lambda weights, lr: torch.optim.SGD(weights, lr, momentum=0.9)),
}


@pytest.fixture
def mnist(shared):
    published.adopt(published.PUBLISHED["mnist"], shared / "datasets" / "mnist")


def digits(seed):
    data = datasets.load("digits", seed=seed)
    return data, list(zip(torch.tensor(data.train.x), data.train.y, strict=True))


def gradients(loop):
    loop.eager.gradients(*next(iter(loop.batches(1))))
    return torch.cat([weight.grad.flatten() for weight in loop.model.parameters()])


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_both_presets_follow_the_textbook_mlp(prepared, optimizer):
    lr, make = OPTIMIZERS[optimizer]
    _, [expected] = textbook.train(textbook.MLP, digits(3)[1], 3, steps=20, optimizer=lambda weights: make(weights, lr))
    reference = step_losses(prepared(preset="reference", optimizer=optimizer, lr=lr, seed=3), 20)
    tuned = prepared(optimizer=optimizer, lr=lr, seed=3, options={"capture": True})
    assert tuned.setup.options["capture"]
    assert reference == approx([loss for loss, _ in expected], abs=1e-5)
    assert step_losses(tuned, 20) == approx(reference, abs=1e-4)


@pytest.mark.slow
def test_both_presets_follow_the_textbook_cnn_on_mnist(prepared, mnist):
    data = datasets.load("mnist", seed=0)
    torch.set_num_threads(1)
    _, [expected] = textbook.train(textbook.SmallCNN, textbook.Mnist(*data.train), 0, steps=20)
    reference = step_losses(prepared(data, model="smallcnn", preset="reference"), 20)
    tuned = prepared(data, model="smallcnn", options={"capture": True, "channels_last": True})
    assert tuned.setup.options["pool_first"]
    assert reference == approx([loss for loss, _ in expected], abs=1e-5)
    assert step_losses(tuned, 20) == approx(reference, abs=1e-4)
    # Conv 451,584 (twice: its input needs no gradient), then conv 7,225,344 and linear 805,376, three times each.
    assert tuned.setup.flops_per_sample == 2 * 451_584 + 3 * (7_225_344 + 805_376)
    assert tuned.setup.n_parameters == 421_642


@pytest.mark.parametrize("preset", ["reference", "tuned"])
def test_the_logged_epochs_are_the_textbooks(trained, preset):
    data, samples = digits(1)
    model, history = textbook.train(textbook.MLP, samples, 1, epochs=3)
    run = trained(preset=preset, seed=1, epochs=3)
    means = [sum(loss * size for loss, size in epoch) / len(samples) for epoch in history]
    assert [epoch.loss for epoch in run.epochs] == approx(means, abs=1e-5)
    assert run.epochs[-1].accuracy == (model(torch.tensor(data.test.x)).argmax(1).numpy() == data.test.y).mean()


def test_digits_reaches_the_lab_studys_accuracy(trained):
    assert trained(epochs=15).best_accuracy >= 0.929


def test_a_seed_repeats_and_another_differs(trained):
    first, again, other = ([epoch.loss for epoch in trained(seed=seed).epochs] for seed in (5, 5, 6))
    assert first == again != other


@pytest.mark.parametrize("accumulation", [2, 5, 64])
def test_accumulation_gives_the_whole_batchs_gradients(prepared, accumulation):
    whole, split = (prepared(preset="reference", accumulation=parts) for parts in (1, accumulation))
    sizes = []
    split.model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    torch.testing.assert_close(gradients(split), gradients(whole), atol=1e-7, rtol=1e-4)
    assert (len(sizes), max(sizes)) == (accumulation, -(-64 // accumulation))


@pytest.mark.parametrize(
    "job",
    [
        {"model": "smallcnn"},
        {"model": "torchvision:mobilenet_v3_small", "image_size": 32},  # batch norm, dropout, in-place activations
        {"model": "transformer", "dataset": "tokens", "seq_len": 16},
    ],
    ids=lambda job: job["model"],
)
def test_checkpointing_keeps_less_and_changes_no_gradient_or_statistic(prepared, job):
    plain = prepared(**job, preset="reference", batch_size=4)
    expected = gradients(plain)
    recomputing = prepared(**job, preset="reference", batch_size=4, checkpointing=True)
    torch.testing.assert_close(gradients(recomputing), expected)
    torch.testing.assert_close(recomputing.model.state_dict(), plain.model.state_dict())
    assert recomputing.need.sample_bytes < plain.need.sample_bytes / 2


def test_checkpointing_says_when_it_finds_no_blocks(prepared, own_model):
    loop = prepared(model=own_model("return self.fc(x.flatten(1))"), checkpointing=True)
    assert "checkpointing is off" in loop.notices[0].text


def test_mixed_precision_keeps_less_and_gives_nearly_the_same_gradients(prepared):
    def kept_bytes_and_gradients(precision):
        loop, kept = prepared(model="mlp:64-256-256-10", preset="reference", precision=precision, batch_size=1024), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.nbytes) or t, lambda t: t):
            found = gradients(loop)
        return sum(kept), found, loop.setup.precision

    (full_bytes, expected, _), (half_bytes, found, used) = map(kept_bytes_and_gradients, ("fp32", "amp"))
    assert used == "amp_bf16"
    assert half_bytes < 0.6 * full_bytes
    assert 0 < (found - expected).norm() < 0.1 * expected.norm()


def test_float16_trains_through_its_loss_scaler(prepared):
    loop = prepared(precision="amp_fp16")
    assert step_losses(loop, 10) == approx(step_losses(prepared(), 10), abs=5e-3)
    assert loop.eager.scaler.get_scale() > 1


@pytest.mark.parametrize("options", [{}, {"prefetch": False}, {"resident": False}], ids=str)
def test_streamed_data_trains_as_resident_data_does(prepared, tmp_path, monkeypatch, options):
    monkeypatch.setattr("mlhw.engine.loop.feeds._BLOCK_BYTES", {"cpu": 3 * 64 * 4 * 144})  # several blocks an epoch
    data = datasets.load("digits", seed=0, image_size=12)
    np.save(tmp_path / "x.npy", data.train.x)
    on_disk = data.train._replace(x=np.load(tmp_path / "x.npy", mmap_mode="r"))
    streamed = prepared(data._replace(info=data.info.but(streamed=True), train=on_disk), options=options)
    assert streamed.setup.options["prefetch"] == (options == {})
    assert step_losses(streamed, 25) == approx(step_losses(prepared(data), 25), abs=1e-6)


@pytest.mark.parametrize(
    ("layer", "shape", "multiplications"),
    [
        (torch.nn.Conv2d(8, 8, 3, padding=1, groups=8), (8, 4, 4), 2 * 8 * 16 * 9),
        (torch.nn.LSTM(4, 6, batch_first=True), (5, 4), 3 * 5 * 4 * 6 * (4 + 6)),
    ],
)
def test_flops_are_right_where_torchs_own_counter_is_not(prepared, layer, shape, multiplications):
    class Scores(torch.nn.Sequential):
        def forward(self, x):
            y = self[0](x)
            return (y[0] if isinstance(y, tuple) else y).flatten(1)

    found = survey(Scores(layer), prepared(preset="reference").backend, torch.ones(2, *shape), 2)
    assert found.flops_per_sample == 2 * multiplications
