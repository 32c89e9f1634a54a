import copy
import functools
import itertools
from collections import deque

import gymnasium
import numpy as np
import pytest
import torch
from doubles import QUIET, SMALL_DQN, Scripted, attached, on, weights
from gymnasium.spaces import Box, Discrete
from torch import nn

from agents.layer_norm_dqn import LayerNormDQN
from agents.soft_dqn import SoftDQN
from rlsandbox import Experiment, InputError, Linear, evaluate, load_agent, load_trunk, train
from rlsandbox.agents import DQN, DQNPlus, Replay
from rlsandbox.core.errors import NonFiniteError
from rlsandbox.training import unused

ENGINES = pytest.mark.parametrize("engine", ["compiled", "reference"])


def with_values(agent, online, target):
    attached(agent, Box(-1, 1, (1,)), Discrete(len(online))).start_training()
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
    agent = with_values(agent.replace(), online=[1, 2], target=[5, 3])
    agent.learn(np.zeros(1), 0, 0.0, np.zeros(1), terminated, not terminated)
    with on(engine, agent):
        agent.update()
    assert agent.diagnostics()["loss"] == pytest.approx((1 - expected) ** 2, rel=1e-5)
    assert agent.network.heads[0].bias.grad.tolist() == pytest.approx([2 * (1 - expected), 0], rel=1e-5)


@ENGINES
@pytest.mark.parametrize("env", ["CartPole-v1", ["CartPole-v1"] * 2])
def test_the_target_is_copied_every_so_many_env_steps_before_that_steps_update(engine, env):
    agent = DQN(**SMALL_DQN | {"target_update_interval": 40}, learning_rate=0.01, epsilon=1.0)

    def networks(steps):
        trained = train(agent, env, steps, engine=engine)
        return [nn.utils.parameters_to_vector(each.parameters()).tolist() for each in (trained.online, trained.target)]

    (first, _), at_39, at_40, at_79, at_80 = map(networks, (1, 39, 40, 79, 80))
    assert at_39[0] != at_39[1] == first
    assert at_40[0] != at_40[1] == at_39[0] == at_79[1]
    assert at_80[1] == at_79[0]


@ENGINES
def test_the_logged_value_is_the_batchs_mean_under_prioritized_replay(engine):
    agent = with_values(DQN(prioritized=True, batch_size=4), online=[1, 5], target=[0, 0])
    for action in (0, 1, 1, 1):
        agent.learn(np.zeros(1), action, 0.0, np.zeros(1), True, False)
    with on(engine, agent):
        agent.update()
    assert agent.diagnostics()["q_value"] == 4
    assert agent.replays[0].priorities[0, :4] == pytest.approx(np.array([1, 5, 5, 5]) ** 0.6)


def test_priorities_go_by_the_td_error_and_for_an_own_loss_by_its_root():
    class Quartic(DQN):
        def td_loss(self, values, targets):
            return (values - targets) ** 4

    class Own(DQN):
        def batch_loss(self, batch):
            return self.online(batch.obs)[:, 0] ** 4

    for kind, expected in ((Quartic, 3), (Own, 9)):
        agent = with_values(kind(prioritized=True, priority_exponent=1), online=[3, 0], target=[0, 0])
        agent.learn(np.zeros(1), 0, 0.0, np.zeros(1), True, False)
        agent.update()
        assert agent.replays[0].priorities[0, 0] == pytest.approx(expected)


def test_ties_are_broken_at_random_in_training_and_by_the_lowest_in_predict():
    agent = with_values(DQN(epsilon=0), [1, 1, 0, 0], [0, 0, 0, 0])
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


def test_dqn_plus_learns_cartpole():
    assert evaluate(train(DQNPlus(), "CartPole-v1", 60_000), "CartPole-v1", episodes=10).mean > 300


@pytest.mark.parametrize("engine", ["auto", "reference"])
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
    assert "Python" not in caplog.text


