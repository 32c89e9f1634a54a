"""Minibatch training with early stopping, for any number of tasks on one network."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlsandbox.core.accelerator import accelerator
from rlsandbox.core.errors import NonFiniteError
from rlsandbox.networks.balancing import Balance
from rlsandbox.networks.devices import as_tensor
from rlsandbox.networks.learner import Learner

_FEWEST_UPDATES_PER_EPOCH = 20
_MAX_GRAD_NORM = 10.0


class Rows(NamedTuple):
    """Labelled rows of one task. A label is a class's index (int64), or a number to predict (float32)."""

    inputs: np.ndarray
    labels: np.ndarray

    def take(self, chosen: np.ndarray) -> "Rows":
        return Rows(self.inputs[chosen], self.labels[chosen])


class Fitter:
    """Fits one network to rows for each of its tasks."""

    def __init__(self, network: nn.Module, n_tasks: int, balance: Balance = "equal") -> None:
        self.network, self.learner = network, Learner(network, n_tasks, balance)

    def loss(self, task: int, rows: Rows) -> Tensor:
        outputs, labels = self.network(as_tensor(rows.inputs), task), torch.from_numpy(rows.labels)
        if labels.is_floating_point():
            return nn.functional.mse_loss(outputs[:, 0], labels)
        return nn.functional.cross_entropy(outputs, labels)

    def update(self, batches: Sequence[Rows], learning_rate: float, max_grad_norm: float) -> float:
        """One step, on a batch for each task. Returns the gradient's norm."""
        self.network.train()
        self.learner.backward([self.loss(task, rows) for task, rows in enumerate(batches)])
        self.network.eval()
        return self.learner.step(learning_rate, max_grad_norm)

    @functools.cached_property
    def quick_update(self) -> Callable[[Sequence[Rows], float, float], float] | None:
        """The same as `update`, where there is a faster way to do it."""
        engine = accelerator()
        return engine.quick_update(self) if engine else None


def fit_network(
    fitter: Fitter,
    training: Sequence[Rows],
    validation: Sequence[Rows],
    rng: np.random.Generator,
    *,
    learning_rate: float,
    batch_size: int,
    max_epochs: int,
    patience: int,
) -> list[float]:
    """Leaves the network at its best epoch on the validation rows, and returns each epoch's loss on them."""
    network, update = fitter.network, fitter.quick_update or fitter.update
    updates = max(_FEWEST_UPDATES_PER_EPOCH, math.ceil(max(len(rows.inputs) for rows in training) / batch_size))
    validates = any(len(rows.inputs) for rows in validation)
    history: list[float] = []
    best_weights = None
    for epoch in range(max_epochs):
        orders = [_shuffled_batches(len(rows.inputs), batch_size, updates, rng) for rows in training]
        for chosen in zip(*orders, strict=True):
            if not math.isfinite(update(list(map(Rows.take, training, chosen)), learning_rate, _MAX_GRAD_NORM)):
                raise NonFiniteError("the loss or its gradient is not finite")
        if validates:
            history.append(_validation_loss(fitter, validation))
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


def _validation_loss(fitter: Fitter, validation: Sequence[Rows]) -> float:
    with torch.no_grad():
        losses = [fitter.loss(task, rows).item() for task, rows in enumerate(validation) if len(rows.inputs)]
    return sum(losses) / len(losses)
