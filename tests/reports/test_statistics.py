import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rlsandbox.reports import statistics
from rlsandbox.studies.transfer.measures import area, judged, samples_to_threshold, speedup

STEPS = np.arange(0, 1001, 100)


def test_the_t_interval_of_one_to_five():
    assert statistics.t_interval([1, 2, 3, 4, 5])[:3] == pytest.approx((3, 1.0368, 4.9632), abs=1e-4)


def test_one_seed_has_no_interval():
    assert statistics.t_interval([7])[:3] == pytest.approx((7, math.nan, math.nan), nan_ok=True)


@given(st.floats(-1e6, 1e6), st.integers(2, 30))
def test_identical_scores_have_an_interval_of_no_width(score, seeds):
    assert statistics.t_interval([score] * seeds)[:3] == (score, score, score)


def test_the_interquartile_mean_and_its_mark_of_roughness():
    interval = statistics.interquartile_mean([[0, 1, 2, 3, 4, 5, 6, 100]])
    assert (interval.estimate, interval.rough) == (3.5, True)
    assert not statistics.interquartile_mean([range(10)]).rough


def test_the_bootstrap_resamples_within_each_env():
    assert statistics.interquartile_mean([[0] * 10, [1] * 10])[:3] == (0.5, 0.5, 0.5)


def test_probability_of_improvement_counts_ties_half_and_averages_envs():
    assert statistics.probability_of_improvement([[1, 2], [9, 9]], [[2, 3], [0, 0]]).estimate == (0.125 + 1) / 2


def test_holm_worked_by_hand():
    assert statistics.holm([0.04, 0.01, math.nan, 0.03]) == pytest.approx([0.06, 0.03, math.nan, 0.06], nan_ok=True)


def test_a_pair_is_welchs_test():
    (pair,) = statistics.pairwise_differences({"a": [1, 2, 3], "b": [4, 6, 8, 10]})
    t, freedom = 5 / math.sqrt(1 / 3 + 5 / 3), 4 / ((1 / 3) ** 2 / 2 + (5 / 3) ** 2 / 3)
    assert (pair.difference, pair.p_value) == pytest.approx((-5, 2 * stats.t.sf(t, freedom)))


def test_two_seeds_that_happen_to_agree_prove_nothing():
    assert statistics.pairwise_differences({"a": [1, 1], "b": [2, 2]})[0].p_value == pytest.approx(1 / 3)
    assert statistics.pairwise_differences({"a": [1] * 5, "b": [2] * 5})[0].p_value < 0.01


def test_intervals_cover_the_truth():
    rng = np.random.default_rng(0)
    _, low, high = statistics.t_intervals(rng.normal(size=(5, 4000)))
    assert np.mean((low < 0) & (high > 0)) == pytest.approx(0.95, abs=0.012)
    intervals = [statistics.interquartile_mean(rng.normal(size=(3, 15))) for _ in range(200)]
    assert 0.89 <= np.mean([each.low < 0 < each.high for each in intervals]) <= 0.99


def test_equal_agents_are_rarely_told_apart_however_many_there_are():
    rng = np.random.default_rng(0)
    families = [
        statistics.pairwise_differences(dict(zip("abcd", rng.normal(size=(4, 8)), strict=True))) for _ in range(200)
    ]
    assert np.mean([any(pair.p_value < 0.05 for pair in pairs) for pairs in families]) <= 0.08


def ramps(*reaching_one_at):
    return np.minimum(1, STEPS / np.array(reaching_one_at)[:, None])


def test_samples_to_threshold_and_area_by_hand():
    curves = np.vstack([ramps(500, 2000), np.ones(11)])
    assert samples_to_threshold(STEPS, curves, 0.7).tolist() == pytest.approx([350, math.inf, 100])
    assert area(STEPS, curves) == pytest.approx([0.75, 0.25, 1])


def test_speedup_is_the_geometric_mean_of_paired_ratios():
    found = speedup(STEPS, ramps(400, 200), ramps(800, 1600), threshold=0.5)
    margin = stats.t.ppf(0.975, 1) * math.log(2)
    assert found.ratio[:3] == pytest.approx((4, 4 / math.exp(margin), 4 * math.exp(margin)))


@pytest.mark.parametrize(
    ("arm", "baseline", "bound", "ratio"),
    [(9000, 500, "upper", 0.25), (500, 9000, "lower", 4), (9000, 8000, "none", math.nan)],
)
def test_a_censored_run_gives_a_bound(arm, baseline, bound, ratio):
    found = speedup(STEPS, ramps(arm, arm), ramps(baseline, baseline), threshold=0.5)
    assert (found.bound, found.ratio.estimate) == (bound, pytest.approx(ratio, nan_ok=True))


def test_a_start_above_the_threshold_is_a_bound_and_two_give_no_speedup():
    high, rising = np.full((2, 11), 0.9), ramps(1000, 1000)
    assert speedup(STEPS, high, rising, 0.5).bound == "lower"
    assert speedup(STEPS, rising, high, 0.5).bound == "upper"
    assert math.isnan(speedup(STEPS, high + 0.05, high, 0.5).ratio.estimate)


def test_the_speedups_range_shows_curves_that_cross():
    steps, late_bloomer, steady = np.array([0, 1, 300, 400, 600]), [0, 0, 0, 0.6, 0.6], [0, 0.001, 0.3, 0.4, 0.6]
    found = speedup(steps, np.array([late_bloomer]), np.array([steady]), 0.3)
    assert (found.least, found.most) == pytest.approx((100 / (300 + 100 / 6), 500 / (300 + 500 / 6)))


def test_a_log_axis_weighs_each_doubling_alike():
    sizes, curve = np.array([10, 20, 40]), np.array([0, 0, 1])
    assert (area(sizes, curve), area(sizes, curve, log_axis=True)) == pytest.approx((1 / 3, 1 / 4))


def test_among_many_contrasts_of_equal_arms_95_studies_in_100_find_nothing():
    studies = np.random.default_rng(0).normal(size=(300, 6, 10))
    are_clean = [{verdict for _, verdict in judged(list(gains))} == {"not distinguishable"} for gains in studies]
    assert np.mean(are_clean) == pytest.approx(0.95, abs=0.03)


def test_only_the_harmed_task_is_called_harmed():
    gains = np.random.default_rng(0).normal(0, 0.01, (3, 10)) + np.array([0.2, 0, -0.2])[:, None]
    assert [verdict for _, verdict in judged(list(gains))] == ["helped", "not distinguishable", "hurt"]
