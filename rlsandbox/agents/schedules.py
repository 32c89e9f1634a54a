"""Settings that change over the training budget."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from rlsandbox.core.errors import InputError

if TYPE_CHECKING:
    _Number = float  # a schedule may stand wherever a float setting does, and hooks only ever see the float
else:
    _Number = object


def interpolate(start: float, end: float, fraction: float, geometric: bool, progress: float) -> float:
    """Both engines call this one formula, so their schedules agree to the bit."""
    if progress >= fraction:
        return end
    share = progress if fraction == 1 else progress / fraction  # a division is a tenth of a compiled step
    return start * math.pow(end / start, share) if geometric else start + (end - start) * share


@dataclass(frozen=True)
class Schedule(_Number):
    """Goes from `start` to `end` over the first `fraction` of the budget, and stays there."""

    start: float
    end: float
    fraction: float = 1.0
    geometric: ClassVar[bool]

    def __post_init__(self) -> None:
        try:
            for name in ("start", "end", "fraction"):
                object.__setattr__(self, name, float(getattr(self, name)))
        except (TypeError, ValueError):
            raise InputError(f"{self!r}: start, end and fraction must be numbers.") from None
        if not (0 < self.fraction <= 1 and math.isfinite(self.start + self.end)):
            raise InputError(f"{self!r}: start and end must be finite, and fraction above 0 and at most 1.")
        if self.geometric and min(self.start, self.end) <= 0:
            raise InputError(f"{self!r}: start and end must be above 0. Linear can reach 0.")

    def __init_subclass__(cls, geometric: bool | None = None) -> None:
        if geometric is None:
            raise TypeError("Schedules cannot be subclassed. For another shape, read self.progress in a hook.")
        cls.geometric = geometric

    def __call__(self, progress: float) -> float:
        """The value when `progress`, from 0 to 1, of the budget is spent."""
        return interpolate(self.start, self.end, self.fraction, self.geometric, progress)

    def __str__(self) -> str:
        numbers = [repr(number).removesuffix(".0") for number in (self.start, self.end, self.fraction)]
        return ":".join([type(self).__name__.lower(), *numbers])


class Linear(Schedule, geometric=False):
    """Changes by equal steps."""


class Exponential(Schedule, geometric=True):
    """Changes by equal factors."""


def parse_schedule(text: str) -> Schedule | None:
    """The schedule that `linear:1:0.1:0.2` stands for, or None for text that names none."""
    name, _, numbers = text.partition(":")
    kind = {"linear": Linear, "exponential": Exponential}.get(name.strip().lower())
    if kind is None or not numbers:
        return None
    try:
        values = [float(number) for number in numbers.split(":")]
    except ValueError:
        values = []
    if len(values) not in (2, 3):
        raise InputError(f"{text!r} is no schedule. Write {name}:START:END or {name}:START:END:FRACTION.")
    return kind(*values)