def test_dropout_is_seeded_and_off_when_acting():
    class Dropping(LayerNormDQN):
        def make_trunk(self, shape):
            return nn.Sequential(super().make_trunk(shape), nn.Dropout(0.5))

    torch.manual_seed(1)
    first = train(Dropping(**SMALL_DQN), "CartPole-v1", 60)
    assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(1))
    assert np.array_equal(weights(first), weights(train(Dropping(**SMALL_DQN), "CartPole-v1", 60)))
    assert np.array_equal(first.values(np.ones((1, 4))), first.values(np.ones((1, 4))))
    first.start_training()
    assert np.array_equal(first.values(np.ones((1, 4))), first.values(np.ones((1, 4))))


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_noisy_layer_explores_while_batch_norm_acts_on_one_state(engine):
    class Noise(nn.Module):
        def forward(self, values):
            return values + 100 * torch.randn_like(values) if self.training else values

    class Noisy(DQN):
        def make_trunk(self, shape):
            return nn.Sequential(super().make_trunk(shape), nn.BatchNorm1d(8))

        def make_head(self, features, actions):
            return nn.Sequential(nn.Linear(features, actions), Noise())

    env = Scripted(Box(0, 0, (2,)))
    agent = train(Noisy(**SMALL_DQN, epsilon=0, learning_rate=0), env, 100, engine=engine)
    assert np.mean(env.received) == pytest.approx(0.5, abs=0.15)
    assert agent.network.trunk[1].num_batches_tracked == agent.updates == 20
    assert len({agent.predict(np.zeros(2)) for _ in range(20)}) == 1


def test_a_module_made_in_setup_is_trained_where_the_loss_reaches_it():
    class Extras(DQN):
        def setup(self):
            super().setup()
            self.reached, self.apart = {"offset": nn.Parameter(torch.zeros(()))}, nn.Parameter(torch.zeros(()))

        def batch_loss(self, batch):
            return super().batch_loss(batch) + (self.reached["offset"] - 1) ** 2

    agent = train(Extras(**SMALL_DQN, learning_rate=0.01), "CartPole-v1", 24)
    assert (agent.reached["offset"].item(), agent.apart.item()) == (pytest.approx(0.01), 0)


def test_an_own_network_is_told_the_task_where_there_are_several():
    class Conditioned(nn.Module):
        def __init__(self, tasks):
            super().__init__()
            self.layer, self.offsets = nn.Linear(4, 2), nn.Parameter(torch.zeros(tasks, 2))

        def forward(self, obs, task):
            return self.layer(obs) + self.offsets[task]

    class Whole(DQN):
        def make_network(self, shapes, actions):
            return Conditioned(len(shapes))

    agent = Whole(learning_starts=20, batch_size=8)
    default, reference = (train(agent, ["CartPole-v1"] * 2, 60, engine=engine) for engine in ("auto", "reference"))
    assert weights(default) == pytest.approx(weights(reference), abs=1e-5)
    assert default.network.offsets.unique().numel() == 4
    with pytest.raises(InputError, match="no trunk to reuse"):
        default.trunk()


@ENGINES
def test_own_names_never_collide_with_the_clock(engine):
    class Counting(DQN):
        def setup(self):
            super().setup()
            self.steps, self.totals, self.engine, self.frozen, self.optimizer = 1_000, None, "mine", True, 7

        def choose(self, state):
            self.steps += 3
            return super().choose(state)

    own, plain = (train(kind(**SMALL_DQN), "CartPole-v1", 100, engine=engine) for kind in (Counting, DQN))
    assert (own.steps, plain.steps, own.updates, own.engine) == (1_300, 100, 20, "mine")
    assert np.array_equal(weights(own), weights(plain))
    with pytest.raises(InputError, match=r"self\.target cannot be assigned"):
        own.target = 0.5


def test_logging_leaves_the_counters_and_so_the_result_alone(tmp_path):
    class Fading(DQN):
        def next_value(self, next_obs):
            return super().next_value(next_obs) + self.updates

    study = functools.partial(
        Experiment, "CartPole-v1", {"a": Fading(**SMALL_DQN)}, steps=100, seeds=1, eval_episodes=1
    )
    seldom, often = (study(evaluations=n).run(tmp_path / str(n), **QUIET).agent("CartPole-v1", "a") for n in (0, 10))
    assert np.array_equal(weights(seldom), weights(often))
    assert often.updates == 20


