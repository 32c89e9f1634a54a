"""Runs do not depend on one another or on other threads, and evaluation only looks."""

import contextlib
import dataclasses
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from doubles import QUIET, SMALL_DQN, Scripted, weights
from gymnasium.spaces import Box, Discrete

from rlsandbox import Experiment, InputError, evaluate, train
from rlsandbox.agents import DQN, SB3, DynaQ, QLearning, Sarsa
from rlsandbox.core.randomness import GlobalRandomness
from rlsandbox.envs.sources import EnvSource
from rlsandbox.training.evaluation import Evaluator


@dataclasses.dataclass(slots=True)
class InSlots:
    generators: np.ndarray

    def draw(self):
        return self.generators[0].normal()


NOISES = {
    "generator": lambda env: np.random.default_rng().normal,
    "seeded": lambda env: np.random.default_rng(42).normal,
    "spawned": lambda env: (lambda parent: lambda: parent.spawn(1)[0].normal())(np.random.default_rng(42)),
    "in slots": lambda env: InSlots(np.array([np.random.default_rng()])).draw,
    "legacy": lambda env: np.random.RandomState().normal,
    "python": lambda env: random.Random().gauss,
    "torch": lambda env: (lambda generator: lambda: torch.randn(1, generator=generator))(torch.Generator()),
    "space": lambda env: Box(-1, 1, (1,)).sample,
    "own space": lambda env: lambda: env.action_space.sample() - 0.5 + env.np_random.normal(),
}


class Noisy(gymnasium.Env):
    observation_space, action_space = Discrete(1), Discrete(2)

    def __init__(self, noise):
        self.parts = {"deep": [noise(self)]}

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.parts["deep"][0](), True, False, {}


@pytest.mark.parametrize("noise", NOISES)
def test_generators_that_an_env_holds_are_seeded_for_each_run(noise, tmp_path, caplog):
    own = Noisy(NOISES[noise])

    def scores(env, name):
        study = Experiment({"e": env}, Sarsa(), steps=3, seeds=3, evaluations=0, eval_episodes=2, engine="reference")
        return study.run(tmp_path / name, **QUIET).curves().eval_return.tolist()

    first = scores(own, "a")
    assert len(set(first)) == 3
    assert scores(lambda: Noisy(NOISES[noise]), "b") == scores(own, "a") == first
    assert not caplog.messages


def test_the_users_own_generator_is_given_back():
    env = Noisy(NOISES["seeded"])
    evaluate(train(Sarsa(), env, 5), env, 5)
    assert env.step(0)[1] == np.random.default_rng(42).normal()


@pytest.mark.parametrize("name", ["LunarLander-v3", "Reacher-v5"])
def test_edited_gravity_is_kept_or_refused(name):
    def edited():
        env = gymnasium.make(name)
        if hasattr(env.unwrapped, "model"):
            env.unwrapped.model.opt.gravity[2] = -1
        else:
            env.unwrapped.world.gravity = 0, -1
        return env

    with pytest.raises(InputError, match=r"loses edits.*Pass a function"):
        Experiment(edited(), SB3("A2C"), steps=5)
    for env in (edited, gymnasium.make(name)):
        assert Experiment(env, SB3("A2C"), steps=5).name == name


def test_an_env_may_hold_pandas_values_and_an_edit_of_them_counts(tmp_path):
    def run(day):
        env = Scripted()
        env.held = pd.Timestamp(day), pd.Timedelta(1), pd.date_range(day, periods=2), pd.array([1, None]), pd.NaT
        return Experiment(env, Sarsa(), steps=5, seeds=1, evaluations=0).run(tmp_path, **QUIET)

    assert run("2020-01-01").succeeded
    assert not run("2020-01-01").series[0].group.changes
    assert run("2020-01-02").series[0].group.changes[0].what == "the env changed"


class RunningMean(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(1))

    def forward(self, inputs):
        self.mean += 0.01 * (inputs.mean() - self.mean)
        return inputs - self.mean


class KeepsAMean(DQN):
    def make_trunk(self, shape):
        return torch.nn.Sequential(RunningMean(), super().make_trunk(shape))


class Counts(DQN):
    def setup(self):
        super().setup()
        self.calls = np.zeros(1)

        def count():
            self.calls += 1

        self.count = count

    def values(self, states):
        self.count()
        return super().values(states) + np.sin(self.calls * np.arange(self.n_actions))


