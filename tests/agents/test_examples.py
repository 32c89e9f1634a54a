"""The variants in agents/. That they learn at full length is for experiments/deep_variants.py to show."""

import gymnasium
import numpy as np
import pytest
import torch
from doubles import QUIET, SMALL_DQN, attached, weights
from gymnasium.spaces import Box, Discrete
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from agents.auxiliary_dqn import AuxiliaryDQN
from agents.bootstrapped_dqn import BootstrappedDQN
from agents.c51 import C51
from agents.combined_replay import CombinedReplayDQN
from agents.cross_stitch import CrossStitch
from agents.layer_norm_dqn import LayerNormDQN
from agents.munchausen import Munchausen
from agents.n_step_sarsa import NStepSarsa
from agents.noisy_dqn import NoisyDQN
from agents.polyak_dqn import PolyakDQN
from agents.qr_dqn import QRDQN
from agents.soft_dqn import SoftDQN
from agents.ucb import UCB
from rlsandbox import Experiment, Linear, evaluate, load_agent, train
from rlsandbox.agents import DQN, Batch
from rlsandbox.agents.deep import network_agent
from rlsandbox.envs import GridWorld
from rlsandbox.runner import job

DEEP = [Munchausen, QRDQN, C51, BootstrappedDQN, NoisyDQN, PolyakDQN, AuxiliaryDQN, CombinedReplayDQN]


class Ensemble(DQN):
    members: int = 5

    def make_head(self, features, actions):
        return nn.Sequential(nn.Linear(features, actions * self.members), nn.Unflatten(1, (actions, self.members)))

    def action_values(self, outputs):
        return outputs.mean(2)

    def batch_loss(self, batch):
        with torch.no_grad():
            targets = batch.returns[:, None] + batch.discounts[:, None] * self.target(batch.next_obs).amax(1)
        rows = torch.arange(len(batch.actions))
        return (self.online(batch.obs)[rows, batch.actions] - targets).square().mean(1)


@pytest.mark.parametrize("kind", DEEP)
def test_a_deep_variant_learns_the_way_past_a_pit(kind, caplog):
    maze = GridWorld("SXG ...", time_limit=12)
    span = {"lowest_return": -2, "highest_return": 2} if kind is C51 else {}
    agent = kind(
        hidden=[32], learning_starts=100, batch_size=32, learning_rate=Linear(0.02, 0), epsilon=1, gamma=0.7, **span
    )
    agent.target_update_interval = min(agent.target_update_interval, 40)
    assert evaluate(train(agent, maze, 1), maze).regret >= 1
    caplog.clear()
    assert evaluate(train(agent, maze, 2_500), maze).regret == 0
    assert not caplog.messages


@pytest.mark.parametrize("kind", [NStepSarsa, UCB])
def test_a_tabular_variant_compiles_and_learns_taxi(kind):
    assert evaluate(train(kind(), "Taxi-v4", 3_000_000, engine="compiled"), "Taxi-v4").mean > 7


@pytest.mark.parametrize("kind", [Munchausen, Ensemble, BootstrappedDQN])
def test_own_losses_mix_with_tasks_n_steps_and_priorities(kind, caplog, tmp_path):
    agent, envs = kind(**SMALL_DQN, n_steps=3, prioritized=True), ["CartPole-v1", "Acrobot-v1"]
    default, reference = (train(agent, envs, 80, engine=engine) for engine in ("auto", "reference"))
    assert weights(default) == pytest.approx(weights(reference), abs=1e-4)
    for ours, theirs in zip(default.replays, reference.replays, strict=True):
        assert ours.priorities == pytest.approx(theirs.priorities, rel=1e-3)
        assert len(np.unique(ours.priorities)) > 20
    default.save(tmp_path / "agent")
    assert np.array_equal(weights(load_agent(tmp_path / "agent", kind)), weights(default))
    assert not caplog.messages


class OnlyOnMeta(TorchDispatchMode):
    """Fails on a tensor that lies elsewhere. Unlike a GPU, the device meta lets many operations mix devices."""

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **keywords or {})
        tensors = [each for each in tree_leaves((arguments, result)) if isinstance(each, torch.Tensor) and each.dim()]
        assert all(tensor.is_meta for tensor in tensors), operation
        return result


@pytest.mark.parametrize(
    ("kind", "settings"), [*((kind, {}) for kind in (*DEEP, SoftDQN, LayerNormDQN)), (DQN, {"sharing": CrossStitch})]
)
def test_a_deep_variant_keeps_its_tensors_on_its_device(kind, settings, monkeypatch):
    """The device meta stands in for a GPU. It holds no values, so this goes as far as the gradients."""
    monkeypatch.setattr(network_agent, "require_device", lambda *_: None)
    agent = attached(kind(device="meta", **settings), Box(-1, 1, (3,)), Discrete(2))
    agent.begin_episode()
    agent.remember_mask(np.zeros(3), np.ones(2, bool), False)
    agent.learn(np.zeros(3), 0, 1.0, np.zeros(3), False, False)
    batch = agent.draw_batch(0)
    agent.network.train()
    with OnlyOnMeta():
        agent.batch_loss(batch).mean().backward()
        agent.update_target()
        assert agent.action_values(agent.online(batch.obs)).shape == (agent.batch_size, 2)
    assert all(parameter.grad.is_meta for parameter in agent.learner.parameters)