def test_training_in_short_pieces_through_files_is_training_in_short_pieces(tmp_path):
    path, kept = tmp_path / "agent.safetensors", DQN(hidden=[8], prioritized=True)
    train(kept, "CartPole-v1", 500).save(path)
    kept, first = train(kept, "CartPole-v1", 500), weights(load_agent(path))
    for seed in (1, 2, 3):
        train(load_agent(path), "CartPole-v1", 500, seed=seed).save(path)
        kept = train(kept, "CartPole-v1", 500, seed=seed)
    assert np.array_equal(weights(load_agent(path)), weights(kept))
    assert kept.updates == 250
    assert weights(kept) != pytest.approx(first, abs=0.01)
    assert len(load_agent(path, buffer_size=9).replays[0]) == 0
    kept.save(path, replay=False)
    assert (len(load_agent(path).replays[0]), len(kept.replays[0])) == (0, 2_000)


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
    assert np.linalg.norm(weights(stepped) - start) == pytest.approx(
        0.1 * stepped.diagnostics()["gradient_norm"], rel=1e-4
    )


def test_groups_keep_their_share_of_the_rate_and_a_foreign_rate_is_refused():
    class Grouped(DQN):
        def make_optimizer(self, parameters):
            return torch.optim.Adam([{"params": parameters[:-2], "lr": 0.1}, {"params": parameters[-2:], "lr": 1}])

    class Scheduling(DQN):
        def update_target(self):
            self.learner.optimizer.param_groups[0]["lr"] /= 2

    start, stepped = (weights(train(Grouped(**SMALL_DQN, learning_rate=0.01), "CartPole-v1", n)) for n in (1, 24))
    moved = np.abs(stepped - start)  # Adam's first step is as long as its rate
    assert (moved[:-18].max(), moved[-18:].max()) == pytest.approx((0.001, 0.01), rel=1e-3)
    with pytest.raises(InputError, match="changed the optimizer's lr"):
        train(Scheduling(**SMALL_DQN), "CartPole-v1", 40)


def test_an_own_optimizer_keeps_its_module_to_itself_and_an_idle_one_is_refused():
    class Own(DQN):
        def setup(self):
            super().setup()
            self.gain = nn.Parameter(torch.ones(()))
            self.optimizer = torch.optim.SGD([self.gain])

        def td_loss(self, values, targets):
            return self.gain * super().td_loss(values, targets)

    class Idle(DQN):
        def setup(self):
            super().setup()
            self.optimizer = torch.optim.SGD(self.network.parameters())

    gain = train(Own(**SMALL_DQN), "CartPole-v1", 30).gain
    assert gain.item() == 1
    assert gain.grad > 0
    with pytest.raises(InputError, match=r"self\.optimizer would never take a step"):
        train(Idle(), "CartPole-v1", 1)

    class Stepping(Idle):
        def update_target(self):
            self.optimizer.step()

    assert train(Stepping(), "CartPole-v1", 1).steps == 1


def test_an_own_update_must_feed_the_priorities():
    class Own(DQN):
        def update(self):
            self.draw_batch(0)

    with pytest.raises(InputError, match="call the replay's report_errors"):
        train(Own(prioritized=True), "CartPole-v1", 1)


def test_what_layers_hold_outside_their_state_dict_is_saved_and_what_settings_gave_is_not(tmp_path):
    class Annealing(DQN):
        rate: float = 0.1

        def make_trunk(self, shape):
            return nn.Sequential(super().make_trunk(shape), nn.LeakyReLU(1.0), nn.Dropout(self.rate))

        def setup(self):
            super().setup()
            self.copies = deque([copy.deepcopy(self.network)], maxlen=3)

        def update_target(self):
            self.network.trunk[1].negative_slope /= 2
            self.network.trunk[1].noise = torch.full((1,), self.steps)
            self.copies.append(copy.deepcopy(self.network))

    trained = train(Annealing(**SMALL_DQN), "CartPole-v1", 50)
    trained.save(tmp_path / "agent")
    loaded = load_agent(tmp_path / "agent", Annealing, rate=0.3)
    _, activation, dropout = loaded.network.trunk
    assert (activation.negative_slope, activation.noise.item(), dropout.p) == (0.25, 50, 0.3)
    assert [each.heads[0].bias.tolist() for each in loaded.copies] == [
        each.heads[0].bias.tolist() for each in trained.copies
    ]


