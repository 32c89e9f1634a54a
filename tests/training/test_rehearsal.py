"""What an agent's code uses is found by running it on made-up steps, which leave no mark."""

import numpy as np
import pytest
from doubles import SMALL_DQN, Scripted, attached, weights
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn

from agents.polyak_dqn import PolyakDQN
from agents.ucb import UCB
from rlsandbox import Experiment, InputError, load_agent, train
from rlsandbox.agents import DQN, SB3, QLearning, RandomAgent, every
from rlsandbox.envs.parts import Codes
from rlsandbox.envs.sources import EnvSource
from rlsandbox.training import unused
from rlsandbox.training.budget import Stop
from rlsandbox.training.copies import attached_copy
from rlsandbox.training.rehearsal import SHORT, cap_settings, made_up_loop


def trained(agent, env="FrozenLake-v1"):
    return train(agent, env, 5, engine="reference")


class Replacing(QLearning):
    def update(self, state, action, target):
        self.q[state, action] = target


def test_made_up_steps_end_both_ways_and_come_with_a_real_info_and_mask():
    seen = []

    class Watched(QLearning):
        def learn(self, state, action, reward, next_state, terminated, truncated):
            seen.append((terminated, truncated, self.info["prob"], self.action_mask.all()))

    sources = [EnvSource("Taxi-v4")]
    with made_up_loop(attached_copy(Watched(action_masks=True), sources, 0), sources, 9) as loop:
        loop.run([Stop(9)])
    going_on = (False, False, 1.0, False)
    assert seen == [*[going_on] * 3, (True, False, 1.0, True), *[going_on] * 4, (False, True, 1.0, False)]


def test_under_its_caps_a_dqn_updates_within_a_short_rehearsal_on_sane_floats():
    widest = np.finfo(np.float32).max
    sources = [EnvSource(Scripted(Dict(far=Box(-widest, widest, (2,)))))] * 2
    cap_settings(agent := attached_copy(DQN(stretch_inputs=False), sources, 0))
    with made_up_loop(agent, sources, SHORT) as loop:
        loop.run([Stop(SHORT)])
    assert agent.updates == 9
    assert np.abs(agent.replays[1].states).max() == 3


class ByName(QLearning):
    def update(self, state, action, target):
        self.q[state, action] += self.settings()["learning_rate"] * (target - self.q[state, action])


class InConstructor(Replacing):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.rate = self.learning_rate


class AfterWarmUp(Replacing):
    def begin_episode(self):
        self.rate = self.learning_rate if self.backups > 2_000 and self.progress > 0.9 else 0


class Periodic(Replacing):
    @every(10**6)
    def reset(self):
        self.q *= self.learning_rate


class Logged(Replacing):
    def metrics(self):
        return {"rate": self.learning_rate}


class ByInfo(Replacing):
    def begin_episode(self):
        self.rate = self.learning_rate if "prob" in self.info else 0


class Declared(Replacing):
    declared_used = ("learning_rate",)


class Unrehearsable(Replacing):
    def learn(self, state, action, reward, next_state, terminated, truncated):
        assert reward in (0, 1)


class Idle(RandomAgent):
    def begin_episode(self):
        pass


@pytest.mark.parametrize(
    "kind", [ByName, InConstructor, AfterWarmUp, Periodic, Logged, ByInfo, Declared, Unrehearsable, Idle]
)
def test_a_setting_that_may_be_used_is_not_refused(kind):
    assert trained(trained(kind(learning_rate=0.2, action_masks=False))).learning_rate == 0.2


def test_to_check_schedule_or_save_a_setting_is_not_to_use_it():
    class Checking(Replacing):
        def check_settings(self):
            assert self.learning_rate

        def begin_episode(self):
            self.state_dict()

    with pytest.raises(InputError, match=r'would do nothing.*declared_used = \("learning_rate",\)'):
        trained(Checking(learning_rate="linear:1:0.5"))


def test_a_hook_that_is_assigned_to_an_agent_or_a_class_counts(monkeypatch):
    agent = QLearning(epsilon=0.2)
    agent.choose = lambda state: 0
    with pytest.raises(InputError, match=r"epsilon=0\.2 would do nothing"):
        trained(agent)
    monkeypatch.setattr(QLearning, "choose", lambda self, state: 0)
    with pytest.raises(InputError, match=r"epsilon=0\.2 would do nothing"):
        trained(QLearning(epsilon=0.2))


def test_an_own_setting_is_refused_only_where_a_base_class_reads_it():
    class Labelled(QLearning):
        label: str = "a"

    class Derived(Labelled, Replacing):
        pass

    class Uniform(UCB):
        def choose(self, state):
            return self.random_index(self.n_actions)

    assert trained(Labelled(label="b")).label == trained(Derived(label="b")).label == "b"
    with pytest.raises(InputError, match=r"confidence=2\.0 would do nothing"):
        trained(Uniform(confidence=2))


CALLS = []


def test_a_rehearsal_stops_early_and_leaves_no_mark(monkeypatch):
    episodes, lengths, rehearse = 0, [], unused.rehearse

    class Counting(PolyakDQN):
        last = None

        def begin_episode(self):
            nonlocal episodes
            episodes += 1
            Counting.last = episodes + np.random.random()
            CALLS.append(self.steps)

    monkeypatch.setattr(unused, "rehearse", lambda *given: lengths.append(given[3]) or rehearse(*given))
    Experiment("CartPole-v1", [DQN(double=True), Counting()], steps=9, engine="reference")
    assert lengths == []
    Experiment("CartPole-v1", Counting(**SMALL_DQN, double=True, tau=0.5), steps=9, engine="reference")
    assert (lengths, episodes, CALLS, Counting.last) == ([SHORT], 0, [], None)


def test_another_librarys_loop_cannot_call_a_periodic_method():
    class Resetting(SB3):
        @every(10)
        def reset(self):
            pass

    with pytest.raises(InputError, match="would never call reset"):
        train(Resetting("A2C"), "CartPole-v1", 5)


GRID = Codes(Box(0, 255, (3, 3, 3), np.uint8), (11, 6, 4))


class EitherTrunk(DQN):
    is_own: bool = False

    def make_trunk(self, shape):
        np.random.random(), self.rng.random()
        return nn.Sequential(nn.Flatten(), nn.LazyLinear(4)) if self.is_own else super().make_trunk(shape)


def test_a_grid_is_one_hot_only_for_the_stock_trunk_and_to_find_that_out_draws_nothing():
    stock, own = (attached(EitherTrunk(is_own=is_own), GRID, Discrete(2)) for is_own in (False, True))
    assert (stock.state_shape, own.state_shape) == ((9 * 21,), (3, 3, 3))
    assert stock.rng.random() == own.rng.random() == np.random.default_rng(0).random(2)[1]


def test_an_agent_that_was_saved_with_the_stock_trunks_encoding_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setattr("rlsandbox.records.archive.FORMAT_VERSION", 2)
    agent = EitherTrunk(is_own=True)
    vars(agent)["_has_stock_trunk"] = True  # as an earlier version concluded from the mention of super()
    attached(agent, GRID, Discrete(2)).save(tmp_path / "agent")
    loaded = load_agent(tmp_path / "agent", EitherTrunk)
    assert loaded.state_shape == (9 * 21,)
    assert np.array_equal(weights(loaded), weights(agent))
