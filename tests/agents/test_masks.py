"""Action masks hold wherever an action is chosen or valued."""

import os
import threading

import cloudpickle
import gymnasium
import numpy as np
import pytest
import torch
from doubles import QUIET, SMALL_DQN, Scripted, weights
from gymnasium.envs.toy_text import TaxiEnv
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from hypothesis import given
from hypothesis import strategies as st

from agents.boltzmann import Boltzmann
from agents.c51 import C51
from agents.monte_carlo import MonteCarlo
from agents.n_step_sarsa import NStepSarsa
from agents.reinforce import Reinforce
from agents.soft_dqn import SoftDQN
from agents.ucb import UCB
from rlsandbox import Experiment, InputError, Linear, evaluate, load_agent, train
from rlsandbox.agents import (
    DQN,
    SB3,
    DoubleQLearning,
    DQNPlus,
    DynaQ,
    ExpectedSarsa,
    QLearning,
    RandomAgent,
    Sarsa,
    SarsaLambda,
)
from rlsandbox.envs import EnvSource
from rlsandbox.runner import job

TABULAR = [QLearning, Sarsa, ExpectedSarsa, DoubleQLearning, SarsaLambda, DynaQ]
QUICK = {"hidden": [16], "learning_starts": 20, "batch_size": 16, "target_update_interval": 20, "train_freq": 1}
QUICK |= {"learning_rate": Linear(0.03, 0), "gamma": 1}


class Toll(gymnasium.Env):
    """State 0 leads to state 1, where the legal action pays -5. The masked one would pay 0, and fails the test."""

    observation_space, action_space = Discrete(2), Discrete(2)

    def __init__(self, last_mask=(0, 1), first_mask=(1, 1)):
        self.masks = [first_mask, last_mask]

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, self.info()

    def step(self, action):
        assert self.masks[self.state][action]
        has_ended, self.state = self.state == 1, 1
        return 1, -5.0 * has_ended, has_ended, False, {"action_mask": [0, 0]} if has_ended else self.info()

    def info(self):
        return {"action_mask": np.array(self.masks[self.state], np.int8)}


class TollByMethod(Toll):
    def action_masks(self):
        return list(map(bool, self.masks[self.state]))

    def info(self):
        return {}


class TollByProperty(TollByMethod):
    action_masks = property(TollByMethod.action_masks)


