"""R² in verdicts, tables and charts, and runs that are not one job though their model and file are the same."""

import csv
import io
import re
from datetime import date

import pytest

from mlhw.analysis.findings import analyse
from mlhw.analysis.language import LANGUAGES, phrase_book, say
from mlhw.report.charts import study_charts
from mlhw.report.charts.drawing import draw
from mlhw.report.document import render
from mlhw.report.document.sections import Front, document
from mlhw.report.tables import spreadsheets
from mlhw.results import Fit
from tests.analysis.made_up import imported, only, regression, run
from tests.made_runs import queued

FAST = (0.1, 0.1, 0.1)


def forest(accuracy):
    return run((), model="forest", more={"fit": Fit(fit_s=0.1, predict_s=0.01, accuracy=accuracy)})


def test_a_regression_has_a_score_and_no_accuracy():
    made = regression(r2=[-3.0, -0.5, -1.0])
    assert (made.metric, made.best_score, made.best_accuracy, made.baseline_accuracy) == ("r2", -0.5, None, None)
    assert made.but(setup=None).metric == queued(model="linear").metric == "r2"
    assert imported(FAST).but(setup=made.setup).metric == "accuracy"


def test_the_time_to_a_score_is_in_r2_which_may_be_negative_and_a_target_accuracy_does_not_apply():
    runs = [regression(r2=[-2.0, -0.2504, -0.1]), regression(FAST, r2=[-1.0, -0.9, -0.2501], device="cuda")]
    for found in (only(runs), only(runs, target_accuracy=0.5)):
        assert (found.target.score, found.target_accuracy) == (-0.251, None)
        assert [one.to_target_s for one in found.costs.values()] == pytest.approx([2, 0.3])


@pytest.mark.parametrize(("other", "agrees"), [(0.9, True), (0.89, True), (0.8, False), (-5.0, False)])
def test_a_gap_in_r2_is_judged_by_the_test_sets_size(other, agrees):
    assert only([regression(r2=0.9), regression(FAST, r2=other, device="cuda")]).main.parity.agrees is agrees


def test_the_best_classical_model_is_found_among_negative_scores():
    found = only([regression(), regression((), r2=-2.0, model="tree"), regression((), r2=-0.5, model="linear")])
    assert found.classical.candidate.spec.model == "linear"


def test_an_accuracy_is_never_set_against_an_r2():
    found = only([run(accuracy=0.6), regression((), r2=0.95, model="linear"), forest(0.5)])
    assert found.classical.candidate.spec.model == "forest"
    (mixed,) = (pair for pair in found.contrasts if pair.candidate.metric == "r2")
    assert (mixed.parity, found.target) == (None, None)
    assert "metric" in [caution.code for caution in found.unfair]
    _, accuracies, r2s = study_charts.comparison(found)
    assert ([bar.value for bar in accuracies.bars], [bar.value for bar in r2s.bars]) == ([60, 50], [0.95])


@pytest.mark.parametrize("lang", LANGUAGES)
@pytest.mark.parametrize("other", [0.8123, 0.81, 0.4, -0.4])
def test_a_report_of_regressions_never_speaks_of_accuracy_or_shows_r2_as_a_percentage(monkeypatch, lang, other):
    charts = []
    monkeypatch.setattr(render, "draw", lambda chart, *_, **__: charts.append(chart) or b"")
    runs = [regression(r2=0.8123, seed=seed) for seed in (0, 1)] + [regression((), r2=other, model="linear")]
    runs += [regression(FAST, r2=other, device="cuda", seed=seed) for seed in (0, 1)]
    text = render.markdown(document(analyse(runs), Front("A study", date(2026, 1, 1))), lang, "f")[0]
    text += " ".join(say(name, lang) for chart in charts for name in (chart.title, chart.x_title, chart.y_title))
    assert ("0.8123" if lang == "en" else "0,8123") in text.replace("\\", "")
    assert not re.search(r"(?i)accura|exactitud|81\W+2\d?\W*%|points|puntos", text)


def test_each_wording_for_r2_stands_in_for_one_of_accuracy():
    book = phrase_book()
    assert [key for key in book if key.endswith("_r2") and key.removesuffix("_r2") not in book] == []


def test_a_negative_r2_has_its_bar_in_a_report():
    *_, bars = study_charts.comparison(only([regression(r2=-0.5), regression((), r2=-2.0, model="linear")]))
    assert b">-2</text>" in draw(bars, "en", "svg")


def test_spreadsheets_keep_r2_out_of_the_accuracy_columns():
    found = analyse([regression(r2=-0.5)])
    (series,) = csv.DictReader(io.StringIO(spreadsheets.series_csv(found)))
    assert [series[name] for name in ("metric", "best_score", "best_accuracy", "target_accuracy")] == [
        *("r2", "-0.5", "", "")
    ]
    epoch = next(csv.DictReader(io.StringIO(spreadsheets.epochs_csv(found))))
    assert (epoch["r2"], epoch["accuracy"]) == ("-0.5", "")


@pytest.mark.parametrize("content", ["abc", "other"])
def test_runs_that_ignore_other_columns_are_told_apart_and_are_not_one_job(content):
    without = run(FAST, accuracy=0.4, ignore=("name", "id"), data=content)
    found = only([run(), without])
    assert without.title == "MLP on Digits without id, name, CPU, tuned"
    assert [str(one.label) for one in found.series] == ["CPU (no column ignored)", "CPU (without id, name)"]
    assert (found.main.parity, found.advice) == (None, None)
    assert [str(caution.text).partition(".")[0] for caution in found.cautions] == [
        "Different columns: no column ignored against without id, name"
    ]


def test_experiments_that_ignore_other_columns_have_other_titles():
    runs = [run(device=device, ignore=ignore) for ignore in ((), ("id",)) for device in ("cpu", "cuda")]
    assert [str(one.title) for one in analyse(runs).experiments] == ["MLP on Digits", "MLP on Digits without id"]
