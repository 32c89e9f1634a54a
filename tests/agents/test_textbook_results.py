"""Short forms of the scripts in experiments/, against what Sutton and Barto (2018) report."""

import numpy as np
import pytest

from agents.dyna_q_plus import DynaQPlus
from agents.monte_carlo import MonteCarlo
from envs.blackjack_table import NATURAL, BlackjackTable
from envs.blocking_maze import BlockingMaze
from experiments.blackjack import SHOWN, exact_return
from rlsandbox import evaluate, train
from rlsandbox.agents import DynaQ


@pytest.fixture(scope="module")
def table():
    return BlackjackTable()


@pytest.fixture(scope="module")
def best(table):
    return table.optimal_q(gamma=1, horizon=25)[:NATURAL].argmax(axis=1).reshape(32, 11, 2)


def test_the_best_way_to_play_blackjack_is_that_of_figure_5_2(best):
    lowest_sum_to_stick = 12 + best[SHOWN].sum(axis=0)  # against an ace, a 2, and so on
    assert lowest_sum_to_stick[:, 0].tolist() == [17, 13, 13, 12, 12, 12, 17, 17, 17, 17]
    assert lowest_sum_to_stick[:, 1].tolist() == [19, 18, 18, 18, 18, 18, 18, 18, 19, 19]


def test_monte_carlo_comes_close_to_it_and_the_table_agrees_with_the_env(table, best):
    agent = train(MonteCarlo(), "Blackjack-v1", episodes=500_000, engine="compiled")
    exact = exact_return(table, agent.q.argmax(axis=1).reshape(best.shape))
    assert 0 <= exact_return(table, best) - exact < 0.005
    assert evaluate(agent, "Blackjack-v1", 100_000).mean == pytest.approx(exact, abs=0.009)  # 3 standard errors


def test_dyna_q_plus_finds_the_new_way_more_often_than_dyna_q():
    def finds_it(kind, seed):
        agent = kind(learning_rate=1, epsilon=0.1, gamma=0.95, planning_steps=50)
        return evaluate(train(agent, maze := BlockingMaze(), 2_000, seed=seed, engine="compiled"), maze, 1, cap=99).mean

    plain, plus = (np.mean([finds_it(kind, seed) for seed in range(12)]) for kind in (DynaQ, DynaQPlus))
    assert plus > plain + 0.2
