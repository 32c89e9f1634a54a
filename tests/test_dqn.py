import copy
import itertools

import gymnasium
import numpy as np
import pytest
import torch
from doubles import SMALL_DQN, Scripted, attached, weights
from gymnasium.spaces import Box, Discrete
from torch import nn

from agents.layer_norm_dqn import LayerNormDQN
from agents.soft_dqn import SoftDQN
from rlsandbox import InputError, evaluate, load_agent, load_trunk, train
from rlsandbox.agents import DQN, DQNPlus
from rlsandbox.compiled.fused_dqn import can_fuse
from rlsandbox.core.errors import NonFiniteError
from rlsandbox.core.fingerprints import digest

ENGINES = pytest.mark.parametrize("engine", ["compiled", "reference"])


def with_values(agent, engine, online, target):
    attached(agent, Box(-1, 1, (1,)), Discrete(len(online))).start_training(engine)
    for network, values in ((agent.network, online), (agent.target_network, target)):
        network.heads[0].weight.data.zero_()
        network.heads[0].bias.data.copy_(torch.tensor(values))
    return agent


@ENGINES
@pytest.mark.parametrize(
    ("agent", "terminated", "expected"),
    [
        (DQN(gamma=0.9), False, 4.5),
        (DQN(gamma=0.9, double=True), False, 2.7),
        (DQN(gamma=0.9), True, 0),
        (SoftDQN(gamma=0.9, temperature=1), False, 0.9 * np.log(np.exp(5) + np.exp(3))),
    ],
)
def test_targets_worked_by_hand(engine, agent, terminated, expected):
    agent = with_values(agent.replace(), engine, online=[1, 2], target=[5, 3])
    agent.learn(np.zeros(1), 0, 0.0, np.zeros(1), terminated, not terminated)
    assert agent.draw_batch(0, agent.rng)[1].targets == pytest.approx(expected)


def test_ties_are_broken_at_random_in_training_and_by_the_lowest_in_predict():
    agent = with_values(DQN(epsilon=0), "compiled", [1, 1, 0, 0], [0, 0, 0, 0])
    assert {agent.choose(np.zeros(1)) for _ in range(50)} == {0, 1}
    assert agent.predict(np.zeros(1)) == 0


def test_a_name_means_its_algorithm():
    assert (DQN().double, DQN().n_steps) == (False, 1)
    assert {name for name in vars(DQNPlus) if not name.startswith("_")} <= DQN().settings().keys()


@pytest.mark.parametrize(
    ("double", "dueling", "n_steps", "prioritized"), list(itertools.product([0, 1], [0, 1], [1, 3], [0, 1]))
)
def test_both_engines_agree_in_every_mix(double, dueling, n_steps, prioritized):
    mix = {"double": double, "dueling": dueling, "n_steps": n_steps, "prioritized": prioritized}
    agent = DQN(**SMALL_DQN, **mix)
    compiled, reference = (weights(train(agent, "CartPole-v1", 120, engine=e)) for e in ("compiled", "reference"))
    assert compiled == pytest.approx(reference, abs=1e-4)
    assert compiled != pytest.approx(weights(train(agent, "CartPole-v1", 1)), abs=1e-3)


@pytest.mark.parametrize("env", ["CartPole-v1", "MountainCar-v0"])
@pytest.mark.parametrize("budget", [{"steps": 700}, {"episodes": 4}])
@pytest.mark.parametrize(
    "settings",
    [{}, {"double": True, "dueling": True, "n_steps": 3, "buffer_size": 50, "gradient_steps": 2, "loss": "huber"}],
)
def test_the_fused_step_gives_the_bits_of_dqns_own_methods(env, budget, settings):
    class Unfused(DQN):
        def choose(self, state):
            return super().choose(state)

    settings |= SMALL_DQN | {"gamma": "linear:0.5:0.99"}
    fused, plain = (train(kind(**settings), env, **budget) for kind in (DQN, Unfused))
    assert (can_fuse(fused), can_fuse(plain)) == (True, False)
    assert digest(fused.state_dict(exact=True)) == digest(plain.state_dict(exact=True))


def test_dqn_plus_learns_cartpole():
    assert evaluate(train(DQNPlus(), "CartPole-v1", 60_000), "CartPole-v1", episodes=10).mean > 300


