"""Replacing eligibility traces (Singh and Sutton, 1996), for a table's values and for tiles' weights alike."""

import numpy as np

from rlsandbox.agents.settings import Learned


class Traces:
    """Few traces are not 0, so only those are visited."""

    traces: Learned[np.ndarray]
    trail: Learned[np.ndarray]
    """The first `trail_length` rows are the places in `traces` that are not 0."""
    trail_length: Learned[int] = 0

    def _renew_trace(self, row: int, action: int) -> None:
        if self.traces[row, action] == 0:
            if self.trail_length == len(self.trail):
                self.trail = np.concatenate((self.trail, self.trail))
            self._extend_trail(row, action)
        self.traces[row, action] = 1.0

    def _spread(self, change: float, values: np.ndarray, decay: float, negligible: float) -> None:
        """Move the values by their traces' shares of `change`, and let the traces fade."""
        length, self.trail_length = self.trail_length, 0
        for index in range(length):
            row, action = self.trail[index, 0], self.trail[index, 1]
            values[row, action] += change * self.traces[row, action]
            self.traces[row, action] *= decay
            if self.traces[row, action] > negligible:
                self._extend_trail(row, action)
            else:
                self.traces[row, action] = 0.0

    def _clear_traces(self) -> None:
        for index in range(self.trail_length):
            self.traces[self.trail[index, 0], self.trail[index, 1]] = 0.0
        self.trail_length = 0

    def _extend_trail(self, row: int, action: int) -> None:
        self.trail[self.trail_length, 0], self.trail[self.trail_length, 1] = row, action
        self.trail_length += 1
