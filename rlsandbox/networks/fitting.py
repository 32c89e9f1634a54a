"""Minibatch training with early stopping, for any number of tasks on one network."""

import functools
import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from rlsandbox.core.accelerator import accelerator
from rlsandbox.core.errors import NonFiniteError
from rlsandbox.networks.balancing import Balance
from rlsandbox.networks.batches import FEW_TASKS, Rows, TaskBatch, all_at_once, in_turns
from rlsandbox.networks.devices import as_tensor
from rlsandbox.networks.inputs import Embeddings
from rlsandbox.networks.learner import Learner

_MAX_GRAD_NORM = 10.0


class Steps(Protocol):
    """The two methods of a `Fitter` in which the time goes."""

    def update(self, batches: Sequence[TaskBatch], learning_rate: float, max_grad_norm: float) -> float: ...

    def measure(self, task: int, rows: Rows) -> float: ...


class Fitter:
    """Fits one network, and the embeddings that its inputs pass through, to rows for each of its tasks."""

    def __init__(
        self,
        network: nn.Module,
        n_tasks: int,
        balance: Balance = "equal",
        embeddings: Embeddings | None = None,
        weight_decay: float = 0.0,
    ) -> None:
        self.network, self.embeddings = network, Embeddings() if embeddings is None else embeddings
        adam = functools.partial(torch.optim.Adam, weight_decay=weight_decay, decoupled_weight_decay=True, fused=True)
        self.learner = Learner(network, n_tasks, balance, adam, list(self.embeddings.parameters()))

    def loss(self, task: int, rows: Rows) -> Tensor:
        outputs, labels = self.network(self.embeddings(as_tensor(rows.inputs)), task), torch.from_numpy(rows.labels)
        if labels.is_floating_point():
            return nn.functional.mse_loss(outputs[:, 0], labels)
        return nn.functional.cross_entropy(outputs, labels)

    def measure(self, task: int, rows: Rows) -> float:
        with torch.no_grad():
            return self.loss(task, rows).item()

    def update(self, batches: Sequence[TaskBatch], learning_rate: float, max_grad_norm: float) -> float:
        """One step. Returns the gradient's norm."""
        self.network.train()
        losses = [scale * self.loss(task, rows) for task, rows, scale in batches]
        self.learner.backward(losses, [batch.task for batch in batches])
        self.network.eval()
        for parameter in self.learner.parameters:  # or Adam would stop the clock of a task between its turns
            if parameter.grad is None and parameter.requires_grad:
                parameter.grad = torch.zeros_like(parameter)
        return self.learner.step(learning_rate, max_grad_norm)

    def quickest(self) -> Steps:
        """Itself, or a faster way to do the same."""
        engine = accelerator()
        return (engine.quick_steps(self) if engine else None) or self


def fit_network(
    fitter: Fitter,
    steps: Steps,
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
    weights = fitter.learner.weights
    epoch_of = in_turns if weights and len(training) > FEW_TASKS else all_at_once
    shares = _validation_shares(validation, weights)
    history: list[float] = []
    best: list[Tensor] = []
    for epoch in range(max_epochs):
        for batches in epoch_of(training, batch_size, rng):
            if not math.isfinite(steps.update(batches, learning_rate, _MAX_GRAD_NORM)):
                raise NonFiniteError("the loss or its gradient is not finite")
        if shares:
            history.append(sum(share * steps.measure(task, validation[task]) for task, share in shares.items()))
            best_epoch = int(np.argmin(history))
            if best_epoch == epoch:
                best = [tensor.detach().clone() for tensor in _state(fitter)]
            elif epoch - best_epoch >= patience:
                break
    for tensor, value in zip(_state(fitter), best, strict=False):
        tensor.detach().copy_(value)
    fitter.learner.optimizer.zero_grad()
    return history


def _validation_shares(validation: Sequence[Rows], weights: Sequence[float] | None) -> dict[int, float]:
    """How much each task that has validation rows counts in the validation loss."""
    counted = {task: weights[task] if weights else 1.0 for task, rows in enumerate(validation) if len(rows.inputs)}
    total = sum(counted.values())
    return {task: weight / total for task, weight in counted.items() if weight}


def _state(fitter: Fitter) -> list[Tensor]:
    """Not its state_dict, which takes time by the square of the tasks to load."""
    return [*fitter.learner.parameters, *fitter.network.buffers()]
