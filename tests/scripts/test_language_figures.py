"""The manual's errors for language models are those of the shipped fit."""

from pathlib import Path

import pytest

from mlhw.predictor.coefficients import accuracy
from mlhw.report.charts.accuracy_figures import error_rows

ROOT = Path(__file__).parents[2]
TITLES = {
    "finetune_memory": "Peak memory",
    "finetune_time": "Step time",
    "generation": "Generated tokens a second",
    "prompt": "Prompt tokens a second",
}


@pytest.mark.parametrize("part", TITLES)
def test_the_manual_gives_the_shipped_errors_by_source(part):
    page = (ROOT / "docs" / "language-accuracy.md").read_text(encoding="utf-8")
    section = page.split(f"### {TITLES[part]}\n")[1].split("\n#")[0]
    written = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| ")][1:]
    models, gpus = ([list(row.values()) for row in error_rows(accuracy()[part][out])] for out in ("models", "gpus"))
    assert written == [
        [*one[:2], ", ".join(one[2:]), ", ".join(two[2:])] for one, two in zip(models, gpus, strict=True)
    ]
