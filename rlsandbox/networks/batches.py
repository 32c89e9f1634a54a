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

    def take(self, chosen: np.ndarray) -> "Rows":
        return Rows(self.inputs[chosen], self.labels[chosen])


class BatchBuffers:
    """Arrays that are filled anew for each batch, since a traced method is quickest on the same arguments."""

    def __init__(self, *, pads: bool) -> None:
        """With `pads`, rows of weight 0 bring a batch to one of a few sizes, as each size is compiled apart."""
        self._pads = pads
        self._buffers: dict[object, tuple[list[np.ndarray], list[np.ndarray]]] = {}

    def filled(self, rows: Rows, chosen: np.ndarray, weight: float) -> list[np.ndarray]:
        """The chosen rows' inputs, labels and weights."""
        key = len(chosen), rows.inputs.shape[1:], rows.labels.dtype
        whole, (inputs, labels, weights) = self._buffers.get(key) or self._buffers.setdefault(key, self._new(*key))
        rows.inputs.take(chosen, 0, inputs, "clip")  # in any other mode, NumPy copies twice
        rows.labels.take(chosen, 0, labels, "clip")
        weights.fill(weight)
        return whole

    def _new(self, count: int, shape: tuple[int, ...], label: np.dtype) -> tuple[list[np.ndarray], list[np.ndarray]]:
        padded = 8 if count <= 8 else max(32, 1 << (count - 1).bit_length())
        size = padded if self._pads else count
        whole = [np.zeros((size, *shape), np.float32), np.zeros(size, label), np.zeros(size, np.float32)]
        return whole, [each[:count] for each in whole]


class TaskBatch(NamedTuple):
    task: int
    chosen: np.ndarray
    """The numbers of its rows."""
    scale: float = 1.0
    """Of its loss, so that a task counts the same however often it has a turn."""


def all_at_once(training: Sequence[Rows], batch_size: int, rng: np.random.Generator) -> Iterator[Sequence[TaskBatch]]:
    """An epoch's updates, each with a batch from every task. A task with few rows goes round again."""
    updates = max(_FEWEST_UPDATES_PER_EPOCH, math.ceil(max(len(rows.inputs) for rows in training) / batch_size))
    orders = [_shuffled_batches(len(rows.inputs), batch_size, updates, rng) for rows in training]
    return zip(*([TaskBatch(task, each) for each in order] for task, order in enumerate(orders)), strict=True)


def in_turns(training: Sequence[Rows], batch_size: int, rng: np.random.Generator) -> Iterator[Sequence[TaskBatch]]:
    """An epoch's updates, over which the batches of all tasks are dealt at random, at least FEW_TASKS to each."""
    counts = [math.ceil(len(rows.inputs) / batch_size) for rows in training]
    updates = max(_FEWEST_UPDATES_PER_EPOCH, math.ceil(sum(counts) / len(counts)))
    passes = math.ceil(FEW_TASKS * updates / sum(counts))
    batches = [
        TaskBatch(task, order[start::count], updates / (passes * count))
        for task, (rows, count) in enumerate(zip(training, counts, strict=True))
        for order in (rng.permutation(len(rows.inputs)) for _ in range(passes))
        for start in range(count)
    ]
    for chosen in np.array_split(rng.permutation(len(batches)), updates):
        yield [batches[index] for index in chosen]


def _shuffled_batches(n_rows: int, batch_size: int, updates: int, rng: np.random.Generator) -> np.ndarray:
    """[updates, batch] row numbers, in passes through the rows."""
    size = min(batch_size, n_rows)
    passes = np.arange(n_rows)[None].repeat(math.ceil(updates * size / n_rows), axis=0)
    return rng.permuted(passes, axis=1).ravel()[: updates * size].reshape(updates, size)
