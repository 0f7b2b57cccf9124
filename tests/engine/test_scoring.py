"""A run's score, and the outcome that it keeps."""

import math

import numpy as np
import pytest
from pytest import approx
from sklearn.metrics import confusion_matrix, r2_score

from mlhw import datasets
from mlhw.datasets.preprocessing import Preprocessing
from mlhw.engine import scoring
from mlhw.workloads.dataset_info import DatasetInfo


def outcome(true, predicted, n_classes=0, **scale):
    classes = tuple(map(str, range(n_classes)))
    data = DatasetInfo(name="t", kind="tabular", input_shape=(1,), classes=classes, n_train=1, n_test=len(true))
    return scoring.outcome(true, predicted, data, Preprocessing(**scale))


@pytest.mark.parametrize("error", [0, 0.5, 3, 1e30])
def test_r2_is_scikit_learns_also_below_zero(error):
    true, noise = np.random.default_rng(0).normal(size=(2, 500)).astype(np.float32)
    predicted = true + noise * np.float32(error)
    assert scoring.score(true, predicted) == approx(r2_score(true.astype(float), predicted.astype(float)))


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("true", [[0, 1], [0.0, 1.0], [1.0, 1.0]])
def test_a_prediction_that_is_not_finite_gives_nan(true, bad):
    assert math.isnan(scoring.score(np.array(true), np.array([0, bad])))


@pytest.mark.parametrize(
    ("true", "reason"), [([0.1] * 7, "the same target"), ([0.1], "at least two"), ([0.1, math.inf], "outliers")]
)
def test_an_undefined_r2_is_left_out_with_the_reason(true, reason):
    true = np.array(true, np.float32)
    predicted = np.full_like(true, 0.1)
    assert scoring.score(true, predicted) is None
    kept, notice = outcome(true, predicted)
    assert kept.predictions[0] == (0.1, 0.1) and reason in notice.text


@pytest.mark.parametrize("unit", [1e-9, 1, 1e12])
def test_the_kept_predictions_span_the_target_evenly_in_its_own_unit(unit):
    values = np.random.default_rng(0).permutation(9991)
    true = ((values - 5000) / 2884).astype(np.float32)
    (kept,) = outcome(true, -true, target_mean=5000 * unit, target_std=2884 * unit)
    expected = [(value, 10_000 - value) for value in range(0, 9991, 10)]
    assert np.array(sorted(kept.predictions)) / unit == approx(np.array(expected), abs=1e-9)


def test_the_confusion_matrix_is_scikit_learns_with_a_row_for_an_absent_class():
    true, predicted = np.random.default_rng(0).integers(0, 4, (2, 100))
    (kept,) = outcome(true, predicted.astype(np.float32), 5)
    assert np.array_equal(kept.confusion, confusion_matrix(true, predicted, labels=range(5)))


def test_a_notice_stands_for_a_matrix_that_is_too_large_or_would_miss_predictions():
    true, most = np.array([0, 1]), scoring.MAX_CONFUSION_CLASSES
    assert len(outcome(true, true, most)[0].confusion) == most
    assert f"up to {most} classes, not {most + 1}" in outcome(true, true, most + 1)[0].text
    assert "more outputs than the data's 2 classes" in outcome(true, true + 1, 2)[0].text


def test_the_outcome_is_that_of_the_last_epoch_and_not_of_the_profiled_pass(tuned_run):
    run, _ = tuned_run
    assert np.trace(run.confusion) / np.sum(run.confusion) == run.epochs[-1].accuracy
    assert np.sum(run.confusion, axis=1).tolist() == np.bincount(datasets.load("digits", seed=0).test.y).tolist()


def test_the_outcome_agrees_with_the_score_of_a_model_that_answers_at_random(trained, own_model):
    run = trained(model=own_model("return F.dropout(self.fc(x.flatten(1)), 0.5)"), preset="reference", epochs=1)
    assert np.trace(run.confusion) / np.sum(run.confusion) == run.epochs[-1].accuracy
