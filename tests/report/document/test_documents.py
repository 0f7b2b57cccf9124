"""Whole documents from chosen results. Drawing is slow and is tested apart, so most of these leave it out."""

import csv
import io
import re
from dataclasses import replace
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from mlhw.analysis.findings import analyse
from mlhw.analysis.language import LANGUAGES
from mlhw.analysis.speedup import PredictedSeries
from mlhw.report.charts.figures import plot
from mlhw.report.document import render
from mlhw.report.document.sections import Front, document
from mlhw.report.tables import spreadsheets
from mlhw.results import Breakdown, Fit, Sample, Summary
from mlhw.time_range import TimeRange
from mlhw.workloads.loop_options import ladder
from mlhw.workloads.titles import UNKNOWN_DEVICE
from tests.analysis.made_up import repeats, run

NAME = "=1+1 <script>x</script> **b** [a](http://example.org) | `c` $d$"


@pytest.fixture(autouse=True)
def charts_without_matplotlib(monkeypatch):
    drawn = []

    def keep(chart, *_, **__):
        drawn.append(chart)
        return b'<svg viewBox="0 0 1 1"></svg>'

    monkeypatch.setattr(render, "draw", keep)
    return drawn


def written(found, lang="en", title="A study"):
    return render.markdown(document(found, Front(title, date(2026, 1, 1), commands=["mlhw study x"])), lang, "f")[0]


def test_a_different_result_reads_differently():
    cpu = repeats(2)
    wins, loses, ties = (written(analyse(cpu + repeats(s, device="cuda"))) for s in (0.5, 8, 2.001))
    assert "4.00× faster" in wins and "Use Tesla T4" in wins and "slower" not in wins
    assert "4.00× slower" in loses and "Use CPU" in loses
    assert "no reason to prefer" in ties and "Use " not in ties


def test_the_discussion_says_when_a_better_loop_beats_the_gpu():
    def discussed(tuned_cpu_s):
        grid = {
            ("cpu", "reference"): 24,
            ("cpu", "tuned"): tuned_cpu_s,
            ("cuda", "reference"): 12,
            ("cuda", "tuned"): 2,
        }
        return written(analyse([one for (on, loop), s in grid.items() for one in repeats(s, device=on, preset=loop)]))

    assert "2.00× with the textbook loop and 4.00× with the tuned one. The tuned loop on the CPU even" in discussed(8)
    assert "outruns" not in discussed(16)


def test_the_spanish_report_has_no_english_and_no_decimal_point():
    more = {"breakdown": Breakdown(input_s=5, transfer_s=0, forward_s=1, backward_s=2, optimizer_s=1)}
    runs = [*repeats(2.5, preset="reference", more=more), *repeats(1.5), *repeats(0.5, first_s=9, device="cuda")]
    text = written(analyse(runs), "es", "Un estudio")
    prose = re.sub(r"```.*?```|\]\(.*?\)|mlhw [\d.]+", "", text, flags=re.DOTALL)
    assert not re.findall(r"\d\.\d|\b(?:the|and|with|of|epoch|faster)\b", prose)
    headings = re.findall(r"^## \d\. (\w+)", text, flags=re.MULTILINE)
    assert headings == ["Objetivo", "Entornos", "Metodología", "Experimento", "Discusión", "Conclusión", "Cómo"]


def test_names_stay_text_in_html_markdown_and_csv():
    found = analyse([run(on=NAME, more={"name": NAME}), run([0.5] * 3, device="cuda")])
    page = render.html(document(found, Front(NAME, date(2026, 1, 1), [NAME], commands=[f"```\n{NAME}"])), "en")
    assert "<script" not in page
    assert "&lt;script&gt;x" in page
    rendered = MarkdownIt("commonmark").enable("table").render(written(found, title=NAME))
    assert not re.search("<script|<a |<strong>b|<code>c", rendered)
    assert "<h1>=1+1 &lt;script&gt;x&lt;/script&gt; **b** [a](http://example.org) | `c` $d$</h1>" in rendered
    for sheet in (spreadsheets.series_csv(found), spreadsheets.epochs_csv(found)):
        assert next(csv.DictReader(io.StringIO(sheet)))["series"] == f"'{NAME}"


