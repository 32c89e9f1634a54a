"""Stable-Baselines3 as agents, and tuning."""

import numpy as np
import pytest
import torch
from doubles import QUIET, Scripted, attached, contents, on, scalars, weights
from gymnasium.spaces import Box
from stable_baselines3 import A2C

from rlsandbox import Experiment, InputError, Linear, load_agent, load_results, train, tune
from rlsandbox.agents import DQN, SB3, Sarsa


def test_ppo_keeps_to_the_budget_logs_raw_returns_and_follows_one_schedule(tmp_path):
    agent = SB3("PPO", n_steps=64, n_epochs=1, learning_rate=Linear(1e-3, 0))
    state = np.random.get_state()[1].copy()
    results = Experiment("CartPole-v1", agent, steps=150, seeds=1, evaluations=3, eval_episodes=1).run(
        tmp_path, **QUIET
    )
    assert results.curves().step.tolist() == [0, 50, 100, 150]
    episodes = results.episodes()
    assert episodes["return"].cumsum().tolist() == episodes["step"].tolist()
    assert "train/loss" in scalars(tmp_path / "CartPole-v1/sb3_PPO/seed-0")
    assert train(agent, "CartPole-v1", 150).model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(
        1e-3 * 22 / 150
    )
    assert np.array_equal(np.random.get_state()[1], state)


def test_the_update_that_ends_the_budget_is_made():
    agent = SB3("PPO", n_steps=64, n_epochs=1)
    assert [train(agent, "CartPole-v1", steps).model._n_updates for steps in (63, 64, 65)] == [0, 1, 1]


@pytest.mark.parametrize("algorithm", ["SAC", "TD3"])
def test_continuous_actions_train_save_and_go_on(algorithm, tmp_path):
    env = Scripted(actions=Box(2, 3, (1,)))
    agent = SB3(algorithm, learning_starts=5, batch_size=4, buffer_size=50, policy_kwargs={"net_arch": [4]})
    trained = train(agent, env, 15)
    trained.save(tmp_path / "agent.safetensors")
    loaded = load_agent(tmp_path / "agent.safetensors")
    assert all(2 <= action[0] <= 3 for action in env.received)
    assert loaded.predict(np.zeros(2)) == trained.predict(np.zeros(2))
    assert np.array_equal(*(weights(train(each, Scripted(actions=Box(2, 3, (1,))), 10)) for each in (loaded, trained)))


def test_any_class_will_do(tmp_path):
    class Mine(A2C):
        pass

    results = Experiment("FrozenLake-v1", Mine, steps=20, seeds=1, evaluations=1).run(tmp_path, **QUIET)
    assert isinstance(results.agent("FrozenLake-v1", "Mine").model, Mine)
    assert results.curves().regret.notna().all()


@pytest.mark.parametrize("engine", ["compiled", "reference"])
def test_our_update_is_stable_baselines3s(engine):
    settings = {"learning_rate": 0.01, "batch_size": 16, "learning_starts": 99, "max_grad_norm": 0.1}
    theirs = train(SB3("DQN", **settings, buffer_size=99), "CartPole-v1", 60).model
    ours = attached(DQN(**settings, loss="huber", stretch_inputs=False), theirs.observation_space, theirs.action_space)
    for own, other in ((ours.online, theirs.q_net), (ours.target, theirs.q_net_target)):
        for mine, given in zip(own.parameters(), other.parameters(), strict=True):
            given.data += 0.1 * torch.randn_like(given)  # so that the target differs from the online network
            mine.data.copy_(given)
    sample = theirs.replay_buffer._get_samples(np.arange(8, 56, 3))
    sample.dones[:3] = 1
    theirs.replay_buffer.sample = lambda *_, **__: sample
    columns = (
        sample.observations,
        sample.actions[:, 0],
        sample.rewards[:, 0],
        sample.next_observations,
        sample.dones[:, 0],
    )
    for step in zip(*(column.numpy() for column in columns), strict=True):
        ours.replays[0].add(*step, False)
    ours.replays[0].draw = lambda count, rng: np.arange(count)
    with on(engine, ours):
        for _ in range(3):
            theirs.train(1, 16)
            ours.update()
    for mine, given in zip(ours.online.parameters(), theirs.q_net.parameters(), strict=True):
        torch.testing.assert_close(mine, given, atol=1e-4, rtol=0)


class Stubborn(Sarsa):
    patience: int = 0

    def setup(self):
        super().setup()
        if self.patience == 0:
            self.learning_rate = 0.0


def search(folder, trials, gammas=(0.9, 0.99), **options):
    space = {"patience": (0, 1), "gamma": list(gammas)}
    options = {"steps": 20_000, "trials": trials, "trial_seeds": 2, "seeds": 3, "out": folder, **QUIET, **options}
    return tune(Stubborn(), "CliffWalking-v1", space, **options)


def test_tuning_reports_the_winner_on_fresh_seeds_beside_the_defaults(tmp_path):
    results = search(tmp_path, 4)
    assert results.best_settings["patience"] == 1
    longest = results.episodes().query("agent == 'defaults'").groupby("seed").length.max()
    assert results.summary().set_index("agent")["mean"].to_dict() == {
        "defaults": pytest.approx(-(2 * longest).clip(lower=1000).mean()),  # it walks in circles until the cap
        "tuned": pytest.approx(-15, abs=4),
    }
    searched, reported = (
        {run.seed for series in kind for run in series.runs} for kind in (results.searches, results.series)
    )
    assert searched.isdisjoint(reported)
    assert load_results(tmp_path).best_settings == results.best_settings


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"trials": 2}, "the winner of a longer search"),
        ({"trials": 3, "trial_seeds": 1}, "the winner of a longer search"),
        ({"trials": 5, "gammas": (0.9, 0.5)}, r"another space: gamma was \[0.9, 0.99\] and is now \[0.9, 0.5\]"),
        ({"trials": 5, "steps": 10}, "budget was"),
    ],
)
def test_another_search_replaces_nothing_unasked(change, named, tmp_path):
    change = {"steps": 500} | change
    search(tmp_path / "a", 3, steps=500)
    before = contents(tmp_path / "a")
    with pytest.raises(InputError, match=named):
        search(tmp_path / "a", **change)
    assert contents(tmp_path / "a") == before
    assert search(tmp_path / "a", **change, overwrite=True).curves().equals(search(tmp_path / "b", **change).curves())
    assert len(list((tmp_path / "a/replaced").rglob("tuned/seed-*/agent.safetensors"))) == 3


def test_a_search_that_stopped_goes_on_as_if_it_never_had(tmp_path):
    search(tmp_path / "a", 2)
    first_trial = tmp_path / "a/CliffWalking-v1/trial-001/seed-1000000/run.json"
    stamp = first_trial.stat().st_mtime_ns
    for folder in ("a", "b"):
        search(tmp_path / folder, 12)
    assert first_trial.stat().st_mtime_ns == stamp
    for name in ("trials.csv", "summary.csv"):
        assert (tmp_path / "a" / name).read_text() == (tmp_path / "b" / name).read_text()