@ENGINES
def test_tasks_of_different_sizes_share_a_trunk_and_the_hook_runs_once_for_each(engine):
    calls = []

    class Watched(DQN):
        def next_value(self, next_obs):
            values = self.target(next_obs)
            calls.append((next_obs.shape[1], values.shape[1], values.requires_grad, isinstance(self.online, nn.Module)))
            return values.max(dim=1).values

    agent = train(Watched(**SMALL_DQN), ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"], 24, engine=engine)
    assert calls == [(4, 2, False, True), (6, 3, False, True), (2, 3, False, True)]
    assert [replay.added for replay in agent.replays] == [24] * 3
    assert evaluate(agent, "MountainCar-v0", episodes=1, task=2).mean == -200


@ENGINES
def test_a_trunk_is_saved_loaded_frozen_and_given_a_new_head(engine, tmp_path):
    source = train(DQN(**SMALL_DQN), ["CartPole-v1"] * 2, 100)
    source.trunk().save(tmp_path / "trunk.safetensors")
    for frozen in (True, False):
        start = DQN(**SMALL_DQN).with_trunk(load_trunk(tmp_path / "trunk.safetensors"), frozen=frozen)
        train(start, Scripted(Box(-1, 1, (4,)), Discrete(5)), 60, engine=engine).save(tmp_path / "agent.safetensors")
        tuned = train(load_agent(tmp_path / "agent.safetensors"), Scripted(Box(-1, 1, (4,)), Discrete(5)), 60)
        assert torch.equal(tuned.network.trunk[0].weight, source.network.trunk[0].weight) == frozen
        assert tuned.network.heads[0].out_features == 5


def test_training_goes_on_alike_from_either_engine_and_leaves_the_original():
    first = train(DQN(**SMALL_DQN), "CartPole-v1", 100)
    before = weights(first)
    compiled, reference = (train(first, "CartPole-v1", 40, seed=1, engine=e) for e in ("compiled", "reference"))
    assert weights(compiled) == pytest.approx(weights(reference), abs=1e-4)
    assert weights(compiled) != pytest.approx(before, abs=1e-3)
    assert np.array_equal(weights(first), before)
    assert np.array_equal(weights(copy.deepcopy(first)), before)


@pytest.mark.parametrize(("shape", "dtype", "high"), [((10, 10, 4), bool, 1), ((3, 40, 40), np.uint8, 255)])
def test_images_get_a_convolutional_trunk_and_replay_in_their_own_dtype(shape, dtype, high, caplog):
    agent = train(DQN(**SMALL_DQN, buffer_size=50), Scripted(Box(0, high, shape, dtype)), 30)
    assert agent.replays[0].states.dtype == dtype
    assert any(isinstance(part, nn.Conv2d) for part in agent.online.modules())
    assert "its observations are images" in caplog.text


def test_own_networks_train_in_pytorch_and_dropout_is_seeded_and_off_when_acting(caplog):
    class Dropping(LayerNormDQN):
        def make_trunk(self, shape):
            return nn.Sequential(super().make_trunk(shape), nn.Dropout(0.5))

    torch.manual_seed(1)
    first = train(Dropping(**SMALL_DQN), "CartPole-v1", 60)
    assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(1))
    assert np.array_equal(weights(first), weights(train(Dropping(**SMALL_DQN), "CartPole-v1", 60)))
    assert np.array_equal(first.values(np.ones((1, 4))), first.values(np.ones((1, 4))))
    assert "its own make_trunk" in caplog.text


def test_own_loss_and_optimizer_take_effect():
    class Still(DQN):
        def td_loss(self, values, targets):
            return 0 * values

    class Plain(DQN):
        def make_optimizer(self, parameters):
            return torch.optim.SGD(parameters)

    start = weights(train(DQN(**SMALL_DQN), "CartPole-v1", 1))
    assert np.array_equal(weights(train(Still(**SMALL_DQN), "CartPole-v1", 40)), start)
    stepped = train(Plain(**SMALL_DQN, learning_rate=0.1), "CartPole-v1", 24)
    assert np.linalg.norm(weights(stepped) - start) == pytest.approx(0.1 * stepped.learner.gradient_norm, rel=1e-4)


def test_double_is_refused_only_where_an_override_voids_it():
    class Scaled(DQN):
        def next_value(self, next_obs):
            return 0.5 * super().next_value(next_obs)

    assert Scaled(double=True).double
    with pytest.raises(InputError, match="double=True would do nothing"):
        SoftDQN(double=True)


def test_a_next_value_of_the_wrong_shape_is_refused_instead_of_broadcast():
    class Column(DQN):
        def next_value(self, next_obs):
            return self.target(next_obs).max(dim=1, keepdim=True).values

    with pytest.raises(InputError, match=r"shape \[8, 1\]"):
        train(Column(**SMALL_DQN), "CartPole-v1", 30)


def test_a_loss_that_is_already_averaged_is_refused():
    class Averaged(DQN):
        def td_loss(self, values, targets):
            return nn.functional.smooth_l1_loss(values, targets)

    with pytest.raises(InputError, match="for each row"):
        train(Averaged(**SMALL_DQN), "CartPole-v1", 30)


@ENGINES
def test_an_infinite_loss_stops_the_run_at_its_step(engine):
    huge = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: 1e30)
    with pytest.raises(NonFiniteError, match=r"the loss is .* at step 24$"):
        train(DQN(**SMALL_DQN), huge, 100, engine=engine)


def test_what_cannot_fit_or_run_is_refused_at_once():
    with pytest.raises(
        InputError, match=r"replay buffer of 1,000,000,000,000 steps would take [\d,.]+ GiB.*buffer_size"
    ):
        train(DQN(buffer_size=10**12), "CartPole-v1", 10)
    with pytest.raises(InputError, match="device='cuda:99' cannot be used"):
        DQN(device="cuda:99")
    with pytest.raises(InputError, match="Did you mean 'PCGrad'"):
        train(DQN(balance="pcgard"), ["CartPole-v1"] * 2, 10)
