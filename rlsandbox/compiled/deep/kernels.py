"""Forward pass, backward pass, clipping and Adam for an MLP with a head, in Numba.

For a small network, PyTorch's cost per call outweighs the arithmetic many times over. These kernels do the same
sums in the tensors' own memory, which they find by tables of addresses. `layers` and `stock_parts` make those.
"""

import math
from typing import Any, cast

import numpy as np
from numba.np.numpy_support import carray

from rlsandbox.agents.deep.replay import RUNNING, TERMINATED
from rlsandbox.compiled.addresses import pointer_to, prefetch
from rlsandbox.compiled.caches import NO_NEW_ARRAYS, cached_njit
from rlsandbox.compiled.deep.products import column_sums, multiply, multiply_rows, transposed

SQUARED, HUBER, CROSS_ENTROPY = range(3)

# The columns of `layers`, which has a row for each linear layer. What is absent or frozen has the address 0.
# A task may have weights and biases of its own, which are added to the layer's, times the float32 at OWN_SHARE.
WEIGHTS, BIASES, OWN_WEIGHTS, OWN_BIASES, OWN_SHARE = range(5)
WEIGHT_GRADIENT, BIAS_GRADIENT, OWN_WEIGHT_GRADIENT, OWN_BIAS_GRADIENT = range(5, 9)
INPUTS, OUTPUTS, DUELING = range(9, 12)
# The columns of `moments`, which has a row for each parameter that Adam moves.
PARAMETER, GRADIENT, FIRST_MOMENT, SECOND_MOMENT, STEP, SIZE = range(6)

_FEW = 4
_TINY = np.float32(1e-30)  # moments of idle units decay into denormals, which are very slow
_ZERO, _NO_FLOOR = np.float32(0), np.float32(-np.inf)
YES, NO = cast(tuple[bool, bool], (np.True_, np.False_))  # for a literal, Numba would compile the callee once more

# Sums may be reordered, so that they vectorise. NaN must still propagate, to be noticed.
_LOOSE = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
kernel, inlined = cached_njit(**_LOOSE), cached_njit(**_LOOSE, forceinline=True)
in_place = cached_njit(**_LOOSE, **NO_NEW_ARRAYS)


@inlined
def floats_at(address: int, count: int) -> np.ndarray:
    return carray(pointer_to(address), count, np.float32)


@in_place
def add_scaled(total: np.ndarray, scale: float, values: np.ndarray) -> None:
    for k in range(len(total)):
        total[k] += np.float32(scale) * values[k]


@inlined
def _with_own(layer: np.ndarray, common: int, own: int, count: int) -> np.ndarray:
    values = floats_at(common, count)
    if own:
        values = values.copy()
        add_scaled(values, floats_at(layer[OWN_SHARE], 1)[0], floats_at(own, count))
    return values


@inlined
def _weights(layer: np.ndarray) -> np.ndarray:
    flat = _with_own(layer, layer[WEIGHTS], layer[OWN_WEIGHTS], layer[OUTPUTS] * layer[INPUTS])
    return flat.reshape((layer[OUTPUTS], layer[INPUTS]))


@kernel
def _layer_outputs(layer: np.ndarray, x: np.ndarray, relu: bool) -> np.ndarray:
    weights, biases = _weights(layer), _with_own(layer, layer[BIASES], layer[OWN_BIASES], layer[OUTPUTS])
    if x.shape[1] != layer[INPUTS]:
        raise ValueError("the input does not have as many columns as the layer takes")
    y, floor = np.empty((len(x), len(biases)), np.float32), _ZERO if relu else _NO_FLOOR
    if len(x) > 1 and len(biases) > _FEW:
        multiply(x, transposed(weights), biases.reshape((1, len(biases))), floor, y)
    else:
        multiply_rows(x, weights, biases, floor, y)
    return y


@inlined
def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    out = np.empty((len(a), b.shape[1]), np.float32)
    multiply(a, b, None, _NO_FLOOR, out)
    return out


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
def forward(layers: np.ndarray, x: np.ndarray) -> np.ndarray:
    for index in range(len(layers)):
        x = _layer_outputs(layers[index], x, index < len(layers) - 1)
    return _dueling_values(x) if layers[-1, DUELING] else x


@kernel
def values_of(layers: np.ndarray, state: np.ndarray) -> np.ndarray:
    return forward(layers, state.reshape((1, len(state))))[0]  # type: ignore[no-any-return]


