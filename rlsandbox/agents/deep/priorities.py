"""The loops of prioritized replay. `priorities` is [blocks, rows in a block], and `sums` holds each block's total."""

import numpy as np

from rlsandbox.core.accelerator import lazy_njit

_MIN_ERROR = 1e-6


@lazy_njit
def rows_by_priority(priorities: np.ndarray, sums: np.ndarray, draws: np.ndarray, filled: int) -> np.ndarray:
    """Each uniform draw picks a row in its own equal slice of the total priority."""
    rows, total, size = np.empty(len(draws), np.int64), 0.0, priorities.shape[1]
    for block in range(len(sums)):
        total += sums[block]
    block, passed = 0, 0.0
    for index in range(len(draws)):
        mass = (index + draws[index]) / len(draws) * total
        while block < len(sums) - 1 and passed + sums[block] <= mass:
            block, passed = block + 1, passed + sums[block]
        place, left = 0, mass - passed
        while place < size - 1 and priorities[block, place] <= left:
            place, left = place + 1, left - priorities[block, place]
        rows[index] = min(block * size + place, filled - 1)  # rounding may lead past the last row
    return rows


@lazy_njit
def importance_weights(priorities: np.ndarray, rows: np.ndarray, correction: float) -> np.ndarray:
    weights, lowest, size = np.empty(len(rows), np.float32), np.inf, priorities.shape[1]
    for row in rows:
        lowest = min(lowest, priorities[row // size, row % size])
    for index, row in enumerate(rows):
        weights[index] = (lowest / priorities[row // size, row % size]) ** correction
    return weights


@lazy_njit
def prioritize(
    priorities: np.ndarray, sums: np.ndarray, rows: np.ndarray, errors: np.ndarray, exponent: float
) -> float:
    """Sets the rows' priorities from their errors, and returns the highest."""
    highest, size = 0.0, priorities.shape[1]
    for index, row in enumerate(rows):
        priorities[row // size, row % size] = priority = (np.float64(errors[index]) + _MIN_ERROR) ** exponent
        sums[row // size] = priorities[row // size].sum()
        highest = max(highest, priority)
    return highest
