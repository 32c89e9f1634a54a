"""The multi-task estimator's update, on the kernels."""

import functools
from collections.abc import Sequence

import numpy as np

from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.deep import kernels
from rlsandbox.compiled.deep.stock_parts import (
    Gradients,
    adam_settings,
    layer_table,
    linear_layers,
    moment_table,
    trainable,
)
from rlsandbox.core.stock import is_stock
from rlsandbox.networks.fitting import Fitter, Rows
from rlsandbox.networks.shared_trunk import TaskPath


class KernelUpdate:
    """No code of the user's runs during a fit, so what has passed the allow-list once stays as it is."""

    def __init__(self, fitter: Fitter) -> None:
        learner = fitter.learner
        is_stock_code = is_stock(fitter, "Fitter.update", "Fitter.loss")
        if not (is_stock_code and is_stock(learner, "Learner.backward", "Learner.step") and learner.weights):
            raise NotCompilableError("it learns in its own way")
        self._task_weights, self._adam = learner.weights, adam_settings(learner)
        layers = [linear_layers(TaskPath(fitter.network, task)) for task in range(len(learner.weights))]
        self._gradients = Gradients(learner.parameters, [tensor for each in layers for tensor in trainable(each)])
        self._gradients.hand_out()
        self._tables = [layer_table(each, self._gradients) for each in layers]
        self._moments, self._learner = moment_table(learner), learner  # which keeps that memory alive

    def __call__(self, batches: Sequence[Rows], learning_rate: float, max_grad_norm: float) -> float:
        self._gradients.array.fill(0)
        for table, weight, (inputs, labels) in zip(self._tables, self._task_weights, batches, strict=True):
            first_columns, ones = _zeros_and_ones(len(labels))
            if labels.dtype.kind == "f":
                kernels.add_gradient(table, kernels.SQUARED, weight, inputs, first_columns, labels, ones)
            else:
                kernels.add_gradient(table, kernels.CROSS_ENTROPY, weight, inputs, labels, ones, ones)
        return kernels.clip_and_adam(self._moments, *self._adam, float(learning_rate), max_grad_norm)


@functools.lru_cache
def _zeros_and_ones(count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(count, np.int64), np.ones(count, np.float32)
