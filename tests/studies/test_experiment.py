import json

import gymnasium
import numpy as np
import pandas as pd
import pytest
from doubles import QUIET, SMALL_DQN, Scripted, scalars, weights
from gymnasium.spaces import Discrete
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from agents.count_bonus import CountBonus
from agents.reinforce import Reinforce
from envs.dyna_maze import DynaMaze
from rlsandbox import Experiment, InputError, Linear, evaluate, grid, load_agent, load_results, train
from rlsandbox.agents import DQN, SB3, Agent, DynaQ, ExpectedSarsa, QLearning, Sarsa
from rlsandbox.envs import FiniteMDP


@pytest.fixture(scope="module")
def cliff(tmp_path_factory):
    agents = [kind(learning_rate=0.5, epsilon=0.1, gamma=1) for kind in (QLearning, Sarsa, ExpectedSarsa)]
    return Experiment("CliffWalking-v1", agents, episodes=500, seeds=20).run(tmp_path_factory.mktemp("cliff"), **QUIET)


def test_cliff_walking_comes_out_as_in_the_textbook(cliff):
    settled = cliff.episodes().query("episode > 100").groupby("agent")["return"].mean()
    for agent, mean, deviation in (("q-learning", -49.9, 3.7), ("sarsa", -27.7, 3.7), ("expected-sarsa", -21.0, 1.0)):
        assert settled[agent] == pytest.approx(mean, abs=3 * deviation / 20**0.5)
    summary = cliff.summary().set_index("agent")
    assert summary.loc["q-learning", ["mean", "ci_low", "ci_high", "regret"]].tolist() == [-13, -13, -13, 0]
    assert summary.train_ci_low["sarsa"] > summary.train_ci_high["q-learning"]


def test_planning_shortens_the_dyna_maze_as_in_the_textbook(tmp_path):
    agents = grid(DynaQ(learning_rate=0.1, epsilon=0.1, gamma=0.95), planning_steps=[0, 5, 50])
    results = Experiment(DynaMaze, agents, episodes=40, seeds=10, evaluations=0).run(tmp_path, **QUIET)
    lengths = results.episodes().pivot_table("length", "episode", "agent")[list(agents)]
    assert (lengths < 30).idxmax().tolist() == pytest.approx([25, 5, 3], rel=0.35)


def test_the_files_hold_the_last_evaluation_on_one_grid(cliff):
    curves, summary = (pd.read_csv(cliff.folder / name) for name in ("curves.csv", "summary.csv"))
    assert curves.groupby(["agent", "seed"]).episode.apply(tuple).unique().tolist() == [tuple(range(0, 501, 25))]
    last = curves.query("episode == 500").groupby("agent", sort=False).eval_return
    assert summary["mean"].tolist() == pytest.approx(last.mean().tolist())
    assert summary["median"].tolist() == last.median().tolist()
    pd.testing.assert_frame_equal(load_results(cliff.folder).curves(), cliff.curves())
    manifest = json.loads((cliff.folder / "manifest.json").read_text())
    assert manifest["format_version"] == 3
    assert manifest["groups"][0]["identity"]["settings"]["epsilon"] == 0.1
    assert manifest["launches"][0]["versions"]["gymnasium"] == gymnasium.__version__


def test_tensorboard_has_each_seed_and_a_mean_with_its_band_and_hparams(cliff):
    folder = cliff.folder / "CliffWalking-v1" / "sarsa"
    expected = {
        "train/episode_return",
        "train/episode_length",
        "eval/return",
        "eval/regret",
        "train/loss",
        "train/epsilon",
    }
    assert expected <= scalars(folder / "seed-0").keys()
    row, mean = cliff.summary().iloc[1], scalars(folder / "mean")
    shown = [mean[tag][-1][1] for tag in ("eval/return", "mean_low/eval/return", "mean_high/eval/return")]
    assert shown == pytest.approx([row["mean"], row.ci_low, row.ci_high], rel=1e-6)
    assert mean["agents/CliffWalking-v1 (episodes)"] == mean["eval/return"]
    file = max((folder / "mean").iterdir())
    values = [value for event in LegacyEventFileLoader(str(file)).Load() for value in event.summary.value]
    (session,) = [value for value in values if value.metadata.plugin_data.plugin_name == "hparams"]
    hparams = parse_session_start_info_plugin_data(session.metadata.plugin_data.content).hparams
    assert (hparams["learning_rate"].number_value, hparams["agent"].string_value) == (0.5, "sarsa")


def test_a_million_episodes_write_a_bounded_number_of_events(tmp_path):
    bandit = FiniteMDP([[[(1.0, 0, 1.0, True)]]])
    results = Experiment({"bandit": bandit}, "sarsa", episodes=1_000_000, seeds=1).run(tmp_path, **QUIET)
    assert max(map(len, scalars(tmp_path / "bandit/sarsa/seed-0").values())) <= 101
    assert len(results.episodes()) == 1_000_000


