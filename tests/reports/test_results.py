"""Frames, kept agents and figures."""

import numpy as np
import pytest
from doubles import QUIET, SMALL_DQN, scalars, weights
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats
from torch import nn

from rlsandbox import Experiment, InputError, evaluate, train
from rlsandbox.agents import DQN, QLearning, Sarsa
from rlsandbox.envs import FiniteMDP, GridWorld, as_finite_mdp
from rlsandbox.reports import statistics


@pytest.fixture(scope="module")
def cliff(tmp_path_factory):
    agents = {"q": QLearning(), "sarsa": Sarsa(), "random": "random"}
    study = Experiment(["CliffWalking-v1", "FrozenLake-v1"], agents, steps=6000, seeds=3, evaluations=12, keep="all")
    return study.run(tmp_path_factory.mktemp("cliff"), **QUIET)


def test_metrics_holds_what_tensorboard_shows(cliff):
    frame = cliff.metrics()
    assert frame.columns.tolist() == ["env", "agent", "seed", "step", "tag", "value"]
    one, shown = (
        frame.query("env == 'FrozenLake-v1' and agent == 'q' and seed == 1"),
        scalars(cliff.folder / "FrozenLake-v1/q/seed-1"),
    )
    assert set(one.tag) == {tag for tag in shown if tag.startswith(("eval/", "train/"))}
    for tag, rows in one.groupby("tag"):
        np.testing.assert_allclose(rows[["step", "value"]], shown[tag], rtol=1e-6)


def test_with_a_budget_of_episodes_steps_are_still_env_steps(tmp_path):
    results = Experiment(GridWorld("S.G"), "sarsa", episodes=4, seeds=1, evaluations=2, keep="all").run(
        tmp_path, **QUIET
    )
    curves, returns = results.curves(), results.metrics().query("tag == 'eval/return'")
    assert (returns.step.tolist(), returns.episode.tolist()) == (curves.step.tolist(), [0, 2, 4])
    assert results.agent(curves.env[0], "sarsa", step=curves.step[1]).q.any()


def test_steps_to_counts_the_runs_that_never_get_there(tmp_path):
    results = Experiment("FrozenLake-v1", "sarsa", steps=40, seeds=3, evaluations=4).run(tmp_path, **QUIET)
    for run, returns in zip(
        results.series[0].runs, ([0, 1, 0, 1, 1], [0, 0, 0, 0.5, 0], [0, 0, 0, 0, 0.4]), strict=True
    ):
        run.metrics.series["eval/return"] = list(zip(range(0, 41, 10), returns, strict=True))
    row = results.steps_to(0.5).iloc[0]
    assert row[["seeds", "censored", "median", "mean"]].tolist() == [3, 1, 30, pytest.approx((10 + 30 + 40) / 3)]
    assert (row.ci_low, row.ci_high) == (0, 40)
    assert results.steps_to(0.9).loc[0, ["censored", "median"]].tolist() == [2, np.inf]
    assert results.steps_to(0, below=True).loc[0, "mean"] == 0


def test_each_kept_agent_scores_what_its_evaluation_did(cliff, tmp_path):
    for row in cliff.curves().query("env == 'FrozenLake-v1' and agent == 'sarsa' and seed == 2").itertuples():
        assert evaluate(cliff.agent(row.env, "sarsa", 2, step=row.step), row.env).mean == row.eval_return
    with pytest.raises(InputError, match=r"not evaluated at step 7.*\[0, 500"):
        cliff.agent("FrozenLake-v1", "sarsa", step=7)
    with pytest.raises(InputError, match='keep="all"'):
        Experiment("FrozenLake-v1", "sarsa", steps=20, seeds=1).run(tmp_path, **QUIET).agent(
            "FrozenLake-v1", "sarsa", step=0
        )


class Dropping(DQN):
    def make_trunk(self, shape):
        return nn.Sequential(super().make_trunk(shape), nn.Dropout(0.5))


def test_keeping_a_network_changes_nothing_and_it_acts_as_when_evaluated(tmp_path):
    agent = Dropping(**SMALL_DQN)
    study = Experiment("CartPole-v1", {"a": agent}, steps=80, seeds=1, evaluations=2, eval_episodes=3, keep="all")
    results = study.run(tmp_path, **QUIET)
    np.testing.assert_array_equal(weights(results.agent("CartPole-v1", "a")), weights(train(agent, "CartPole-v1", 80)))
    assert (
        evaluate(results.agent("CartPole-v1", "a", step=40), "CartPole-v1", 3).mean == results.curves().eval_return[1]
    )


def band_of(axes, index=0):
    heights = axes.collections[index].get_paths()[0].vertices[:, 1]
    return heights.min(), heights.max()


def test_bands_and_intervals_stay_within_what_is_possible(cliff):
    for tag, low, high in (
        ("eval/regret", 0, np.inf),
        ("eval/return", -100_000, -13),
        ("train/episode_return", -np.inf, -13),
    ):
        least, most = band_of(cliff.plot(tag, agents="q").axes[0])
        assert low <= least < most <= high
    lake = cliff.summary().query("env == 'FrozenLake-v1'")
    assert 0 == lake.ci_low.min() < lake.ci_high.max() <= 0.7442


