"""The masks of the states that an env gave lately, so that a step gets its own even where a hook stores it later."""

import zlib
from typing import Any

import numpy as np


class SeenMasks:
    def __init__(self, capacity: int) -> None:
        self.keys = np.zeros(0, np.int64)
        self.masks = np.ones((0, 0), bool)
        self.capacity, self.count = capacity, 0
        self.steps_since = 0
        """How many have been looked up since the newest state."""
        self.has_guessed = False

    def add(self, state: np.ndarray, mask: np.ndarray) -> None:
        if not self.count:
            self.keys, self.masks = np.full(self.capacity, -1), np.ones((self.capacity, len(mask)), bool)
        self.keys[self.count % self.capacity], self.masks[self.count % self.capacity] = _key(state), mask
        self.count, self.steps_since = self.count + 1, 0

    def of_step(self, state: np.ndarray, next_state: np.ndarray, terminated: bool) -> tuple[Any, Any]:
        """Of both states. One that a hook has altered is taken for the env's latest."""
        self.steps_since += 1
        following = self.count if terminated else self._newest(next_state, self.count)
        first = self._newest(state, following)
        return self._mask_at(first), self._mask_at(following)

    def _mask_at(self, place: int) -> Any:
        return self.masks[place % self.capacity] if 0 <= place < self.count else True

    def _newest(self, state: np.ndarray, before: int) -> int:
        key = _key(state)
        if self.keys[(before - 1) % self.capacity] == key:
            return before - 1
        places = self.count - 1 - (self.count - 1 - np.flatnonzero(self.keys == key)) % self.capacity
        if len(places := places[places < before]):
            return int(places.max())
        # The step that terminates adds no state, so two may follow one.
        self.has_guessed |= self.steps_since > 2 or (self.steps_since == 2 and before < self.count)
        return before - 1

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def _key(state: np.ndarray) -> int:
    data = np.asarray(state, np.float32).tobytes()
    return zlib.crc32(data) << 31 ^ zlib.adler32(data)
