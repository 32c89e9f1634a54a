"""Minibatch training with early stopping, for any number of tasks on one network."""

import contextlib
import copy
import functools
import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rlsandbox.core.errors import NonFiniteError
from rlsandbox.core.stock import is_stock
from rlsandbox.networks.balancing import Balance
from rlsandbox.networks.batches import FEW_TASKS, BatchBuffers, Rows, TaskBatch, all_at_once, in_turns
from rlsandbox.networks.devices import as_tensor
from rlsandbox.networks.inputs import Embeddings
from rlsandbox.networks.learner import Learner
from rlsandbox.networks.shared_trunk import TaskPath
from rlsandbox.networks.steps import MAX_GRAD_NORM, Route, Steps, rounded_up, routes_of, row_losses

_ROWS_MEASURED_AT_ONCE = 128


class Fitter:
    """Fits one network, and the embeddings that its inputs pass through, to rows for each of its tasks."""

    def __init__(
        self,
        network: nn.Module,
        n_tasks: int,
        balance: Balance = "equal",
        embeddings: Embeddings | None = None,
        *,
        learning_rate: float = 1e-3,
        weight_decay: float = 0.0,
        task_sizes: Sequence[Hashable] | None = None,
    ) -> None:
        """`task_sizes` holds each task's input shape and number of outputs. Give it only for a built-in network.

        Such a network has no modes and treats each row apart, so its batches can be padded, and tasks of equal
        sizes can share a program.
        """
        self.network, self.embeddings = network, Embeddings() if embeddings is None else embeddings
        adam = functools.partial(torch.optim.AdamW, lr=learning_rate, weight_decay=weight_decay, fused=True)
        self.learner = Learner(network, n_tasks, balance, adam, list(self.embeddings.parameters()))
        trained = [each for each in self.learner.parameters if each.requires_grad and self.learner.weights]
        self._shapes = {each: tuple(each.shape) for each in trained}
        for table in self._shapes.keys() & self.embeddings.parameters():  # separate networks know different categories
            self._shapes[table] = rounded_up(len(table)), table.shape[1]
        self.steps = Steps(self._shapes.values(), adam)
        self.is_stock = task_sizes is not None and is_stock(network, "SharedTrunk.forward")
        self._task_sizes = task_sizes if task_sizes and self.is_stock else range(n_tasks)
        self._buffers, self._total, self._norm = BatchBuffers(pads=self.is_stock), np.zeros(1), np.zeros(1)
        self._routes: list[Route] = []
        self._learning_rate = learning_rate

    def loss(self, task: int, rows: Rows) -> Tensor:
        outputs = self.network(self.embeddings(as_tensor(rows.inputs)), task)
        return row_losses(outputs, torch.from_numpy(rows.labels)).mean()

    def set_mode(self, *, training: bool) -> None:
        if not self.is_stock:
            self.network.train(training)

    @contextlib.contextmanager
    def fitting(self) -> Iterator[None]:
        """`measure` and `update` need this block."""
        with self.steps.holding(self._shapes):
            embeddings = Embeddings(map(copy.copy, self.embeddings))
            for table in embeddings:
                table.num_embeddings = len(table.weight)  # type: ignore[arg-type, assignment]
            self._routes = routes_of(
                [self._path(task, embeddings) for task in range(len(self._task_sizes))], self._task_sizes
            )
            yield

    def measure(self, task: int, rows: Rows) -> float:
        self._total[0], count = 0.0, len(rows.labels)
        size = _ROWS_MEASURED_AT_ONCE if self.is_stock else count
        for start in range(0, count, size):
            chosen = np.arange(start, min(count, start + size))
            self.steps.add_loss(self._total, self._routes[task], *self._buffers.filled(rows, chosen, 1.0))
        return float(self._total[0]) / count

    def update(self, training: Sequence[Rows], batches: Sequence[TaskBatch]) -> float:
        """One step. Returns the gradient's norm."""
        if (weights := self.learner.weights) is None:
            losses = [scale * self.loss(task, training[task].take(chosen)) for task, chosen, scale in batches]
            self.learner.backward(losses)
            return self.learner.step(self._learning_rate, MAX_GRAD_NORM)
        for task, chosen, scale in batches:
            batch = self._buffers.filled(training[task], chosen, scale * weights[task] / len(chosen))
            self.steps.add_gradient(self._routes[task], *batch)
        self.steps.step(self._norm)
        return self._norm.item()

    def state(self) -> list[Tensor]:
        """All that an update changes. Not the state_dict, which takes time by the square of the tasks to load."""
        trained = [self.steps.whole] if self.learner.weights else self.learner.parameters
        return [*trained, *(() if self.is_stock else self.network.buffers())]

    def _path(self, task: int, embeddings: Embeddings) -> nn.Module:
        """Where it can, it holds only the task's own parts, so that tasks of one shape look alike."""
        network, path = self.network, TaskPath(self.network, task)
        has_hooks = network._forward_hooks or network._forward_pre_hooks
        has_parts = is_stock(network, "SharedTrunk.forward") and not has_hooks
        return nn.Sequential(embeddings, *(path if has_parts else [path]))


def fit_network(
    fitter: Fitter,
    training: Sequence[Rows],
    validation: Sequence[Rows],
    rng: np.random.Generator,
    *,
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
            fitter.set_mode(training=True)
            for batches in epoch_of(training, batch_size, rng):
                if not math.isfinite(fitter.update(training, batches)):
                    raise NonFiniteError("the loss or its gradient is not finite")
            fitter.set_mode(training=False)
            if shares:
                history.append(sum(share * fitter.measure(task, validation[task]) for task, share in shares.items()))
                best_epoch = int(np.argmin(history))
                if best_epoch == epoch:
                    best = [tensor.detach().clone() for tensor in fitter.state()]
                elif epoch - best_epoch >= patience:
                    break
        for tensor, value in zip(fitter.state(), best, strict=False):
            tensor.detach().copy_(value)
    return history


def _validation_shares(validation: Sequence[Rows], weights: Sequence[float] | None) -> dict[int, float]:
    """How much each task that has validation rows counts in the validation loss."""
    counted = {task: weights[task] if weights else 1.0 for task, rows in enumerate(validation) if len(rows.inputs)}
    total = sum(counted.values())
    return {task: weight / total for task, weight in counted.items() if weight}
