"""A network gets inputs of an ordinary size, whatever the env's units."""

import threading

import gymnasium
import numpy as np
import pytest
from doubles import QUIET, SMALL_DQN, attached, weights
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st

from agents.randomised_priors import RandomisedPriors
from envs.badly_scaled import PickLargest, Trading
from envs.catch import Catch
from envs.deep_sea import DeepSea
from envs.shaped_grid import ShapedGrid
from rlsandbox import Experiment, evaluate, load_agent, train
from rlsandbox.agents import DQN, DQNPlus, QLearning
from rlsandbox.envs import Simulator
from rlsandbox.envs.parts import Part
from rlsandbox.envs.scaling import Scaling, Spread, scaling_for

ANY = -np.inf, np.inf


class Cycling(gymnasium.Env):
    """Gives these observations in turn."""

    action_space = Discrete(2)

    def __init__(self, space, *observations):
        self.observation_space, self.observations, self.steps = space, observations, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observations[0], {}

    def step(self, action):
        self.time, self.steps = self.time + 1, self.steps + 1
        return self.observations[self.time % len(self.observations)], 0.0, False, False, {}


def fitted(bounds, *values, dtype=np.float64, agent=None):
    env = Cycling(Box(*bounds, (1,), dtype), *(np.array([value], dtype) for value in values))
    return train(agent or DQN(**SMALL_DQN), env, steps=1, engine="reference")


@pytest.mark.parametrize(
    ("bounds", "seen", "expected", "said"),
    [
        ((0, 1), (0, 1), {0: 0, 1: 1}, ""),
        ((-5, 5), (-1, 1), {5: 5}, ""),
        ((0, 0.1), (0, 0.1), {0: 0, 0.1: 1}, ", scaled by bounds"),
        ((-0.07, 0.07), (0, 0.01), {-0.07: -1}, ", scaled by bounds"),
        ((0, 10_000), (0, 9_000), {0: 0, 5_000: 0.5}, ", scaled by bounds"),
        ((1_000, 1_001), (1_000, 1_001), {1_000: -1, 1_001: 1}, ", scaled by bounds"),
        (ANY, (95, 105), {100: 0, 110: 2}, ", standardised"),
        (ANY, (-1e-4, 1e-4), {2e-4: 2}, ", standardised"),
        (ANY, (1e9 - 1, 1e9 + 1), {1e9 + 2: 2}, ", standardised"),
        ((-3.4e38, 3.4e38), (95, 105), {110: 2}, ", standardised"),
        ((0, 1e6), (95, 105), {110: 2}, ", standardised"),  # by these bounds it would vanish
        ((-1e6, 1e6), (-1, 1), {2: 2}, ""),
        ((-28, 28), (-2, 2), {28: 28}, ""),  # as Acrobot's velocities, which it cannot learn from when they are small
        ((0, 255), (0, 1), {0: 0, 1: 1}, ""),
        (ANY, (0,) * 999 + (1,), {0: 0, 1: 1}, ""),
        (ANY, (10_000,), {10_000: 0, 10_001: 1}, ", standardised"),
        (ANY, (-1, 1), {10: 10, 9 + np.e: 11, -9 - np.e**2: -12}, ""),  # beyond 10, only the logarithm grows
    ],
)
def test_each_kind_of_number_gets_its_scaling(bounds, seen, expected, said):
    agent = fitted(bounds, *seen)
    assert {value: agent.encode(np.array([value]))[0] for value in expected} == pytest.approx(expected, abs=1e-6)
    assert str(agent.encoders[0]) == f"1 number{said}"


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_whole_numbers_are_scaled_too(dtype):
    assert fitted((0, 200), 0, 200, dtype=dtype).encode(np.array([50], dtype)).tolist() == [0.25]


def test_the_setting_turns_all_of_it_off():
    assert fitted(ANY, 95, 105, agent=DQN(stretch_inputs=False)).encode(np.array([110.0])).tolist() == [110]


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e6), st.sampled_from([1, 3, 1e3, np.inf]))
def test_numbers_in_any_units_come_out_small_and_apart(offset, unit, slack):
    rows = (offset + unit * np.linspace(-1, 1, 21))[:, None]
    room = slack * unit if slack * unit > 10 else unit  # narrow bounds are believed
    part = Part(Box(offset - room, offset + room, (1,), np.float64))
    scaling = scaling_for(part, Spread.of(rows), Scaling.none(1))
    inputs = (rows - scaling.centre) * scaling.scale
    assert (abs(inputs).max() <= 10, np.ptp(inputs) >= 0.099) == (True, True)


def test_each_part_of_a_dict_is_scaled_apart_and_pixels_alike():
    space = Dict(cash=Box(*ANY, (1,)), depth=Box(0, 1000, (3, 3, 1)), side=Discrete(2))
    depth = np.linspace(0, 800, 9, dtype=np.float32).reshape(3, 3, 1)
    seen = [{"cash": np.float32([cash]), "depth": depth, "side": 1} for cash in (95, 105)]
    agent = train(DQN(**SMALL_DQN), Cycling(space, *seen), steps=1, engine="reference")
    assert agent.encode(seen[1]) == pytest.approx([1, *np.linspace(0, 0.8, 9), 0, 1])
    assert str(agent.encoders[0]) == (
        "parts (cash: 1 number, standardised; depth: an image of 3x3x1, scaled by bounds; side: 2 one-hot inputs)"
    )


