"""Forward pass, backward pass, clipping and Adam for an MLP with a head, in Numba.

For a small network, PyTorch's cost per call outweighs the arithmetic many times over. These kernels
do the same sums on one flat float32 buffer, and tests hold them to PyTorch's results.

`layers` has a row per linear layer: its offset in the buffer, its inputs, its outputs, and whether it learns.
"""

import math

import numpy as np
from numba import njit

SQUARED, HUBER, CROSS_ENTROPY = range(3)

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
_TINY = np.float32(1e-30)  # moments of idle units decay into denormals, which are very slow
_ZERO = np.float32(0)

# Sums may be reordered, so that they vectorise. NaN must still propagate, to be noticed.
kernel = njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})


@kernel
def _weights_and_biases(buffer: np.ndarray, layer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    offset, n_in, n_out = layer[0], layer[1], layer[2]
    end = offset + n_in * n_out
    return buffer[offset:end].reshape((n_out, n_in)), buffer[end : end + n_out]


@kernel
def _layer_outputs(parameters: np.ndarray, layer: np.ndarray, x: np.ndarray, relu: bool) -> np.ndarray:
    weights, biases = _weights_and_biases(parameters, layer)
    y = np.empty((len(x), len(biases)), np.float32)
    if len(x) == 1:  # one state: a call into BLAS would cost more than the sums
        for j in range(len(biases)):
            total = _ZERO
            for k in range(x.shape[1]):
                total += weights[j, k] * x[0, k]
            y[0, j] = total
    else:
        np.dot(x, weights.T, y)
    floor = _ZERO if relu else np.float32(-np.inf)
    for i in range(len(y)):
        for j in range(len(biases)):
            value = y[i, j] + biases[j]
            y[i, j] = floor if value < floor else value
    return y


@kernel
def _dueling_values(y: np.ndarray) -> np.ndarray:
    values = np.empty((len(y), y.shape[1] - 1), np.float32)
    for i in range(len(y)):
        total = _ZERO
        for j in range(values.shape[1]):
            total += y[i, j + 1]
        for j in range(values.shape[1]):
            values[i, j] = y[i, 0] + y[i, j + 1] - total / np.float32(values.shape[1])
    return values


@kernel
def forward(parameters: np.ndarray, layers: np.ndarray, dueling: bool, x: np.ndarray) -> np.ndarray:
    for index in range(len(layers)):
        x = _layer_outputs(parameters, layers[index], x, index < len(layers) - 1)
    return _dueling_values(x) if dueling else x


@kernel
def value_of_best(judge: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, `values` in the column where `judge` is highest."""
    chosen = np.empty(len(values), np.float32)
    for i in range(len(values)):
        best = 0
        for j in range(1, judge.shape[1]):
            best = j if judge[i, j] > judge[i, best] else best
        chosen[i] = values[i, best]
    return chosen


@kernel
def _loss_and_gradient(
    y: np.ndarray, columns: np.ndarray, targets: np.ndarray, weights: np.ndarray, kind: int, scale: float
) -> tuple[float, np.ndarray]:
    loss, gradient = 0.0, np.zeros(y.shape, np.float32)
    for i in range(len(y)):
        share, predicted = weights[i] / len(y), y[i, columns[i]]
        error = np.float64(predicted - targets[i])
        if kind == CROSS_ENTROPY:
            top, total = predicted, 0.0
            for j in range(y.shape[1]):
                top = max(top, y[i, j])
            for j in range(y.shape[1]):
                total += math.exp(y[i, j] - top)
            for j in range(y.shape[1]):
                gradient[i, j] = scale * share * (math.exp(y[i, j] - top) / total - (j == columns[i]))
            loss += share * (math.log(total) + top - predicted)
        elif kind == HUBER:
            slope = min(max(error, -1.0), 1.0)
            gradient[i, columns[i]] = scale * share * slope
            loss += share * slope * (error - slope / 2)
        else:
            gradient[i, columns[i]] = scale * share * 2 * error
            loss += share * error * error
    return loss, gradient


@kernel
def _dueling_gradient(gradient: np.ndarray) -> np.ndarray:
    n_actions = gradient.shape[1]
    before = np.zeros((len(gradient), n_actions + 1), np.float32)
    for i in range(len(gradient)):
        for j in range(n_actions):
            before[i, 0] += gradient[i, j]
        for j in range(n_actions):
            before[i, j + 1] = gradient[i, j] - before[i, 0] / np.float32(n_actions)
    return before


@kernel
def _add_layer_gradient(gradients: np.ndarray, layer: np.ndarray, x: np.ndarray, delta: np.ndarray) -> None:
    weights, biases = _weights_and_biases(gradients, layer)
    flat, product = weights.reshape(-1), np.dot(delta.T, x).reshape(-1)
    for k in range(len(flat)):
        flat[k] += product[k]
    for i in range(len(delta)):
        for j in range(len(biases)):
            biases[j] += delta[i, j]


@kernel
def add_gradient(
    parameters: np.ndarray,
    gradients: np.ndarray,
    layers: np.ndarray,
    dueling: bool,
    kind: int,
    scale: float,
    x: np.ndarray,
    columns: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Add `scale` times the gradient of one task's loss. Returns that loss, and each row's prediction."""
    activations = [x]
    lowest_learning = len(layers)
    for index in range(len(layers)):
        activations.append(_layer_outputs(parameters, layers[index], activations[-1], index < len(layers) - 1))
        if layers[index, 3]:
            lowest_learning = min(lowest_learning, index)
    y = _dueling_values(activations[-1]) if dueling else activations[-1]
    loss, delta = _loss_and_gradient(y, columns, targets, weights, kind, scale)
    if dueling:
        delta = _dueling_gradient(delta)
    for index in range(len(layers) - 1, lowest_learning - 1, -1):
        if layers[index, 3]:
            _add_layer_gradient(gradients, layers[index], activations[index], delta)
        if index > lowest_learning:
            delta = np.dot(delta, _weights_and_biases(parameters, layers[index])[0])
            flat, active = delta.reshape(-1), activations[index].reshape(-1)
            for k in range(len(flat)):
                flat[k] *= np.float32(active[k] > 0)  # as a branch, this would take longer than the products
    predictions = np.empty(len(y), np.float32)
    for i in range(len(y)):
        predictions[i] = y[i, columns[i]]
    return loss, predictions


@kernel
def clip_and_adam(
    parameters: np.ndarray,
    gradients: np.ndarray,
    first_moments: np.ndarray,
    second_moments: np.ndarray,
    step: int,
    learning_rate: float,
    max_norm: float,
) -> float:
    """Take Adam's `step`-th step and zero the gradients. Returns their norm before clipping."""
    squares = _ZERO
    for k in range(len(gradients)):
        squares += gradients[k] * gradients[k]
    norm = math.sqrt(squares)
    clip = np.float32(max_norm / (norm + 1e-6) if norm > max_norm else 1.0)
    step_size = np.float32(learning_rate / (1 - _BETA1 ** float(step)))
    unbias = np.float32(1 / math.sqrt(1 - _BETA2 ** float(step)))
    for k in range(len(gradients)):
        gradient = gradients[k] * clip
        first = first_moments[k] + np.float32(1 - _BETA1) * (gradient - first_moments[k])
        second = np.float32(_BETA2) * second_moments[k] + np.float32(1 - _BETA2) * (gradient * gradient)
        first_moments[k] = first = first if abs(first) > _TINY else _ZERO
        second_moments[k] = second = second if second > _TINY else _ZERO
        parameters[k] -= step_size * first / (np.sqrt(second) * unbias + np.float32(_EPSILON))
        gradients[k] = _ZERO
    return norm
