"""Draws from the replay in its own way."""

import numpy as np

from rlsandbox.agents import DQN, Replay


class CombinedReplay(Replay):
    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return np.append(super().draw(count - 1, rng), (self.added - 1) % self.capacity)


class CombinedReplayDQN(DQN):
    """Every batch holds the newest step (Zhang and Sutton, 2017)."""

    def make_replay(self, shape: tuple[int, ...], dtype: np.dtype) -> Replay:
        return CombinedReplay(self.buffer_size, shape, dtype)
