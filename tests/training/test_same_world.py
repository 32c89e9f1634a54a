"""Evaluation meets the env that training met, and more training does not learn from another env's steps."""

import os
import random
import threading

import gymnasium
import numpy as np
import pygame
import pytest
from doubles import QUIET, SMALL_DQN, weights
from gymnasium import wrappers
from gymnasium.spaces import Discrete
from gymnasium.utils import EzPickle

from envs.deep_sea import DeepSea
from envs.dyna_maze import DynaMaze
from rlsandbox import Experiment, evaluate, load_agent, play, train
from rlsandbox.agents import DQN, QLearning, RandomAgent, Sarsa
from rlsandbox.envs import EnvSource


class Bandit(gymnasium.Env):
    """One pull. The best of its arms pays 1."""

    observation_space, action_space = Discrete(1), Discrete(20)

    def __init__(self, best=None):
        self.best = best

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.best is None:
            self.best = int(self.np_random.integers(20))
        return 0, {}

    def step(self, action):
        return 0, float(action == self.best), True, False, {}


class Pickled(Bandit, EzPickle):
    def __init__(self):
        EzPickle.__init__(self)
        super().__init__()


class Locked(Bandit):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class Adapter(gymnasium.Env):
    """It is no wrapper, though it keeps its world as `self.env`."""

    observation_space, action_space = Bandit.observation_space, Bandit.action_space

    def __init__(self, make=lambda: Bandit(int.from_bytes(os.urandom(8)))):
        self.env = make()
        if self.env.best is not None:
            self.env.salt, self.env.best = self.env.best, self.env.best % 20

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)

    def step(self, action):
        return self.env.step(action)


def last_scores(env, tmp_path, agent=None, **options):
    study = Experiment(env, agent or QLearning(), **{"steps": 500, "seeds": 3, "evaluations": 2} | options)
    results = study.run(tmp_path, **QUIET)
    return results, results.curves().groupby("seed").eval_return.last().tolist()


@pytest.mark.parametrize("env", [Bandit, Pickled, Locked, Adapter, lambda: Adapter(Pickled)])
def test_a_world_that_is_drawn_once_is_the_one_that_is_evaluated(env, tmp_path):
    assert last_scores(env, tmp_path)[1] == [1, 1, 1]


class Counting(gymnasium.Wrapper):
    """Pays the number of steps that it has ever taken, as a running normaliser depends on all of them."""

    def __init__(self, env, start=0):
        super().__init__(env)
        self.seen = np.array([start])

    def step(self, action):
        self.seen += 1
        observation, _, *rest = self.env.step(action)
        return observation, float(self.seen[0]), *rest


def counting_in_a_closure():
    seen = 0

    def count(_):
        nonlocal seen
        seen += 1
        return seen

    return wrappers.TransformReward(Bandit(0), count)


def counting_on_box2d():
    return Counting(wrappers.TimeLimit(gymnasium.make("LunarLander-v3"), 1))


@pytest.mark.parametrize("env", [lambda: Counting(Bandit(0)), counting_in_a_closure, counting_on_box2d])
def test_a_wrapper_is_evaluated_as_training_left_it_and_stays_so(env, tmp_path):
    results, _ = last_scores(env, tmp_path, RandomAgent(), steps=20, seeds=1, eval_episodes=1)
    assert results.curves().eval_return.tolist() == [1, 11, 21]
    assert results.episodes()["return"].tolist() == list(range(1, 21))


@pytest.mark.parametrize(("start", "expected"), [(0, 21), (100, 101)])
def test_an_eval_env_takes_over_a_wrapper_that_was_built_alike(start, expected, tmp_path):
    options = {"steps": 20, "seeds": 1, "eval_episodes": 1, "eval_env": lambda: Counting(Bandit(7), start)}
    results, scores = last_scores(lambda: Counting(Bandit(0)), tmp_path, **options)
    assert (scores, "Counting is built otherwise" in str(results)) == ([expected], start != 0)


class Moving(gymnasium.Wrapper):
    """Puts the best arm somewhere, at the first reset."""

    def __init__(self, env, arm):
        super().__init__(env)
        self.arm, self.has_moved = arm, False

    def reset(self, **options):
        if not self.has_moved:
            self.unwrapped.best, self.has_moved = self.arm, True
        return self.env.reset(**options)


@pytest.mark.parametrize(
    ("env", "eval_env", "expected"),
    [
        (lambda: Moving(Bandit(3), 4), lambda: Bandit(3), 0),
        (lambda: Moving(Bandit(), 4), lambda: Moving(Bandit(), 5), 0),
        (lambda: wrappers.TransformReward(Bandit(), lambda reward: reward - 0.1), Bandit, 1),
    ],
)
def test_an_eval_env_gets_the_envs_own_world_but_not_what_other_wrappers_did(env, eval_env, expected, tmp_path):
    assert last_scores(env, tmp_path, eval_env=eval_env)[1] == [expected] * 3