class WithAMean(torch.nn.Flatten):
    features_dim = 4

    def __init__(self, space):
        super().__init__()
        self.centre = RunningMean()

    def forward(self, inputs):
        return self.centre(inputs)


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (KeepsAMean(**SMALL_DQN), "CartPole-v1"),
        (KeepsAMean(**SMALL_DQN), "FrozenLake-v1"),
        (Counts(**SMALL_DQN), "CartPole-v1"),
        (SB3("A2C", policy_kwargs={"features_extractor_class": WithAMean}), "CartPole-v1"),
    ],
)
def test_evaluation_never_changes_what_is_trained(agent, env, tmp_path):
    study = Experiment({"e": env}, {"a": agent}, steps=60, seeds=1, evaluations=3, eval_episodes=2, engine="reference")
    evaluated = study.run(tmp_path, **QUIET).agent("e", "a")
    alone = train(agent, env, 60, engine="reference")
    assert np.array_equal(weights(evaluated), weights(alone))
    evaluate(alone, env, 2)
    assert np.array_equal(weights(evaluated), weights(alone))


@pytest.mark.parametrize("evaluations", [3, 7, 20])
def test_what_metrics_draws_never_changes_what_is_trained(evaluations, tmp_path):
    class Dropping(DQN):
        def td_loss(self, values, targets):
            return (torch.rand_like(values) + random.random() + np.random.random()) * (values - targets) ** 2

    class Probing(Dropping):
        def metrics(self):
            return {"probe": self.batch_loss(self.draw_batch(0)).mean().item()} if self.steps else {}

    study = Experiment(
        {"e": "CartPole-v1"}, {"a": Probing(**SMALL_DQN)}, steps=60, seeds=1, evaluations=evaluations, eval_episodes=1
    )
    probed = study.run(tmp_path, **QUIET).agent("e", "a")
    assert np.array_equal(weights(probed), weights(train(Dropping(**SMALL_DQN), "CartPole-v1", 60)))


def test_a_look_up_is_evaluated_without_a_copy_of_its_experience():
    planner, learner = train(DynaQ(), "FrozenLake-v1", 9), train(DQN(), "FrozenLake-v1", 9)
    learner.lock = threading.Lock()
    player = Evaluator(EnvSource("FrozenLake-v1"), seed=0, cap=9).player
    assert player(planner).model is planner.model
    assert player(learner).replays is learner.replays
    assert player(learner).network is not learner.network


@contextlib.contextmanager
def another_thread_drawing():
    stop, draws = threading.Event(), []

    def draw():
        while not stop.wait(0.0002):
            draws.append((random.random(), np.random.random()))

    thread = threading.Thread(target=draw)
    thread.start()
    try:
        yield draws
    finally:
        stop.set()
        thread.join()


def test_another_thread_that_draws_changes_no_result(tmp_path):
    def curves(name):
        agents = [DQN(**SMALL_DQN), SB3("DQN", learning_starts=20, buffer_size=100)]
        study = Experiment("FrozenLake-v1", agents, steps=100, seeds=1, evaluations=4)
        return study.run(tmp_path / name, **QUIET).curves()

    alone = curves("alone")
    with another_thread_drawing() as draws:
        pd.testing.assert_frame_equal(curves("beside"), alone)
    assert alone.regret.notna().all()
    assert len(draws) > 10


def test_another_threads_stream_goes_on_through_a_run():
    random.seed(1)
    expected = [random.random() for _ in range(3)]
    random.seed(1)
    with ThreadPoolExecutor(1) as other:
        drawn = [other.submit(lambda: random.random()).result()]
        with GlobalRandomness(0):
            drawn.append(other.submit(lambda: random.random()).result())
            assert random.random() == random.Random(0).random()
    assert [*drawn, random.random()] == expected


def test_runs_on_two_threads_equal_runs_on_one():
    def run(seed):
        return weights(train(SB3("A2C"), "CartPole-v1", 50, seed=seed))

    with ThreadPoolExecutor(2) as pool:
        assert np.array_equal(list(pool.map(run, (0, 1))), [run(0), run(1)])


def test_every_env_that_was_built_is_closed_and_the_users_own_is_not(tmp_path):
    class Holds(Scripted):
        def __init__(self, **options):
            super().__init__(**options)
            (folder / str(id(self))).touch()

        def close(self):
            (folder / str(id(self))).unlink()

    (folder := tmp_path / "open").mkdir()
    agent = train(QLearning(), Holds, 5)
    evaluate(agent, Holds, 1)
    Experiment(Holds, QLearning(), steps=5, seeds=2, evaluations=1, eval_env=Holds).run(tmp_path / "a", **QUIET)
    failing = Experiment(lambda: Holds(fault={"reward": np.nan}), QLearning(), steps=9, seeds=1, evaluations=0)
    assert failing.run(tmp_path / "b", **QUIET).failures
    with pytest.raises(FloatingPointError):
        train(QLearning(), lambda: Holds(fault={"reward": np.nan}), 9)
    for refused in (lambda: train(QLearning(bins=[2]), Holds, 9), lambda: evaluate(QLearning(), Holds)):
        with pytest.raises(InputError):
            refused()
    assert not list(folder.iterdir())
    evaluate(train(agent, own := Holds(), 5), own, 1)
    assert len(list(folder.iterdir())) == 1