@kernel
def next_values(
    online: np.ndarray, target: np.ndarray, double: bool, next_obs: np.ndarray, legal: np.ndarray | None
) -> np.ndarray:
    """`DQN.next_value`."""
    values = forward(target, next_obs)
    selection_values = forward(online, next_obs) if double else values
    chosen = np.empty(len(values), np.float32)
    for i in range(len(values)):
        best = 0
        for j in range(1, values.shape[1]):
            is_better = selection_values[i, j] > selection_values[i, best]
            if legal is not None:
                is_better = legal[i, j] and (is_better or not legal[i, best])
            best = j if is_better else best
        chosen[i] = values[i, best]
    return chosen


@kernel
def _loss_and_gradient(
    y: np.ndarray, columns: np.ndarray, targets: np.ndarray, weights: np.ndarray, kind: int, scale: float
) -> tuple[float, np.ndarray]:
    loss, gradient = 0.0, np.zeros(y.shape, np.float32)
    for i in range(len(y)):
        if not 0 <= columns[i] < y.shape[1]:
            raise IndexError("an action or a class is out of range")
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


@in_place
def _add_to_both(layer: np.ndarray, common: int, own: int, gradient: np.ndarray) -> None:
    if common:
        add_scaled(floats_at(common, len(gradient)), 1.0, gradient)
    if own:
        add_scaled(floats_at(own, len(gradient)), floats_at(layer[OWN_SHARE], 1)[0], gradient)


@kernel
def _add_layer_gradient(layer: np.ndarray, x: np.ndarray, delta: np.ndarray) -> None:
    common, own, shape = layer[WEIGHT_GRADIENT], layer[OWN_WEIGHT_GRADIENT], (delta.shape[1], x.shape[1])
    is_narrow = 2 * shape[1] < shape[0]  # vectors run along the second matrix's rows, so the wider one goes there
    if common and not (own or is_narrow):
        total = floats_at(common, shape[0] * shape[1]).reshape(shape)
        multiply(delta.T, x, total, _NO_FLOOR, total)
    elif common or own:
        gradient = transposed(_product(x.T, delta)) if is_narrow else _product(delta.T, x)
        _add_to_both(layer, common, own, gradient.reshape(-1))
    _add_to_both(layer, layer[BIAS_GRADIENT], layer[OWN_BIAS_GRADIENT], column_sums(delta))


@kernel
def activations_of(layers: np.ndarray, x: np.ndarray, ends_in_relu: bool) -> list[np.ndarray]:
    """The input, and then each layer's output."""
    activations = [x]
    for index in range(len(layers)):
        activations.append(_layer_outputs(layers[index], activations[-1], ends_in_relu or index < len(layers) - 1))
    return activations


@in_place
def through_relu(delta: np.ndarray, outputs: np.ndarray) -> None:
    flat, active = delta.reshape(-1), outputs.reshape(-1)
    for k in range(len(flat)):
        flat[k] *= np.float32(active[k] > 0)  # as a branch, this would take longer than the products


@kernel
def backpropagate(layers: np.ndarray, activations: list[np.ndarray], delta: np.ndarray, to_input: bool) -> np.ndarray:
    """Add the layers' gradients, from that of the last one's sums. With `to_input` it returns the input's."""
    lowest = 0 if to_input else len(layers)
    for index in range(len(layers)):
        for column in range(WEIGHT_GRADIENT, OWN_BIAS_GRADIENT + 1):
            lowest = min(lowest, index) if layers[index, column] else lowest
    for index in range(len(layers) - 1, lowest - 1, -1):
        _add_layer_gradient(layers[index], activations[index], delta)
        if index > lowest or to_input:
            delta = _product(delta, _weights(layers[index]))
        if index > lowest:
            through_relu(delta, activations[index])
    return delta


