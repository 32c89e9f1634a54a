"""Whatever a user changes in a DQN takes effect under the default engine, just as on the reference engine."""

import copy
import functools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from doubles import QUIET, SMALL_DQN, weights
from torch import nn

import rlsandbox
from rlsandbox import Experiment, InputError, Linear, load_agent, train
from rlsandbox.agents import DQN, Replay
from rlsandbox.networks.learner import Learner

ENV, STEPS = "CartPole-v1", 140
SETTINGS = SMALL_DQN | {"learning_rate": 0.01}


def variant(**members):
    return type("Variant", (DQN,), members)


def after_setup(change):
    def setup(self):
        DQN.setup(self)
        change(self)

    return variant(setup=setup)


def at_step_60(change):
    def learn(self, *step):
        if self.steps == 60:
            change(self)
        DQN.learn(self, *step)

    return variant(learn=learn)


def at_a_target_update(change):
    def update_target(self):
        DQN.update_target(self)
        if self.steps == 50:
            change(self)

    return variant(update_target=update_target)


def polyak_by_data(self):
    for target, online in zip(self.target.parameters(), self.online.parameters(), strict=True):
        target.data = 0.5 * online.data + 0.5 * target.data


def target_shares_memory(self):
    for target, online in zip(self.target.parameters(), self.online.parameters(), strict=True):
        target.data = online.data


def own_update(self):
    batch = self.draw_batch(0)
    self.network.zero_grad()
    (self.online(batch.obs) - batch.returns[:, None]).square().mean().backward()
    self.learner.step(self.learning_rate, 1.0)


def shrink_by_data(self):
    for parameter in self.network.parameters():
        parameter.data = 0.5 * parameter.data


def shrinking_next_value(self, next_obs):
    self.target_network.heads[0].bias.data = self.target_network.heads[0].bias.data + 0.1
    return self.target(next_obs).amax(1)


def doubled_returns(self, task):
    batch = DQN.draw_batch(self, task)
    batch.returns = 2 * batch.returns
    return batch


def own_network(self, shapes, actions):
    return nn.Sequential(nn.Linear(4, self.hidden[0]), nn.ReLU(), nn.Linear(self.hidden[0], 2, bias=False))


class Newest(Replay):
    def draw(self, count, rng):
        return np.arange(self.added - count, self.added)


class Clipping(Replay):
    def add(self, state, action, reward, *rest):
        super().add(state, action, -reward, *rest)


class Halving(Replay):
    def sample(self, rows, n_steps, gamma):
        return super().sample(rows, n_steps, gamma / 2)


class Weighing(Replay):
    def weights(self, rows, correction):
        return (rows % 2).astype(np.float32)


class Negating(nn.Linear):
    def forward(self, input):
        return -super().forward(input)


def with_replay(kind):
    return variant(make_replay=lambda self, shape, dtype: kind(self.buffer_size, shape, dtype))


def first_layer(agent):
    return agent.network.trunk[0]


def reset_learner(self):
    self.learner = Learner(self.network, 1)


