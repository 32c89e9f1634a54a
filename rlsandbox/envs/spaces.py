"""Encoders from an env's observations to an agent's states, and spaces as plain data for saved agents."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlsandbox.core.errors import InputError, NonFiniteError

Bins = int | Sequence[int]
Bounds = Sequence[tuple[float, float]] | None

_LEAVES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box)
_UNBOUNDED = 1e30  # some envs write the largest float32 for infinity


class _Part:
    """One array-like space inside an observation, and the way to it."""

    def __init__(self, space: Space[Any], path: tuple[Any, ...]) -> None:
        self.space = space
        self._getters: list[Callable[[Any], Any]] = [itemgetter(key) for key in path]

    def of(self, observation: Any) -> np.ndarray:
        for getter in self._getters:
            observation = getter(observation)
        return np.ravel(observation)

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest value of each dimension."""
        space = self.space
        if isinstance(space, spaces.Box):
            return space.low.ravel().astype(float), space.high.ravel().astype(float)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            return np.ravel(space.start).astype(float), np.ravel(space.start) + np.ravel(sizes) - 1.0
        size = spaces.flatdim(space)
        return np.zeros(size), np.ones(size)


def _parts(space: Space[Any], path: tuple[Any, ...] = ()) -> list[_Part]:
    if isinstance(space, _LEAVES):
        return [_Part(space, path)]
    if isinstance(space, spaces.Tuple | spaces.Dict):
        items = enumerate(space.spaces) if isinstance(space, spaces.Tuple) else space.spaces.items()
        return [part for key, inner in items for part in _parts(inner, (*path, key))]
    raise InputError(
        f"cannot use observations in {space}. Wrap the env so that it gives Discrete, MultiDiscrete, "
        "MultiBinary or Box observations, or a Tuple or Dict of them."
    )


def is_countable(space: Space[Any]) -> bool:
    return not any(isinstance(part.space, spaces.Box) for part in _parts(space))


def require_finite(values: np.ndarray) -> None:
    # A sum is the quickest test on small arrays. It can overflow, so the slow test confirms.
    if not math.isfinite(sum(values.ravel().tolist())) and not np.isfinite(values).all():
        raise NonFiniteError("the observation is not finite")


class IndexEncoder:
    """Observations as row numbers of a table. Each Box dimension is cut into equal bins."""

    def __init__(self, space: Space[Any], bins: Bins, bounds: Bounds) -> None:
        self._parts = _parts(space)
        self._start = int(space.start) if isinstance(space, spaces.Discrete) else None
        boxes = [part for part in self._parts if isinstance(part.space, spaces.Box)]
        box_edges = iter(_bin_edges(boxes, bins, bounds))
        self._edges: list[Sequence[float]] = [
            next(box_edges) if part in boxes else range(int(low) + 1, int(high) + 1)
            for part in self._parts
            for low, high in zip(*part.limits(), strict=True)
        ]
        self.size = math.prod(len(edges) + 1 for edges in self._edges)

    def __call__(self, observation: Any) -> int:
        if self._start is not None:
            index = int(observation) - self._start
            if not 0 <= index < self.size:
                raise ValueError(f"the observation {observation} lies outside the env's observation space")
            return index
        values = [value for part in self._parts for value in part.of(observation).tolist()]
        if not all(map(math.isfinite, values)):
            raise NonFiniteError("the observation is not finite")
        index = 0
        for value, edges in zip(values, self._edges, strict=True):
            index = index * (len(edges) + 1) + bisect_right(edges, value)
        return index


def _bin_edges(boxes: list[_Part], bins: Bins, bounds: Bounds) -> list[list[float]]:
    """The inner edges for each Box dimension. Values beyond the bounds fall into the outer bins."""
    if not boxes:
        return []
    own = [pair for part in boxes for pair in zip(*(side.tolist() for side in part.limits()), strict=True)]
    whole = [part.space.dtype.kind != "f" for part in boxes for _ in part.limits()[0]]  # type: ignore[union-attr]
    counts = [bins] * len(own) if isinstance(bins, int) else bins
    for name, given in (("bins", counts), ("bounds", bounds or own)):
        if len(given) != len(own):
            raise InputError(f"{name} has {len(given)} entries, but observations have {len(own)} Box dimensions.")
    unbounded = [index for index, pair in enumerate(bounds or own) if max(map(abs, pair)) >= _UNBOUNDED]
    if unbounded:
        example = ",".join(
            "[-3,3]" if index in unbounded else f"[{low:.3g},{high:.3g}]" for index, (low, high) in enumerate(own)
        )
        raise InputError(
            f"cannot bin observation dimensions {unbounded}, which have no finite bounds. "
            f"Set a [low, high] for every dimension, such as bounds=[{example}], or use dqn."
        )
    if any(low >= high for low, high in bounds or ()):
        raise InputError(f"each pair in bounds must be [low, high] with low below high, not {bounds}.")
    edges = []
    for (low, high), count, is_whole in zip(bounds or own, counts, whole, strict=True):
        if is_whole:  # no more bins than values, and each value in the middle of its own
            low, high, count = low - 0.5, high + 0.5, min(count, int(high - low) + 1)
        edges.append(np.linspace(low, high, count + 1)[1:-1].tolist())
    return edges