class Viewing(Bandit):
    """Counts through a view of an array, a bound method, an iterator and a slot, and pays the least of the counts."""

    __slots__ = ("slot",)

    def __init__(self):
        super().__init__(0)
        self.state, self.items, self.counter, self.slot = np.zeros(2), [], iter(range(1, 99)), 0
        self.first, self.add = self.state[:1], self.items.append

    def step(self, action):
        self.first += 1
        self.slot += 1
        self.add(action)
        return 0, min(self.state[0], len(self.items), next(self.counter), self.slot), True, False, {}


@pytest.mark.parametrize("env", [Viewing, Viewing()], ids=["class", "instance"])
def test_the_parts_of_a_copy_stay_connected(env, tmp_path):
    results, _ = last_scores(env, tmp_path, steps=20, seeds=1, eval_episodes=2)
    assert results.curves().eval_return.tolist() == [1.5, 11.5, 21.5]
    assert results.episodes()["return"].tolist() == list(range(1, 21))


def test_a_generator_function_starts_anew_and_is_named(tmp_path):
    def streaming():
        env = Viewing()
        env.counter = (count for count in range(1, 99))
        return env

    assert "Viewing.counter cannot be copied" in str(last_scores(streaming, tmp_path, steps=20, eval_episodes=1)[0])


def test_an_eval_env_that_was_built_otherwise_keeps_its_own_world(tmp_path):
    assert last_scores(lambda: Bandit(3), tmp_path, eval_env=lambda: Bandit(4))[1] == [0, 0, 0]


class Connecting(Bandit):
    def reset(self, *, seed=None, options=None):
        if not getattr(self, "is_connected", False):
            self.is_connected, self.connection = True, threading.Lock()
        with self.connection:
            return super().reset(seed=seed)


def test_what_cannot_be_copied_is_made_anew_and_named(tmp_path):
    results, scores = last_scores(Connecting, tmp_path)
    assert (scores, "Connecting.connection cannot be copied" in str(results)) == ([1, 1, 1], True)


def test_a_table_of_the_users_own_is_played_after_compiled_training(tmp_path):
    options = {"steps": 20_000, "seeds": 1, "eval_metrics": lambda episode: {"length": len(episode)}}
    results, _ = last_scores(lambda: wrappers.TimeLimit(DynaMaze(), 500), tmp_path, **options)
    assert results.summary()[["mean", "engine"]].values.tolist() == [[1, "compiled"]]


def test_evaluating_on_a_new_build_says_what_it_lacks(caplog):
    agent = train(QLearning(), trained_on := Bandit(0), steps=10)
    for env, said in [(lambda: Counting(Bandit(0)), "Counting.seen"), (Adapter, "Adapter.env")]:
        evaluate(agent, env, 2)
        assert f"is not as training left it: {said}." in caplog.text
    caplog.clear()
    evaluate(agent, Counting(trained_on), 2)
    evaluate(agent, lambda: Bandit(0), 2)
    assert "training left" not in caplog.text


class Long(gymnasium.Env):
    """Ends itself after `length` steps that each pay 1."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def __init__(self, length=2_304):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 0, 1.0, False, self.time == self.length, {}


def test_the_cap_is_twice_the_longest_training_episode(tmp_path):
    options = {"steps": 2_400, "seeds": 1, "evaluations": 1, "eval_episodes": 1}
    results, _ = last_scores(Long, tmp_path / "a", **options)
    assert results.curves()[["eval_return", "capped"]].values.tolist() == [[1_000, 1], [2_304, 0]]
    agent = load_agent(results.series[0].runs[0].folder.model())
    assert [evaluate(agent, Long(10**6), 1, cap=cap).mean for cap in (None, 50)] == [4_608, 50]
    assert "capped at 4,608 steps" in str(last_scores(Long, tmp_path / "b", eval_env=Long(10**6), **options)[0])
    assert last_scores(Long, tmp_path / "c", eval_cap=1_000, **options)[1] == [1_000]


def test_a_babyai_level_has_the_time_limit_that_it_is_given():
    assert EnvSource("BabyAI-GoToObj-v0", max_episode_steps=7).time_limit == 7
    (level := EnvSource("BabyAI-GoToObj-v0").make()).reset(seed=0)
    assert EnvSource(level).time_limit == 0  # the level's own differs from mission to mission


class Noise(gymnasium.Env):
    """Pays noise, whose mean is 0. `reseed` is called in each reset."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def __init__(self, reseed):
        self.reseed = reseed

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.draw = self.reseed(self, seed) or self.np_random.random
        return 0, {}

    def step(self, action):
        return 0, self.draw() - 0.5, True, False, {}