HOOKS = {
    "act": variant(act=lambda self, state: 0),
    "choose": variant(choose=lambda self, state: int(self.values(state[None]).argmin())),
    "values": variant(values=lambda self, states: -DQN.values(self, states)),
    "random_index": variant(random_index=lambda self, count: 0),
    "begin_episode": variant(begin_episode=lambda self: self.rng.random()),
    "make_encoder": variant(make_encoder=lambda self, space: _Doubled(DQN.make_encoder(self, space))),
    "action_values": variant(action_values=lambda self, outputs: 3 * outputs),
    "learn": variant(learn=lambda self, s, a, reward, *rest: DQN.learn(self, s, a, -reward, *rest)),
    "update": variant(update=own_update),
    "update_target": variant(update_target=lambda self: None),
    "update_target by .data": variant(update_target=polyak_by_data),
    "update_target by sharing memory": variant(update_target=target_shares_memory),
    "update_target by a new copy": variant(
        update_target=lambda self: setattr(self, "target_network", copy.deepcopy(self.network).apply(_zero_biases))
    ),
    "draw_batch": variant(draw_batch=doubled_returns),
    "next_value": variant(next_value=lambda self, next_obs: -5 * self.target(next_obs).amin(1).abs() - 3),
    "next_value that moves the target": variant(next_value=shrinking_next_value),
    "td_loss": variant(td_loss=lambda self, values, targets: (values - targets).abs()),
    "batch_loss": variant(batch_loss=lambda self, batch: DQN.batch_loss(self, batch) * batch.actions),
    "make_trunk": variant(make_trunk=lambda self, shape: nn.Sequential(*DQN.make_trunk(self, shape), nn.Tanh())),
    "make_head": variant(make_head=lambda self, features, actions: Negating(features, actions)),
    "make_network": variant(make_network=own_network),
    "make_optimizer": variant(make_optimizer=lambda self, parameters: torch.optim.SGD(parameters)),
    "make_optimizer, Adam's epsilon": variant(make_optimizer=lambda self, each: torch.optim.Adam(each, eps=0.1)),
    "make_optimizer, weight decay": variant(make_optimizer=lambda self, each: torch.optim.Adam(each, weight_decay=1)),
    **{f"make_replay, {kind.__name__}": with_replay(kind) for kind in (Newest, Clipping, Halving, Weighing)},
}
BUILT_OBJECTS = {
    "a frozen trunk": lambda self: self.network.trunk.requires_grad_(False),
    "a frozen bias": lambda self: first_layer(self).bias.requires_grad_(False),
    "a Tanh": lambda self: self.network.trunk.__setitem__(1, nn.Tanh()),
    "a Tanh, set through online": lambda self: self.online[0].__setitem__(1, nn.Tanh()),
    "a gradient hook": lambda self: first_layer(self).weight.register_hook(torch.neg),
    "a forward hook": lambda self: first_layer(self).register_forward_hook(lambda module, x, y: -y),
    "a forward hook on the whole": lambda self: self.network.register_forward_hook(lambda module, x, y: -y),
    "a forward hook on online": lambda self: self.online.register_forward_hook(lambda module, x, y: -y),
    "a forward of its own": lambda self: setattr(self.network.trunk[1], "forward", torch.tanh),
    "new storage": shrink_by_data,
    "strided storage": lambda self: setattr(first_layer(self).weight, "data", torch.linspace(-1, 1, 32).view(4, 8).T),
    "another replay": lambda self: self.replays.__setitem__(0, _refilled(Newest, self.replays[0])),
    "a replay's method": lambda self: setattr(self.replays[0], "draw", lambda count, rng: np.arange(count)),
    "Adam's betas": lambda self: self.learner.optimizer.param_groups[0].update(betas=(0.1, 0.5)),
    "an optimizer hook": lambda self: self.learner.optimizer.register_step_post_hook(lambda *_: shrink_by_data(self)),
    "next_value on the instance": lambda self: setattr(self, "next_value", lambda next_obs: -9 * next_obs[:, 0].abs()),
    "td_loss on the instance": lambda self: setattr(self, "td_loss", lambda values, targets: (values + targets) ** 2),
    "a setting": lambda self: setattr(self, "batch_size", 3),
}
ONLY_MIDWAY = {
    "a new optimizer": reset_learner,
    "a new head": lambda self: self.network.heads.__setitem__(0, nn.Linear(8, 2)),
    "a new network": lambda self: setattr(self, "network", self.make_network([(4,)], [2])),
    "cleared moments": lambda self: self.learner.optimizer.state.clear(),
}
ONLY_IN_SETUP = {"a head, set through online": lambda self: self.online.__setitem__(-1, Negating(8, 2))}


class _Doubled:
    def __init__(self, encoder):
        self.encoder, self.shape, self.dtype = encoder, encoder.shape, encoder.dtype

    def __call__(self, observation):
        return 9 * self.encoder(observation)


def _zero_biases(module):
    if isinstance(module, nn.Linear):
        module.bias.data.zero_()


def _refilled(kind, replay):
    new = kind(replay.capacity, (4,), np.float32)
    new.load_state_dict(replay.state_dict())
    return new


def with_layer_norm(kind):
    def make_trunk(self, shape):
        return nn.Sequential(*DQN.make_trunk(self, shape), nn.LayerNorm(8))

    return type("Normed", (kind,), {"make_trunk": make_trunk})


FROM_THE_START = HOOKS | {f"setup: {name}": after_setup(each) for name, each in (BUILT_OBJECTS | ONLY_IN_SETUP).items()}
MIDWAY = BUILT_OBJECTS | ONLY_MIDWAY


def trained(kind, engine="auto", **settings):
    return weights(train(kind(**SETTINGS | settings), ENV, STEPS, engine=engine))


@functools.cache
def unchanged_weights(has_layer_norm):
    return trained(with_layer_norm(DQN) if has_layer_norm else DQN, "reference")


def assert_takes_effect(kind, has_layer_norm=False):
    default, reference, unchanged = trained(kind), trained(kind, "reference"), unchanged_weights(has_layer_norm)
    assert default == pytest.approx(reference, abs=2e-4)
    assert default.shape != unchanged.shape or np.abs(default - unchanged).max() > 5e-3


@pytest.mark.parametrize("change", FROM_THE_START)
def test_a_change_takes_effect_and_runs_compiled(change, interpreted, caplog):
    assert_takes_effect(FROM_THE_START[change])
    assert not caplog.messages