def cut_short():
    return gymnasium.make("CartPole-v1", max_episode_steps=15)


@pytest.mark.parametrize("kind", [Munchausen, Ensemble, BootstrappedDQN, NoisyDQN, AuxiliaryDQN, CombinedReplayDQN])
def test_a_variant_resumes_exactly(kind, monkeypatch, tmp_path):
    class Interrupted(kind):
        def metrics(self):
            if self.steps == 60 and not (tmp_path / "interrupted").exists():
                (tmp_path / "interrupted").touch()
                raise KeyboardInterrupt
            return {}

    monkeypatch.setattr(job, "_CHECKPOINT_SECONDS", 0.0)
    monkeypatch.setattr(job, "_CHECKPOINT_SHARE", 1e9)
    agent = Interrupted(**SMALL_DQN, n_steps=3, **{} if kind is CombinedReplayDQN else {"prioritized": True})
    study = Experiment({"e": cut_short}, {"a": agent}, steps=90, seeds=1, evaluations=3, eval_episodes=1)
    with pytest.raises(KeyboardInterrupt):
        study.run(tmp_path / "out", **QUIET)
    results = study.run(tmp_path / "out", **QUIET)
    outcome = results.series[0].runs[0].folder.read_outcome()
    assert (outcome["resumed"], outcome["engine"], outcome["remarks"]) == (True, "compiled", [])
    assert np.array_equal(weights(results.agent("e", "a")), weights(train(agent, cut_short, 90)))


def loss_of(agent, online, target, returns, discount, **columns):
    """For one row that took action 0, where the networks give these outputs for any state."""
    attached(agent, Box(-1, 1, (1,)), Discrete(2))
    for network, outputs in ((agent.network, online), (agent.target_network, target)):
        head = next(part for part in network.heads.modules() if isinstance(part, nn.Linear))
        head.weight.data.zero_()
        head.bias.data.copy_(torch.tensor(outputs).ravel())
    numbers = {"returns": torch.tensor([returns]), "discounts": torch.tensor([discount]), **columns}
    batch = Batch(obs=torch.zeros(1, 1), next_obs=torch.zeros(1, 1), actions=torch.tensor([0]), **numbers)
    return agent.batch_loss(batch).item()


def test_munchausens_target_worked_by_hand():
    target = 1 + 0.5 * np.log(1 / 2) + 0.5 * (3 + np.log(2))  # the reward, the log-policy and the soft value
    assert loss_of(Munchausen(tau=1, alpha=0.5), [0, 0], [3, 3], 1.0, 0.5) == pytest.approx(target**2)


def test_the_quantile_loss_worked_by_hand():
    # The better action's quantiles give the targets 2 and 4. The lower quantile, 0, lies under both, and 5 over both.
    expected = 0.25 * (1.5 + 3.5) / 2 + 0.25 * (2.5 + 0.5) / 2
    assert loss_of(QRDQN(quantiles=2), [[0, 5], [0, 0]], [[0, 0], [2, 6]], 1.0, 0.5) == pytest.approx(expected)


def test_the_categorical_projection_worked_by_hand():
    # All of the next chance is on the atom 2, so the return 0.25 + 0.5 * 2 is split 3 to 1 between the atoms 1 and 2.
    agent, expected = C51(atoms=3, lowest_return=0, highest_return=2), 0.75 * np.log(0.75 * 3) + 0.25 * np.log(0.25 * 3)
    assert loss_of(agent, np.zeros((2, 3)), [[0, 0, 0], [-99, -99, 0]], 0.25, 0.5) == pytest.approx(expected)


def test_a_bootstrapped_head_learns_only_where_its_mask_says():
    loss = loss_of(
        BootstrappedDQN(heads=2), [[1, 9], [0, 0]], [[4, 0], [6, 0]], 0.0, 0.5, mask=torch.tensor([[1.0, 0]])
    )
    assert loss == (1 - 3) ** 2 / 2


def test_a_polyak_target_moves_by_its_share():
    agent = PolyakDQN(tau=0.25)
    loss_of(agent, [8, 4], [0, 0], 0.0, 0.0)
    agent.update_target()
    assert agent.target(torch.zeros(1, 1)).tolist() == [[2, 1]]


def test_the_auxiliary_predictor_learns():
    first, last = (train(AuxiliaryDQN(**SMALL_DQN), "CartPole-v1", steps).predictor.weight for steps in (1, 60))
    assert (first - last).abs().max() > 0.005


def test_every_batch_of_a_combined_replay_holds_the_newest_step():
    agent = train(CombinedReplayDQN(**SMALL_DQN, buffer_size=30), "CartPole-v1", 45)
    assert [agent.draw_batch(0).rows[-1] for _ in range(5)] == [14] * 5