class Shifting(gymnasium.Env):
    """Masks that the observation does not show, from step `first` on. It takes no illegal action."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(4, start=3)

    def __init__(self, first=0):
        self.first, self.time = first, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw()

    def step(self, action):
        assert self.mask[action - 3]
        self.time += 1
        observation, info = self.draw()
        return observation, float(action - 3), False, self.time % 10 == 0, info

    def draw(self):
        self.mask = self.np_random.permutation([True, True, False, False]) | (self.time < self.first)
        info = {"action_mask": self.mask} if self.time >= self.first else {}
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), info


@pytest.mark.parametrize("env", [Toll, TollByMethod, TollByProperty])
@pytest.mark.parametrize("kind", [*TABULAR, Boltzmann, UCB])
def test_a_table_backs_up_only_legal_actions(kind, env):
    agent = train(kind(gamma=1, learning_rate=0.5), env, 400, engine="reference")
    assert agent.q[0].max() == pytest.approx(-5, abs=0.01)
    assert evaluate(agent, env, 2).mean == -5


@pytest.mark.parametrize(
    ("kind", "engine"),
    [(DQN, "reference"), (DQN, "compiled"), (DQNPlus, "compiled"), (SoftDQN, "compiled"), (C51, "compiled")],
)
def test_a_network_backs_up_only_legal_actions(kind, engine, caplog):
    own = {C51: {"lowest_return": -10, "highest_return": 10, "atoms": 21}, DQNPlus: {"n_steps": 1, "prioritized": True}}
    agent = train(kind(**QUICK | own.get(kind, {})), Toll(first_mask=(0, 1)), 300, engine=engine)
    (_, first), (never_taken, _) = agent.values(np.eye(2))
    assert first == pytest.approx(-5, abs=0.1)
    assert never_taken > -4
    assert evaluate(agent, Toll(first_mask=(0, 1)), 2).mean == -5
    assert not caplog.messages


@pytest.mark.parametrize(
    "agent", [Sarsa(), RandomAgent(), Reinforce(), DQNPlus(**SMALL_DQN), SB3("MaskablePPO", n_steps=64)], ids=repr
)
def test_masks_that_change_within_a_state_hold_in_training_evaluation_and_predict(agent, tmp_path):
    train(agent, Shifting, 128).save(tmp_path / "agent")
    loaded = load_agent(tmp_path / "agent", type(agent))
    assert evaluate(loaded, Shifting, 3).mean > 0
    for action, mask in enumerate(np.eye(4, dtype=int), 3):
        assert loaded.predict(np.zeros(2), action_mask=mask) == action
        assert loaded.predict(np.zeros(2), info={"action_mask": mask}) == action


def test_replay_gives_the_masks_of_the_first_state_and_of_the_last():
    class Records(DQN):
        masks = []  # noqa: RUF012

        def choose(self, state):
            self.masks.append(self.action_mask)
            return super().choose(state)

    agent = train(Records(n_steps=3, batch_size=64), Shifting, 9)
    batch = agent.draw_batch(0)
    early = batch.rows < 6
    assert np.array_equal(batch.action_mask, np.array(agent.masks)[batch.rows])
    assert np.array_equal(batch.next_action_mask[early], np.array(agent.masks)[batch.rows[early] + 3])
    assert torch.equal(agent.mask_next(torch.zeros(64, 4, 2))[:, :, 1] == 0, batch.next_action_mask)


@pytest.mark.parametrize("shift", [0, 9])
def test_a_step_that_is_stored_later_takes_its_masks_along_or_is_refused(shift):
    class Later(DQN):
        episode = []  # noqa: RUF012
        keeps_masks: bool = True

        def learn(self, state, action, reward, next_state, terminated, truncated):
            masks = self.step_masks if self.keeps_masks else None
            self.episode.append((state + shift, action, reward, next_state + shift, terminated, truncated, masks))
            while truncated and self.episode:
                self.replays[0].add(*self.episode.pop(0))

    class Shifts(DQN):
        def learn(self, state, action, reward, next_state, *ending):
            super().learn(state + shift, action, reward, next_state + shift, *ending)

    def masks(kind, **settings):
        return train(kind(epsilon=1, buffer_size=20, **settings), Shifting, 50, engine="reference").replays[0].masks

    assert np.array_equal(masks(Shifts), expected := masks(DQN))
    assert np.array_equal(masks(Later), expected)
    with pytest.raises(InputError, match=r"stored late .* keep self\.step_masks"):
        masks(Later, keeps_masks=False)


@pytest.mark.parametrize("first", [0, 75, 80])
def test_the_engines_agree_wherever_the_first_mask_comes(first):
    agent = DQN(**SMALL_DQN, double=True)
    compiled, reference = (train(agent, Shifting(first), 160, engine=name) for name in ("compiled", "reference"))
    assert np.array_equal(compiled.replays[0].masks, reference.replays[0].masks)
    assert np.allclose(weights(compiled), weights(reference), atol=1e-5)


@pytest.mark.parametrize("kind", [QLearning, DoubleQLearning])
def test_taxi_with_its_mask_is_compiled_to_the_same_bits_and_evaluated_exactly(kind):
    agent = kind(action_masks=True)
    compiled, reference = (train(agent, "Taxi-v4", 3_000, engine=name) for name in ("compiled", "reference"))
    assert np.allclose(compiled.q, reference.q, rtol=0, atol=1e-9)
    taxi = gymnasium.make("Taxi-v4").unwrapped
    assert not compiled.q[~np.array([taxi.action_mask(state) for state in range(500)], bool)].any()
    exact, played = evaluate(compiled, "Taxi-v4"), evaluate(compiled, "Taxi-v4", 20)
    assert exact.exact
    assert played.returns.min() >= -200  # an illegal pickup costs 10


@pytest.mark.parametrize("kind", [QLearning, DQN])
@pytest.mark.parametrize("env", ["Taxi-v4", lambda: NormalizeReward(NormalizeObservation(Shifting()))])
def test_a_masked_run_resumes_to_the_same_bits(kind, env, tmp_path, monkeypatch):
    class Stops(kind):
        def metrics(self):
            if self.progress > 0.5 and os.environ.pop("stop".upper(), None):  # or it would count as an edit
                raise KeyboardInterrupt
            return {}

    monkeypatch.setattr(job, "_CHECKPOINT_SECONDS", 0.0)
    monkeypatch.setattr(job, "_CHECKPOINT_SHARE", 1e9)
    agent = Stops(
        action_masks=True, **SMALL_DQN if kind is DQN else {} if env == "Taxi-v4" else {"bounds": [(-2, 2)] * 2}
    )
    study = Experiment({"e": env}, {"a": agent}, steps=105, seeds=1, evaluations=3, eval_episodes=1)
    study.run(tmp_path / "whole", **QUIET)
    monkeypatch.setenv("STOP", "once")
    with pytest.raises(KeyboardInterrupt):
        study.run(tmp_path / "cut", **QUIET)
    assert study.run(tmp_path / "cut", **QUIET).series[0].runs[0].folder.read_outcome()["resumed"]
    for name in ("summary.csv", "e/a/seed-0/agent.safetensors"):
        assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_taxis_mask_is_off_by_default_even_when_wrapped():
    for env in ("Taxi-v4", lambda: gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("Taxi-v4"))):
        assert train(QLearning(learning_rate=1), env, 200).q.min() <= -10
    on, off = (evaluate(train(RandomAgent(action_masks=each), "Taxi-v4", 1), "Taxi-v4") for each in (True, None))
    played = evaluate(train(RandomAgent(action_masks=True), "Taxi-v4", 1), "Taxi-v4", 60)
    assert on.exact
    assert abs(on.mean - played.mean) < 3 * played.returns.std() / 60**0.5
    assert off.mean < -700


def test_a_mask_that_the_user_puts_on_taxi_holds():
    class OnlySouth(gymnasium.Wrapper):
        def action_masks(self):
            return np.arange(6) == 0

    assert not train(QLearning(), OnlySouth(gymnasium.make("Taxi-v4")), 100).q[:, 1:].any()


class Mentions(gymnasium.Wrapper):
    def never_called(self, info):
        return info["action_mask"]


KEY = "action_mask"


class NoSouthIn(gymnasium.Wrapper):
    """No method of it spells out the key."""

    def __init__(self, state):
        super().__init__(TaxiEnv())
        self.state = state

    def step(self, action):
        observation, *outcome, info = self.env.step(action)
        return observation, *outcome, info | {KEY: info[KEY] * (np.arange(6) >= (observation == self.state))}


class OwnRule(TaxiEnv):
    def action_mask(self, state):
        return np.arange(6) < 4


class SameRule(TaxiEnv):
    def action_mask(self, state):
        return super().action_mask(state).astype(bool)


@pytest.mark.parametrize(
    ("env", "holds"),
    [
        (lambda: Mentions(gymnasium.make("Taxi-v4", is_rainy=True, fickle_passenger=True)), False),
        (SameRule, False),
        (OwnRule, True),
        (lambda: NoSouthIn(0), True),
        (lambda: NoSouthIn(399), True),
        (lambda: NoSouthIn(499), False),  # south is a wall there anyway
    ],
)
def test_a_mask_in_taxis_info_holds_if_it_differs_from_taxis_own_in_any_state(env, holds):
    assert EnvSource(env).may_give_masks(None) == holds


def test_a_wrapper_that_only_mentions_the_mask_changes_nothing():
    plain, wrapped = (train(QLearning(), env, 300, engine="reference") for env in (TaxiEnv(), Mentions(TaxiEnv())))
    assert np.array_equal(plain.q, wrapped.q)


def test_a_patch_of_taxis_mask_holds(monkeypatch):
    monkeypatch.setattr(TaxiEnv, "action_mask", OwnRule.action_mask)
    assert EnvSource("Taxi-v4").may_give_masks(None)


def test_finding_out_neither_steps_the_users_taxi_nor_draws_nor_records(monkeypatch):
    taxi, frames = TaxiEnv("rgb_array"), []
    monkeypatch.setattr(TaxiEnv, "_render_gui", lambda *_: frames.append(1))
    step = taxi.step
    taxi.step = lambda action: (np.random.random(), step(action))[1]
    np.random.seed(0)
    assert not EnvSource(Mentions(gymnasium.wrappers.RenderCollection(taxi))).may_give_masks(None)
    assert (taxi.lastaction, frames, np.random.random()) == (None, [], np.random.RandomState(0).random())


def test_a_taxi_in_gymnasiums_wrappers_is_not_copied(monkeypatch):
    monkeypatch.delattr(cloudpickle, "dumps")
    assert not EnvSource(gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("Taxi-v4"))).may_give_masks(None)


def test_for_a_wrapped_taxi_that_cannot_be_copied_the_agent_must_say():
    env = Mentions(TaxiEnv())
    env.lock = threading.Lock()
    with pytest.raises(InputError, match="Set action_masks=True to heed the mask, or action_masks=False"):
        train(QLearning(), env, 200)
    assert train(QLearning(action_masks=False, learning_rate=1), env, 200).q.min() <= -10


@given(
    st.lists(st.integers(-3, 3), min_size=4, max_size=4), st.lists(st.booleans(), min_size=4, max_size=4).filter(any)
)
def test_predict_takes_the_best_legal_action_and_remembers_nothing(values, mask):
    agent = train(QLearning(bins=1, action_masks=False), Shifting(first=99), 1, engine="reference")
    agent.q[0] = values
    action = agent.predict(np.zeros(2), action_mask=mask) - 3
    assert mask[action]
    assert values[action] == max(np.array(values)[mask])
    assert agent.predict(np.zeros(2)) - 3 == np.argmax(values)


@pytest.mark.parametrize("agent", [QLearning(), DQN(), SB3("MaskablePPO")], ids=repr)
@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ((0, 0), "no action is legal, though the episode has not ended at step 1"),
        ((1, 1, 1), "each of the 2"),
        ((0, 2), r"\[0, 2\]"),
    ],
)
def test_a_mask_that_cannot_be_heeded_is_an_error(agent, mask, message):
    with pytest.raises(InputError, match=message):
        train(agent, Toll(mask), 10)


def test_own_hooks_that_ignore_masks_are_named(tmp_path):
    class Chooses(QLearning):
        def choose(self, state):
            return 0

    class Values(QLearning):
        def next_value(self, state, action):
            return self.q[state].max()

    class DeepValues(DQN):
        def next_value(self, next_obs):
            return self.target(next_obs).amax(1)

    for env, agent in ((Toll, Chooses()), ("Taxi-v4", Chooses(action_masks=True))):
        with pytest.raises(InputError, match=r"Chooses\.choose returned 0, which the env's action mask forbids"):
            train(agent, env, 10)
    study = Experiment(Toll, [Values(), DeepValues(**SMALL_DQN), Sarsa()], steps=30, seeds=1, evaluations=0)
    said = [line.partition(" ignores")[0] for line in study.run(tmp_path, **QUIET).verdict() if "mask" in line]
    assert said == ["Values on Toll: its next_value", "DeepValues on Toll: its own target"]


def test_a_target_is_named_by_what_it_reads_and_not_by_what_it_mentions(caplog):
    class Greedy(Sarsa):
        def next_value(self, state, action):
            return self.best_value(state) if self.gamma == 0 else self.q[state].max()

    class Learns(QLearning):
        def learn(self, state, action, reward, next_state, terminated, truncated):
            self.update(state, action, reward + self.q[next_state].max())

    class Drawn(Sarsa):
        def next_value(self, state, action):
            return self.q[state, action] / 2

    for agent in (Greedy(), Learns(), Drawn(), NStepSarsa(), MonteCarlo(), UCB(), SoftDQN(**SMALL_DQN)):
        train(agent, Toll, 30, engine="reference")
    assert [line.partition(" ignores")[0] for line in caplog.messages] == [
        "Greedy: its next_value",
        "Learns: its learn",
    ]


def test_a_setting_that_cannot_hold_is_not_passed_over(caplog):
    with pytest.raises(InputError, match="MaskablePPO"):
        SB3("PPO", action_masks=True)
    with pytest.raises(InputError, match="MaskablePPO"):
        train(SB3("A2C"), Toll((1, 1)), 10).predict(0, action_mask=[0, 1])
    assert "cannot heed the env's action masks" in caplog.text
    train(QLearning(action_masks=True), "FrozenLake-v1", 10)
    assert "action_masks=True did nothing" in caplog.text
    with pytest.raises(AssertionError):
        train(QLearning(action_masks=False), Toll, 100)


def test_masks_that_may_not_mean_what_they_seem_are_named(caplog):
    train(QLearning(), gymnasium.wrappers.TransformAction(Toll((1, 1)), lambda action: 1 - action, None), 5)
    assert "TransformAction changes actions" in caplog.text
    train(QLearning(), Scripted(Dict(action_mask=MultiBinary(2))), 5)
    assert "is only an input" in caplog.text


def test_masks_are_forgotten_on_an_env_that_has_none():
    masked = train(QLearning(action_masks=True, learning_rate=1), "Taxi-v4", 200)
    masked.action_masks = False
    assert train(masked, "Taxi-v4", 200).legal_values().min() == pytest.approx(-11, abs=2)
