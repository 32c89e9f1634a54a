"""The kernels that only supervised fits need: embeddings, mixtures of experts and weight decay."""

import math

import numpy as np

from rlsandbox.compiled.deep.kernels import (
    NO,
    PARAMETER,
    SIZE,
    YES,
    activations_of,
    add_gradient,
    add_scaled,
    backpropagate,
    copy,
    floats_at,
    kernel,
    through_relu,
)

# The columns of `tables`, which has a row for each embedding.
VECTORS, VECTOR_GRADIENT, COUNT, WIDTH = range(4)


@kernel
def embed(tables: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """`Embeddings.forward`."""
    numbers = inputs.shape[1] - len(tables)
    x = np.empty((len(inputs), numbers + tables[:, WIDTH].sum()), np.float32)
    for i in range(len(x)):
        copy(inputs[i, :numbers], x[i])
        start = numbers
        for column, table in enumerate(tables):
            copy(_vector(table, table[VECTORS], inputs[i, numbers + column]), x[i, start:])
            start += table[WIDTH]
    return x


@kernel
def add_embedding_gradient(tables: np.ndarray, inputs: np.ndarray, delta: np.ndarray) -> None:
    numbers = inputs.shape[1] - len(tables)
    for i in range(len(inputs)):
        start = numbers
        for column, table in enumerate(tables):
            if table[VECTOR_GRADIENT]:
                add_scaled(_vector(table, table[VECTOR_GRADIENT], inputs[i, numbers + column]), 1.0, delta[i, start:])
            start += table[WIDTH]


@kernel
def _vector(table: np.ndarray, address: int, code: float) -> np.ndarray:
    if not 0 <= code < table[COUNT]:
        raise IndexError("a category's code is out of range")
    return floats_at(address + 4 * int(code) * table[WIDTH], table[WIDTH])


@kernel
def add_mixture_gradient(
    experts: np.ndarray,
    gate: np.ndarray,
    head: np.ndarray,
    kind: int,
    scale: float,
    x: np.ndarray,
    columns: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    to_input: bool,
) -> tuple[float, np.ndarray, np.ndarray]:
    """`add_gradient`, for a head on `Gated`. `experts` has the layers of each."""
    gating = activations_of(gate, x, NO)
    shares = _softmax(gating[-1])
    passes = [activations_of(experts[e], x, YES) for e in range(len(experts))]
    mixed = np.zeros(passes[0][-1].shape, np.float32)
    for e in range(len(experts)):
        for i in range(len(x)):
            add_scaled(mixed[i], np.float64(shares[i, e]), passes[e][-1][i])
    loss, y, delta = add_gradient(head, kind, scale, mixed, columns, targets, weights, YES)
    input_delta, gate_delta = np.zeros(x.shape, np.float32), np.zeros(shares.shape, np.float32)
    if not scale:
        return loss, y, input_delta
    for e in range(len(experts)):
        features, own = passes[e][-1], np.empty(delta.shape, np.float32)
        for i in range(len(x)):
            total = np.float32(0)
            for j in range(delta.shape[1]):
                own[i, j] = shares[i, e] * delta[i, j]
                total += own[i, j] * (features[i, j] - mixed[i, j])
            gate_delta[i, e] = total
        through_relu(own, features)
        below = backpropagate(experts[e], passes[e], own, to_input)
        if to_input:
            add_scaled(input_delta.reshape(-1), 1.0, below.reshape(-1))
    below = backpropagate(gate, gating, gate_delta, to_input)
    if to_input:
        add_scaled(input_delta.reshape(-1), 1.0, below.reshape(-1))
    return loss, y, input_delta


@kernel
def _softmax(y: np.ndarray) -> np.ndarray:
    shares = np.empty(y.shape, np.float32)
    for i in range(len(y)):
        top, total = y[i, 0], 0.0
        for j in range(y.shape[1]):
            top = max(top, y[i, j])
        for j in range(y.shape[1]):
            total += math.exp(y[i, j] - top)
        for j in range(y.shape[1]):
            share = math.exp(y[i, j] - top) / total
            shares[i, j] = 0 if share < 1e-20 else share  # denormals are very slow
    return shares


@kernel
def shrink(moments: np.ndarray, factor: float) -> None:
    """Adam's decoupled weight decay."""
    for row in moments:
        parameters = floats_at(row[PARAMETER], row[SIZE])
        for k in range(len(parameters)):
            value = parameters[k] * np.float32(factor)
            parameters[k] = 0 if abs(value) < 1e-30 else value
