"""`as_module` acts as `predict` does, also after `torch.export`."""

import copy
import io

import gymnasium
import numpy as np
import pytest
import torch
from doubles import SMALL_DQN, Scripted, attached
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._pytree import tree_map

from agents.bootstrapped_dqn import BootstrappedDQN
from agents.c51 import C51
from agents.noisy_dqn import NoisyDQN
from agents.reinforce import Reinforce
from envs.badly_scaled import Trading
from rlsandbox import InputError, evaluate, train
from rlsandbox.agents import DQN, SB3, DQNPlus, QLearning, RandomAgent, TileSarsa
from rlsandbox.agents.exporting.encoders import encoder_module

MIXED = Dict(place=Box(0, 100, (2,)), tools=Tuple([Discrete(3, start=5), MultiBinary(2)]), kinds=MultiDiscrete([2, 3]))


def batched(space, observations):
    arrays = concatenate(space, observations, create_empty_array(space, len(observations)))
    return tree_map(torch.tensor, dict(arrays) if isinstance(space, Dict) else arrays)


def samples(space, count=60):
    space = copy.deepcopy(space)
    space.seed(0)
    return [space.sample() for _ in range(count)]


def exported(module, example):
    """Through a file, for any size of batch."""
    shapes = tree_map(lambda _: {0: torch.export.Dim.DYNAMIC}, example)
    torch.export.save(torch.export.export(module, (example,), dynamic_shapes=(shapes,)), file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue())).module()


def scrambled(agent):
    for name in {"q", "weights"} & vars(agent).keys():
        getattr(agent, name)[...] = np.random.default_rng(0).normal(size=getattr(agent, name).shape)
    return agent


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (QLearning(), "MountainCar-v0"),
        (QLearning(), "Blackjack-v1"),
        (QLearning(bins=3), lambda: Scripted(MIXED, Discrete(3, start=-1))),
        (TileSarsa(), "Acrobot-v1"),
        (DQNPlus(**SMALL_DQN), "MountainCar-v0"),
        (DQN(**SMALL_DQN), lambda: Scripted(MIXED, Discrete(3, start=-1))),
        (DQN(**SMALL_DQN), lambda: Scripted(Box(0, 255, (5, 5, 3), np.uint8))),
        (C51(**SMALL_DQN), "CartPole-v1"),
        (BootstrappedDQN(**SMALL_DQN), "CartPole-v1"),
        (NoisyDQN(**SMALL_DQN), "CartPole-v1"),
        (Reinforce(), "CartPole-v1"),
        (SB3("PPO", n_steps=16, batch_size=16), "CartPole-v1"),
        (SB3("SAC", buffer_size=100), "Pendulum-v1"),
    ],
    ids=lambda each: getattr(each, "name", each if isinstance(each, str) else "own"),
)
def test_an_exported_module_agrees_with_predict(agent, env):
    agent = scrambled(train(agent, env, steps=40, engine="reference"))
    space = agent.spaces[0].observations
    observations = samples(space)
    module = exported(agent.as_module(), batched(space, observations[:3]))
    expected = np.array([agent.predict(each) for each in observations])
    assert module(batched(space, observations)).numpy() == pytest.approx(expected, abs=1e-5)


@given(st.lists(st.floats(-1e7, 1e7, width=32), min_size=3, max_size=3))
def test_the_module_scales_as_the_agent_does(trader, observation):
    state = encoder_module(trader.encoders[0])(torch.tensor([observation]))[0]
    assert state.numpy() == pytest.approx(trader.encode(np.float32(observation)), rel=1e-6)


@pytest.fixture(scope="module")
def trader():
    return train(DQN(**SMALL_DQN), Trading, steps=1, engine="reference")


def test_it_plays_mountain_car_on_the_envs_own_observations():
    agent = train(DQNPlus(), "MountainCar-v0", steps=100_000)
    module, env = exported(agent.as_module(), torch.zeros(2, 2)), gymnasium.make("MountainCar-v0")
    observation, terminated, truncated = env.reset(seed=0)[0], False, False
    while not (terminated or truncated):
        observation, _, terminated, truncated, _ = env.step(int(module(torch.tensor(observation[None]))))
    assert terminated


def test_it_heeds_masks_as_predict_does():
    agent = scrambled(train(QLearning(action_masks=True), "Taxi-v4", steps=3_000))
    module, states = agent.as_module(), torch.arange(500)
    assert module(states).tolist() == [agent.predict(state) for state in range(500)]
    masks = np.random.default_rng(0).random((500, 6)) < 0.5
    masks[:, 0] = True
    assert module(states, masks).tolist() == [agent.predict(state, action_mask=masks[state]) for state in range(500)]


def test_it_is_a_copy_that_can_be_pickled():
    agent = train(DQN(**SMALL_DQN), "CartPole-v1", steps=1, engine="reference")
    module, observations = agent.as_module(), torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
    before = module(observations)
    for parameter in agent.network.heads.parameters():
        parameter.data.neg_()
    torch.save(module, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=False)(observations).equal(before)
    assert agent.as_module()(observations).equal(1 - before)


def test_among_several_tasks_one_must_be_named():
    agent = train(DQN(**SMALL_DQN), ["CartPole-v1", "MountainCar-v0"], steps=1, engine="reference")
    observations = samples(agent.spaces[1].observations)
    assert agent.as_module(1)(np.array(observations)).tolist() == [agent.predict(each, 1) for each in observations]
    calls = [agent.as_module, *(lambda call=call: call(np.zeros(4)) for call in (agent.predict, agent.encode))]
    for call in [*calls, lambda: evaluate(agent, "CartPole-v1")]:
        with pytest.raises(InputError, match=r"has learned 2 tasks\. Say which one, from task=0 to 1"):
            call()


class Contrary(QLearning):
    def greedy(self, state):
        return int(self.q[state].argmin())


class Halving(QLearning):
    def make_encoder(self, observations):
        halved = lambda observation: observation // 2  # noqa: E731
        halved.size = 2
        return halved


@pytest.mark.parametrize(("kind", "named"), [(Contrary, "greedy"), (RandomAgent, "greedy"), (Halving, "make_encoder")])
def test_a_policy_in_python_is_refused(kind, named):
    with pytest.raises(InputError, match=f"cannot become a module: its own {named} is Python"):
        attached(kind(), Discrete(4), Discrete(2)).as_module()
