"""The shipped coefficients against the published tables, and the fit against the product."""

import csv
import re
from pathlib import Path
from statistics import median

import numpy as np
import pytest

from mlhw.predictor.coefficients import accuracy, coefficients
from mlhw.predictor.memory.gpu_peak import predict_memory
from mlhw.predictor.timing.gpu_step import predict_step
from mlhw.report.charts.accuracy_figures import error_rows
from mlhw.workloads.registry import PUBLISHED_MODELS
from scripts.fitting import time_model
from scripts.fitting.tables import family_of, folds, read_rows


def shipped_rows(shared, folder, table, column):
    """Those that need no trace."""
    names = {model.name for model in PUBLISHED_MODELS}
    with (shared / "gpu-data" / table).open(newline="") as source, (folder / table).open("w", newline="") as copy:
        reader = csv.DictReader(source)
        writer = csv.DictWriter(copy, reader.fieldnames)
        writer.writeheader()
        writer.writerows(row for row in reader if row["model"] in names and row["image_size"] == "224")
    return read_rows(folder / table, column)


@pytest.fixture(scope="module")
def timed_rows(shared, tmp_path_factory):
    return shipped_rows(shared, tmp_path_factory.mktemp("tables"), "step_time.csv", "step_ms")


def test_the_shipped_coefficients_still_reproduce_the_tables(timed_rows, shared, tmp_path):
    errors = [abs(predict_step(row.profile, row.job, row.gpu).step_ms / row.measured - 1) for row in timed_rows]
    assert len(errors) > 250 and median(errors) < 0.1
    rows = shipped_rows(shared, tmp_path, "memory.csv", "peak_mib")
    errors = [abs(predict_memory(row.profile, row.job, row.gpu).peak_mib / row.measured - 1) for row in rows]
    assert len(errors) > 25 and median(errors) < 0.05


def test_the_fit_computes_what_the_product_does(timed_rows):
    data, shipped = time_model.design(timed_rows), coefficients()["time"]["log_factors"]
    factors = np.array([[shipped[trait].get(tag, 0) for tag in data.tags] for trait in data.traits])
    product_ms = [predict_step(row.profile, row.job, row.gpu).step_ms for row in timed_rows]
    assert np.exp(time_model.predict(data, factors)[0]) * 1000 == pytest.approx(product_ms)


def test_a_left_out_gpus_readings_do_not_reach_the_fit(timed_rows, monkeypatch):
    monkeypatch.setattr(time_model, "_ITERATIONS", 2)
    rows = timed_rows[::16]
    data = time_model.design(rows)
    masks = list(folds(rows, lambda row: row.gpu.name, 3))
    assert (np.sum(masks, axis=0) == 1).all()
    out, kept = ({row.gpu.name for row, hit in zip(rows, mask, strict=True) if hit} for mask in (masks[0], ~masks[0]))
    assert not out & kept
    spoilt = data._replace(log_measured_s=data.log_measured_s + 5 * masks[0])
    assert time_model.fit(spoilt, ~masks[0]) == pytest.approx(time_model.fit(data, ~masks[0]))


def test_relatives_are_one_family():
    relatives = ("torchvision:resnet50", "timm:gluon_resnext50_32x4d", "timm:seresnet18", "timm:wide_resnet50_2")
    assert {family_of(model) for model in relatives} == {"resnet"}
    assert (
        family_of("timm:tf_efficientnetv2_b0") == family_of("timm:efficientnet_b3") != family_of("timm:efficientvit_m4")
    )


def test_the_docs_give_the_shipped_errors():
    page = (Path(__file__).parents[2] / "docs" / "accuracy.md").read_text(encoding="utf-8")
    titles = {"time": "Step time", "memory": "Peak memory", "scaling": "Several GPUs"}
    for part, title in titles.items():
        for left_out, summary in accuracy()[part].items():
            assert sum(count for *_, count in summary["bins"]) == summary["sources"]["all"]["rows"]
            unseen = {"families": "model families", "gpus": "GPUs"}[left_out]
            section = page.split(f"### {title}, unseen {unseen}\n")[1].split("\n#")[0]
            assert table_in(section) == [list(row.values()) for row in error_rows(summary)]

    def pooled(part, figure, digits):
        return [f"{accuracy()[part][out]['sources']['all'][figure]:.{digits}%}" for out in ("families", "gpus")]

    headline = [[re.search(r"[0-9.]+%", cell)[0] for cell in row[2:]] for row in table_in(page.split("\n## ")[0])]
    assert headline == [
        pooled("time", "median_error", 1),
        pooled("memory", "median_error", 1),
        pooled("memory", "p90_error", 1),
        pooled("time", "in_range", 0),
        pooled("memory", "in_range", 0),
    ]


def table_in(text):
    """Its rows of cells, without the header."""
    return [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| ")][1:]