def test_the_random_steps_are_taken_on_a_copy_where_there_can_be_one():
    plain, locked = (Cycling(Box(*ANY, (1,)), np.float32([95]), np.float32([105])) for _ in range(2))
    locked.lock = threading.Lock()
    for env in (plain, locked):
        assert train(DQN(**SMALL_DQN), env, steps=5).encode(np.float32([110])).tolist() == [2]
    assert (plain.steps, locked.steps) == (5, 5 + 10 * 99)


def test_statistics_are_saved_said_and_kept_in_more_training(tmp_path):
    results = Experiment(Trading, DQN(**SMALL_DQN), steps=50, seeds=1, evaluations=0, eval_episodes=1).run(
        tmp_path, **QUIET
    )
    assert results.encodings() == ["dqn on Trading: 3 numbers, standardised"]
    observation, agent = np.float32([110, 10_000, 0]), results.agent("Trading", "dqn")
    assert agent.encode(observation) == pytest.approx([1.4, 1, -1], abs=0.25)
    other = Cycling(Trading.observation_space, observation)
    other.action_space = Discrete(3)
    train(agent, other, steps=1).save(tmp_path / "more")
    assert np.array_equal(load_agent(tmp_path / "more").encode(observation), agent.encode(observation))


def test_more_training_on_numbers_in_other_units_says_that_they_do_not_fit(caplog):
    agent = fitted(ANY, 95, 105)
    for values, is_said in (((100, 110), False), ((5_000, 5_500), True)):
        fitted(ANY, *values, agent=agent)
        assert ("lie far outside" in caplog.text) == is_said


def test_tasks_and_a_reused_trunk_share_a_scaling_where_it_suits_them():
    envs = [Cycling(Box(*ANY, (1,)), np.float32([a]), np.float32([b])) for a, b in ((95, 105), (100, 110), (1e4, 3e4))]
    agent = train(DQN(**SMALL_DQN), envs, steps=1, engine="reference")
    assert [agent.encode(np.float32([value]), task)[0] for task, value in enumerate((110, 110, 4e4))] == [2, 2, 2]
    reused = train(DQN(**SMALL_DQN).with_trunk(agent.trunk()), envs[1], steps=1, engine="reference")
    assert reused.encode(np.float32([110])).tolist() == [2]


def test_an_own_encoder_that_builds_on_the_stock_one_is_scaled_and_saved(tmp_path):
    class Negated(DQN):
        def make_encoder(self, observations):
            stock = super().make_encoder(observations)
            negated = lambda observation: -stock(observation)  # noqa: E731
            negated.shape, negated.dtype = stock.shape, stock.dtype
            return negated

    fitted(ANY, 95, 105, agent=Negated(**SMALL_DQN)).save(tmp_path / "agent")
    assert load_agent(tmp_path / "agent", Negated).encode(np.array([110.0])).tolist() == [-2]


class Climbing(Simulator):
    """Its number leaves the range of the first hundred steps far behind."""

    observation_space, action_space, time_limit = Box(*ANY, (2,)), Discrete(2), 400

    def start(self):
        pass

    def move(self, action):
        return float(action), False

    def observe(self):
        return 500.0 + self.elapsed**2, -float(self.elapsed**3)


def test_both_engines_scale_alike(always_a_loop):
    compiled, reference = (train(DQN(**SMALL_DQN), Climbing, 400, engine=each) for each in ("compiled", "reference"))
    states = compiled.replays[0].states[:400]
    assert 10 < states.max() < 15
    assert states == pytest.approx(reference.replays[0].states[:400], rel=1e-6)
    assert np.isfinite(weights(compiled)).all()


@pytest.mark.parametrize(
    ("agent", "env", "steps", "least"),
    [
        (DQN(), Catch, 5_000, 1),
        (DQN(), PickLargest, 10_000, 0.93),
        (DQNPlus(), Trading, 30_000, 7_000),
        (DQNPlus(), ShapedGrid, 30_000, 700),
        (RandomisedPriors(), DeepSea(14), 20_000, 0.98),
    ],
)
def test_the_defaults_learn_whatever_the_units(agent, env, steps, least):
    assert evaluate(train(agent, env, steps), env, 100).mean >= least


def test_a_table_has_a_bin_for_each_whole_number():
    agent = attached(QLearning(), Box(0, 11, (1,), np.int64), Discrete(2))
    assert [agent.encode(np.array([value])) for value in range(12)] == list(range(12))
    fewer = attached(QLearning(bins=6), Box(0, 11, (1,), np.int64), Discrete(2))
    assert [fewer.encode(np.array([value])) for value in range(12)] == [value // 2 for value in range(12)]
