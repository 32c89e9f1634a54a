"""Every finished training episode, as compact columns. A long run's log is large, so readers get views of it."""

import numpy as np

_DTYPES = {"task": np.int16, "step": np.int64, "return": np.float64, "length": np.int32}
BYTES_PER_EPISODE = sum(np.dtype(dtype).itemsize for dtype in _DTYPES.values())


class EpisodeLog:
    def __init__(self) -> None:
        self._columns = {name: np.empty(0, dtype) for name, dtype in _DTYPES.items()}
        self._count = 0

    def add(self, *episode: float) -> None:
        self._make_room(self._count + 1)
        for column, value in zip(self._columns.values(), episode, strict=True):
            column[self._count] = value
        self._count += 1

    def extend(self, *values: np.ndarray) -> None:
        end = self._count + len(values[0])
        self._make_room(end)
        for column, more in zip(self._columns.values(), values, strict=True):
            column[self._count : end] = more
        self._count = end

    def since(self, first: int = 0) -> dict[str, np.ndarray]:
        """Read-only views."""
        views = {name: column[first : self._count] for name, column in self._columns.items()}
        for view in views.values():
            view.flags.writeable = False
        return views

    def in_order(self, first: int = 0) -> dict[str, np.ndarray]:
        """By step and task. Loops that run side by side log theirs in an order that depends on the pauses."""
        episodes = self.since(first)
        if not episodes["task"].any():
            return episodes
        order = np.lexsort((episodes["task"], episodes["step"]))
        return {name: column[order] for name, column in episodes.items()}

    def _make_room(self, count: int) -> None:
        """One column at a time, so that only one is held twice. Room takes no memory until it is written to."""
        if count > len(self._columns["task"]):
            for name, column in self._columns.items():
                self._columns[name] = np.empty(2 * count, column.dtype)
                self._columns[name][: self._count] = column[: self._count]