@pytest.mark.parametrize(
    ("reseed", "cause", "has_interval"),
    [
        (lambda env, seed: gymnasium.Env.reset(env, seed=42), "gives self.np_random a fixed seed", False),
        (lambda env, seed: np.random.seed(42) or np.random.random, "NumPy's global generator a fixed seed", False),
        (lambda env, seed: random.Random(42).random, "a Random that it holds a fixed seed", False),
        (lambda env, seed: np.random.seed(None) or np.random.random, "NumPy's global generator from the system", True),
        (lambda env, seed: np.random.default_rng(seed).random, "a Generator that it holds from the", True),
        (lambda env, seed: random.seed(42), None, True),  # it never draws from that one
        (lambda env, seed: None, None, True),
    ],
)
def test_an_env_that_ignores_its_seed_is_named_and_fixed_luck_gets_no_interval(reseed, cause, has_interval, tmp_path):
    results = Experiment(lambda: Noise(reseed), [QLearning(), Sarsa()], steps=20, seeds=3).run(tmp_path, **QUIET)
    assert cause in str(results) if cause else "seed" not in " ".join(results.verdict())
    for frame in (results.summary(), results.aggregate(), results.improvement()):
        assert frame.ci_low.notna().all() == frame.ci_high.notna().any() == has_interval
    assert results.differences().empty != has_interval


def test_a_report_is_written_without_intervals(tmp_path):
    study = Experiment(lambda: Noise(lambda env, seed: random.Random(42).random), ["sarsa", "random"], steps=20)
    assert "There is no interval and no test" in study.run(tmp_path, **QUIET).report(for_papers=False).read_text()


def reversed_push():
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.force_mag *= -1
    return env


def swapped_actions():
    return wrappers.TransformAction(gymnasium.make("CartPole-v1"), lambda action: 1 - action, None)


@pytest.mark.parametrize(
    ("env", "differs_in"),
    [
        ("CartPole-v1", None),
        (lambda: wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1", max_episode_steps=9)), None),
        (reversed_push, "CartPoleEnv.force_mag"),
        (swapped_actions, "TransformAction"),
    ],
)
def test_a_replay_stays_only_on_the_env_that_filled_it(env, differs_in, tmp_path, caplog):
    train(DQN(**SMALL_DQN, prioritized=True), "CartPole-v1", steps=60).save(tmp_path / "agent")
    replay = train(load_agent(tmp_path / "agent"), env, steps=30, seed=1).replays[0]
    assert (len(replay), np.count_nonzero(replay.priorities)) == ((30, 30) if differs_in else (90, 90))
    assert f"differs in {differs_in}," in caplog.text if differs_in else "its replay" not in caplog.text


def test_an_instance_is_the_same_env_after_play_and_another_after_an_edit(tmp_path):
    env = gymnasium.make("CartPole-v1")
    agent = train(DQN(**SMALL_DQN), env, steps=30)
    evaluate(agent, env, 2, engine="reference")
    play(agent, env, tmp_path / "pole.gif")
    assert len(train(agent, env, steps=30).replays[0]) == 60
    env.unwrapped.gravity = 1.0
    assert len(train(agent, env, steps=30).replays[0]) == 30


def test_a_simulator_that_draws_its_world_is_another_env_under_another_seed():
    agent = train(DQN(**SMALL_DQN), DeepSea(3), steps=30)
    assert [len(train(agent, DeepSea(3), steps=30, seed=seed).replays[0]) for seed in (0, 1)] == [60, 30]


def test_a_study_says_that_its_seeds_share_one_trained_start(tmp_path):
    agent = train(DQN(**SMALL_DQN), "CartPole-v1", steps=30)
    before = weights(agent).copy()
    results, _ = last_scores(reversed_push, tmp_path, agent, steps=30, eval_episodes=1)
    assert "all seeds go on from that one start" in str(results)
    assert "it starts with an empty one" in str(results)
    assert (len(agent.replays[0]), np.array_equal(weights(agent), before)) == (30, True)


def test_play_puts_the_variables_of_sdl_back(tmp_path, monkeypatch):
    for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        monkeypatch.delenv(name, raising=False)
    play(train(RandomAgent(), "CartPole-v1", steps=1), gymnasium.make("CartPole-v1"), tmp_path / "pole.gif")
    assert not {"SDL_VIDEODRIVER", "SDL_AUDIODRIVER"} & os.environ.keys()
    assert not pygame.display.get_init()
