from dataclasses import replace

import pytest

from mlhw.analysis.speedup import PredictedSeries
from mlhw.report.charts import study_charts
from mlhw.report.tables import comparison_tables
from mlhw.time_range import TimeRange
from mlhw.workloads.loop_options import ladder
from tests.analysis.made_up import only, repeats


def by_width(device, seconds):
    widths = (32, 128, 512)
    return [
        one for w, s in zip(widths, seconds, strict=True) for one in repeats(s, device=device, model=f"mlp:*-{w}-*")
    ]


def test_the_overtaking_point_lies_between_the_points_that_were_measured():
    found = only([*by_width("cpu", (1, 2, 16)), *by_width("cuda", (4, 4, 8))])
    (crossing,) = found.sweeps[0].crossings
    assert (crossing.after, crossing.by, crossing.x) == (128, 512, pytest.approx(256))
    assert str(found.headline) == "Tesla T4 overtakes CPU between width 128 and width 512."
    assert study_charts.comparison(found)[0].markers[0][0] == pytest.approx(256)


def test_curves_that_never_cross_or_cross_within_noise_say_so():
    apart = only([*by_width("cpu", (1, 2, 4)), *by_width("cuda", (4, 4, 8))])
    assert str(apart.headline) == "CPU stays ahead of Tesla T4 over the whole sweep, by 2.00× to 4.00×."
    close = only([*by_width("cpu", (1, 2, 4.01)), *by_width("cuda", (4, 4, 4))])
    assert "within the noise" in str(close.headline)


def test_a_predicted_curve_is_marked_and_changes_no_measured_figure():
    measured = only(by_width("cpu", (1, 2, 16)))
    guesses = tuple(PredictedSeries("T4", one, TimeRange(4, 3, 5)) for one in measured.series)
    both = replace(measured, predictions=guesses)
    assert str(both.headline) == str(measured.headline)
    assert list(map(str, both.predicted)) == ["T4 (predicted) would overtake CPU between width 128 and width 512."]
    assert both.support == measured.support
    assert comparison_tables.speedups(both) == comparison_tables.speedups(measured)
    assert [line.provenance for line in study_charts.comparison(both)[0].lines] == ["measured", "predicted"]


@pytest.mark.parametrize(("axis", "nouns"), [("threads", "threads than with 1 thread"), ("nproc", "processes")])
def test_parallel_sweeps_give_speedup_and_efficiency(axis, nouns):
    runs = [one for n, s in ((1, 12), (2, 6), (4, 4)) for one in repeats(s, cores=4, **{"threads": 1, axis: n})]
    found = only(runs)
    (sweep,) = found.sweeps
    assert sweep.curves[0].speedups == pytest.approx([1, 2, 3])
    assert sweep.curves[0].efficiencies == pytest.approx([1, 1, 0.75])
    assert f"3.00× faster with 4 {nouns}" in str(found.headline)
    assert "efficiency of 75%" in str(found.headline)
    assert not found.unfair


def test_processes_that_share_out_the_cores_are_one_sweep_and_not_unfair():
    found = only([one for n in (1, 2, 4) for one in repeats(8 / n, cores=4, nproc=n, setup={"threads": 4 // n})])
    assert ([sweep.axis for sweep in found.sweeps], found.unfair) == (["nproc"], [])


def test_a_ladder_says_what_each_rung_bought():
    rungs = ladder(("cpu",))[:4]
    times = (12, 4, 4, 2)
    found = only(
        [one for r, s in zip(rungs, times, strict=True) for one in repeats(s, preset="reference", options=r.options)]
    )
    assert found.main.steady.value == pytest.approx(6)
    assert f"“{rungs[1].title}”, at 3.00×" in str(found.support[0])
    rows = [list(map(str, row)) for row in comparison_tables.ladder(found.ladders[0], found).rows]
    assert [(row[0], row[-2], row[-1]) for row in rows[1:]] == [
        (rungs[1].title, "3.00×", "faster"),
        (rungs[2].title, "3.00×", "no clear difference"),
        (rungs[3].title, "6.00×", "faster"),
    ]


def test_a_lead_that_is_clear_at_one_point_is_not_claimed_for_the_whole_sweep():
    found = only([*by_width("cpu", (1, 2, 3.99)), *by_width("cuda", (4, 4, 4))])
    assert (
        str(found.headline)
        == "CPU leads Tesla T4 by up to 4.00×, but in part of the sweep the lead is within the noise."
    )


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        ((1, 2, 2.5), "CPU would stay ahead of T4 (predicted) over the whole sweep"),
        ((1, 2, 3.5), "in part of the sweep the lead is within the prediction's range"),
        ((1, 2, 4.5), "would cross between width 128 and width 512, but the lead there is within"),
        ((3.1, 3.5, 3.9), "No clear difference is predicted"),
    ],
)
def test_a_predicted_lead_counts_only_outside_the_predictions_range(seconds, words):
    measured = only(by_width("cpu", seconds))
    guesses = tuple(PredictedSeries("T4", one, TimeRange(4, 3, 5)) for one in measured.series)
    (said,) = replace(measured, predictions=guesses).predicted
    assert words in str(said)
