"""DQN's `choose`, `learn` and `update` once more, on flat attributes, so that Numba can compile them as one.

With the arithmetic compiled, half of a step would still be the Python between the kernels. These methods use the
same kernels and the same draws as `DQN`'s, and a test holds them to the same bits.
"""

import math
from typing import Any

import numpy as np

from rlsandbox.agents import replay_kernels
from rlsandbox.agents.dqn import DQN
from rlsandbox.agents.hooks import overrides
from rlsandbox.core.errors import NonFiniteError
from rlsandbox.networks import kernels

_ACTING_HOOKS = ("make_encoder", "begin_episode", "act", "choose", "values", "random_index")
_LEARNING_HOOKS = ("learn", "update", "draw_batch", "next_value", "update_target")


def can_fuse(agent: Any) -> bool:
    """Whether these methods do all that the agent's own would."""
    hooks = _ACTING_HOOKS + _LEARNING_HOOKS
    if not isinstance(agent, DQN) or any(overrides(type(agent), hook) or hook in vars(agent) for hook in hooks):
        return False
    return len(agent.spaces) == 1 and not agent.prioritized and agent.encoders[0].is_float_vector  # type: ignore[attr-defined]


class FusedDQN:
    """A DQN's own arrays, and copies of its numbers, which `write_back` returns to it."""

    def __init__(self, agent: Any, state: np.ndarray) -> None:
        replay, learner, encoder = agent.replays[0], agent.learner, agent.encoders[0]
        self.rng, self.state = agent.rng, state
        self.centre, self.scale = encoder.stretch
        self.epsilon, self.learning_rate, self.gamma = agent.epsilon, agent.learning_rate, agent.gamma
        self.batch_size, self.n_steps, self.double = agent.batch_size, agent.n_steps, agent.double
        self.train_freq, self.gradient_steps = agent.train_freq, agent.gradient_steps
        self.learning_starts, self.target_update_interval = agent.learning_starts, agent.target_update_interval
        self.states, self.next_states, self.actions = replay.states, replay.next_states, replay.actions
        self.rewards, self.endings, self.added = replay.rewards, replay.endings, replay.added
        self.online, self.target = learner.flat.parameters, agent.flat_target.parameters
        self.layers, self.dueling, self.n_actions = learner.flat.layers[0], learner.flat.dueling, agent.n_actions
        self.loss_kind, self.max_grad_norm, self.gradients = learner.kinds[0], learner.max_grad_norm, learner.gradients
        self.first_moments, self.second_moments = learner.first_moments, learner.second_moments
        self.steps, self.updates, self.adam_steps = agent.steps, agent.updates, learner.steps
        self.totals = np.array(agent.totals)

    def write_back(self, agent: Any) -> None:
        agent.steps, agent.updates, agent.totals = self.steps, self.updates, self.totals.tolist()
        agent.replays[0].added, agent.learner.steps = self.added, self.adam_steps

    def observe(self, observation: np.ndarray) -> None:
        if len(observation) != len(self.state):
            raise ValueError("the observation does not have the shape of the env's observation space")
        for index in range(len(observation)):
            self.state[index] = (observation[index] - self.centre[index]) * self.scale[index]
            if not math.isfinite(self.state[index]):
                raise NonFiniteError("the observation is not finite")

    def choose(self) -> int:
        if self.rng.random() < self.epsilon:
            return int(self.rng.random() * self.n_actions)
        values = kernels.forward(self.online, self.layers, self.dueling, self.state.reshape((1, -1)))[0]
        tied = np.flatnonzero(values == values.max())
        if len(tied) == 0:
            raise NonFiniteError("an action value is NaN")
        return int(tied[int(self.rng.random() * len(tied)) if len(tied) > 1 else 0])

    def learn(self, action: int, reward: float, observation: np.ndarray, ending: int) -> None:
        row = self.added % len(self.rewards)
        _copy(self.state, self.states[row])
        self.observe(observation)
        _copy(self.state, self.next_states[row])
        self.actions[row], self.rewards[row], self.endings[row] = action, reward, ending
        self.added += 1
        self.steps += 1
        if self.steps % self.target_update_interval == 0:
            _copy(self.online, self.target)
        if self.steps % self.train_freq == 0 and self.added > self.learning_starts:
            for _ in range(self.gradient_steps):
                self.update(newest=row)

    def update(self, newest: int) -> None:
        size = min(self.added, len(self.rewards))
        rows, weights = replay_kernels.draw_uniform(self.rng.random(self.batch_size), size)
        last, targets, discounts = replay_kernels.n_step(
            self.rewards, self.endings, newest, rows, self.n_steps, self.gamma
        )
        next_states, actions = _gather(self.next_states, last), np.empty_like(rows)
        values = kernels.forward(self.target, self.layers, self.dueling, next_states)
        judge = kernels.forward(self.online, self.layers, self.dueling, next_states) if self.double else values
        for index, value in enumerate(kernels.value_of_best(judge, values)):
            targets[index] += discounts[index] * value
            actions[index] = self.actions[rows[index]]
        network = self.online, self.gradients, self.layers, self.dueling, self.loss_kind, 1.0
        loss, predictions = kernels.add_gradient(*network, _gather(self.states, rows), actions, targets, weights)
        self.adam_steps += 1
        buffers = self.online, self.gradients, self.first_moments, self.second_moments
        norm = kernels.clip_and_adam(*buffers, self.adam_steps, self.learning_rate, self.max_grad_norm)
        if not math.isfinite(loss + norm):
            raise NonFiniteError("the loss is not finite")
        self.totals[0] += loss
        self.totals[1] += norm
        self.totals[2] += predictions[0]
        self.updates += 1


# Numba's own slice assignment and fancy indexing take seconds to compile, and run slower than these loops.


@kernels.kernel
def _copy(source: np.ndarray, destination: np.ndarray) -> None:
    for index in range(len(source)):
        destination[index] = source[index]


@kernels.kernel
def _gather(states: np.ndarray, rows: np.ndarray) -> np.ndarray:
    gathered = np.empty((len(rows), states.shape[1]), np.float32)
    for index, row in enumerate(rows):
        _copy(states[row], gathered[index])
    return gathered
