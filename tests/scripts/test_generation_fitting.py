"""The shipped factors for running a model against the published table, and the fit against the product."""

from statistics import median

import numpy as np
import pytest

from mlhw.predictor.coefficients import accuracy, coefficients
from mlhw.predictor.language.generation.prediction import GenerationPrediction
from scripts.fitting import generation_memory, generation_model
from scripts.fitting.generation_rows import read_rows


@pytest.fixture(scope="module")
def rows(shared):
    return read_rows(shared / "gpu-data" / "llm_generation.csv")


@pytest.mark.parametrize(("section", "rate", "most"), [("generation", "generated", 0.08), ("prompt", "prompt", 0.12)])
def test_the_fit_computes_what_the_product_does_and_reproduces_the_table(rows, section, rate, most):
    timed = [row for row in rows if getattr(row, f"{rate}_per_s")]
    data, shipped = generation_model.design(timed, section), coefficients()[section]["log_factors"]
    factors = np.array([[shipped.get(trait, {}).get(kind, 0) for kind in data.kinds] for trait in data.traits])
    product = [getattr(GenerationPrediction(row.setting, row.gpu), rate).per_s for row in timed]
    assert np.exp(generation_model.predict(data, factors)) == pytest.approx(product)
    errors = [abs(found / getattr(row, f"{rate}_per_s") - 1) for found, row in zip(product, timed, strict=True)]
    assert median(errors) < most


def test_readings_that_are_left_out_do_not_reach_the_fit(rows):
    timed = [row for row in rows if row.generated_per_s][::10]
    data, out = generation_model.design(timed, "generation"), np.array([row.gpu.vendor == "Apple" for row in timed])
    spoilt = data._replace(log_measured_s=data.log_measured_s + 5 * out)
    assert out.any()
    assert generation_model.fit(spoilt, ~out) == pytest.approx(generation_model.fit(data, ~out))


def test_no_run_that_ran_out_of_memory_is_said_to_fit(rows):
    assert {GenerationPrediction(row.setting, row.gpu).fit for row in rows if row.out_of_memory} == {"no"}
    checked = generation_memory.check(rows)
    assert checked["out_of_memory"].keys() == {"no"}
    assert checked["ran"]["yes"] > 0.98 * sum(checked["ran"].values())
    assert checked["tensors"]["qwen2.5-speed"]["p90_error"] < 0.03


@pytest.mark.parametrize("left_out", ["models", "gpus"])
def test_the_published_errors_meet_their_targets(left_out):
    generation, prompt = (accuracy()[section][left_out]["sources"]["all"] for section in ("generation", "prompt"))
    assert generation["median_error"] <= 0.1
    assert 0.72 <= generation["in_range"] <= 0.9 and 0.72 <= prompt["in_range"] <= 0.9
