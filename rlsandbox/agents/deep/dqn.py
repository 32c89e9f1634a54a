"""Deep Q-learning (Mnih et al., 2015), on one env or on several that share a trunk."""

import copy
import math
from collections.abc import Collection
from types import MappingProxyType
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rlsandbox.agents.deep.network_agent import QNetworkAgent
from rlsandbox.agents.deep.replay import Batch, CurrentBatches, PrioritizedReplay, Replay
from rlsandbox.agents.deep.tally import Tally
from rlsandbox.agents.readings import EnvReading, Fixed, Reading
from rlsandbox.agents.schedules import Linear
from rlsandbox.agents.settings import Count, CountFromZero, Learned, NonNegative, Positive, Probability, Size
from rlsandbox.core.errors import InputError, NonFiniteError, require_memory
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.stock import is_stock
from rlsandbox.core.tensors import as_array
from rlsandbox.core.traced import traced
from rlsandbox.networks.shared_trunk import Shape

_ILLEGAL = -1e30  # not -inf, which times a probability of 0 is NaN


class DQN(QNetworkAgent):
    """Q-learning with a network, replay and a target network. Counts of steps are per task."""

    learning_rate: NonNegative = Linear(2e-3, 0.0)
    gamma: Probability = 0.99
    epsilon: Probability = Linear(1.0, 0.01, fraction=0.15)
    loss: Literal["squared", "huber"] = "squared"
    max_grad_norm: Positive = 1000.0
    """Loose, since clipping at every step mutes the rare large errors that end an episode."""
    batch_size: Size = 128
    buffer_size: Count = 25_000
    learning_starts: CountFromZero = 1_000
    train_freq: Count = 4
    gradient_steps: Size = 1
    target_update_interval: Count = 400
    n_steps: Size = 1
    double: bool = False
    prioritized: bool = False
    priority_exponent: Probability = 0.6
    priority_correction: Probability = Linear(0.4, 1.0)

    fixed_after_setup = QNetworkAgent.fixed_after_setup | {"buffer_size", "prioritized"}
    not_saved = QNetworkAgent.not_saved | {"_current"}
    rehearsal_caps = MappingProxyType(
        {"learning_starts": 4, "train_freq": 4, "target_update_interval": 8, "gradient_steps": 1, "batch_size": 8}
    )

    replays: Learned[list[Replay]]

    def setup(self) -> None:
        self._tally, self._current, self.replays = Tally(), CurrentBatches(), []
        for task in range(len(self.spaces)):
            self.task = task
            if not isinstance(replay := self.make_replay(self.state_shape, self.state_dtype), Replay):
                raise InputError(f"make_replay must return a Replay, not {replay!r}.")
            self.replays.append(replay)
        self.task = 0
        super().setup()

    def make_replay(self, shape: Shape, dtype: np.dtype) -> Replay:
        """The current task's replay, for states of this shape and dtype."""
        size = len(self.spaces) * Replay.bytes_needed(self.buffer_size, shape, dtype)
        require_memory(size, f"a replay buffer of {self.buffer_size:,} steps", "Lower buffer_size.")
        return (PrioritizedReplay if self.prioritized else Replay)(self.buffer_size, shape, dtype)

    def _require_memory_for_batch(self) -> None:
        """Two states in each row, and each unit's value and gradient, in float32."""
        floats = sum(2 * (math.prod(shape) + sum(self.hidden)) for shape in self._task_shapes())
        size = 4 * floats * self.batch_size
        require_memory(size, f"a batch of {self.batch_size:,} steps", "Lower batch_size or hidden.")

    # Acting

    def choose(self, state: np.ndarray) -> int:
        """Epsilon-greedy, with ties broken at random."""
        explores = self.rng.random() < self.epsilon
        options = self.action_mask.nonzero()[0] if explores else self._best_actions(state)
        return int(options[self.random_index(len(options)) if explores or len(options) > 1 else 0])

    def greedy(self, state: np.ndarray) -> int:
        return int(self._best_actions(state)[0])

    def _best_actions(self, state: np.ndarray) -> np.ndarray:
        """The legal actions of the highest value."""
        values = self.values(state[None])[0]
        actions: np.ndarray = self.action_mask.nonzero()[0]
        best, count = -math.inf, 0
        for index in range(len(actions)):  # in Python, that is quicker than an array's own iterator
            action = actions[index]
            value = float(values[action])
            if value > best:
                best, count = value, 0
            if value == best:
                actions[count], count = action, count + 1
            elif math.isnan(value):
                raise NonFiniteError("an action value is NaN")
        return actions[:count]

    def values(self, states: np.ndarray) -> np.ndarray:
        """The current task's action values: [batch, ...] to [batch, actions]."""
        values = np.empty((len(states), self.n_actions), np.float32)
        self._action_values_into(states, values)
        return values

    @traced
    def _action_values_into(self, states: Any, values: Any) -> None:
        if states.shape[1:] != self.state_shape:
            raise InputError(f"values takes a batch of states, not shape {list(states.shape)}. Pass state[None].")
        with torch.no_grad():
            # A copy has torch's own alignment, at which alone BLAS always rounds alike.
            values.copy_(self._checked_values(self.online(states.to(self.device, torch.float32, copy=True))))

    def action_values(self, outputs: Tensor) -> Tensor:
        """The network's outputs to [batch, actions]."""
        return outputs

    # Learning

    def learn(
        self, state: np.ndarray, action: int, reward: float, next_state: np.ndarray, terminated: bool, truncated: bool
    ) -> None:
        self.replays[self.task].add(state, action, reward, next_state, terminated, truncated)
        if self.task < len(self.replays) - 1:
            return  # the other tasks have yet to take this step
        self._tally.steps = steps = self._tally.steps + 1
        if steps % self.target_update_interval == 0:
            self.update_target()
        if steps % self.train_freq == 0 and self.replays[0].added > self.learning_starts:
            for _ in range(self.gradient_steps):
                updates = self._tally.updates
                self.update()
                self._tally.own_updates += self._tally.updates == updates

    @traced
    def update_target(self) -> None:
        if (weights := self.network.state_dict()).keys() != self.target_network.state_dict().keys():
            raise InputError(f"{self.name}: its network has other layers than its target_network. Change both alike.")
        self.target_network.load_state_dict(weights)

    def update(self) -> None:
        """One gradient step, on a batch from every task."""
        if self._has_own_draw_batch:
            self._update_on_own_batches([self.draw_batch(task) for task in range(len(self.replays))])
            return
        shape, measures = (len(self.replays), self.batch_size), np.empty(3)
        rows, weights, errors = np.empty(shape, np.int64), np.empty(shape, np.float32), np.empty(shape, np.float32)
        for task in range(len(self.replays)):
            rows[task], weights[task] = self._draw_rows(task)
        self._update_on_rows(rows, weights, errors, measures)
        self._tally.add_update(measures)
        for task in range(len(self.replays)):
            self.replays[task].report_errors(rows[task], errors[task], self.priority_exponent)

    def _update_on_own_batches(self, batches: list[Batch]) -> None:
        self._current.batches.clear()
        self._update_on_batches(batches, measures := np.empty(3))
        self._tally.add_update(measures)
        for replay, batch in zip(self.replays, batches, strict=True):
            replay.report_errors(as_array(batch.rows), as_array(batch.errors), self.priority_exponent)

    def draw_batch(self, task: int) -> Batch:
        batch = self._current.batches[task] = self._gather(task, *map(torch.tensor, self._draw_rows(task)))
        return batch

    def _draw_rows(self, task: int) -> tuple[np.ndarray, np.ndarray]:
        """With their weights."""
        self.task, replay = task, self.replays[task]
        rows = np.asarray(replay.draw(self.batch_size, self.rng))
        if rows.shape != (self.batch_size,):
            raise InputError("the replay's draw must give as many rows as it is asked for, in a flat array.")
        return rows, replay.weights(rows, self.priority_correction)

    def _gather(self, task: int, rows: Tensor, weights: Tensor) -> Batch:
        fields = self.replays[task].sample(rows, self.n_steps, self.gamma) | {"rows": rows, "weights": weights}
        return Batch(**{name: field.to(self.device) for name, field in fields.items()})

    @traced
    def _update_on_rows(self, rows: Any, weights: Any, errors: Any, measures: Any) -> None:
        batches = [self._gather(task, rows[task], weights[task]) for task in range(len(rows))]
        self._update_on_batches(batches, measures)
        for task, batch in enumerate(batches):
            errors[task] = batch.errors

    @traced
    def _update_on_batches(self, batches: list[Batch], measures: Any) -> None:
        """Writes to `measures` the mean loss, the gradient's norm and the mean value of the actions taken."""
        self.adopt_changes()
        values, losses = [], []
        for task, batch in enumerate(batches):
            self.task = task
            self.network.eval()
            with torch.no_grad():
                values.append(self._checked_values(self.online(batch.obs)).gather(1, batch.actions[:, None]).mean())
            self.network.train()
            losses.append(self._weighted_loss(batch))
        self.learner.backward(losses)
        self._set_exploring_mode()
        measures[1] = self.learner.step(self.learning_rate, self.max_grad_norm)
        measures[0], measures[2] = torch.stack(losses).detach().mean(), torch.stack(values).mean()

    def batch_loss(self, batch: Batch) -> Tensor:
        """A loss for each row."""
        with torch.no_grad():
            next_values = self._require_shape("next_value", self.next_value(batch.next_obs), batch.returns.shape)
            targets = batch.returns + batch.discounts * next_values.to(batch.returns)
        values = self.action_values(self.online(batch.obs)).gather(1, batch.actions[:, None])[:, 0]
        batch.errors = values - targets
        return self._require_shape("td_loss", self.td_loss(values, targets), values.shape)

    def next_value(self, next_obs: Tensor) -> Tensor:
        """What each next state is worth: [batch, ...] to [batch]. Called without gradients."""
        values = self.action_values(self.target(next_obs))
        # Double Q-learning (van Hasselt et al., 2016) lets the online network pick the action.
        selection_values = self.action_values(self.online(next_obs)) if self.double else values
        return values.gather(1, self.mask_next(selection_values).argmax(dim=1, keepdim=True))[:, 0]

    def mask_next(self, values: Tensor) -> Tensor:
        """The values of the batch's next states, [batch, actions, ...], with each illegal action's far below all."""
        batch = self._current.batches.get(self.task)
        if batch is None or (mask := batch.next_action_mask) is None:
            return values
        return torch.where(mask.reshape(*mask.shape, *[1] * (values.dim() - 2)), values, _ILLEGAL)

    def td_loss(self, values: Tensor, targets: Tensor) -> Tensor:
        """A loss for each value."""
        measure = functional.huber_loss if self.loss == "huber" else functional.mse_loss
        return measure(values, targets, reduction="none")

    def _weighted_loss(self, batch: Batch) -> Tensor:
        """The weighted mean of `batch_loss`. It leaves the size of each row's error in the batch."""
        with self._current.holding(self.task, batch):
            row_losses = self._require_shape("batch_loss", self.batch_loss(batch), batch.weights.shape)
        errors = row_losses.abs().sqrt() if batch.errors is None else batch.errors.abs()
        batch.errors = self._require_shape("batch.errors", errors, row_losses.shape).detach()
        return (row_losses * batch.weights).mean()

    def _checked_values(self, outputs: Tensor) -> Tensor:
        return self._require_shape("action_values", self.action_values(outputs), [len(outputs), self.n_actions])

    # For loops and studies

    @Fixed
    def _has_own_draw_batch(self) -> bool:
        """Otherwise the rows are gathered in the traced update, which spares a call and lets the loop compile."""
        return not is_stock(self, "DQN.draw_batch")

    @EnvReading
    def step_masks(self) -> np.ndarray | None:
        """In `learn`, the masks of `state` and `next_state`, [2, actions]. None until the env has given a mask."""
        latest = self.replays[self.task].latest
        return None if latest is None else latest.masks.copy()

    @Reading
    def steps(self) -> int:
        return self._tally.steps

    @Reading
    def updates(self) -> int:
        return self._tally.updates + self._tally.own_updates

    def watched_parts(self) -> dict[str, object]:
        return super().watched_parts() | {"prioritized": self.replays[0], "Batch": Batch}

    def required_reads(self) -> dict[str, str]:
        refusal = "prioritized=True needs its own update to call the replay's report_errors."
        return super().required_reads() | ({"prioritized.report_errors": refusal} if self.prioritized else {})

    def untouched_by_acting(self) -> Collection[str]:
        return "replays", "learner"

    def start_training(self) -> None:
        self._require_memory_for_batch()
        super().start_training()
        for task in reversed(range(len(self.replays))):  # a trace that made them would change the agent
            self.task = task
            _ = self.online, self.target
        for replay in self.replays:
            replay.close_episode()

    def remember_mask(self, state: np.ndarray, mask: np.ndarray, terminated: bool) -> None:
        self.replays[self.task].remember_mask(state, mask)

    def forget_masks(self) -> None:
        self.replays[self.task].latest = None

    def stop_training(self) -> None:
        super().stop_training()
        self._current = CurrentBatches()

    def mask_caveat(self, reads: Collection[str]) -> str:
        if any(replay.latest and replay.latest.states_since_add > replay.added for replay in self.replays):
            return "its replay did not store the action masks, so illegal actions count in its target. Call Replay.add."
        if "Batch.next_obs" in reads and "Batch.next_action_mask" not in reads:
            return "its own target ignores the action masks, so illegal actions count. Use self.mask_next(values)."
        return ""

    def weights_before_any_update(self) -> object:
        return None if self._tally.updates else digest(self.learner.parameters)

    def diagnostics(self) -> dict[str, float]:
        return {"epsilon": self.epsilon, "learning_rate": self.learning_rate} | self._tally.take_means()

    def replay_of(self, task: int) -> Replay:
        return self.replays[task]

    def without_replay(self) -> Self:
        view = copy.copy(self)
        del view.replays
        return view


class DQNPlus(DQN):
    """DQN with the defaults that learn most reliably, among them double Q-learning and 2-step returns."""

    double = True
    n_steps = 2  # longer returns take in what exploring costs, which drowns a dense reward
    layer_norms = 1  # on the last layer too, it would keep the values from growing large
    negative_slope = 0.1
    learning_rate = Linear(4e-3, 0.0)
    epsilon = Linear(1.0, 0.05, fraction=0.3)
    buffer_size = 100_000  # it keeps the early failures, without which a solved task is unlearned
    target_update_interval = 300
    max_grad_norm = 10.0
