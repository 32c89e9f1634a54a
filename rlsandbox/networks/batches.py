"""Which rows each update of a supervised fit learns from."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_FEWEST_UPDATES_PER_EPOCH = 20
FEW_TASKS = 32
"""Up to so many tasks each have a batch in every update. More take turns, or time would grow as rows times tasks."""


class Rows(NamedTuple):
    """Labelled rows of one task. A label is a class's index (int64), or a number to predict (float32)."""

    inputs: np.ndarray
    labels: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> "Rows":
        return Rows(self.inputs[chosen], self.labels[chosen])


class Padding:
    """Brings rows to one of a few counts, since each count is compiled apart. What it adds are earlier rows."""

    def __init__(self) -> None:
        self._spare: dict[object, Rows] = {}

    def __call__(self, rows: Rows) -> Rows:
        count = len(rows.labels)
        size = 8 if count <= 8 else 1 << (count - 1).bit_length() if count > 32 else 32
        if size == count:
            return rows
        if (kind := (size, rows.inputs.shape[1:], rows.labels.dtype)) not in self._spare:
            self._spare[kind] = Rows(*(np.zeros((size, *each.shape[1:]), each.dtype) for each in rows))
        spare = self._spare[kind]
        spare.inputs[:count], spare.labels[:count] = rows
        return spare


class TaskBatch(NamedTuple):
    task: int
    rows: Rows
    scale: float = 1.0
    """Of its loss, so that a task counts the same however often it has a turn."""


def all_at_once(training: Sequence[Rows], batch_size: int, rng: np.random.Generator) -> Iterator[list[TaskBatch]]:
    """An epoch's updates, each with a batch from every task. A task with few rows goes round again."""
    updates = max(_FEWEST_UPDATES_PER_EPOCH, math.ceil(max(len(rows.inputs) for rows in training) / batch_size))
    orders = [_shuffled_batches(len(rows.inputs), batch_size, updates, rng) for rows in training]
    for chosen in zip(*orders, strict=True):
        yield [TaskBatch(task, rows.take(chosen[task])) for task, rows in enumerate(training)]


def in_turns(training: Sequence[Rows], batch_size: int, rng: np.random.Generator) -> Iterator[list[TaskBatch]]:
    """An epoch's updates, over which the batches of all tasks are dealt at random, at least FEW_TASKS to each."""
    counts = [math.ceil(len(rows.inputs) / batch_size) for rows in training]
    updates = max(_FEWEST_UPDATES_PER_EPOCH, math.ceil(sum(counts) / len(counts)))
    passes = math.ceil(FEW_TASKS * updates / sum(counts))
    batches = [
        TaskBatch(task, rows.take(order[start::count]), updates / (passes * count))
        for task, (rows, count) in enumerate(zip(training, counts, strict=True))
        for order in (rng.permutation(len(rows.inputs)) for _ in range(passes))
        for start in range(count)
    ]
    for chosen in np.array_split(rng.permutation(len(batches)), updates):
        yield [batches[index] for index in chosen]


def _shuffled_batches(n_rows: int, batch_size: int, updates: int, rng: np.random.Generator) -> np.ndarray:
    """[updates, batch] row numbers, in passes through the rows."""
    size = min(batch_size, n_rows)
    passes = np.tile(np.arange(n_rows), (math.ceil(updates * size / n_rows), 1))
    return rng.permuted(passes, axis=1).ravel()[: updates * size].reshape(updates, size)
