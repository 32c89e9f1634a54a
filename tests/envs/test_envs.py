from unittest import mock

import gymnasium
import numpy as np
import pytest
from doubles import SMALL_DQN, Scripted, agent_with
from gymnasium import spaces
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from envs.dyna_maze import DynaMaze
from envs.maximization_bias import MaximizationBias
from rlsandbox import Experiment, InputError, evaluate, load_agent, train
from rlsandbox.agents import DQN, SB3, QLearning, RandomAgent, Sarsa
from rlsandbox.core.errors import NonFiniteError
from rlsandbox.core.randomness import Stream, derive_seed
from rlsandbox.envs import EnvSource, FiniteMDP, GridWorld, as_finite_mdp, exact
from rlsandbox.envs.encoders import IndexEncoder

LEARNERS = [QLearning(), Sarsa(), DQN(**SMALL_DQN), SB3("DQN", learning_starts=10, buffer_size=100)]
EVERY_LEARNER = pytest.mark.parametrize("agent", LEARNERS, ids=lambda agent: agent.name)


@pytest.mark.parametrize(
    ("env", "optimum"),
    [("Taxi-v4", 7.93), ("CliffWalking-v1", -13), ("FrozenLake-v1", 0.744190), ("FrozenLake8x8-v1", 0.913220)],
)
def test_exact_optima(env, optimum):
    source = EnvSource(env)
    assert exact.optimal_return(source.table, source.time_limit or 1000) == pytest.approx(optimum, abs=1e-6)


@pytest.mark.parametrize(("env", "expected"), [("FrozenLake-v1", 0.740165), ("FrozenLake8x8-v1", 0.862955)])
def test_the_exact_value_of_the_discounted_optimum(env, expected):
    table = EnvSource(env).table
    q = np.zeros(table.probability.shape[:2])
    for _ in range(3000):
        q = (table.probability * (table.reward + 0.99 * ~table.terminated * q.max(axis=1)[table.next_state])).sum(
            axis=2
        )
    assert evaluate(agent_with(QLearning, q), env).mean == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("kind", [QLearning, RandomAgent])
def test_sampled_evaluation_agrees_with_exact(kind):
    env = GridWorld("S.X ..G", slip=0.4, step_reward=-0.1, time_limit=6)
    agent = train(kind(), env, 2000)
    sampled = evaluate(agent, env, episodes=3000)
    assert sampled.mean == pytest.approx(evaluate(agent, env).mean, abs=4 * sampled.returns.std() / 3000**0.5)


@pytest.mark.parametrize("episodes", [None, 2])
def test_always_up_on_the_cliff_is_capped_and_says_so(episodes, caplog):
    result = evaluate(agent_with(QLearning, np.zeros((48, 4))), "CliffWalking-v1", episodes)
    assert (result.mean, result.capped) == (-1000, 1)
    assert "capped at 1000 steps" in caplog.text


def test_an_episode_budget_has_a_cap_on_steps(caplog):
    endless = FiniteMDP([[[(1.0, 0, 1.0, False)]]])
    train(QLearning(), endless, episodes=2)
    assert "0 of 2 episodes within the cap of 20,000 steps" in caplog.text


def test_a_policy_that_draws_is_sampled_and_not_taken_for_exact():
    class Dithering(QLearning):
        def greedy(self, state):
            return self.random_index(4)

    assert not evaluate(agent_with(Dithering, np.zeros((16, 4))), "FrozenLake-v1").exact


class Lake(FrozenLakeEnv):
    pass


class Doubled(GridWorld):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 2 * reward, *rest


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: gymnasium.wrappers.ClipReward(gymnasium.make("Taxi-v4"), -1, 1), "ClipReward"),
        (Lake, "subclass"),
        (lambda: Doubled("SG"), "its own step"),
    ],
)
def test_a_table_is_not_trusted_where_it_may_not_be_the_whole_truth(make, cause, caplog):
    agent = train(QLearning(), make, 10)
    assert cause in caplog.text
    assert not evaluate(agent, make, cap=5).exact