class Counting(Agent):
    """It has no `greedy`, so evaluation calls its `choose`, which counts and draws."""

    def setup(self):
        self.nested = {"counts": np.zeros(self.n_actions)}

    @property
    def q(self):
        return self.nested["counts"]

    def choose(self, state):
        action = np.random.randint(self.n_actions)
        self.q[action] += self.rng.random()
        return action

    def learn(self, *step):
        pass


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (Sarsa(), "Taxi-v4"),
        (Sarsa(), "Blackjack-v1"),
        (DQN(**SMALL_DQN), "CartPole-v1"),
        (Reinforce(), "CartPole-v1"),
        (Counting(), "CartPole-v1"),
        (SB3("PPO", n_steps=64, n_epochs=1), "CartPole-v1"),
    ],
    ids=str,
)
def test_evaluating_often_rarely_or_never_trains_the_same_bits(agent, env, tmp_path):
    alone = train(agent, env, 300, seed=4)
    for evaluations in (1, 13):
        experiment = Experiment(env, {"a": agent}, steps=300, seeds=[4], evaluations=evaluations, eval_episodes=2)
        results = experiment.run(tmp_path / str(evaluations), **QUIET)
        assert np.array_equal(weights(results.agent(env, "a", seed=4)), weights(alone))
    assert results.summary()["mean"][0] == evaluate(alone, env, None if env == "Taxi-v4" else 2, seed=4).mean


def test_workers_and_neighbours_change_nothing_and_local_classes_reach_them(tmp_path):
    class Corridor(Scripted):
        def __init__(self):
            super().__init__(Discrete(4))

    class Gloomy(QLearning):
        def next_value(self, state, action):
            return self.q[state].min()

    gymnasium.register("Corridor-v0", Corridor)
    envs = {"by id": "Corridor-v0", "by function": lambda: gymnasium.make("Corridor-v0"), "instance": Corridor()}
    agents = {"gloomy": Gloomy(), "dqn": DQN(**SMALL_DQN)}
    together = Experiment(envs, agents, steps=200, seeds=2, evaluations=1).run(tmp_path / "a", **QUIET | {"workers": 2})
    alone = Experiment("Corridor-v0", agents, steps=200, seeds=[1], evaluations=1).run(tmp_path / "b", **QUIET)
    for env in envs:
        for name in agents:
            assert np.array_equal(weights(together.agent(env, name, 1)), weights(alone.agent("Corridor-v0", name, 1)))


def test_a_container_on_the_class_does_not_leak_between_seeds(tmp_path):
    class Leaky(QLearning):
        seen = []  # noqa: RUF012

        def begin_episode(self):
            self.seen.append(1)

    results = Experiment("FrozenLake-v1", Leaky(), episodes=5, seeds=2).run(tmp_path, **QUIET)
    assert (len(results.agent("FrozenLake-v1", "Leaky", seed=1).seen), Leaky.seen) == (6, [])


def test_evaluation_scales_observations_as_training_did(tmp_path):
    seen = []

    class Looking(Counting):
        def greedy(self, state):
            seen.append(state[0])
            return 0

    def make():
        drifting = gymnasium.wrappers.TransformObservation(Scripted(), lambda x: x + 50, None)
        return gymnasium.wrappers.NormalizeObservation(drifting)

    Experiment(make, Looking(), steps=500, seeds=1, evaluations=0, eval_episodes=40).run(tmp_path, **QUIET)
    assert np.abs(seen[::5]).min() > 0
    assert abs(seen[0]) > 0.05  # statistics that started anew would turn the first observation into 0


def test_a_saved_agent_keeps_extra_state_and_schedules_and_needs_its_class(tmp_path):
    trained = train(CountBonus(bonus=Linear(0.5, 0)), "FrozenLake-v1", 500)
    trained.save(path := tmp_path / "agent.safetensors")
    with pytest.raises(InputError, match=r"load_agent\(path, CountBonus\)"):
        load_agent(path)
    loaded = load_agent(path, CountBonus)
    assert (loaded.visits.sum(), loaded.settings()) == (500, trained.settings())
    assert np.array_equal(*(train(agent, "FrozenLake-v1", 500, seed=1).q for agent in (loaded, trained)))
    with pytest.raises(InputError, match=r"trained on Discrete\(16\), but Taxi-v4 has Discrete\(500\)"):
        evaluate(loaded, "Taxi-v4")


def test_reinforce_learns():
    assert evaluate(train(Reinforce(learning_rate=0.01), "CartPole-v1", 6000), "CartPole-v1", 10).mean > 100


def test_a_grid_labels_each_mix():
    variants = grid("sarsa", gamma=[0.9, 1], epsilon=[Linear(1, 0)])
    assert list(variants) == ["sarsa gamma=0.9 epsilon=linear:1:0:1", "sarsa gamma=1.0 epsilon=linear:1:0:1"]
    assert [variant.agent.gamma for variant in variants.values()] == [0.9, 1]