@pytest.mark.parametrize("change", MIDWAY)
def test_so_does_one_that_a_hook_makes_midway(change, interpreted, caplog):
    assert_takes_effect(at_step_60(MIDWAY[change]))
    assert "starts again" not in caplog.text  # it was seen at once, and not by a later audit


@pytest.mark.parametrize("change", MIDWAY)
def test_so_does_one_made_midway_beside_a_traced_graph(change, interpreted, caplog):
    assert_takes_effect(with_layer_norm(at_a_target_update(MIDWAY[change])), has_layer_norm=True)
    assert interpreted
    assert "starts again" not in caplog.text


def test_a_change_made_during_a_pause_reaches_the_fused_steps(tmp_path):
    class Freezing(DQN):
        def metrics(self):
            self.network.trunk.requires_grad_(self.steps < 250)
            return {"weight": first_layer(self).weight.sum().item()}

    (run,) = (
        Experiment(ENV, Freezing(**SETTINGS), steps=1000, seeds=1, evaluations=0).run(tmp_path, **QUIET).series[0].runs
    )
    start, *later = run.metrics.values("train/weight")
    assert (run.engine, len(later), len(set(later))) == ("compiled", 4, 1)
    assert start != later[0]


def test_a_layer_that_is_put_in_midway_learns_and_the_others_keep_their_moments():
    def new_head(self):
        self.network.heads[0] = nn.Linear(8, 2)
        self.first_weights = self.network.heads[0].weight.detach().clone()

    agent = train(at_step_60(new_head)(**SETTINGS), ENV, STEPS)
    head, moments = agent.network.heads[0], agent.learner.optimizer.state
    assert (head.weight - agent.first_weights).abs().max() > 0.05
    assert (moments[head.weight]["step"], moments[first_layer(agent).weight]["step"]) == (20, 30)


def test_what_was_frozen_midway_stays_so_when_loaded(tmp_path):
    kind = at_step_60(BUILT_OBJECTS["a frozen bias"])
    train(kind(**SETTINGS), ENV, 70).save(tmp_path / "agent")
    assert [each.requires_grad for each in first_layer(load_agent(tmp_path / "agent", kind)).parameters()] == [1, 0]


def test_a_class_that_freezes_keeps_a_loaded_trunk_frozen_unless_training_had_thawed_it(tmp_path):
    freezing = after_setup(BUILT_OBJECTS["a frozen trunk"])
    train(DQN(**SETTINGS), ENV, 30).save(tmp_path / "plain")
    assert not first_layer(load_agent(tmp_path / "plain", freezing)).weight.requires_grad
    thawed = train(freezing(**SETTINGS), ENV, 30)
    thawed.network.requires_grad_(True)
    thawed.save(tmp_path / "thawed")
    assert first_layer(load_agent(tmp_path / "thawed", freezing)).weight.requires_grad


@pytest.mark.parametrize("dress", [lambda kind: kind, with_layer_norm])
@pytest.mark.parametrize("keep", [lambda gradient: gradient, torch.Tensor.detach])
def test_a_batch_or_a_gradient_that_a_hook_keeps_is_not_overwritten(dress, keep, interpreted, caplog):
    class Keeping(DQN):
        kept = []  # noqa: RUF012

        def learn(self, *step):
            super().learn(*step)
            if self.updates and self.steps % 4 == 0:
                self.kept += [self.draw_batch(0).obs, keep(first_layer(self).weight.grad)]

    default, reference = (
        train(dress(Keeping)(**SETTINGS), ENV, 60, engine=each).kept for each in ("auto", "reference")
    )
    torch.testing.assert_close(default, reference, atol=1e-4, rtol=0)
    assert not caplog.messages


def test_a_next_value_may_draw_a_batch_of_its_own():
    assert_takes_effect(variant(next_value=lambda self, next_obs: -9 * self.draw_batch(0).obs[:, 0].abs()))


def test_a_module_or_a_class_on_the_class_is_saved_and_loaded(tmp_path):
    kind = variant(criterion=nn.PReLU(), layer=nn.Linear)
    train(kind(**SETTINGS), ENV, 30).save(tmp_path / "agent")
    assert load_agent(tmp_path / "agent", kind).criterion is not kind.criterion


def test_the_target_starts_as_a_copy_of_what_setup_left():
    agent = train(after_setup(BUILT_OBJECTS["a Tanh"])(**SETTINGS), ENV, 1)
    assert isinstance(agent.target[0][1], nn.Tanh)


def test_the_saved_agent_is_the_trained_one(tmp_path):
    kind = after_setup(shrink_by_data)
    agent = train(kind(**SETTINGS), ENV, STEPS)
    agent.save(tmp_path / "agent")
    assert np.array_equal(weights(load_agent(tmp_path / "agent", kind)), weights(agent))


