"""How long a run trains."""

import sys
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from rlsandbox.core.errors import InputError, require_memory, whole_number
from rlsandbox.core.limits import LIMITS
from rlsandbox.training.episode_log import BYTES_PER_EPISODE

STEPS_PER_EPISODE = 10_000
"""An episode budget ends after this many steps per episode, or the env's time limit if that is longer."""


class Stop(NamedTuple):
    """A loop pauses when it has taken this many steps or finished this many episodes."""

    step: int
    episode: int = sys.maxsize


@dataclass(frozen=True)
class Budget:
    unit: Literal["step", "episode"]
    total: int
    max_steps: int

    @classmethod
    def of(cls, steps: float | None, episodes: float | None, time_limit: int = 0) -> "Budget":
        if (steps is None) == (episodes is None):
            raise InputError("give a budget of either steps or episodes, such as steps=100_000.")
        if steps is not None:
            return cls("step", whole_number("steps", steps), int(steps))
        total = whole_number("episodes", episodes)
        require_memory(total * BYTES_PER_EPISODE, f"the log of {total:,} episodes", "Lower episodes.")
        return cls("episode", total, min(total * max(STEPS_PER_EPISODE, time_limit), LIMITS["steps"]))

    def stop_at(self, position: int) -> Stop:
        return Stop(position) if self.unit == "step" else Stop(self.max_steps, position)

    def grid(self, parts: int) -> list[int]:
        """The ends of `parts` equal parts of the budget, with 0 before them."""
        return sorted(set(np.linspace(0, self.total, min(parts, self.total) + 1).round().astype(int).tolist()))

    def __str__(self) -> str:
        return f"{self.total:,} {self.unit}s"


def earliest(*stops: Stop) -> Stop:
    return Stop(min(stop.step for stop in stops), min(stop.episode for stop in stops))
