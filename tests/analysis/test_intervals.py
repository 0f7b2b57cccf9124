"""Seeded simulations: equal series must not get a winner more often than the interval allows."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from mlhw.analysis.findings import analyse
from mlhw.analysis.speedup import ratio_interval
from tests.analysis.made_up import run

TIMES = st.lists(st.floats(1e-6, 1e6), min_size=2, max_size=8)
NOISE = {
    "lognormal": lambda random, n: random.lognormal(0, 0.08, n),
    "now and then disturbed": lambda random, n: random.lognormal(0, 0.02, n) * np.where(random.random(n) < 0.1, 2, 1),
}


def allowed(trials):
    """5%, and three standard errors of a simulation of this size."""
    return 0.05 + 3 * math.sqrt(0.05 * 0.95 / trials)


def misses(interval, truth=1):
    return not interval[0] <= truth <= interval[1]


def test_with_equal_repeats_it_is_scipys_welch_interval():
    slow, fast = [2.0, 2.3, 2.1], [1.0, 1.02, 0.97]
    expected = stats.ttest_ind(np.log(slow), np.log(fast), equal_var=False).confidence_interval(0.95)
    assert ratio_interval(slow, fast) == pytest.approx(np.exp(expected))


def test_one_repeat_gets_no_interval():
    assert ratio_interval([2.0], [1.0, 1.1, 0.9]) is None


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize("repeats", [(2, 2), (3, 3), (5, 5), (2, 10)])
def test_one_spec_against_itself_seldom_has_a_winner(noise, repeats):
    random, trials = np.random.default_rng(0), 2000
    winners = sum(misses(ratio_interval(*(NOISE[noise](random, n).tolist() for n in repeats))) for _ in range(trials))
    assert winners / trials <= allowed(trials)


def test_a_true_speedup_is_covered_and_found_when_one_side_is_noisier():
    random, trials = np.random.default_rng(1), 2000
    found = [
        ratio_interval(random.lognormal(math.log(2), 0.08, 3), random.lognormal(0, 0.03, 3)) for _ in range(trials)
    ]
    assert sum(misses(interval, 2) for interval in found) / trials <= allowed(trials)
    assert sum(low > 1 for low, _ in found) / trials > 0.99


def test_six_equal_machines_seldom_have_any_winner():
    random, trials = np.random.default_rng(2), 300
    machines = [run([1.0] * 2, on=f"node{n}", seed=seed) for n in range(6) for seed in range(3)]
    winners = uncorrected = 0
    for _ in range(trials):
        noisy = [
            one.model_copy(update={"epochs": tuple(epoch.model_copy(update={"train_s": by}) for epoch in one.epochs)})
            for one, by in zip(machines, random.lognormal(0, 0.08, len(machines)).tolist(), strict=True)
        ]
        (experiment,) = analyse(noisy).experiments
        assert len(experiment.contrasts) == 5
        winners += any(pair.winner for pair in experiment.contrasts)
        times = [[one.steady_epoch_s for one in series.runs] for series in experiment.series]
        uncorrected += any(misses(ratio_interval(times[0], other)) for other in times[1:])
    assert winners / trials <= 0.05 < allowed(trials) < uncorrected / trials


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(TIMES, TIMES, st.floats(1e-3, 1e3))
def test_swapping_sides_inverts_it_and_the_unit_of_time_does_not_matter(first, second, unit):
    low, high = ratio_interval(first, second)
    assert low * (1 - 1e-9) <= stats.gmean(first) / stats.gmean(second) <= high * (1 + 1e-9)
    assert ratio_interval(second, first) == pytest.approx((1 / high, 1 / low))
    assert ratio_interval([t * unit for t in first], [t * unit for t in second]) == pytest.approx((low, high), rel=1e-5)
    wider = ratio_interval(first, second, tests=4)
    assert wider[0] <= low <= high <= wider[1]
