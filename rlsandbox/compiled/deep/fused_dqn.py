"""DQN's `choose`, `learn` and `update` once more, on flat attributes, so that Numba can compile them as one.

With the arithmetic compiled, half of a step would still be the Python between the kernels. This copy runs only while
the methods that it mirrors are as core/stock.json records them, and a test holds it to their very bits.
"""

import math
from typing import Any

import numpy as np
from numba.np.numpy_support import carray

from rlsandbox.agents.deep.replay import RUNNING, TERMINATED, TRUNCATED
from rlsandbox.compiled.addresses import pointer_to
from rlsandbox.compiled.deep import kernels
from rlsandbox.compiled.deep.gathering import columns_of
from rlsandbox.compiled.deep.on_kernels import KernelBackward, KernelStep
from rlsandbox.core.errors import NonFiniteError

# The columns of `replays`, which has a row for each task. Before them come the addresses of its five arrays.
_CAPACITY, _WIDTH, _ADDED, _ACTIONS = range(5, 9)


class FusedDQN:
    """A DQN's own arrays, and copies of its numbers, which `write_back` returns to it."""

    steps: int
    updates: int
    unlogged_updates: int
    loss_sum: float
    gradient_norm_sum: float
    value_sum: float

    def __init__(self, agent: Any, backward: KernelBackward, step: KernelStep, target_copies: np.ndarray) -> None:
        self.rng, self.task, self.progress = agent.rng, 0, 0.0
        self.n_steps, self.double, self.batch_size = agent.n_steps, agent.double, agent.batch_size
        self.train_freq, self.gradient_steps = agent.train_freq, agent.gradient_steps
        self.learning_starts, self.target_update_interval = agent.learning_starts, agent.target_update_interval
        self.replays = np.array(
            [
                [*(each.ctypes.data for each in columns_of(replay)), *replay.states.shape, replay.added, task.actions.n]
                for replay, task in zip(agent.replays, agent.spaces, strict=True)
            ]
        )
        self.stored = np.zeros(0, agent.replays[0].states.dtype)
        self.online, self.target = np.stack(backward.online), np.stack(backward.target)
        self.target_copies, self.gradients = target_copies, backward.gradients.array
        self.task_weights = np.array(agent.learner.weights, float)
        self.loss_kind = kernels.HUBER if agent.loss == "huber" else kernels.SQUARED
        self.moments, (self.beta1, self.beta2, self.adam_epsilon) = step.moments, step.adam
        self.catch_up(agent)

    def catch_up(self, agent: Any) -> None:
        """With what logging and schedules change in a pause."""
        vars(self).update(vars(agent._tally))
        self.epsilon, self.gamma = float(agent.epsilon), float(agent.gamma)
        self.learning_rate, self.max_grad_norm = float(agent.learning_rate), float(agent.max_grad_norm)

    def write_back(self, agent: Any) -> None:
        vars(agent._tally).update({name: getattr(self, name) for name in vars(agent._tally)})
        for replay, added in zip(agent.replays, self.replays[:, _ADDED].tolist(), strict=True):
            replay.added = added

    def replay(self, task: int) -> tuple[np.ndarray, ...]:
        row = self.replays[task]
        capacity, shape = row[_CAPACITY], (row[_CAPACITY], row[_WIDTH])
        return (
            carray(pointer_to(row[0]), shape, self.stored.dtype),
            carray(pointer_to(row[1]), shape, self.stored.dtype),
            carray(pointer_to(row[2]), capacity, np.int64),
            carray(pointer_to(row[3]), capacity, np.float32),
            carray(pointer_to(row[4]), capacity, np.uint8),
        )

    def enter_episode(self) -> None:
        pass

    def act(self, state: np.ndarray) -> int:
        """A state may be padded to the widest task's."""
        if self.rng.random() < self.epsilon:
            return int(self.rng.random() * self.replays[self.task, _ACTIONS])
        values = kernels.values_of(self.online[self.task], state[: self.replays[self.task, _WIDTH]])
        best, ties = values.max(), 0
        for value in values:
            ties += value == best
        skip = int(self.rng.random() * ties) if ties > 1 else 0
        for action, value in enumerate(values):
            skip -= value == best
            if skip < 0:
                return action
        raise NonFiniteError("an action value is NaN")

    def learn(
        self, state: np.ndarray, action: int, reward: float, next_state: np.ndarray, terminated: bool, truncated: bool
    ) -> None:
        states, next_states, actions, rewards, endings = self.replay(self.task)
        row = self.replays[self.task, _ADDED] % len(rewards)
        for index in range(states.shape[1]):
            states[row, index], next_states[row, index] = state[index], next_state[index]
        actions[row], rewards[row] = action, reward
        endings[row] = TERMINATED if terminated else TRUNCATED if truncated else RUNNING
        self.replays[self.task, _ADDED] += 1
        if self.task < len(self.replays) - 1:
            return
        self.steps += 1
        if self.steps % self.target_update_interval == 0:
            kernels.copy_all(self.target_copies)
        if self.steps % self.train_freq == 0 and self.replays[0, _ADDED] > self.learning_starts:
            for _ in range(self.gradient_steps):
                self.update()

    def update(self) -> None:
        self.gradients.fill(0)
        loss_sum, value_sum, count = 0.0, 0.0, self.batch_size
        rows, actions = np.empty(count, np.int64), np.empty(count, np.int64)
        numbers = np.ones((3, count), np.float32)
        returns, discounts, weights = numbers[0], numbers[1], numbers[2]
        for task, replay in enumerate(self.replays):
            for index in range(count):
                rows[index] = int(self.rng.random() * min(replay[_ADDED], replay[_CAPACITY]))
            both = np.empty((2, count, replay[_WIDTH]), np.float32)
            batch = both[0], both[1], actions, returns, discounts
            kernels.fill_batch(self.replay(task), replay[_ADDED], self.n_steps, self.gamma, rows, batch)
            online, scale = self.online[task], self.task_weights[task]
            next_values = kernels.next_values(online, self.target[task], self.double, both[1], None)
            loss, value, _ = kernels.add_td_gradient(
                online, self.loss_kind, scale, both[0], actions, returns, discounts, weights, next_values
            )
            loss_sum, value_sum = loss_sum + loss, value_sum + value
        gradient_norm = kernels.clip_and_adam(
            self.moments, self.beta1, self.beta2, self.adam_epsilon, self.learning_rate, self.max_grad_norm
        )
        if not math.isfinite(loss_sum + gradient_norm):
            raise NonFiniteError("the loss or its gradient is not finite")
        self.updates += 1
        self.unlogged_updates += 1
        self.loss_sum += loss_sum / len(self.replays)
        self.gradient_norm_sum += gradient_norm
        self.value_sum += value_sum / len(self.replays)