def test_values_asks_for_a_batch():
    with pytest.raises(InputError, match=r"Pass state\[None\]"):
        train(DQN(), "CartPole-v1", 1).values(np.zeros(4))


def test_double_is_refused_only_where_an_override_voids_it():
    class Scaled(DQN):
        def next_value(self, next_obs):
            return 0.5 * super().next_value(next_obs)

    class Precise(DQN):
        def next_value(self, next_obs):
            return self.target(next_obs).double().amax(1)

    assert train(Scaled(double=True), "CartPole-v1", 1).double
    with pytest.raises(InputError, match="double=True would do nothing"):
        train(Precise(double=True), "CartPole-v1", 1)


OWN_HOOKS = {
    "update": lambda self: None,
    "learn": lambda self, *step: None,
    "batch_loss": lambda self, batch: self.online(batch.obs)[:, 0],
    "make_replay": lambda self, shape, dtype: Replay(100, shape, dtype),
    "make_trunk": lambda self, shape: nn.Linear(shape[0], 3),
    "make_network": lambda self, shapes, actions: nn.Linear(shapes[0][0], actions[0]),
}


@pytest.mark.parametrize(
    ("hook", "setting"),
    [
        ("update", {"double": True}),
        ("update", {"n_steps": 3}),
        ("update", {"learning_rate": 0.1}),
        ("batch_loss", {"double": True}),
        ("batch_loss", {"loss": "huber"}),
        ("make_replay", {"prioritized": True}),
        ("make_trunk", {"hidden": [3]}),
        ("make_network", {"dueling": True}),
        ("learn", {"train_freq": 1}),
    ],
)
def test_a_setting_that_an_own_hook_cuts_off_is_refused(hook, setting, monkeypatch):
    def trained(method):
        return train(type("Own", (DQN,), {hook: method})(**setting), "CartPole-v1", 1, engine="reference")

    def reading(self, *arguments):
        getattr(self, name)
        return OWN_HOOKS[hook](self, *arguments)

    (name,) = setting
    monkeypatch.setattr(unused, "LONG", 100)
    with pytest.raises(InputError, match=f"{name}=.* would do nothing"):
        trained(OWN_HOOKS[hook])
    for method in (reading, lambda self, *arguments: getattr(DQN, hook)(self, *arguments)):
        assert trained(method).given_settings().keys() == {name}


def test_a_single_rate_that_would_be_replaced_is_refused_when_training_starts(tmp_path):
    class Rainbow(DQN):
        def make_optimizer(self, parameters):
            return torch.optim.Adam(parameters, lr=6.25e-5)

    with pytest.raises(InputError, match=r"lr=6\.25e-05 would be replaced by learning_rate"):
        Experiment("CartPole-v1", Rainbow(), steps=1, engine="reference")
    agent = train(Rainbow(**SMALL_DQN, learning_rate=6.25e-5), "CartPole-v1", 24)
    assert agent.learner.optimizer.param_groups[0]["lr"] == 6.25e-5
    agent.save(tmp_path / "agent")
    assert load_agent(tmp_path / "agent", Rainbow, learning_rate=0.1).updates == 1


def test_a_setting_that_is_read_once_takes_no_schedule():
    with pytest.raises(InputError, match="head_scale is read only once"):
        DQN(head_scale=Linear(1, 2))


@ENGINES
def test_an_infinite_loss_stops_the_run_at_its_step(engine):
    huge = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: 1e30)
    with pytest.raises(NonFiniteError, match=r"the loss or its gradient is not finite at step 24$"):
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
