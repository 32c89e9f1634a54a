"""What the library keeps for hooks to read."""

from collections.abc import Callable
from typing import Any


class Reading:
    """Unlike a property, it gives way to a subclass's own attribute of that name."""

    def __init__(self, fget: Callable[[Any], Any]) -> None:
        self.fget, self.__doc__ = fget, fget.__doc__

    def __get__(self, agent: object, owner: type) -> Any:
        return self if agent is None else self.fget(agent)


class EnvReading(Reading):
    """One that comes from the env at each step, so that compiled code cannot have it."""


class Fixed(property):
    """A property that stays as it is between two pauses of a run."""
