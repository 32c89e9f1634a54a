"""An agent written straight on `Agent`: it chooses and learns, and the loop does the rest."""

import numpy as np
import torch
from torch import nn

from rlsandbox.agents import Agent, Count, Learned, Positive, Probability


class Reinforce(Agent):
    """Monte Carlo policy gradient (Williams, 1992), with returns standardised within each episode."""

    learning_rate: Positive = 3e-3
    gamma: Probability = 0.99
    width: Count = 32

    episode: Learned[list[tuple[np.ndarray, np.ndarray, int, float]]]
    legal: Learned[np.ndarray]

    def setup(self) -> None:
        inputs = int(np.prod(self.state_shape))
        self.policy = nn.Sequential(nn.Linear(inputs, self.width), nn.Tanh(), nn.Linear(self.width, self.n_actions))
        self.optimizer = torch.optim.Adam(self.policy.parameters())

    def begin_episode(self) -> None:
        self.episode = []

    def preferences(self, state: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            logits = np.asarray(self.policy(torch.tensor(state, dtype=torch.float32).flatten()))
        return np.where(self.action_mask, logits, -np.inf)

    def choose(self, state: np.ndarray) -> int:
        self.legal = self.action_mask  # in `learn`, that is already the next state's
        # The largest preference plus Gumbel noise is a draw from the softmax.
        return int(np.argmax(self.preferences(state) + self.rng.gumbel(size=self.n_actions)))

    def greedy(self, state: np.ndarray) -> int:
        return int(np.argmax(self.preferences(state)))

    def learn(
        self, state: np.ndarray, action: int, reward: float, next_state: np.ndarray, terminated: bool, truncated: bool
    ) -> None:
        self.episode.append((state, self.legal, action, reward))
        if not (terminated or truncated):
            return
        states, legal, actions, returns = (np.array(column) for column in zip(*self.episode, strict=True))
        for step in reversed(range(len(returns) - 1)):
            returns[step] += self.gamma * returns[step + 1]
        advantages = torch.tensor((returns - returns.mean()) / (returns.std() + 1e-8), dtype=torch.float32)
        logits = self.policy(torch.tensor(states, dtype=torch.float32).flatten(1))
        logits = logits.masked_fill(~torch.tensor(legal), -torch.inf)
        neg_log_prob = nn.functional.cross_entropy(logits, torch.tensor(actions), reduction="none")
        self.optimizer.zero_grad()
        (neg_log_prob * advantages).mean().backward()
        self.optimizer.param_groups[0]["lr"] = self.learning_rate
        self.optimizer.step()
