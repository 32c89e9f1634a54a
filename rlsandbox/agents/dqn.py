"""Deep Q-learning (Mnih et al., 2015), on one env or on several that share a trunk."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rlsandbox.agents.neural import QNetworkAgent
from rlsandbox.agents.replay import PrioritizedReplay, Replay
from rlsandbox.agents.schedules import Linear
from rlsandbox.agents.settings import Count, CountFromZero, Learned, NonNegative, Probability
from rlsandbox.core.errors import InputError, NonFiniteError, require_memory
from rlsandbox.networks.losses import Batch, as_tensor


class DQN(QNetworkAgent):
    """Q-learning with a network, replay and a target network. Counts of steps are per task."""

    learning_rate: NonNegative = Linear(2e-3, 0.0)
    gamma: Probability = 0.99
    epsilon: Probability = Linear(1.0, 0.01, fraction=0.15)
    batch_size: Count = 128
    buffer_size: Count = 25_000
    learning_starts: CountFromZero = 1_000
    train_freq: Count = 4
    gradient_steps: Count = 1
    target_update_interval: Count = 400
    n_steps: Count = 1
    double: bool = False
    prioritized: bool = False
    priority_exponent: Probability = 0.6
    priority_correction: Probability = Linear(0.4, 1.0)

    setting_hooks: ClassVar[dict[str, str]] = QNetworkAgent.setting_hooks | {
        "epsilon": "choose",
        "double": "next_value",
    }

    built_in_setup = QNetworkAgent.built_in_setup | {"buffer_size", "prioritized", "priority_exponent"}

    replays: Learned[list[Replay]]
    steps: Learned[int] = 0
    updates: Learned[int] = 0
    totals: Learned[list[float]]
    """Of the loss, the gradient norm and the predicted value, over the updates since they were logged."""

    def setup(self) -> None:
        layouts: list[Any] = [(self.buffer_size, e.shape, e.dtype) for e in self.encoders]  # type: ignore[attr-defined]
        size = sum(Replay.bytes_needed(*layout) for layout in layouts)
        require_memory(size, f"a replay buffer of {self.buffer_size:,} steps", "Lower buffer_size.")
        self.replays = [
            PrioritizedReplay(*layout, self.priority_exponent) if self.prioritized else Replay(*layout)  # type: ignore[call-arg]
            for layout in layouts
        ]
        self.totals = [0.0, 0.0, 0.0]
        super().setup()

    def choose(self, state: np.ndarray) -> int:
        """Epsilon-greedy, with ties broken at random."""
        if self.rng.random() < self.epsilon:
            return self.random_index(self.n_actions)
        values: list[float] = self.values(state[None])[0].tolist()
        best = max(values)
        if best != best:
            raise NonFiniteError("an action value is NaN")
        if values.count(best) == 1:
            return values.index(best)
        tied = [action for action, value in enumerate(values) if value == best]
        return tied[self.random_index(len(tied))]

    def next_value(self, next_obs: Tensor) -> Tensor:
        """What each next state is worth: [batch, ...] to [batch]. Called without gradients."""
        values: Tensor = self.target(next_obs)
        judge = self.online(next_obs) if self.double else values  # van Hasselt et al. (2016)
        return values.gather(1, judge.argmax(dim=1, keepdim=True))[:, 0]

    def learn(
        self, state: np.ndarray, action: int, reward: float, next_state: np.ndarray, terminated: bool, truncated: bool
    ) -> None:
        self.replays[self.task].add(state, action, reward, next_state, terminated, truncated)
        if self.task < len(self.replays) - 1:
            return  # the other tasks have yet to take this step
        self.steps = steps = self.steps + 1
        if steps % self.target_update_interval == 0:
            self.update_target()
        if steps % self.train_freq == 0 and self.replays[0].added > self.learning_starts:
            for _ in range(self.gradient_steps):
                self.update()

    def update(self) -> None:
        """One gradient step, on a batch from every task."""
        drawn = [self.draw_batch(task, self.rng) for task in range(len(self.replays))]
        predictions = self.learner.step([batch for _, batch in drawn], self.learning_rate)
        for replay, (rows, batch), predicted in zip(self.replays, drawn, predictions, strict=True):
            replay.report_errors(rows, predicted, batch.targets)
            self.totals[2] += predicted.item(0) / len(drawn)  # rows are random, so one will do
        self.totals[0] += self.learner.loss
        self.totals[1] += self.learner.gradient_norm
        self.updates += 1

    def draw_batch(self, task: int, rng: np.random.Generator) -> tuple[np.ndarray, Batch]:
        """Rows of a task's replay, and those rows with their targets."""
        self.task, replay = task, self.replays[task]
        rows, weights = replay.draw(rng.random(self.batch_size), self.priority_correction)
        sample = replay.sample(rows, self.n_steps, self.gamma)
        targets = sample.returns + sample.discounts * self._next_values(sample.next_states)
        return rows, Batch(sample.states, sample.actions, targets, weights)

    def _next_values(self, next_states: np.ndarray) -> np.ndarray:
        if self.flat_target is not None and type(self).next_value is DQN.next_value:
            return self.compiled_next_values(next_states, self.double)
        with torch.no_grad():
            values = self.next_value(as_tensor(next_states, self.device))
        if not isinstance(values, Tensor) or values.shape != (len(next_states),):
            given = f"shape {list(values.shape)}" if isinstance(values, Tensor) else repr(values)
            raise InputError(f"{self.name}.next_value must return a tensor of shape [batch], not {given}.")
        return values.to("cpu", torch.float32).numpy()

    def start_training(self, engine: str) -> None:
        super().start_training(engine)
        for replay in self.replays:
            replay.close_episode()

    def diagnostics(self) -> dict[str, float]:
        values = {"epsilon": self.epsilon, "learning_rate": self.learning_rate}
        if self.updates:
            means = [total / self.updates for total in self.totals]
            values |= dict(zip(("loss", "gradient_norm", "q_value"), means, strict=True))
        self.totals, self.updates = [0.0, 0.0, 0.0], 0
        return values

    def _learned(self, *, exact: bool) -> dict[str, Any]:
        learned = super()._learned(exact=exact)
        if not exact:
            del learned["replays"]  # large, and of no use for acting
        return learned


class DQNPlus(DQN):
    """DQN with the defaults that learn most reliably, among them double Q-learning and 5-step returns."""

    double = True
    n_steps = 5
    gamma = 0.995
    learning_rate = Linear(4e-3, 0.0)
    buffer_size = 50_000
    target_update_interval = 500
    max_grad_norm = 10.0
