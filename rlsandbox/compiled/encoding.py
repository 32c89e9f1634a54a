"""The stock encoders once more, as loops that Numba can compile. Each writes its state into `state`.

They check what `Part.read` checks, and only raise: Python then takes that step, and names the fault.
"""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numba import literal_unroll
from numba.core import types
from numba.extending import overload

from rlsandbox.agents.tabular.textbook import OneState
from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.core.errors import NonFiniteError
from rlsandbox.core.stock import is_stock
from rlsandbox.envs.encoders import ArrayEncoder, IndexEncoder
from rlsandbox.envs.parts import parts_of
from rlsandbox.envs.scaling import Scaling
from rlsandbox.envs.tiles import TileEncoder


def mirror_of(encoder: Any, space: Space[Any], state: np.ndarray) -> "Mirror":
    kind = type(encoder)
    if kind is OneState:
        return _Nothing()
    if kind not in _MIRRORS or not is_stock(encoder, f"{kind.__name__}.__call__"):
        raise NotCompilableError("it has its own encoding of states")
    is_plain = kind is IndexEncoder and type(space) is spaces.Discrete
    return (_RowNumber if is_plain else _MIRRORS[kind])(encoder, space, state)


class Mirror:
    has_left_bounds = False

    def encode(self, observation: Any) -> None:
        raise NotImplementedError


class Masked(Mirror):
    """For a table, whose observation is a row of `legal`. It also writes that row into `mask`."""

    def __init__(self, mirror: Mirror, legal: Any, mask: np.ndarray) -> None:
        self.mirror, self.legal, self.mask = mirror, legal, mask

    def encode(self, observation: Any) -> None:
        self.mirror.encode(observation)
        for action in range(len(self.mask)):
            self.mask[action] = self.legal[observation, action]


class _Nothing(Mirror):
    def encode(self, observation: Any) -> None:
        pass


class _RowNumber(Mirror):
    def __init__(self, encoder: IndexEncoder, space: Any, state: np.ndarray) -> None:
        self.first, self.count, self.state = int(space.start), int(space.n), state

    def encode(self, observation: Any) -> None:
        self.state[0] = row = int(observation) - self.first
        if row + self.first != observation or not 0 <= row < self.count:
            raise ValueError("the observation does not fit its space")


class _OfValues(Mirror):
    def __init__(self, space: Space[Any], state: np.ndarray) -> None:
        parts = parts_of(space)
        is_flat_tuple = isinstance(space, spaces.Tuple) and all(type(each) is spaces.Discrete for each in space)
        if not is_flat_tuple and (len(parts) != 1 or parts[0].path or parts[0].dtype == np.float16):
            raise NotCompilableError("its observations are neither a number, a tuple of numbers nor an array")
        self.low, self.high = (np.concatenate([getattr(part, end) for part in parts]) for end in ("low", "high"))
        self.is_whole, self.state = parts[0].is_whole, state.reshape(-1)
        self.values: Any = np.zeros(len(self.low), np.float32 if parts[0].dtype == np.float32 else np.float64)

    def read(self, observation: Any) -> None:
        _flatten(observation, self.values)
        for index, value in enumerate(self.values):
            if not math.isfinite(value):
                raise NonFiniteError("the observation is not finite")
            if self.is_whole and not (self.low[index] <= value <= self.high[index] and value == math.floor(value)):
                raise ValueError("the observation does not fit its space")


class _Bins(_OfValues):
    def __init__(self, encoder: IndexEncoder, space: Space[Any], state: np.ndarray) -> None:
        super().__init__(space, state)
        edges, lowest, highest = zip(*encoder.dimensions, strict=True)
        self.edges, self.lowest, self.highest = np.concatenate(edges, dtype=float), np.array(lowest), np.array(highest)
        self.ends = np.cumsum([0, *map(len, edges)])

    def encode(self, observation: Any) -> None:
        self.read(observation)
        row = 0
        for index, value in enumerate(self.values):
            first, last = self.ends[index], self.ends[index + 1]
            row = row * (last - first + 1) + np.searchsorted(self.edges[first:last], np.float64(value), side="right")
            if not self.lowest[index] <= value <= self.highest[index]:
                self.has_left_bounds = True
        self.state[0] = row


class _Tiles(_OfValues):
    def __init__(self, encoder: TileEncoder, space: Space[Any], state: np.ndarray) -> None:
        super().__init__(space, state)
        self.origin, self.end, self.scale = encoder.low, encoder.high, encoder.scale
        self.lowest, self.highest = encoder.lowest, encoder.highest
        self.offsets, self.strides, self.tiling_size = encoder.offsets, encoder.strides, encoder.tiling_size
        self.is_hashed = encoder.is_hashed

    def encode(self, observation: Any) -> None:
        self.read(observation)
        for tiling in range(len(self.state)):
            self.state[tiling] = 0
        for index, value in enumerate(self.values):
            if not self.lowest[index] <= value <= self.highest[index]:
                self.has_left_bounds = True
            place = (min(max(value, self.origin[index]), self.end[index]) - self.origin[index]) * self.scale[index]
            for tiling in range(len(self.state)):
                self.state[tiling] += int(place + self.offsets[tiling, index]) * self.strides[tiling, index]
        for tiling in range(len(self.state)):
            tile = self.state[tiling] % self.tiling_size if self.is_hashed else self.state[tiling]
            self.state[tiling] = tiling * self.tiling_size + tile


class _Inputs(_OfValues):
    def __init__(self, encoder: ArrayEncoder, space: Space[Any], state: np.ndarray) -> None:
        super().__init__(space, state)
        self.hot_places = encoder.hot_places
        self.centre, self.scale, self.limit = encoder.scaling or Scaling.none(encoder.size)

    def encode(self, observation: Any) -> None:
        self.read(observation)
        if len(self.hot_places):
            self.state.fill(0)
            for index, value in enumerate(self.values):
                self.state[self.hot_places[index] + int(value)] = 1
        else:
            for index, value in enumerate(self.values):
                scaled, limit = (value - self.centre[index]) * self.scale[index], self.limit[index]
                if abs(scaled) > limit:
                    scaled = math.copysign(limit + math.log1p(abs(scaled) - limit), scaled)
                self.state[index] = scaled


_MIRRORS: dict[type, Any] = {IndexEncoder: _Bins, TileEncoder: _Tiles, ArrayEncoder: _Inputs}


def _flatten(observation: Any, values: np.ndarray) -> None:
    raise NotImplementedError


_INLINED: Any = {"forceinline": True, "boundscheck": True}


@overload(_flatten, jit_options=_INLINED)
def _flatten_by_type(observation: Any, values: Any) -> Any:
    def of_number(observation: Any, values: Any) -> None:
        _flatten((observation,), values)

    def of_array(observation: Any, values: Any) -> None:
        if observation.size != len(values):
            raise ValueError("the observation does not fit its space")
        for index, value in enumerate(observation.flat):
            values[index] = value

    def of_sequence(observation: Any, values: Any) -> None:
        if len(observation) != len(values):
            raise ValueError("the observation does not fit its space")
        for index, value in enumerate(observation):
            values[index] = value

    def of_mixed_tuple(observation: Any, values: Any) -> None:
        if len(observation) != len(values):
            raise ValueError("the observation does not fit its space")
        index = 0
        for value in literal_unroll(observation):
            values[index] = value
            index += 1  # noqa: SIM113

    kinds = {types.Array: of_array, types.UniTuple | types.List: of_sequence, types.Tuple: of_mixed_tuple}
    return next((function for kind, function in kinds.items() if isinstance(observation, kind)), of_number)
