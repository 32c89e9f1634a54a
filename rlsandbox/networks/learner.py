"""What the PyTorch learner and the compiled learner have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlsandbox.core.errors import NonFiniteError
from rlsandbox.networks.losses import Batch


class Learner(ABC):
    """Trains a `SharedTrunk` in place: gradients over all tasks, clipping, then one optimizer step."""

    loss = 0.0
    """Of the latest step: the mean over tasks."""
    gradient_norm = 0.0
    """Of the latest step, before clipping."""

    @abstractmethod
    def outputs(self, task: int, inputs: np.ndarray) -> np.ndarray:
        """[rows, ...] to [rows, outputs]."""

    @abstractmethod
    def step(self, batches: Sequence[Batch], learning_rate: float) -> list[np.ndarray]:
        """Learn from a batch for each task. Returns each row's prediction from before the step."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """The optimizer's state in torch's layout, so that either learner can go on from the other."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def _record(self, loss: float, gradient_norm: float) -> None:
        if not math.isfinite(loss + gradient_norm):
            raise NonFiniteError(f"the loss is {loss} and its gradient norm {gradient_norm}")
        self.loss, self.gradient_norm = loss, gradient_norm