@pytest.mark.parametrize(
    "env",
    [MaximizationBias(), DynaMaze("rgb_array"), GridWorld("S.X .#G", slip=0.2, wind=[0, 1, 0], render_mode="ansi")],
)
@pytest.mark.filterwarnings("ignore:.*not having a spec")
def test_our_envs_pass_gymnasiums_checks(env):
    check_env(env)
    assert EnvSource(env).table is not None


def test_gridworld_slips_blows_and_pays_as_drawn():
    env = GridWorld("..$ .#. S..", rewards={"$": 5}, step_reward=-1, slip=0.2, wind=[0, 0, 2])
    right_from_start = env.table.probability[6, 1], env.table.next_state[6, 1]
    assert np.array(right_from_start).tolist() == [[0.8, 0.1, 0.1], [7, 3, 6]]
    assert (env.table.next_state[8, 1, 0], env.table.reward[8, 1, 0]) == (2, 5)  # blown two cells up
    assert (env.table.next_state[7, 0, 0], env.table.reward[7, 0, 0]) == (7, -1)  # into the wall
    assert exact.optimal_return(DynaMaze().table, 100, gamma=0.5) == pytest.approx(0.5**13)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FiniteMDP([[[(0.5, 0, 0, False)]]]), r"transitions\[0\]\[0\]: probabilities"),
        (lambda: FiniteMDP([[[(1, 3, 0, False)]]]), "next states must lie in 0 to 0"),
        (lambda: FiniteMDP([[[(1, 0, 0, False)]]], start=2), "start must be"),
        (lambda: GridWorld("S. .?"), r"row 2 has the unknown cell '\?'"),
        (lambda: GridWorld("S. ..."), "row 2 has 3 cells"),
    ],
)
def test_a_faulty_mdp_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


@EVERY_LEARNER
def test_actions_that_start_below_zero_reach_the_env_as_they_are(agent):
    env = Scripted(spaces.Discrete(2, start=5), spaces.Discrete(3, start=-1))
    assert train(agent, env, 100).predict(6) in (-1, 0, 1)
    assert set(env.received) == {-1, 0, 1}
    assert len(env.received) == 100


@EVERY_LEARNER
def test_every_agent_trains_on_blackjack(agent):
    trained = train(agent, "Blackjack-v1", 50)
    assert trained.predict((15, 10, 0)) in (0, 1)
    assert not hasattr(trained, "q") or trained.q.shape == (704, 2)


@pytest.mark.parametrize("agent", LEARNERS[1:], ids=lambda agent: agent.name)
def test_nested_spaces_train_and_load(agent, tmp_path):
    inner = spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3], start=[1, -1])])
    space = spaces.Dict({"b": spaces.Box(0, 0.1, (2,)), "a": inner})
    trained = train(agent, Scripted(space), 40)
    trained.save(tmp_path / "agent.safetensors")
    loaded, samples = load_agent(tmp_path / "agent.safetensors"), [space.sample() for _ in range(20)]
    assert loaded.spaces[0].observations == space
    assert list(map(loaded.predict, samples)) == list(map(trained.predict, samples))


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-3, 3)), min_size=1, max_size=3))
def test_each_discrete_observation_has_a_row_of_its_own(parts):
    sizes, starts = np.array(parts).T
    encoder = IndexEncoder(spaces.MultiDiscrete(sizes, start=starts), 10, None)
    assert [encoder(starts + index) for index in np.ndindex(*sizes)] == list(range(encoder.size))


def test_a_box_is_binned_and_its_outliers_go_to_the_outer_bins():
    encoder = IndexEncoder(spaces.Box(-np.inf, np.inf, (2,)), bins=(2, 4), bounds=[(-1, 1), (0, 4)])
    assert [encoder(np.array(point)) for point in ([-0.5, 0.5], [0.5, 2.5], [-9, 99])] == [0, 6, 3]


