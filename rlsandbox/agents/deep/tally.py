"""DQN's counts, and the sums behind what it logs."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from rlsandbox.core.errors import NonFiniteError


@dataclass
class Tally:
    steps: int = 0
    updates: int = 0
    own_updates: int = 0
    """Calls of an `update` that does without the stock one."""
    unlogged_updates: int = 0
    """The updates that the sums are over."""
    loss_sum: float = 0.0
    gradient_norm_sum: float = 0.0
    value_sum: float = 0.0

    def add_update(self, measures: np.ndarray) -> None:
        loss, gradient_norm, value = float(measures[0]), float(measures[1]), float(measures[2])
        if not math.isfinite(loss + gradient_norm):
            raise NonFiniteError("the loss or its gradient is not finite")
        self.updates += 1
        self.unlogged_updates += 1
        self.loss_sum += loss
        self.gradient_norm_sum += gradient_norm
        self.value_sum += value

    def take_means(self) -> dict[str, float]:
        """Over the updates since the last call."""
        sums = {"loss": self.loss_sum, "gradient_norm": self.gradient_norm_sum, "q_value": self.value_sum}
        means = {name: total / self.unlogged_updates for name, total in sums.items()} if self.unlogged_updates else {}
        self.unlogged_updates, self.loss_sum, self.gradient_norm_sum, self.value_sum = 0, 0.0, 0.0, 0.0
        return means

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