@kernel
def add_gradient(
    layers: np.ndarray,
    kind: int,
    scale: float,
    x: np.ndarray,
    columns: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    to_input: bool,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Add `scale` times the gradient of one task's loss. Returns that loss, the outputs, and `backpropagate`'s."""
    activations = activations_of(layers, x, NO)
    y = _dueling_values(activations[-1]) if layers[-1, DUELING] else activations[-1]
    loss, delta = _loss_and_gradient(y, columns, targets, weights, kind, scale)
    if layers[-1, DUELING]:
        delta = _dueling_gradient(delta)
    return loss, y, backpropagate(layers, activations, delta, to_input) if scale else delta


@kernel
def add_td_gradient(
    layers: np.ndarray,
    kind: int,
    scale: float,
    obs: np.ndarray,
    actions: np.ndarray,
    returns: np.ndarray,
    discounts: np.ndarray,
    weights: np.ndarray,
    next_values: np.ndarray,
) -> tuple[float, float, np.ndarray]:
    """`DQN._weighted_loss` and its gradient. Returns the loss, the mean value, and the size of each row's error."""
    targets = np.empty_like(returns)
    for i in range(len(targets)):
        targets[i] = returns[i] + discounts[i] * next_values[i]
    loss, values, _ = add_gradient(layers, kind, scale, obs, actions, targets, weights, NO)
    value_sum, errors = 0.0, np.empty_like(targets)
    for i in range(len(errors)):
        value_sum += values[i, actions[i]]
        errors[i] = abs(values[i, actions[i]] - targets[i])
    return loss, value_sum / len(errors), errors


@in_place
def clip_and_adam(
    moments: np.ndarray, beta1: float, beta2: float, epsilon: float, learning_rate: float, max_norm: float
) -> float:
    """`Learner.step`. Returns the gradients' norm before clipping."""
    squares = _ZERO
    for row in moments:
        gradients = floats_at(row[GRADIENT], row[SIZE])
        for k in range(len(gradients)):
            squares += gradients[k] * gradients[k]
    norm = math.sqrt(squares)
    clip = np.float32(max_norm / (norm + 1e-6) if norm > max_norm else 1.0)
    for row in moments:
        parameters, gradients = floats_at(row[PARAMETER], row[SIZE]), floats_at(row[GRADIENT], row[SIZE])
        firsts, seconds = floats_at(row[FIRST_MOMENT], row[SIZE]), floats_at(row[SECOND_MOMENT], row[SIZE])
        step = floats_at(row[STEP], 1)
        step[0] += 1
        step_size = np.float32(learning_rate / (1 - beta1 ** np.float64(step[0])))
        unbias = np.float32(1 / math.sqrt(1 - beta2 ** np.float64(step[0])))
        for k in range(len(gradients)):
            gradients[k] = gradient = gradients[k] * clip
            first = firsts[k] + np.float32(1 - beta1) * (gradient - firsts[k])
            second = np.float32(beta2) * seconds[k] + np.float32(1 - beta2) * (gradient * gradient)
            firsts[k] = first = first if abs(first) > _TINY else _ZERO
            seconds[k] = second = second if second > _TINY else _ZERO
            parameters[k] -= step_size * first / (np.sqrt(second) * unbias + np.float32(epsilon))
    return norm


@in_place
def copy_all(table: np.ndarray) -> None:
    """Each row has the address of a source, that of a destination, and their size."""
    for row in table:
        copy(floats_at(row[0], row[2]), floats_at(row[1], row[2]))


@in_place
def copy(source: np.ndarray, destination: np.ndarray) -> None:
    """Numba's own slice assignment takes seconds to compile, and runs slower than this loop."""
    for index in range(len(source)):
        destination[index] = source[index]


@cached_njit(boundscheck=True, **NO_NEW_ARRAYS)  # with exact arithmetic, so that its bits are NumPy's
def fill_batch(
    replay: tuple[np.ndarray, ...], added: int, n_steps: int, gamma: float, rows: np.ndarray, batch: tuple[Any, ...]
) -> None:
    """`Replay.sample`, into the arrays of `batch`. States are flat on both sides."""
    states, next_states, actions, rewards, endings = replay
    batch_obs, batch_next_obs, batch_actions, returns, discounts = batch
    newest = (added - 1) % len(rewards)
    for row in rows:  # they lie all over a buffer that is far larger than the processor's cache
        prefetch(states, row), prefetch(next_states, row + n_steps - 1)
        prefetch(actions, row), prefetch(rewards, row), prefetch(endings, row)
    for index, first in enumerate(rows):
        last, total, discount = first, np.float64(rewards[first]), gamma
        for _ in range(n_steps - 1):
            if endings[last] != RUNNING or last == newest:
                break
            last = last + 1 if last + 1 < len(rewards) else 0
            total += discount * rewards[last]
            discount *= gamma
        copy(states[first], batch_obs[index])
        copy(next_states[last], batch_next_obs[index])
        batch_actions[index], returns[index] = actions[first], total
        discounts[index] = 0.0 if endings[last] == TERMINATED else discount