@EVERY_LEARNER
@pytest.mark.parametrize(
    ("fault", "named"), [({"reward": np.nan}, "reward is nan"), ({"observation": np.array([np.inf, 0])}, "observation")]
)
def test_a_value_that_is_not_finite_stops_the_run_at_its_step(agent, fault, named):
    with pytest.raises(NonFiniteError, match=f"{named}.* at step 7$"):
        train(agent, Scripted(fault=fault), 50)


class OldGym:
    def reset(self): ...
    def step(self, action): ...


class FourResults(Scripted):
    def step(self, action):
        return super().step(action)[:4]


def edited_lander():
    env = gymnasium.make("LunarLander-v3")
    env.unwrapped.gravity = -3
    return env


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: "Taxi-v3", "Taxi-v4"),
        (lambda: "CartPol-v1", "Did you mean 'CartPole-v1'"),
        (lambda: "CartPole-v1", r"dimensions \[1, 3\].*bounds=\[\[-4.8,4.8\],\[-3,3\]"),
        (lambda: "Pendulum-v1", "sb3:PPO"),
        (lambda: gymnasium.make_vec("Taxi-v4", 2), "vector env.*workers"),
        (OldGym, "old gym env"),
        (FourResults, "old gym protocol"),
        (edited_lander, "would not survive copying"),
        (lambda: Scripted(spaces.Text(3)), "cannot use observations in Text"),
        (lambda: Scripted(spaces.Box(0, 1, (20,))), r"Q-table for 10\^20 states.*Lower bins"),
    ],
)
def test_an_env_that_cannot_work_is_refused_before_any_run(env, message):
    with pytest.raises(InputError, match=message):
        Experiment(env(), QLearning(), steps=10)


@pytest.mark.parametrize(
    "source",
    [lambda: EnvSource("FrozenLake-v1", map_name=None), lambda: EnvSource(lambda: FrozenLakeEnv(map_name=None))],
)
def test_every_copy_of_a_random_lake_has_the_same_map(source):
    source = source()
    assert len({env.unwrapped.desc.tobytes() for env in (source.original, source.make(), source.make())}) == 1


def test_an_instance_is_the_same_env_whatever_episode_it_was_left_in():
    envs = [gymnasium.make("CartPole-v1") for _ in range(3)]
    envs[2].unwrapped.length = 1.0
    for env in envs:
        env.reset()
    first, second, longer = (EnvSource(env).as_made() for env in envs)
    assert first == second != longer


def test_an_env_on_numpys_legacy_generator_trains_repeatably():
    from minatar.gym import BaseEnv

    agent = DQN(**SMALL_DQN, buffer_size=50)
    first, second = (train(agent, lambda: BaseEnv("breakout"), 40) for _ in range(2))
    assert np.array_equal(first.replays[0].next_states, second.replays[0].next_states)
    assert evaluate(first, lambda: BaseEnv("breakout"), episodes=1).mean >= 0


def test_streams_differ_from_each_other_and_from_other_seeds():
    seeds = [derive_seed(seed, stream, index) for seed in range(20) for stream in Stream for index in range(3)]
    assert len({*seeds, *range(20)}) == len(seeds) + 20


def test_a_long_horizon_gives_what_sweeps_give():
    table = as_finite_mdp("CliffWalking-v1").table
    policy = np.random.default_rng(0).dirichlet(np.ones(4), 48)
    by_squaring = [measure(table, policy, 5_000) for measure in (exact.policy_return, exact.chance_of_outlasting)]
    with mock.patch.object(exact, "_LONG_HORIZON", 10**9):
        by_sweeps = [measure(table, policy, 5_000) for measure in (exact.policy_return, exact.chance_of_outlasting)]
    assert by_squaring == pytest.approx(by_sweeps, rel=1e-9)
    assert exact.policy_return(table, np.eye(4)[[0] * 48], 5_000) == -5_000  # always up
