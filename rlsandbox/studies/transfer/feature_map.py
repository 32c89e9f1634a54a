"""A trunk's features in two dimensions, to see whether it keeps the tasks apart."""

from collections.abc import Sequence

import numpy as np

TASKS_SHOWN, ROWS_SHOWN = 6, 60


def feature_map(by_task: Sequence[np.ndarray]) -> np.ndarray | None:
    """From each task's [rows, features], as `ArmOutputs.features` holds it."""
    if len({each.shape[1:] for each in by_task}) > 1:
        return None
    features = np.concatenate(by_task).astype(float)
    if features.ndim != 2 or min(features.shape) < 2:
        return None
    directions, sizes, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    tasks = np.repeat(np.arange(len(by_task)), list(map(len, by_task)))
    return np.column_stack([tasks, directions[:, :2] * sizes[:2]])
