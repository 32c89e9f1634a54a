"""The compiled learner: Numba kernels working on the very memory that the torch modules' parameters view."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import torch
from torch import nn

from rlsandbox.networks import kernels
from rlsandbox.networks.learner import Learner
from rlsandbox.networks.losses import Batch, LossName
from rlsandbox.networks.shared_trunk import DuelingHead, SharedTrunk


class FlatNetwork:
    """A `SharedTrunk` of linear layers and ReLUs, with its parameters moved into one buffer."""

    def __init__(self, network: SharedTrunk) -> None:
        self.network = network
        buffer = nn.utils.parameters_to_vector(network.parameters()).detach()
        nn.utils.vector_to_parameters(buffer, network.parameters())
        self.parameters = buffer.numpy()
        self.dueling = isinstance(network.heads[0], DuelingHead)
        self.layers = [
            np.array(
                [
                    (part.weight.storage_offset(), part.in_features, part.out_features, part.weight.requires_grad)
                    for part in network.task(task).modules()
                    if isinstance(part, nn.Linear)
                ],
                dtype=np.int64,
            )
            for task in range(len(network.heads))
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return FlatNetwork, (self.network,)  # a copy's modules must view the copy's buffer

    def outputs(self, task: int, inputs: np.ndarray) -> np.ndarray:
        return kernels.forward(self.parameters, self.layers[task], self.dueling, _as_float32(inputs))


class CompiledLearner(Learner):
    def __init__(
        self, network: SharedTrunk, losses: Sequence[LossName], max_grad_norm: float, weights: Sequence[float]
    ) -> None:
        self.flat = FlatNetwork(network)
        self.kinds = [get_args(LossName).index(loss) for loss in losses]
        self.max_grad_norm, self.weights = float(max_grad_norm), weights
        self.gradients, self.first_moments, self.second_moments = (
            np.zeros_like(self.flat.parameters) for _ in range(3)
        )
        self.steps = 0

    def outputs(self, task: int, inputs: np.ndarray) -> np.ndarray:
        return self.flat.outputs(task, inputs)

    def add_gradients(self, batches: Sequence[Batch]) -> tuple[float, list[np.ndarray]]:
        flat, total, predictions = self.flat, 0.0, []
        for (inputs, *rest), layers, kind, weight in zip(batches, flat.layers, self.kinds, self.weights, strict=True):
            loss, predicted = kernels.add_gradient(
                flat.parameters, self.gradients, layers, flat.dueling, kind, weight, _as_float32(inputs), *rest
            )
            total += loss
            predictions.append(predicted)
        return total / len(batches), predictions

    def step(self, batches: Sequence[Batch], learning_rate: float) -> list[np.ndarray]:
        loss, predictions = self.add_gradients(batches)
        self.steps += 1
        buffers = self.flat.parameters, self.gradients, self.first_moments, self.second_moments
        self._record(loss, kernels.clip_and_adam(*buffers, self.steps, float(learning_rate), self.max_grad_norm))
        return predictions

    def state_dict(self) -> dict[str, Any]:
        optimizer = {
            index: {"step": torch.tensor(float(self.steps)), "exp_avg": first, "exp_avg_sq": second}
            for index, (first, second) in enumerate(self._moments_by_parameter())
        }
        return {"optimizer": optimizer, "balancer": {}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for index, (first, second) in enumerate(self._moments_by_parameter()):
            if saved := state["optimizer"].get(index):
                first.copy_(saved["exp_avg"])
                second.copy_(saved["exp_avg_sq"])
                self.steps = int(saved["step"])

    def _moments_by_parameter(self) -> list[list[torch.Tensor]]:
        buffers = torch.from_numpy(self.first_moments), torch.from_numpy(self.second_moments)
        return [
            [buffer.narrow(0, parameter.storage_offset(), parameter.numel()).view_as(parameter) for buffer in buffers]
            for parameter in self.flat.network.parameters()
            if parameter.requires_grad
        ]


def _as_float32(inputs: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(inputs, np.float32)
