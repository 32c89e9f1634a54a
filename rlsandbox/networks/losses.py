"""What a task's outputs are trained toward."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rlsandbox.core.errors import InputError

LossName = Literal["squared", "huber", "cross_entropy"]
PointLoss = Callable[[Tensor, Tensor], Tensor]
"""Predictions and targets to one loss per row."""


class Batch(NamedTuple):
    """Rows for one task. A row's column is the action taken, its class, or 0 for regression."""

    inputs: np.ndarray
    columns: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def point_loss(name: str, predictions: Tensor, targets: Tensor) -> Tensor:
    loss = functional.huber_loss if name == "huber" else functional.mse_loss
    return loss(predictions, targets, reduction="none")


def batch_loss(outputs: Tensor, batch: Batch, loss: LossName | PointLoss) -> tuple[Tensor, Tensor]:
    """The weighted mean loss, which is 0 for a batch without rows, and each row's output in its column."""
    columns, targets, weights = (torch.from_numpy(part).to(outputs.device) for part in batch[1:])
    predictions = outputs.gather(1, columns[:, None])[:, 0]
    if callable(loss):
        losses = loss(predictions, targets)
        if losses.shape != predictions.shape:
            raise InputError(
                f'a loss must be given for each row, not as shape {list(losses.shape)}. Use reduction="none".'
            )
    elif loss == "cross_entropy":
        losses = functional.cross_entropy(outputs, columns, reduction="none")
    else:
        losses = point_loss(loss, predictions, targets)
    return (losses * weights).sum() / max(len(weights), 1), predictions


def as_tensor(array: np.ndarray, device: str = "cpu") -> Tensor:
    """A copy in torch's own aligned memory, because BLAS may round differently at another alignment."""
    return torch.from_numpy(array).to(device, torch.float32, copy=True)
