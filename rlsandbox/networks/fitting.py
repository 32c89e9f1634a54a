"""Minibatch training with early stopping, for any number of tasks on one network."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlsandbox.core.errors import NonFiniteError
from rlsandbox.core.stock import is_stock
from rlsandbox.core.traced import traced
from rlsandbox.networks.balancing import Balance
from rlsandbox.networks.batches import FEW_TASKS, Padding, Rows, TaskBatch, all_at_once, in_turns
from rlsandbox.networks.devices import as_tensor
from rlsandbox.networks.inputs import Embeddings
from rlsandbox.networks.learner import Learner
from rlsandbox.networks.shared_trunk import TaskPath

_MAX_GRAD_NORM = 10.0
_ROWS_MEASURED_AT_ONCE = 128
_ALIGNMENT = 16


class Fitter:
    """Fits one network, and the embeddings that its inputs pass through, to rows for each of its tasks."""

    def __init__(
        self,
        network: nn.Module,
        n_tasks: int,
        balance: Balance = "equal",
        embeddings: Embeddings | None = None,
        weight_decay: float = 0.0,
        *,
        may_pad: bool = False,
    ) -> None:
        """With `may_pad`, no row of a batch affects another, as it would under a batch norm."""
        self.network, self.embeddings = network, Embeddings() if embeddings is None else embeddings
        self._adam = functools.partial(
            torch.optim.Adam, weight_decay=weight_decay, decoupled_weight_decay=True, fused=True
        )
        self.learner = Learner(network, n_tasks, balance, self._adam, list(self.embeddings.parameters()))
        self._padding = Padding() if may_pad else None
        # Tasks of one shape look alike when each holds only its own parts, so that one trace serves them all.
        has_parts = is_stock(network, "SharedTrunk.forward") and not (
            network._forward_hooks or network._forward_pre_hooks
        )
        paths = [TaskPath(network, task) for task in range(n_tasks)]
        self._paths = [nn.Sequential(self.embeddings, *(path if has_parts else [path])) for path in paths]

    def loss(self, task: int, rows: Rows) -> Tensor:
        return _row_losses(self._paths[task](as_tensor(rows.inputs)), torch.from_numpy(rows.labels)).mean()

    def measure(self, task: int, rows: Rows) -> float:
        total, size = np.zeros(1), _ROWS_MEASURED_AT_ONCE if self._padding else len(rows.labels)
        for start in range(0, len(rows.labels), size):
            self._add_loss(total, self._paths[task], *self._padded(rows.take(slice(start, start + size))))
        return float(total[0]) / len(rows.labels)

    def update(self, batches: Sequence[TaskBatch], learning_rate: float) -> float:
        """One step, in a block of `fitting`. Returns the gradient's norm."""
        if (weights := self.learner.weights) is None:
            self.learner.backward([scale * self.loss(task, rows) for task, rows, scale in batches])
            return self.learner.step(learning_rate, _MAX_GRAD_NORM)
        for task, rows, scale in batches:
            self._add_gradient(self._paths[task], scale * weights[task] / len(rows.labels), *self._padded(rows))
        return self._step(float(learning_rate))

    @contextlib.contextmanager
    def fitting(self) -> Iterator[None]:
        """In this block the parameters lie in one tensor, so that a step is one pass however many tasks there are."""
        trained = [each for each in self.learner.parameters if each.requires_grad] if self.learner.weights else []
        *starts, size = np.cumsum(
            [0, *(math.ceil(each.numel() / _ALIGNMENT) * _ALIGNMENT for each in trained)]
        ).tolist()
        whole = nn.Parameter(torch.zeros(size))
        whole.grad = self._gradient = torch.zeros(size)
        for parameter, start in zip(trained, starts, strict=True):
            values, gradient = (
                each[start : start + parameter.numel()].view_as(parameter) for each in (whole.data, whole.grad)
            )
            parameter.data, parameter.grad = values.copy_(parameter.data), gradient
        self._whole = Learner(nn.ParameterList([whole]), 1, make_optimizer=self._adam)
        try:
            yield
        finally:
            for parameter in self.learner.parameters:
                parameter.data, parameter.grad = parameter.data.clone(), None

    def _padded(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, float]:
        """The inputs, the labels, and how many of them count."""
        return *(self._padding(rows) if self._padding else rows), float(len(rows.labels))

    @traced
    def _add_gradient(self, path: nn.Module, weight: float, inputs: Any, labels: Any, count: float) -> None:
        (weight * _summed_loss(path, inputs, labels, count)).backward()

    @traced
    def _add_loss(self, total: Any, path: nn.Module, inputs: Any, labels: Any, count: float) -> None:
        with torch.no_grad():
            total += _summed_loss(path, inputs, labels, count)

    @traced
    def _step(self, learning_rate: float) -> float:
        """A task that had no turn has a gradient of 0, so that Adam's clock is the same for all."""
        norm = self._whole.step(learning_rate, _MAX_GRAD_NORM)
        self._gradient.zero_()
        return norm


def _summed_loss(path: nn.Module, inputs: Tensor, labels: Tensor, count: float) -> Tensor:
    """Over the first `count` rows."""
    counts = torch.arange(len(labels)) < count
    # A copy has torch's own alignment, at which alone BLAS always rounds alike.
    return torch.where(counts, _row_losses(path(inputs.clone()), torch.where(counts, labels, 0)), 0).sum()


def _row_losses(outputs: Tensor, labels: Tensor) -> Tensor:
    if labels.is_floating_point():
        return (outputs[:, 0] - labels).square()
    return -outputs.log_softmax(1).gather(1, labels[:, None])[:, 0]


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
    weights = fitter.learner.weights
    epoch_of = in_turns if weights and len(training) > FEW_TASKS else all_at_once
    shares = _validation_shares(validation, weights)
    history: list[float] = []
    with fitter.fitting():
        best: list[Tensor] = []
        for epoch in range(max_epochs):
            fitter.network.train()
            for batches in epoch_of(training, batch_size, rng):
                if not math.isfinite(fitter.update(batches, learning_rate)):
                    raise NonFiniteError("the loss or its gradient is not finite")
            fitter.network.eval()
            if shares:
                history.append(sum(share * fitter.measure(task, validation[task]) for task, share in shares.items()))
                best_epoch = int(np.argmin(history))
                if best_epoch == epoch:
                    best = [tensor.detach().clone() for tensor in _state(fitter)]
                elif epoch - best_epoch >= patience:
                    break
        for tensor, value in zip(_state(fitter), best, strict=False):
            tensor.detach().copy_(value)
    return history


def _validation_shares(validation: Sequence[Rows], weights: Sequence[float] | None) -> dict[int, float]:
    """How much each task that has validation rows counts in the validation loss."""
    counted = {task: weights[task] if weights else 1.0 for task, rows in enumerate(validation) if len(rows.inputs)}
    total = sum(counted.values())
    return {task: weight / total for task, weight in counted.items() if weight}


def _state(fitter: Fitter) -> list[Tensor]:
    """Not its state_dict, which takes time by the square of the tasks to load."""
    return [*fitter.learner.parameters, *fitter.network.buffers()]
