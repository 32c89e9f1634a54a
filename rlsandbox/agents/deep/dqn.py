"""Deep Q-learning (Mnih et al., 2015), on one env or on several that share a trunk."""

import copy
import math
from typing import Literal, Self, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rlsandbox.agents.deep.network_agent import QNetworkAgent
from rlsandbox.agents.deep.replay import Batch, InHand, PrioritizedReplay, Replay
from rlsandbox.agents.deep.tally import Tally
from rlsandbox.agents.hooks import names_reached
from rlsandbox.agents.readings import Reading
from rlsandbox.agents.schedules import Linear
from rlsandbox.agents.settings import Count, CountFromZero, Learned, NonNegative, Positive, Probability, Size
from rlsandbox.core.errors import InputError, NonFiniteError, require_memory
from rlsandbox.core.fingerprints import digest
from rlsandbox.networks.devices import as_tensor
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
    not_saved = QNetworkAgent.not_saved | {"_in_hand"}

    replays: Learned[list[Replay]]

    def setup(self) -> None:
        self._tally, self._in_hand, self.replays = Tally(), InHand(), []
        for task in range(len(self.spaces)):
            self.task = task
            if not isinstance(replay := self.make_replay(self.state_shape, self.state_dtype), Replay):
                raise InputError(f"make_replay must return a Replay, not {replay!r}.")
            self.replays.append(replay)
        self.task = 0
        super().setup()
        self._require_memory_for_batch()

    def make_replay(self, shape: Shape, dtype: np.dtype) -> Replay:
        """The current task's replay, for states of this shape and dtype."""
        size = len(self.spaces) * Replay.bytes_needed(self.buffer_size, shape, dtype)
        require_memory(size, f"a replay buffer of {self.buffer_size:,} steps", "Lower buffer_size.")
        return (PrioritizedReplay if self.prioritized else Replay)(self.buffer_size, shape, dtype)

    def _require_memory_for_batch(self) -> None:
        """Two states in each row, and each unit's value and gradient, in float32."""
        rows, hidden = self.settings()["batch_size"], self.settings()["hidden"]  # by name, so as not to count as read
        floats = sum(2 * (math.prod(shape) + sum(hidden)) for shape in self._task_shapes())
        require_memory(4 * floats * rows, f"a batch of {rows:,} steps", "Lower batch_size or hidden.")

    # Acting

    def choose(self, state: np.ndarray) -> int:
        """Epsilon-greedy, with ties broken at random."""
        if self.rng.random() < self.epsilon:
            if (mask := self.latest_by_task[self.task].mask) is None:
                return self.random_index(self.n_actions)
            return int(mask.nonzero()[0][self.random_index(mask.sum())])
        values: list[float] = self._legal_values(state).tolist()
        if any(map(math.isnan, values)):
            raise NonFiniteError("an action value is NaN")
        best = max(values)
        if values.count(best) == 1:
            return values.index(best)
        tied = [action for action, value in enumerate(values) if value == best]
        return tied[self.random_index(len(tied))]

    def greedy(self, state: np.ndarray) -> int:
        return int(self._legal_values(state).argmax())

    def _legal_values(self, state: np.ndarray) -> np.ndarray:
        values, mask = self.values(state[None])[0], self.latest_by_task[self.task].mask
        return values if mask is None else np.where(mask, values, -np.inf)

    def values(self, states: np.ndarray) -> np.ndarray:
        """The current task's action values: [batch, ...] to [batch, actions]."""
        if states.shape[1:] != self.state_shape:
            raise InputError(f"values takes a batch of states, not shape {list(states.shape)}. Pass state[None].")
        with torch.no_grad():
            return self._checked_values(self.online(as_tensor(states, self.device))).numpy(force=True)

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
                self.update()

    def update_target(self) -> None:
        self.target_network.load_state_dict(self.network.state_dict())

    def update(self) -> None:
        """One gradient step, on a batch from every task."""
        batches = [self.draw_batch(task) for task in range(len(self.replays))]
        loss, value, *errors = self._set_gradients(batches)
        gradient_norm = self.learner.step(self.learning_rate, self.max_grad_norm)
        self._tally.add_update(loss.item(), gradient_norm, value.item())
        for replay, batch, sizes in zip(self.replays, batches, errors, strict=True):
            replay.report_errors(batch.rows.numpy(force=True), sizes.numpy(force=True), self.priority_exponent)

    def draw_batch(self, task: int) -> Batch:
        self.task, replay = task, self.replays[task]
        rows = np.asarray(replay.draw(self.batch_size, self.rng))
        self._require_shape("replay's draw", rows, [self.batch_size])
        fields = replay.sample(rows, self.n_steps, self.gamma)
        fields |= {"rows": rows, "weights": replay.weights(rows, self.priority_correction)}
        tensors = {name: torch.tensor(field, device=self.device) for name, field in fields.items()}
        batch = self._in_hand.batches[task] = Batch(**tensors)
        return batch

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
        batch = self._in_hand.batches.get(self.task)
        if batch is None or (mask := batch.next_action_mask) is None:
            return values
        return torch.where(mask.reshape(*mask.shape, *[1] * (values.dim() - 2)), values, _ILLEGAL)

    def td_loss(self, values: Tensor, targets: Tensor) -> Tensor:
        """A loss for each value."""
        measure = functional.huber_loss if self.loss == "huber" else functional.mse_loss
        return measure(values, targets, reduction="none")

    def _weighted_loss(self, batch: Batch) -> Tensor:
        """The weighted mean of `batch_loss`. It leaves the size of each row's error in the batch."""
        self._in_hand.batches[self.task] = batch
        row_losses = self._require_shape("batch_loss", self.batch_loss(batch), batch.weights.shape)
        errors = row_losses.abs().sqrt() if batch.errors is None else batch.errors.abs()
        batch.errors = self._require_shape("batch.errors", errors, row_losses.shape).detach()
        return (row_losses * batch.weights).mean()

    def _set_gradients(self, batches: list[Batch]) -> list[Tensor]:
        """Sets the gradients. Returns the mean loss, the mean value of the actions taken, and each task's errors."""
        self._adopt_new_parameters()
        values, losses, errors = [], [], []
        for self.task, batch in enumerate(batches):
            self.network.eval()
            with torch.no_grad():
                values.append(self._checked_values(self.online(batch.obs)).gather(1, batch.actions[:, None]).mean())
            self.network.train()
            losses.append(self._weighted_loss(batch))
            errors.append(cast(Tensor, batch.errors))
        self.learner.backward(losses)
        self._set_exploring_mode()
        return [torch.stack(losses).detach().mean(), torch.stack(values).mean(), *errors]

    def _checked_values(self, outputs: Tensor) -> Tensor:
        return self._require_shape("action_values", self.action_values(outputs), [len(outputs), self.n_actions])

    # For loops and studies

    @Reading
    def steps(self) -> int:
        return self._tally.steps

    @Reading
    def updates(self) -> int:
        return self._tally.updates

    def check_settings(self) -> None:
        super().check_settings()
        if self.prioritized and self.override_ignores("report_errors"):
            raise InputError(f"{self.name}: prioritized=True needs its own update to call the replay's report_errors.")

    def start_training(self) -> None:
        super().start_training()
        for replay in self.replays:
            replay.close_episode()

    def remember_mask(self, state: np.ndarray, mask: np.ndarray | None) -> None:
        self.replays[self.task].seen_masks.add(state, np.ones(self.n_actions, bool) if mask is None else mask)

    def forget_masks(self) -> None:
        self.replays[self.task].seen_masks.count = 0

    def stop_training(self) -> None:
        super().stop_training()
        self._in_hand = InHand()

    def mask_caveat(self) -> str:
        if not any(replay.masks is not None for replay in self.replays):
            return "its replay did not store the action masks, so illegal actions count in its target. Call Replay.add."
        if any(replay.seen_masks.has_guessed for replay in self.replays):
            return "it stored states that the env never gave, with the latest masks. Set replay.masks[row] for those."
        if "next_action_mask" not in names_reached(self, "learn"):
            return "its own target ignores the action masks, so illegal actions count. Use self.mask_next(values)."
        return ""

    def weights_before_any_update(self) -> object:
        return None if self._tally.updates else digest(self.learner.parameters)

    def diagnostics(self) -> dict[str, float]:
        return {"epsilon": self.epsilon, "learning_rate": self.learning_rate} | self._tally.take_means()

    def without_replay(self) -> Self:
        view = copy.copy(self)
        del view.replays
        return view


class DQNPlus(DQN):
    """DQN with the defaults that learn most reliably, among them double Q-learning and 5-step returns."""

    double = True
    n_steps = 5
    gamma = 0.995
    learning_rate = Linear(4e-3, 0.0)
    buffer_size = 100_000  # it keeps the early failures, without which a solved task is unlearned
    target_update_interval = 500
    max_grad_norm = 10.0