@pytest.mark.parametrize(
    ("epoch_s", "fits", "words"),
    [(0.1, True, "20.0× faster than CPU"), (8, True, "would not help"), (2, True, "no gain"), (1, False, "not to fit")],
)
def test_a_prediction_is_said_to_be_one_and_leaves_the_verdict_alone(epoch_s, fits, words):
    found = analyse([*repeats(4, preset="reference"), *repeats(2)])
    (measured,) = found.experiments
    guess = PredictedSeries("T4", measured.series[1], TimeRange(epoch_s, epoch_s / 2, epoch_s * 2), fits)
    found = replace(found, experiments=(replace(measured, predictions=(guess,)),))
    text = written(found)
    assert str(measured.headline) in text
    assert re.search(f"is predicted .*{words}", text)
    assert "No GPU was measured" in text
    assert ("predicted" in spreadsheets.series_csv(found)) == fits


def test_a_ladder_shows_its_lines_of_code():
    rungs = ladder(("cpu",))[:3]
    runs = [one for at, rung in enumerate(rungs) for one in repeats(3 - at, preset="reference", options=rung.options)]
    text = written(analyse(runs), "es")
    assert all(rung.code in text for rung in rungs)
    assert "Datos como tensores" in text


@st.composite
def any_run(draw):
    def pick(*choices):
        return draw(st.sampled_from(choices))

    times = draw(st.lists(st.sampled_from([1e-5, 0.01, 0.011, 1, 4000]), max_size=3))
    more = {"status": pick(*["succeeded"] * 6, "running", "queued", "failed", "diverged", "cancelled")}
    model = pick("mlp", "mlp", "mlp:*-8-*", "smallcnn", "forest")
    if model == "forest":
        times, more["fit"] = [], pick(None, Fit(fit_s=0.2, predict_s=0, accuracy=1))
    elif not times:
        summary = {"summary": Summary(mean_epoch_s=pick(None, 1), steady_epoch_s=pick(None, 2)), "source": "A paper"}
        more |= pick({}, {"setup": None, "machine": None}, {**summary, "provenance": "published"})
    more |= pick({}, {"unstated": ("model", "dataset", "seed", "threads", "batch_size"), "source": "mine.csv"})
    more["breakdown"] = pick(None, *(Breakdown(**dict.fromkeys(Breakdown.model_fields, s)) for s in (0, 1)))
    more["telemetry"] = pick((), [Sample(t_s=t, epoch=1, cpu_cores=0, gpu_power_w=0) for t in (0, 1)])
    more["phases"] = pick({}, {"startup": 1}, {"tuning": 2, "training": 1})
    spec = {"device": pick("cpu", "cuda"), "dataset": pick("digits", "digits", "iris"), "model": model}
    spec |= pick({}, {}, {"threads": 1}, {"batch_size": 8}, {"nproc": 2}, {"preset": "reference"})
    setup = {"flops_per_sample": pick(None, 1e6), "peak_flops_per_s": pick(None, 1e11)}
    one = {"on": pick("a", "a", "b"), "accuracy": pick(None, 0, 0.9), "setup": setup, "more": more, **spec}
    return [run([s * (1 + seed / 9) for s in times], seed=seed, **one) for seed in range(pick(1, 2))]


@settings(
    derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=["function_scoped_fixture"]
)
@given(st.lists(any_run(), min_size=1, max_size=5), st.booleans())
def test_any_mix_of_runs_makes_a_document_with_no_hole(charts_without_matplotlib, groups, planned):
    runs = [one for group in groups for one in group]
    found = analyse(runs, planned=planned)
    assert sorted(one.id for one in found.runs) == sorted(one.id for one in runs)
    for lang in LANGUAGES:
        charts_without_matplotlib.clear()
        assert not re.findall(r"\bNone\b|\bnan\b|\binf\b|\\\{", written(found, lang))
    assert all(plot(chart).data for chart in charts_without_matplotlib[-2:])
    assert not any(pair.winner and not pair.finished for one in found.experiments for pair in one.contrasts)
    assert spreadsheets.series_csv(found).count("\n") == 1 + sum(len(one.series) for one in found.experiments)


def test_a_run_cut_short_is_not_said_to_learn_less():
    cut = run([0.5], epochs=3, accuracy=0.3, device="cuda", more={"status": "cancelled"})
    assert "learn equally well" not in written(analyse([run(), cut]))


def test_a_device_that_nobody_stated_is_neither_a_cpu_nor_the_lack_of_a_gpu():
    unstated = {"unstated": ("device",), "source": "colab.csv"}
    found = analyse([run(setup={"device_name": UNKNOWN_DEVICE}, more=unstated)])
    assert "No GPU was measured" not in written(found)
    assert "Resultados en Dispositivo sin indicar" in written(found, "es")
    for sheet in (spreadsheets.series_csv(found), spreadsheets.epochs_csv(found)):
        assert next(csv.DictReader(io.StringIO(sheet)))["device"] == ""