def test_a_gradient_hook_still_holds_when_training_goes_on(interpreted):
    agent = train(
        after_setup(lambda self: first_layer(self).weight.register_hook(torch.zeros_like))(**SETTINGS), ENV, 1
    )
    assert torch.equal(first_layer(train(agent, ENV, STEPS)).weight, first_layer(agent).weight)


def pessimistic(self, next_obs):
    return self.target(next_obs).amin(1) - 3


def test_a_method_set_on_an_agent_takes_effect():
    agent = DQN(**SETTINGS)
    agent.next_value = pessimistic.__get__(agent)
    expected = trained(variant(next_value=pessimistic))
    assert np.array_equal(weights(train(agent, ENV, STEPS)), expected)
    assert np.array_equal(weights(train(agent.replace(), ENV, STEPS)), expected)


def test_a_method_set_on_the_class_takes_effect_on_workers_too(monkeypatch, tmp_path):
    expected = trained(variant(next_value=pessimistic))
    study = functools.partial(Experiment, ENV, {"a": DQN(**SETTINGS)}, steps=STEPS, seeds=1, evaluations=0)
    study().run(tmp_path / "stock", **QUIET)
    monkeypatch.setattr(DQN, "next_value", functools.wraps(DQN.next_value)(lambda self, obs: pessimistic(self, obs)))
    assert np.array_equal(trained(DQN), expected)
    results = study().run(tmp_path / "patched", **QUIET | {"workers": 2})
    assert np.array_equal(weights(results.agent(ENV, "a")), expected)
    with pytest.raises(InputError, match="the agent's code changed"):
        study().run(tmp_path / "stock", **QUIET)


def test_a_method_set_on_the_class_does_not_void_a_setting_in_silence(monkeypatch):
    monkeypatch.setattr(DQN, "next_value", pessimistic)
    with pytest.raises(InputError, match="double=True would do nothing"):
        DQN(double=True)


@pytest.mark.parametrize("kind", [DQN, variant(next_value=pessimistic), with_layer_norm(DQN)])
def test_max_grad_norm_follows_a_schedule(kind, interpreted):
    falling = {"max_grad_norm": Linear(10, 1e-12, 0.5)}
    assert trained(kind, **falling) == pytest.approx(trained(kind, "reference", **falling), abs=2e-4)
    assert trained(kind, **falling) != pytest.approx(trained(kind, max_grad_norm=10), abs=5e-3)


IN_A_COPY = """
import numpy as np, rlsandbox
from rlsandbox.agents import DQN, QLearning
from rlsandbox.agents.inside import Inside
assert rlsandbox.__file__.startswith({folder!r})

def biases(kind, engine):
    agent = rlsandbox.train(kind(**{settings}), "CartPole-v1", 140, engine=engine)
    return agent.network.heads[0].bias.detach().numpy()
"""


def in_a_copy(folder, code):
    script = IN_A_COPY.format(folder=str(folder), settings=SETTINGS) + code
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def package(tmp_path):
    """A copy of rlsandbox, with a variant inside it."""
    shutil.copytree(Path(rlsandbox.__file__).parent, tmp_path / "rlsandbox")
    inside = "from .dqn import DQN\nclass Inside(DQN):\n    def next_value(self, obs):\n        return obs[:, 0] - 99\n"
    (tmp_path / "rlsandbox/agents/inside.py").write_text(inside)
    return tmp_path / "rlsandbox"


def test_an_edit_to_dqn_py_and_a_variant_inside_the_package_take_effect(package):
    source, old = package / "agents/dqn.py", "(selection_values).argmax(dim=1, keepdim=True))[:, 0]"
    # Only for some updates, so that no trial or audit could find it.
    source.write_text(source.read_text().replace(old, f"{old} - 99 * (10 < self.updates < 25)"))
    code = """
for kind in (DQN, Inside):
    assert np.allclose(biases(kind, "auto"), biases(kind, "reference"), atol=1e-4)
    print(biases(kind, "auto").max())
"""
    done = in_a_copy(package.parent, code)
    stock = train(DQN(**SETTINGS), ENV, STEPS).network.heads[0].bias.max().item()
    assert all(float(line) < stock - 0.05 for line in done.stdout.split())
    assert not done.stderr


def test_all_works_without_the_compiled_folder(package):
    shutil.rmtree(package / "compiled")
    code = """
import sys
biases(DQN, "auto")
print(rlsandbox.Experiment("Taxi-v4", [QLearning(), DQN()], steps=50, seeds=1).run("out", workers=1).summary().engine)
rlsandbox.MultiTaskNetwork(max_epochs=1).fit(np.eye(9), np.arange(9.0) / 7)
assert "numba" not in sys.modules
"""
    done = in_a_copy(package.parent, code)
    assert done.stdout.count("reference") == 2
    assert "rlsandbox.compiled is missing" in done.stderr
