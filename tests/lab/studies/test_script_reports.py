"""Stored runs of a user's script in `mlhw compare` and in the lab report."""

import csv
import io

import pytest

from mlhw import lab
from mlhw.analysis.language import LANGUAGES
from mlhw.errors import InputError
from mlhw.events import events_of
from mlhw.lab.runs import queueing
from mlhw.lab.studies import comparisons, predicted_gpus, reports
from mlhw.report.charts.figures import plot
from mlhw.report.document import render
from tests.analysis.made_up import imported, on_cluster_and_colab, run, script
from tests.in_process import mlhw

MARKUP = "=1+1 <b>x</b> **y** [a](http://example.org)"


@pytest.fixture
def drawn(monkeypatch):
    """The report's charts, which are kept and not drawn."""
    charts = []

    def keep(chart, *_, **__):
        charts.append(chart)
        return b'<svg viewBox="0 0 1 1"></svg>'

    monkeypatch.setattr(render, "draw", keep)
    return charts


def stored(runs):
    return [queueing.record(events_of(one)).id for one in runs]


def rows_of(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def test_compare_gives_the_steps_and_says_what_it_compared():
    ids = stored(on_cluster_and_colab())
    found = lab.compare(ids[:3], ids[3:])
    assert (found.compared_by, found.winner, found.speedup_overall) == ("step", "candidate", None)
    assert found.speedup_steady == pytest.approx(10)
    assert (found.candidate.samples_per_step, found.candidate.steady_epoch_s) == (64, None)
    assert (found.baseline.bottleneck, found.candidate.bottleneck) == ("model", "input")
    printed = mlhw("compare", ",".join(ids[:3]), ",".join(ids[3:])).stdout
    assert "Epoch, scaled from steps" in printed and "Steady epoch" not in printed
    with pytest.raises(InputError, match="mixes: arguments"):
        lab.compare(stored([script(0.1, "--amp"), script()]), ids[3:])


def test_the_lab_report_of_a_script_on_a_cluster_and_on_colab(drawn, tmp_path):
    saved = lab.save_comparison("Lab", stored(on_cluster_and_colab()))
    text = lab.write_report(saved.id, tmp_path / "report.md")[0].read_text()
    assert "Tesla T4 (colab) trains 10.0× faster than CPU (cluster)" in text
    assert "| CPU (cluster) | 3 | 100 ms | 64 | ≈ 10.0 s |" in text and "A scaled epoch was not measured" in text
    assert "Their own speed-up is about 30.0×, and that of the whole step 10.0×" in text
    assert "| PyTorch | 2.9.1 | 2.8.0+cu126 |" in text.partition("| Setting | CPU (cluster) | Tesla T4 (colab) |")[2]
    assert "/content/train.py --lr=0.1 --data=/content/mnist" in text
    assert [word for word in ("preset", "not stated", "Steady epoch", "Seeds", "--seed") if word in text] == []
    assert [str(chart.title) for chart in drawn] == ["Time of a step", "Where one step's time goes"]
    cpu, gpu = rows_of((tmp_path / "report_files" / "series.csv").read_bytes())
    assert (float(cpu["scaled_epoch_s"]), cpu["steady_epoch_s"]) == (pytest.approx(10, rel=1e-3), "")
    assert gpu["compared_by"] == "step"

    spanish = lab.write_report(saved.id, tmp_path / "informe.html", lang="es")[0].read_text()
    assert "entrena 10,0× más rápido" in spanish and "Época extrapolada" in spanish and "Qué probar" in spanish


@pytest.mark.parametrize("epochs", [(), (12, 10, 10)])
def test_no_gpu_is_predicted_for_a_stored_script_and_the_advisor_is_named(drawn, monkeypatch, epochs):
    monkeypatch.setattr(predicted_gpus, "_predicted", lambda *_, **__: pytest.fail("It would trace the script."))
    measured = script(epochs=epochs)
    found = predicted_gpus.with_predictions(comparisons.analyse([measured]), ["Tesla T4"])
    assert predicted_gpus.jobs_to_trace(found) == []
    assert found.experiments[0].unpredicted[0].endswith(f"mlhw advise --run {measured.id}")
    assert f"mlhw advise --run {measured.id}" in reports.html(found, None, "en")


@pytest.mark.parametrize("lang", LANGUAGES)
@pytest.mark.parametrize(
    "others",
    [
        [script(0.01, epochs=(4, 1), device="cuda:0"), script(epochs=(9,)), script(0.2, "-b", "8", samples_per_step=8)],
        [script(samples_per_step=None, steps_per_epoch=None, shares=None, models=[], optimizers=[], on="there")],
        [
            script(more={"status": status, "script_steps": None, "setup": None}, on=status)
            for status in ("failed", "queued")
        ],
        [run()],
        [imported((3, 2, 2))],
    ],
    ids=["whole", "little found", "no step", "built in", "imported"],
)
def test_any_company_gets_a_report_in_which_arguments_stay_text(drawn, lang, others):
    found = comparisons.analyse([script(0.1, MARKUP, models=[{"name": MARKUP, "n_parameters": 1}]), *others])
    page, files = reports.html(found, None, lang), reports.markdown(found, None, lang)
    assert "&lt;b&gt;x" in page and "<b>x" not in page
    assert "**y**" not in files["report.md"].decode().partition("```")[0]
    assert not any(cell.startswith("=") for row in rows_of(files["report_files/series.csv"]) for cell in row.values())
    assert all(plot(chart).data for chart in drawn)
