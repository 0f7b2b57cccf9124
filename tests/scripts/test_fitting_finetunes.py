"""The fit of fine-tunes against the product that uses its coefficients, on the published readings."""

import numpy as np
import pytest

from mlhw.predictor.language.finetune.prediction import predict_fine_tune
from scripts.fitting import finetune_model

pytestmark = pytest.mark.slow


@pytest.fixture
def rows(shared):
    return finetune_model.read_rows(shared / "gpu-data")


def test_the_shipped_coefficients_are_those_that_the_fit_gives_today(rows):
    timed = [row for row in rows if row.cells["step_ms"]]
    model = finetune_model.TimeModel(timed)
    steps_ms = np.exp(model.predict(model.fit(np.ones(len(timed), dtype=bool))))
    sized = [row for row in rows if row.cells["peak_mib"]]
    overheads = finetune_model.fit_overheads(sized, np.ones(len(sized), dtype=bool))

    for row, step_ms in zip(timed, steps_ms, strict=True):
        if row.source in finetune_model.FULLY_SPECIFIED:
            shipped = predict_fine_tune(row.model, row.job, row.gpu)
            assert shipped.step.step_ms == pytest.approx(step_ms, rel=0.005)
            assert shipped.memory.peak_mib == pytest.approx(finetune_model.peak_mib(row, overheads, "smi"), rel=0.005)


def test_no_run_that_ran_out_of_memory_is_said_to_fit(rows):
    fits = [predict_fine_tune(row.model, row.job, row.gpu).fit for row in rows if row.cells["oom"] == "true"]
    assert len(fits) == 15
    assert "yes" not in fits
