"""DQN's `choose`, `learn` and `update` once more, on flat attributes, so that Numba can compile them as one.

With the arithmetic compiled, half of a step would still be the Python between the kernels. This copy runs only while
the methods that it mirrors are as core/stock.json records them, and a test holds it to their very bits.
"""

import math
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from rlsandbox.compiled.deep import kernels
from rlsandbox.compiled.deep.on_kernels import KernelBackward, KernelStep
from rlsandbox.core.errors import NonFiniteError


class FusedDQN:
    """A DQN's own arrays, and copies of its numbers, which `write_back` returns to it."""

    steps: int
    updates: int
    unlogged_updates: int
    loss_sum: float
    gradient_norm_sum: float
    value_sum: float

    def __init__(self, agent: Any, state: np.ndarray, backward: KernelBackward, step: KernelStep) -> None:
        vars(self).update(asdict(agent._tally))
        (replay,), (encoder,), count = agent.replays, agent.encoders, agent.batch_size
        self.rng, self.state, self.n_actions = agent.rng, state, agent.n_actions
        self.centre, self.scale = encoder.stretch
        self.epsilon, self.gamma = float(agent.epsilon), float(agent.gamma)
        self.learning_rate, self.max_grad_norm = float(agent.learning_rate), float(agent.max_grad_norm)
        self.n_steps, self.double = agent.n_steps, agent.double
        self.train_freq, self.gradient_steps = agent.train_freq, agent.gradient_steps
        self.learning_starts, self.target_update_interval = agent.learning_starts, agent.target_update_interval
        self.states, self.next_states, self.actions = replay.states, replay.next_states, replay.actions
        self.rewards, self.endings, self.added = replay.rewards, replay.endings, replay.added
        self.batch_states = np.zeros((2, count, len(state)), np.float32)
        self.batch_numbers = np.ones((3, count), np.float32)
        self.rows, self.batch_actions = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self.online, self.target, self.gradients = backward.online[0], backward.target[0], backward.gradients.array
        self.loss_kind = kernels.HUBER if agent.loss == "huber" else kernels.SQUARED
        self.moments, (self.beta1, self.beta2, self.adam_epsilon) = step.moments, step.adam

    def write_back(self, agent: Any) -> None:
        vars(agent._tally).update({field.name: getattr(self, field.name) for field in fields(agent._tally)})
        agent.replays[0].added = self.added

    def observe(self, observation: np.ndarray) -> None:
        for index in range(len(observation)):
            self.state[index] = (observation[index] - self.centre[index]) * self.scale[index]
            if not math.isfinite(self.state[index]):
                raise NonFiniteError("the observation is not finite")

    def choose(self) -> int:
        if self.rng.random() < self.epsilon:
            return int(self.rng.random() * self.n_actions)
        values = kernels.forward(self.online, self.state.reshape((1, -1)))[0]
        tied = np.flatnonzero(values == values.max())
        if len(tied) == 0:
            raise NonFiniteError("an action value is NaN")
        return int(tied[int(self.rng.random() * len(tied)) if len(tied) > 1 else 0])

    def learn(self, action: int, reward: float, observation: np.ndarray, ending: int) -> None:
        row = self.added % len(self.rewards)
        kernels.copy(self.state, self.states[row])
        self.observe(observation)
        kernels.copy(self.state, self.next_states[row])
        self.actions[row], self.rewards[row], self.endings[row] = action, reward, ending
        self.added += 1
        self.steps += 1
        if self.steps % self.target_update_interval == 0:
            kernels.copy_layers(self.online, self.target)
        if self.steps % self.train_freq == 0 and self.added > self.learning_starts:
            for _ in range(self.gradient_steps):
                self.update()

    def update(self) -> None:
        for index in range(len(self.rows)):
            self.rows[index] = int(self.rng.random() * min(self.added, len(self.rewards)))
        obs, next_obs, actions = self.batch_states[0], self.batch_states[1], self.batch_actions
        returns, discounts, weights = self.batch_numbers[0], self.batch_numbers[1], self.batch_numbers[2]
        replay = self.states, self.next_states, self.actions, self.rewards, self.endings
        batch = obs, next_obs, actions, returns, discounts
        kernels.fill_batch(replay, self.added, self.n_steps, self.gamma, self.rows, batch)
        next_values = kernels.next_values(self.online, self.target, self.double, next_obs, None)
        self.gradients.fill(0)
        loss, value, _ = kernels.add_td_gradient(
            self.online, self.loss_kind, 1.0, obs, actions, returns, discounts, weights, next_values
        )
        gradient_norm = kernels.clip_and_adam(
            self.moments, self.beta1, self.beta2, self.adam_epsilon, self.learning_rate, self.max_grad_norm
        )
        if not math.isfinite(loss + gradient_norm):
            raise NonFiniteError("the loss or its gradient is not finite")
        self.updates += 1
        self.unlogged_updates += 1
        self.loss_sum += loss
        self.gradient_norm_sum += gradient_norm
        self.value_sum += value
