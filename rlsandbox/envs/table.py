"""The transitions of a finite MDP as arrays, for exact evaluation and for the compiled engine."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rlsandbox.core.errors import InputError


class Outcome(NamedTuple):
    """One thing that can follow an action. With `reward_std`, the reward is normal around `reward`."""

    probability: float
    next_state: int
    reward: float = 0.0
    terminated: bool = False
    reward_std: float = 0.0


class TransitionTable(NamedTuple):
    """Arrays of [states, actions, outcomes], padded with outcomes of probability 0."""

    probability: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    reward_std: np.ndarray
    start: np.ndarray
    time_limit: int
    """0 where there is none."""
    legal: np.ndarray | None = None
    """[states, actions], where the env gives an action mask."""

    @classmethod
    def from_outcomes(
        cls, outcomes: Sequence[Sequence[Iterable[Sequence[float]]]], start: Sequence[float], time_limit: int = 0
    ) -> "TransitionTable":
        listed = [[[Outcome(*outcome) for outcome in cell] for cell in row] for row in outcomes]  # type: ignore[arg-type]
        width = max(1, *(len(cell) for row in listed for cell in row))
        padded = [[cell + [Outcome(0, 0)] * (width - len(cell)) for cell in row] for row in listed]
        probability, next_state, reward, terminated, std = np.array(padded, dtype=float).transpose(3, 0, 1, 2).copy()
        start_array = np.array(start, dtype=float)
        return cls(probability, next_state.astype(np.int64), reward, terminated != 0, std, start_array, time_limit)

    def check(self) -> None:
        """Refuse a table that is no MDP, naming the first state and action at fault."""
        n_states = len(self.probability)
        faults = {
            "probabilities must be 0 or more and sum to 1": ~_is_distribution(self.probability),
            f"next states must lie in 0 to {n_states - 1}": ((self.next_state < 0) | (self.next_state >= n_states)).any(
                axis=-1
            ),
            "rewards must be finite, and reward_std 0 or more": (
                ~np.isfinite(self.reward + self.reward_std) | (self.reward_std < 0)
            ).any(axis=-1),
        }
        for rule, broken in faults.items():
            if broken.any():
                state, action = np.argwhere(broken)[0]
                raise InputError(f"transitions[{state}][{action}]: {rule}.")
        if self.start.shape != (n_states,) or not _is_distribution(self.start):
            raise InputError(f"start must be a state, or {n_states} probabilities that sum to 1.")


def _is_distribution(probability: np.ndarray) -> np.ndarray:
    return np.asarray((probability >= 0).all(axis=-1) & (abs(probability.sum(axis=-1) - 1) < 1e-9))
