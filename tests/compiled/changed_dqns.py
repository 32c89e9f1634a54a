"""The ways in which a user may change a DQN, for test_changes.py."""

import copy

import numpy as np
import torch
from torch import nn

from rlsandbox.agents import DQN, Replay, every
from rlsandbox.networks.learner import Learner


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


def every_60_steps(change):
    return variant(alter=every(60)(lambda self: self.steps == 60 and change(self)))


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


def with_strided_storage(self):
    """PyTorch's fused Adam takes a parameter's moments to lie as it does."""
    weight = first_layer(self).weight
    weight.data = torch.linspace(-1, 1, 32).view(4, 8).T
    self.learner.optimizer.state.pop(weight, None)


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
    "strided storage": with_strided_storage,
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
