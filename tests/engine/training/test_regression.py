"""Learning a quantity, on the diabetes data that scikit-learn ships."""

import numpy as np
import pytest
import torch
from pytest import approx
from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score
from torch import nn

from mlhw import datasets, workloads
from mlhw.errors import InputError
from mlhw.spec import RunSpec


def save_table(path, x, y):
    header = ",".join([*(f"x{n}" for n in range(x.shape[1])), "target"])
    np.savetxt(path, np.column_stack([x, y]), fmt="%.12g", delimiter=",", header=header, comments="")
    return str(path)


@pytest.fixture
def diabetes(tmp_path):
    return save_table(tmp_path / "diabetes.csv", *load_diabetes(return_X_y=True, scaled=False))


def test_linear_predicts_what_least_squares_on_the_raw_table_does(perform, diabetes):
    run = perform(model="linear", dataset=diabetes)
    x, y = load_diabetes(return_X_y=True, scaled=False)
    scaled = (x - x.mean(0)) / x.std(0)
    held_out = [np.linalg.norm(scaled - row, axis=1).argmin() for row in datasets.load(diabetes, seed=0).test.x]
    x = np.column_stack([x, np.ones(len(x))])
    train_x, train_y = np.delete(x, held_out, axis=0), np.delete(y, held_out)
    expected = x[held_out] @ np.linalg.solve(train_x.T @ train_x, train_x.T @ train_y)
    true, predicted = zip(*run.predictions, strict=True)
    assert list(true) == y[held_out].tolist()
    assert predicted == approx(expected, abs=1e-3)
    assert (run.metric, run.best_accuracy, run.confusion) == ("r2", None, None)
    assert run.best_score == approx(r2_score(y[held_out], expected), abs=1e-6)


def test_linear_is_exact_with_columns_that_nearly_or_wholly_repeat(perform, tmp_path):
    a, b, small = np.random.default_rng(0).normal(size=(3, 2000))
    table = save_table(tmp_path / "t.csv", np.column_stack([a, a + small / 1e4, b, a + b]), small + b)
    assert perform(model="linear", dataset=table).fit.r2 == approx(1, abs=1e-4)


@pytest.mark.parametrize("model", ["tree", "forest", "knn", "svm"])
def test_the_other_classical_models_learn_a_quantity(perform, tmp_path, model):
    x = np.random.default_rng(0).uniform(-2, 2, (200, 2))
    run = perform(model=model, dataset=save_table(tmp_path / "t.csv", x, 1e6 + 1e4 * (x[:, 0] ** 2 + x[:, 1])))
    assert run.fit.accuracy is None
    assert 0.8 < run.fit.r2 == approx(r2_score(*zip(*run.predictions, strict=True)), abs=1e-5)


def textbook_losses_and_r2(data, epochs):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(10, 128), nn.ReLU(), nn.Linear(128, 1))
    optimizer, shuffling = torch.optim.Adam(model.parameters(), lr=1e-3), torch.Generator().manual_seed(0)
    x, y = map(torch.tensor, data.train)
    losses, scores = [], []
    for _ in range(epochs):
        total = 0
        for rows in torch.randperm(len(y), generator=shuffling).split(64):
            optimizer.zero_grad()
            errors = (model(x[rows])[:, 0] - y[rows]) ** 2
            errors.mean().backward()
            optimizer.step()
            total += errors.sum().item()
        losses.append(total / len(y))
        scores.append(r2_score(data.test.y, model(torch.tensor(data.test.x)).detach()[:, 0]))
    return losses, scores


@pytest.mark.parametrize(
    ("values", "tolerance"),
    [
        ({"preset": "reference"}, 1e-5),
        ({"options": {"capture": True}}, 1e-5),
        ({"options": {"capture": True}, "accumulation": 3}, 1e-5),
        ({"options": {"capture": True}, "precision": "amp_bf16"}, 0.02),
    ],
)
def test_the_mlp_learns_a_quantity_as_a_textbook_loop_does(trained, diabetes, values, tolerance):
    run = trained(dataset=diabetes, epochs=3, **values)
    losses, scores = textbook_losses_and_r2(datasets.load(diabetes, seed=0), 3)
    assert run.setup.options["capture"] == ("options" in values) and run.breakdown
    assert [epoch.loss for epoch in run.epochs] == approx(losses, abs=tolerance)
    assert [epoch.r2 for epoch in run.epochs] == approx(scores, abs=tolerance)
    assert run.epochs[-1].r2 == approx(r2_score(*zip(*run.predictions, strict=True)), abs=1e-5)
    assert {epoch.accuracy for epoch in run.epochs} == {None}


def test_a_users_model_may_return_a_column_or_a_row_but_only_one_number_a_sample(trained, own_model, diabetes):
    def run(forward, outputs=1):
        model = own_model(forward, f"self.fc = nn.Linear(10, {outputs})")
        return trained(model=model, dataset=diabetes, preset="reference", batch_size=110)  # the last batch has one row

    assert run("return self.fc(x).squeeze()").predictions == run("return self.fc(x)").predictions is not None
    assert "the target is a quantity, so it must return one number for each" in run("return self.fc(x)", 3).error


def test_predictions_that_are_not_finite_give_no_score(trained, own_model, diabetes):
    model = own_model("return self.fc(x) / float(self.training)", "self.fc = nn.Linear(10, 1)")
    run = trained(model=model, dataset=diabetes, preset="reference")
    assert (run.status, run.best_score, run.epochs[0].r2, run.predictions) == ("diverged", None, None, None)
    assert run.error.startswith("The outputs on the test part stopped being finite in epoch 1")


@pytest.mark.parametrize("preset", ["reference", "tuned"])
def test_streamed_images_keep_their_fractional_targets(prepared, preset):
    data = datasets.load("digits", seed=0)
    x, y = (data.train.x[:8] * 255).astype(np.uint8), np.linspace(-1, 1, 8, dtype=np.float32)
    info = data.info.but(classes=(), class_counts=(), n_train=8, n_test=8, streamed=True)
    loop = prepared(datasets.Loaded(info, datasets.Split(x, y), datasets.Split(x, y)), preset=preset)
    ((_, targets),) = loop.batches()
    assert targets.dtype == torch.float32 and sorted(targets.tolist()) == y.tolist()
    loop.train_epoch()
    assert loop.evaluate() == approx(
        r2_score(y, loop.model(torch.tensor(x / np.float32(255))).detach()[:, 0]), abs=1e-5
    )


def test_a_model_of_the_other_kind_of_target_is_refused_with_the_one_to_use(diabetes):
    for model, dataset, message in (
        ("logistic", diabetes, "is a quantity. Use --model linear"),
        ("linear", "iris", "has 3 classes. Use --model logistic"),
        ("linear", "digits", "has 10 classes. Use --model logistic"),
        ("mlp:10-32-10", diabetes, "has 10 outputs, but the target is a quantity"),
    ):
        spec = RunSpec(model=model, dataset=dataset)
        with pytest.raises(InputError, match=message):
            workloads.check_pair(spec, datasets.describe_for(spec))


def test_the_models_on_offer_follow_the_target(diabetes, tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 2))
    ratings = save_table(tmp_path / "ratings.csv", x, np.arange(60) % 5)
    for dataset, expected in ((diabetes, ["linear"]), ("iris", ["logistic"]), (ratings, ["linear", "logistic"])):
        offered = workloads.models_for(datasets.describe(dataset))
        assert [model.name for model in offered if model.learns != "both"] == expected
        for model in offered:
            spec = RunSpec(model=model.name, dataset=dataset)
            workloads.check_pair(spec, datasets.describe_for(spec))
