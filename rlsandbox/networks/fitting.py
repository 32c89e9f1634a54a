"""Minibatch training with early stopping, for any number of tasks on one network."""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch

from rlsandbox.networks.learner import Learner
from rlsandbox.networks.losses import Batch, LossName, batch_loss
from rlsandbox.networks.shared_trunk import SharedTrunk

_FEWEST_UPDATES_PER_EPOCH = 20


def rows_of(rows: Batch, chosen: np.ndarray) -> Batch:
    return Batch(rows.inputs[chosen], rows.columns[chosen], rows.targets[chosen], rows.weights[chosen])


def fit_network(
    network: SharedTrunk,
    learner: Learner,
    losses: Sequence[LossName],
    training: Sequence[Batch],
    validation: Sequence[Batch],
    rng: np.random.Generator,
    *,
    learning_rate: float,
    batch_size: int,
    max_epochs: int,
    patience: int,
) -> list[float]:
    """Leaves the network at its best epoch on the validation rows, and returns each epoch's loss on them."""
    updates = max(_FEWEST_UPDATES_PER_EPOCH, math.ceil(max(len(rows.inputs) for rows in training) / batch_size))
    validates = any(len(rows.inputs) for rows in validation)
    history: list[float] = []
    best_weights = None
    for epoch in range(max_epochs):
        orders = [_shuffled_batches(len(rows.inputs), batch_size, updates, rng) for rows in training]
        for chosen in zip(*orders, strict=True):
            learner.step(list(map(rows_of, training, chosen)), learning_rate)
        if validates:
            history.append(_validation_loss(learner, losses, validation))
            best_epoch = int(np.argmin(history))
            if best_epoch == epoch:
                best_weights = copy.deepcopy(network.state_dict())
            elif epoch - best_epoch >= patience:
                break
    if best_weights is not None:
        network.load_state_dict(best_weights)
    return history


def _shuffled_batches(n_rows: int, batch_size: int, updates: int, rng: np.random.Generator) -> np.ndarray:
    """[updates, batch] row numbers, in passes through the rows. A task with few rows goes round again."""
    size = min(batch_size, n_rows)
    passes = np.tile(np.arange(n_rows), (math.ceil(updates * size / n_rows), 1))
    return rng.permuted(passes, axis=1).ravel()[: updates * size].reshape(updates, size)


def _validation_loss(learner: Learner, losses: Sequence[LossName], validation: Sequence[Batch]) -> float:
    values = [
        batch_loss(torch.from_numpy(learner.outputs(task, rows.inputs)), rows, loss)[0].item()
        for task, (rows, loss) in enumerate(zip(validation, losses, strict=True))
        if len(rows.inputs)
    ]
    return sum(values) / len(values)
