"""The multi-task estimator's update, on the kernels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import nn

from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.deep import kernels, supervised_kernels
from rlsandbox.compiled.deep.layers import (
    Layer,
    hidden_layers,
    is_exactly,
    layer_table,
    leaves,
    linear_layers,
    trainable,
)
from rlsandbox.compiled.deep.stock_parts import Gradients, adam_settings, moment_table
from rlsandbox.core.stock import is_stock
from rlsandbox.networks.batches import Rows, TaskBatch
from rlsandbox.networks.fitting import Fitter
from rlsandbox.networks.inputs import Embeddings
from rlsandbox.networks.shared_trunk import TaskPath
from rlsandbox.networks.sharing import Committee, Gated


class KernelSteps:
    """No code of the user's runs during a fit, so what has passed the allow-list once stays as it is."""

    def __init__(self, fitter: Fitter) -> None:
        learner = fitter.learner
        is_stock_code = is_stock(fitter, "Fitter.update", "Fitter.loss", "Fitter.measure")
        is_stock_code &= is_exactly(fitter.embeddings, Embeddings)
        if not (is_stock_code and is_stock(learner, "Learner.backward", "Learner.step") and learner.weights):
            raise NotCompilableError("it learns in its own way")
        self._task_weights, self._adam = learner.weights, adam_settings(learner, may_decay=True)
        self._decay = float(learner.optimizer.param_groups[0]["weight_decay"])
        self._gradients = Gradients(learner.parameters, [each for each in learner.parameters if each.requires_grad])
        self._committees: dict[nn.Module, np.ndarray] = {}
        self._passes = [self._pass(TaskPath(fitter.network, task)) for task in range(len(learner.weights))]
        views = self._gradients.views
        self._embeddings = np.array(
            [
                [table.data_ptr(), views[table].data_ptr() if table in views else 0, *table.shape]
                for table in fitter.embeddings.parameters()
            ],
            np.int64,
        )
        self._gradients.hand_out()
        self._moments, self._learner = moment_table(learner), learner  # which keeps that memory alive

    def update(self, batches: Sequence[TaskBatch], learning_rate: float, max_grad_norm: float) -> float:
        self._gradients.array.fill(0)
        for task, rows, scale in batches:
            self._add_gradient(task, rows, scale * self._task_weights[task])
        if self._decay:
            supervised_kernels.shrink(self._moments, 1 - learning_rate * self._decay)
        return kernels.clip_and_adam(self._moments, *self._adam, float(learning_rate), max_grad_norm)

    def measure(self, task: int, rows: Rows) -> float:
        return self._add_gradient(task, rows, 0.0)

    def _add_gradient(self, task: int, rows: Rows, scale: float) -> float:
        (inputs, labels), embeds = rows, len(self._embeddings) > 0
        x = supervised_kernels.embed(self._embeddings, inputs) if embeds else inputs
        first_columns, ones = _zeros_and_ones(len(labels))
        if labels.dtype.kind == "f":
            loss, _, delta = self._passes[task](kernels.SQUARED, scale, x, first_columns, labels, ones, embeds)
        else:
            loss, _, delta = self._passes[task](kernels.CROSS_ENTROPY, scale, x, labels, ones, ones, embeds)
        if embeds and scale:
            supervised_kernels.add_embedding_gradient(self._embeddings, inputs, delta)
        return float(loss)

    def _pass(self, path: TaskPath) -> Callable[..., Any]:
        """A kernel like `add_gradient`, with the task's layers filled in."""
        first, *rest = leaves(path)
        if not (is_exactly(first, Gated) and isinstance(first, Gated) and is_exactly(first.committee, Committee)):
            return functools.partial(kernels.add_gradient, self._table(linear_layers([first, *rest])))
        if first.committee not in self._committees:
            tables = [self._table(hidden_layers(leaves(expert))) for expert in first.committee.children()]
            if len({each[:, kernels.INPUTS :].tobytes() for each in tables}) > 1:
                raise NotCompilableError("its experts differ in size")
            self._committees[first.committee] = np.array(tables)
        gate, head = self._table(linear_layers(leaves(first.gate))), self._table(linear_layers(rest))
        return functools.partial(supervised_kernels.add_mixture_gradient, self._committees[first.committee], gate, head)

    def _table(self, layers: list[Layer]) -> np.ndarray:
        if any(tensor not in self._gradients.views for tensor in trainable(layers)):
            raise NotCompilableError("its network has parameters that it does not own")
        return layer_table(layers, self._gradients.views)


@functools.lru_cache
def _zeros_and_ones(count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(count, np.int64), np.ones(count, np.float32)
