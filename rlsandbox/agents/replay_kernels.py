"""The loops inside replay, compiled: in NumPy they would take longer than the update that they feed."""

import numpy as np
from numba import njit

RUNNING, TERMINATED, TRUNCATED = range(3)


@njit(cache=True)
def n_step(
    rewards: np.ndarray, endings: np.ndarray, newest: int, rows: np.ndarray, n_steps: int, gamma: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From each row: the last row reached, the discounted rewards on the way, and the discount left.

    A return stops at the end of an episode and at the newest row. Only termination leaves no discount.
    """
    last_rows = np.empty(len(rows), np.int64)
    returns, discounts = np.empty(len(rows), np.float32), np.empty(len(rows), np.float32)
    for index, row in enumerate(rows):
        total, discount = np.float64(rewards[row]), gamma
        for _ in range(n_steps - 1):
            if endings[row] != RUNNING or row == newest:
                break
            row = row + 1 if row + 1 < len(rewards) else 0
            total += discount * rewards[row]
            discount *= gamma
        last_rows[index], returns[index] = row, total
        discounts[index] = 0.0 if endings[row] == TERMINATED else discount
    return last_rows, returns, discounts


@njit(cache=True)
def draw_uniform(uniforms: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    rows, weights = np.empty(len(uniforms), np.int64), np.empty(len(uniforms), np.float32)
    for index, uniform in enumerate(uniforms):
        rows[index], weights[index] = int(uniform * size), 1.0
    return rows, weights


@njit(cache=True)
def draw_prioritized(tree: np.ndarray, uniforms: np.ndarray, correction: float) -> tuple[np.ndarray, np.ndarray]:
    """One row from each equal slice of the total priority, and importance weights scaled to at most 1.

    Node n of `tree` is the sum of nodes 2n and 2n + 1, and the second half holds the priorities.
    """
    leaves, lowest = len(tree) // 2, np.inf
    rows, weights = np.empty(len(uniforms), np.int64), np.empty(len(uniforms), np.float32)
    for index, uniform in enumerate(uniforms):
        mass, node = (index + uniform) / len(uniforms) * tree[1], 1
        while node < leaves:
            node *= 2
            if mass >= tree[node] and tree[node + 1] > 0:  # rounding must not lead into an empty branch
                mass -= tree[node]
                node += 1
        rows[index], lowest = node - leaves, min(lowest, tree[node])
    for index, row in enumerate(rows):
        weights[index] = (lowest / tree[leaves + row]) ** correction
    return rows, weights


@njit(cache=True)
def set_priority(tree: np.ndarray, row: int, priority: float) -> None:
    node = len(tree) // 2 + row
    tree[node] = priority
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@njit(cache=True)
def set_priorities(tree: np.ndarray, rows: np.ndarray, priorities: np.ndarray) -> float:
    """Returns the highest of them."""
    highest = 0.0
    for index, row in enumerate(rows):
        set_priority(tree, row, priorities[index])
        highest = max(highest, priorities[index])
    return highest