class ArrayEncoder:
    """Observations as arrays for a network.

    Images keep their shape and dtype. All else becomes one vector, with discrete parts one-hot. With
    `stretch`, dimensions narrower than [-1, 1] are stretched to it, or a network would barely see them.
    """

    def __init__(self, space: Space[Any], *, stretch: bool) -> None:
        self._space = space
        self._is_box = isinstance(space, spaces.Box)
        self.shape: tuple[int, ...]
        self.dtype: np.dtype[Any]
        self._scale: np.ndarray | None = None
        self._centre: np.ndarray | None = None
        if isinstance(space, spaces.Box) and len(space.shape) == 3:
            self.shape, self.dtype = space.shape, space.dtype
            return
        compact = is_countable(space) or (self._is_box and space.dtype in (np.uint8, np.bool_))
        self.shape, self.dtype = (spaces.flatdim(space),), np.dtype(np.uint8 if compact else np.float32)
        if stretch and not compact:
            self._plan_stretch()

    def _plan_stretch(self) -> None:
        scales, centres = [], []
        for part in _parts(self._space):
            if isinstance(part.space, spaces.Box) and part.space.dtype.kind == "f":
                for low, high in zip(*(side.tolist() for side in part.limits()), strict=True):
                    narrow = 0 < high - low < 2
                    scales.append(2 / (high - low) if narrow else 1.0)
                    centres.append((high + low) / 2 if narrow else 0.0)
            else:
                scales += [1.0] * spaces.flatdim(part.space)
                centres += [0.0] * spaces.flatdim(part.space)
        if set(scales) != {1.0}:
            self._scale = np.array(scales, dtype=np.float32)
            self._centre = np.array(centres, dtype=np.float32) if any(centres) else None

    @property
    def is_float_vector(self) -> bool:
        return self._is_box and len(self.shape) == 1 and self.dtype == np.float32

    @property
    def stretch(self) -> tuple[np.ndarray, np.ndarray]:
        """What is subtracted from each dimension, and what it is then multiplied by."""
        centre = np.zeros(self.shape, np.float32) if self._centre is None else self._centre
        return centre, np.ones(self.shape, np.float32) if self._scale is None else self._scale

    def batch(self, observations: np.ndarray) -> np.ndarray:
        if self._is_box and self._scale is None:
            return observations.astype(self.dtype).reshape(-1, *self.shape)
        return np.array([self(observation) for observation in observations])

    def __call__(self, observation: Any) -> np.ndarray:
        values = observation if self._is_box else spaces.flatten(self._space, observation)
        state = np.array(values, dtype=self.dtype).reshape(self.shape)  # a copy: envs may reuse their array
        if self._scale is not None:
            if self._centre is not None:
                state -= self._centre
            state *= self._scale
        if self.dtype.kind == "f":
            require_finite(state)
        return state


def space_to_tree(space: Space[Any]) -> dict[str, Any]:
    match space:
        case spaces.Discrete():
            return {"discrete": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"multi_discrete": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"multi_binary": list(space.shape)}
        case spaces.Box():
            return {"low": space.low, "high": space.high}
        case spaces.Tuple():
            return {"tuple": [space_to_tree(inner) for inner in space.spaces]}
        case spaces.Dict():
            return {"dict": [[key, space_to_tree(inner)] for key, inner in space.spaces.items()]}
    raise InputError(f"cannot save the space {space}.")


def space_from_tree(tree: dict[str, Any]) -> Space[Any]:
    match tree:
        case {"discrete": size, "start": start}:
            return spaces.Discrete(size, start=start)
        case {"multi_discrete": sizes, "start": start}:
            return spaces.MultiDiscrete(sizes, start=start)
        case {"multi_binary": shape}:
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        case {"low": low, "high": high}:
            return spaces.Box(low, high, dtype=low.dtype)
        case {"tuple": inner}:
            return spaces.Tuple([space_from_tree(part) for part in inner])
    return spaces.Dict([(key, space_from_tree(part)) for key, part in tree["dict"]])


def can_share_agent(trained_on: Space[Any], other: Space[Any]) -> bool:
    """Whether values of `other` mean to an agent what it learned. Only the bounds of a Box may differ."""
    if isinstance(trained_on, spaces.Box) and isinstance(other, spaces.Box):
        return trained_on.shape == other.shape
    return bool(trained_on == other)