@given(st.lists(st.floats(-1, 2), min_size=2, max_size=5))
def test_a_bound_trims_an_interval_but_never_inside_the_seeds(values):
    free, bounded = statistics.t_interval(values), statistics.t_interval(values, (0, 1))
    assert bounded.estimate == free.estimate
    assert bounded[1:3] == (max(free.low, min(0, *values)), min(free.high, max(1, *values)))


@given(st.lists(st.lists(st.integers(0, 9), min_size=2, max_size=6, unique=True), min_size=2, max_size=4))
def test_all_pairs_at_once_agree_with_scipy(samples):
    pairs = statistics.pairwise_differences(dict(enumerate(samples)))
    tests = [stats.ttest_ind(samples[pair.first], samples[pair.second], equal_var=False) for pair in pairs]
    np.testing.assert_allclose([pair.p_value for pair in pairs], statistics.holm([test.pvalue for test in tests]))
    np.testing.assert_allclose([pair[3:5] for pair in pairs], [test.confidence_interval() for test in tests], atol=1e-9)


def test_plot_draws_the_chosen_curves_into_the_users_axes_in_their_own_colours(cliff):
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert cliff.plot(ax=right, envs="FrozenLake-v1", agents=["random", "sarsa"]) is figure
    colours = {line.get_label(): line.get_color() for line in cliff.plot().axes[0].lines}
    assert [(line.get_label(), line.get_color()) for line in right.lines] == [
        (n, colours[n]) for n in ("random", "sarsa")
    ]
    assert not left.lines
    for options, message in (
        ({"ax": left}, "2 panels"),
        ({"agents": "sara"}, "'sarsa'"),
        ({"smooth": 0.9}, "points"),
        ({"band": "iqr"}, "quartiles"),
    ):
        with pytest.raises(InputError, match=message):
            cliff.plot(**options)


def test_smoothing_is_stated_and_each_band_is_what_it_says(cliff):
    seeds = cliff.curves().query("env == 'FrozenLake-v1' and agent == 'q'").eval_return.to_numpy().reshape(3, -1)

    def drawn(**options):
        return cliff.plot(envs="FrozenLake-v1", agents="q", **options).axes[0]

    assert drawn(smooth=3).lines[0].get_ydata()[[0, -1]] == pytest.approx([seeds[:, 0].mean(), seeds[:, -3:].mean()])
    assert "smoothed over 3 points" in drawn(smooth=3).get_ylabel()
    np.testing.assert_array_equal([line.get_ydata() for line in drawn(band="seeds").lines[:3]], seeds)
    assert drawn(band="quartiles").lines[0].get_ydata() == pytest.approx(np.median(seeds, axis=0))
    assert band_of(drawn(band="quartiles"))[1] == pytest.approx(np.quantile(seeds, 0.75, axis=0).max())
    # All three draws hit the best seed once in 27 times, which is more than 2.5%.
    assert band_of(drawn(band="bootstrap"))[1] == pytest.approx(seeds.max())


def test_value_maps_share_one_scale(cliff):
    figure = next(chart.figure for chart in cliff.charts() if chart.name == "values CliffWalking-v1")
    images = [image for axes in figure.axes for image in axes.images]
    assert {image.get_clim() for image in images} == {
        (min(image.get_array().min() for image in images), images[0].norm.vmax)
    }
    assert len(figure.axes) == len(images) + 1


@pytest.mark.parametrize(("env", "gamma"), [("FrozenLake8x8-v1", 0.99), ("FrozenLake-v1", 1), ("Taxi-v4", 1)])
def test_optimal_values_agree_with_a_long_horizon(env, gamma):
    mdp = as_finite_mdp(env)
    np.testing.assert_allclose(mdp.optimal_q(gamma), mdp.optimal_q(gamma, horizon=5000), atol=1e-6)


def test_optimal_values_worked_by_hand():
    # Stay for 1 a step, or leave for 5.
    stay_or_leave = FiniteMDP([[[(1, 0, 1)], [(1, 0, 5, True)]]])
    assert stay_or_leave.optimal_q(0.9)[0] == pytest.approx([10, 5])
    assert stay_or_leave.optimal_q(0.5).tolist() == [[3.5, 5]]
    assert [stay_or_leave.optimal_values(1, horizon)[0] for horizon in (1, 3)] == [5, 7]
    with pytest.raises(InputError, match="infinite"):
        stay_or_leave.optimal_values(1)
    assert stay_or_leave.optimal_values(0.999999) == pytest.approx([1e6])
    # Wait for nothing, or take 1 and then lose 2.
    trap = FiniteMDP([[[(1, 0, 0)], [(1, 1, 1)]], [[(1, 1, -2, True)]] * 2])
    assert trap.optimal_q(1).tolist() == [[0, -1], [-2, -2]]
    assert as_finite_mdp("CliffWalking-v1").optimal_q(1)[36].tolist() == [-13, -113, -14, -14]
    assert GridWorld("S#. ..G").optimal_values(1).shape == (6,)
    with pytest.raises(InputError, match="no transition table"):
        as_finite_mdp("CartPole-v1")
