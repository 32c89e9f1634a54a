"""The array-like parts of an observation, each checked against its space."""

import itertools
import math
import reprlib
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlsandbox.core.errors import EnvError, InputError, NonFiniteError

_LEAVES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box)


class Codes(spaces.Box):
    """A grid whose channels hold codes, such as the kind of an object, and no amounts. `counts` is for each channel."""

    def __init__(self, box: spaces.Box, counts: Sequence[int]) -> None:
        super().__init__(box.low, box.high, dtype=box.low.dtype.type)
        self.counts = tuple(counts)

    def sample(self, *_: None) -> np.ndarray:
        return self.np_random.integers(self.counts, size=self.shape, dtype=np.uint8)


class Texts(spaces.Discrete):
    """One of a few known texts."""

    def __init__(self, texts: Sequence[str]) -> None:
        super().__init__(len(texts))
        self.texts = list(texts)

    def sample(self, *_: Any) -> Any:
        return self.texts[super().sample()]


class Part:
    """One array-like space inside an observation, and the way to it."""

    def __init__(self, space: Space[Any], path: tuple[Any, ...] = (), lengths: tuple[int, ...] = ()) -> None:
        """`lengths` are those of the Tuples on the way, and 0 for each Dict."""
        self.space, self.path = space, path
        self._way = list(itertools.zip_longest(path, lengths))
        self.shape: tuple[int, ...] = space.shape or ()
        self.dtype = np.dtype(space.dtype)
        self.is_whole = self.dtype.kind != "f"
        self.low, self.high = _limits(space)
        """Of each dimension, flat."""
        self._numbers = {text: index for index, text in enumerate(space.texts)} if isinstance(space, Texts) else None
        self.plain_values = (
            range(int(self.low[0]), int(self.high[0]) + 1) if type(space) is spaces.Discrete else range(0)
        )
        """Those that need no more checking than to be among them."""
        widest = {"bool": (0, 1), "uint8": (0, 255)}.get(self.dtype.name)
        self._takes_all_of_dtype = not self.is_whole or (self.low.max(initial=0), self.high.min(initial=255)) == widest

    def read(self, observation: Any) -> np.ndarray:
        """Its values, flat, which may share the env's memory."""
        given = observation
        try:
            for key, length in self._way:
                if length and len(given) != length:
                    raise self.misfit(given, f"it lies in a Tuple of {length} parts")
                given = given[key]
        except (LookupError, TypeError):
            raise self.misfit(observation, "it lacks that part") from None
        if isinstance(given, int | np.integer) and int(given) in self.plain_values:
            return np.array([given])
        if type(given) is np.ndarray and given.shape == self.shape and given.dtype == self.dtype:
            values = given.ravel()
            if self._takes_all_of_dtype:
                return values
        else:
            values = self._as_numbers(given)
        if self.is_whole and np.count_nonzero((values < self.low) | (values > self.high)):
            raise self.misfit(given, "it lies outside the bounds")
        return values

    def _as_numbers(self, given: Any) -> np.ndarray:
        if self._numbers is not None:
            if given not in self._numbers:
                raise self.misfit(given, "it is none of the texts that the space can give")
            return np.array([self._numbers[given]])
        try:
            values = np.asarray(given)
        except ValueError:
            raise self.misfit(given, "its rows differ in length") from None
        if values.dtype.kind not in "biuf":
            raise self.misfit(given, "it does not hold numbers")
        if [side for side in values.shape if side != 1] != [side for side in self.shape if side != 1]:
            raise self.misfit(given, f"it has the shape {values.shape}")
        if self.is_whole and values.dtype.kind == "f":
            require_finite(values)
            if (values % 1).any():
                raise self.misfit(given, "it holds fractions")
        return values.ravel()

    def misfit(self, given: Any, fault: str) -> EnvError:
        shown = reprlib.repr(given.tolist() if isinstance(given, np.ndarray | np.generic) else given)
        place = "".join(f"[{key!r}]" for key in self.path)
        return EnvError(
            f"the observation{place} {shown[:120]} does not fit {textwrap.shorten(repr(self.space), 120)}: {fault}",
            "Correct the env's observation_space, or what it returns.",
        )


def parts_of(space: Space[Any], path: tuple[Any, ...] = (), lengths: tuple[int, ...] = ()) -> list[Part]:
    if isinstance(space, Texts) and len(space.texts) == 1:
        return []
    if isinstance(space, _LEAVES):
        return [Part(space, path, lengths)]
    if isinstance(space, spaces.Tuple | spaces.Dict):
        items = enumerate(space.spaces) if isinstance(space, spaces.Tuple) else space.spaces.items()
        length = len(space) if isinstance(space, spaces.Tuple) else 0
        return [part for key, inner in items for part in parts_of(inner, (*path, key), (*lengths, length))]
    raise InputError(
        f"cannot use observations in {f'a {type(space).__name__} at {list(path)}' if path else space}. Wrap the env "
        "so that it gives Discrete, MultiDiscrete, MultiBinary or Box observations, or a Tuple or Dict of them."
    )


def is_countable(space: Space[Any]) -> bool:
    return not any(isinstance(part.space, spaces.Box) for part in parts_of(space))


def require_finite(values: np.ndarray) -> None:
    # A sum is the quickest test on small arrays. It can overflow, so the slow test confirms.
    if not math.isfinite(sum(values.ravel().tolist())) and not np.isfinite(values).all():
        raise NonFiniteError("the observation is not finite")


def _limits(space: Space[Any]) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Box):
        return space.low.ravel().astype(float), space.high.ravel().astype(float)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return np.ravel(space.start).astype(float), np.ravel(space.start).astype(float) + np.ravel(sizes) - 1
    size = spaces.flatdim(space)
    return np.zeros(size), np.ones(size)
