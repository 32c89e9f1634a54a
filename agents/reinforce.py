"""An agent written straight on `Agent`. Its tensor code is traced and the rest is NumPy, so all of it compiles."""

import numpy as np
import torch
from torch import Tensor, nn

from rlsandbox.agents import Agent, Count, Positive, Probability, traced


class Reinforce(Agent):
    """Monte Carlo policy gradient (Williams, 1992), with returns standardised within each episode."""

    learning_rate: Positive = 3e-3
    gamma: Probability = 0.99
    width: Count = 32
    horizon: Count = 1_024
    """A longer episode is learned from in pieces."""

    def setup(self) -> None:
        inputs = int(np.prod(self.state_shape))
        self.policy = nn.Sequential(nn.Linear(inputs, self.width), nn.Tanh(), nn.Linear(self.width, self.n_actions))
        self.optimizer = torch.optim.Adam(self.policy.parameters())
        self.states = np.zeros((self.horizon, *self.state_shape), np.float32)
        self.masks = np.ones((self.horizon, self.n_actions), bool)
        self.actions, self.rewards, self.length = np.zeros(self.horizon, int), np.zeros(self.horizon), 0

    def begin_episode(self) -> None:
        self.length = 0

    def choose(self, state: np.ndarray) -> int:
        self.masks[self.length] = self.action_mask  # in `learn`, that is already the next state's
        # The largest of the preferences plus Gumbel noise is a draw from their softmax.
        return self.best_action(state, -np.log(self.rng.exponential(size=self.n_actions)))

    def greedy(self, state: np.ndarray) -> int:
        return self.best_action(state, np.zeros(self.n_actions))

    def score_module(self) -> nn.Module:
        return nn.Sequential(nn.Flatten(), self.policy)

    def best_action(self, state: np.ndarray, scores: np.ndarray) -> int:
        self.add_preferences(state, self.action_mask, scores)
        return int(scores.argmax())

    def learn(
        self, state: np.ndarray, action: int, reward: float, next_state: np.ndarray, terminated: bool, truncated: bool
    ) -> None:
        self.states[self.length], self.actions[self.length], self.rewards[self.length] = state, action, reward
        self.length += 1
        if terminated or truncated or self.length == self.horizon:
            returns = self.rewards[: self.length]
            for step in range(self.length - 2, -1, -1):
                returns[step] += self.gamma * returns[step + 1]
            rows = 128 if self.length <= 128 else self.horizon  # each number of rows is compiled apart
            self.fit(
                self.states[:rows], self.masks[:rows], self.actions[:rows], self.rewards[:rows], float(self.length)
            )
            self.length = 0

    def preferences(self, states: Tensor, masks: Tensor) -> Tensor:
        logits: Tensor = self.policy(states.float().flatten(1))
        return logits.masked_fill(~masks, -torch.inf)

    @traced
    def add_preferences(self, state: Tensor, mask: Tensor, scores: Tensor) -> None:
        scores += self.preferences(state[None], mask)[0].detach()

    @traced
    def fit(self, states: Tensor, masks: Tensor, actions: Tensor, returns: Tensor, length: float) -> None:
        """On the first `length` rows. The rest are left from earlier episodes."""
        counts = torch.arange(len(returns)) < length
        centred = counts * (returns - (counts * returns).sum() / length)
        advantages = centred / ((centred.square().sum() / length).sqrt() + 1e-8)
        surprises = -self.preferences(states, masks).log_softmax(1).gather(1, actions[:, None])[:, 0]
        self.optimizer.zero_grad()
        (torch.where(counts, surprises, 0) * advantages.float() / length).sum().backward()
        self.optimizer.param_groups[0]["lr"] = self.learning_rate
        self.optimizer.step()
