"""From an env's observations to an agent's states: rows of a table, or arrays for a network."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from rlsandbox.core.errors import InputError, NonFiniteError
from rlsandbox.envs.parts import Codes, Part, parts_of, require_finite
from rlsandbox.envs.scaling import LARGE, UNBOUNDED, Scaling, Spread, is_scalable, is_wide, scaling_for

Bins = int | Sequence[int]
Bounds = Sequence[tuple[float, float]] | None

LEFT_BOUNDS = "observations left the bounds of the env's Box, and fell into the outer bins. Set bounds."

_ROUNDING = 1e-6
_BINS, _MOST_STATES = 10, 10**6


class IndexEncoder:
    """Observations as row numbers of a table. Each Box dimension is cut into equal bins."""

    def __init__(self, space: Space[Any], bins: Bins | Literal["auto"], bounds: Bounds) -> None:
        self.parts = parts_of(space)
        self._plain = Part(space).plain_values if type(space) is spaces.Discrete else range(0)
        boxes = [part for part in self.parts if isinstance(part.space, spaces.Box)]
        box_edges = iter(_bin_edges(boxes, _default_bins(self.parts) if bins == "auto" else bins, bounds))
        self.dimensions: list[tuple[Sequence[float], float, float]] = []
        for part in self.parts:
            for low, high in zip(part.low.tolist(), part.high.tolist(), strict=True):
                edges = next(box_edges) if part in boxes else range(int(low) + 1, int(high) + 1)
                self.dimensions.append((edges, *expected_range(low, high, bounds)))
        self.size = math.prod(len(edges) + 1 for edges, _, _ in self.dimensions)
        self.is_plain = not boxes
        self.note = ""
        """Set once an observation has left the env's own bounds, on which the bins rest."""

    def __call__(self, observation: Any) -> int:
        if isinstance(observation, int | np.integer) and int(observation) in self._plain:
            return int(observation) - self._plain.start
        values = [value for part in self.parts for value in part.read(observation).tolist()]
        if not all(map(math.isfinite, values)):
            raise NonFiniteError("the observation is not finite")
        index = 0
        for value, (edges, low, high) in zip(values, self.dimensions, strict=True):
            index = index * (len(edges) + 1) + bisect_right(edges, value)
            if not low <= value <= high:
                self.note = LEFT_BOUNDS
        return index

    def __str__(self) -> str:
        counts = " x ".join(str(len(edges) + 1) for edges, _, _ in self.dimensions)
        return f"{self.size:,} states" + ("" if self.is_plain else f", from {counts} bins")


def expected_range(low: float, high: float, bounds: Bounds) -> tuple[float, float]:
    """Beyond it, the env has broken its own bounds. The user's are meant to be left."""
    slack = math.inf if bounds else _ROUNDING * max(abs(low), abs(high))
    return low - slack, high + slack


def _default_bins(parts: list[Part]) -> Bins:
    """Whole numbers get a bin each, as two cells of a grid must not share one, unless the table would be huge."""
    counts = {part: part.high - part.low + 1 if part.is_whole else np.full(len(part.low), _BINS) for part in parts}
    if sum(np.log10(each).sum() for each in counts.values()) > math.log10(_MOST_STATES):
        return _BINS
    return [int(count) for part in parts if isinstance(part.space, spaces.Box) for count in counts[part]]


def _bin_edges(boxes: list[Part], bins: Bins, bounds: Bounds) -> list[list[float]]:
    """The inner edges for each Box dimension. Values beyond the bounds fall into the outer bins."""
    return [np.linspace(low, high, count + 1)[1:-1].tolist() for low, high, count in cuts(boxes, "bins", bins, bounds)]


def cuts(boxes: list[Part], setting: str, pieces: Bins, bounds: Bounds) -> list[tuple[float, float, int]]:
    """For each Box dimension, the range that is cut, and into how many equal pieces. `setting` names `pieces`."""
    if not boxes:
        return []
    own = [pair for part in boxes for pair in zip(part.low.tolist(), part.high.tolist(), strict=True)]
    whole = [part.is_whole for part in boxes for _ in part.low]
    counts = [pieces] * len(own) if isinstance(pieces, int) else pieces
    for name, given in ((setting, counts), ("bounds", bounds or own)):
        if len(given) != len(own):
            raise InputError(f"{name} has {len(given)} entries, but observations have {len(own)} Box dimensions.")
    unbounded = [index for index, pair in enumerate(bounds or own) if max(map(abs, pair)) >= UNBOUNDED]
    if unbounded:
        example = ",".join(
            "[-3,3]" if index in unbounded else f"[{low:.3g},{high:.3g}]" for index, (low, high) in enumerate(own)
        )
        raise InputError(
            f"cannot {setting.removesuffix('s')} observation dimensions {unbounded}, which have no finite bounds. "
            f"Set a [low, high] for every dimension, such as bounds=[{example}], or use dqn."
        )
    if any(low >= high for low, high in bounds or ()):
        raise InputError(f"each pair in bounds must be [low, high] with low below high, not {bounds}.")
    # Of whole numbers there are no more pieces than values, and each value is in the middle of its own.
    return [
        (low - 0.5, high + 0.5, min(count, int(high - low) + 1)) if is_whole else (low, high, count)
        for (low, high), count, is_whole in zip(bounds or own, counts, whole, strict=True)
    ]


class Image(NamedTuple):
    """Where an image lies in a flat state. With four dimensions, the first counts frames."""

    start: int
    shape: tuple[int, ...]
    brightest: float


class ArrayEncoder:
    """Observations as arrays for a network.

    A lone image keeps its shape. All else becomes one vector, with discrete parts one-hot. With `codes`, a grid of
    codes is one-hot too. With `images`, the attribute of that name says where the vector holds any. With `compact`,
    a vector of bytes stays one, for a replay's sake; a difference of two would wrap around.
    """

    scaling: Scaling | None = None

    def __init__(self, space: Space[Any], *, codes: bool = False, images: bool = False, compact: bool = True) -> None:
        self.pieces = pieces = [_piece_for(part, codes=codes, images=images) for part in parts_of(space)]
        if not pieces:
            raise InputError(f"there is nothing to observe in {space}.")
        *starts, self.size = itertools.accumulate((piece.size for piece in pieces), initial=0)
        self.places = [slice(start, start + piece.size) for piece, start in zip(pieces, starts, strict=True)]
        self.images = [
            Image(start, piece.part.shape, brightest(piece.part))
            for piece, start in zip(pieces, starts, strict=True)
            if piece.is_image
        ]
        self.is_plain = not isinstance(space, spaces.Dict) and all(len(piece.part.shape) < 2 for piece in pieces)
        self._boxes = [each for each in pieces if type(each) is AsItIs and isinstance(each.part.space, spaces.Box)]
        boxes = [each.part for each in self._boxes]
        self._lone = boxes[0] if boxes and not boxes[0].path else None
        self.shape: tuple[int, ...]
        if self._lone and len(self._lone.shape) == 3:
            self.shape, self.dtype = self._lone.shape, self._lone.dtype
            return
        are_bytes = all(box.dtype in (np.uint8, np.bool_) for box in boxes)
        is_compact = compact and are_bytes and (self._lone or self.images or not boxes)
        self.shape, self.dtype = (self.size,), np.dtype(np.uint8 if is_compact else np.float32)

    def fitting_scaling(self, spreads: Callable[[], Mapping[Any, Spread]], like: Scaling | None = None) -> Scaling:
        """`spreads` gives those of the wide parts, by their paths. See `scaling_for`."""
        whole, like = Scaling.none(self.size), like if like and len(like.scale) == self.size else None
        for piece, place in zip(self.pieces, self.places, strict=True):
            if piece in self._boxes and is_scalable(part := piece.part):
                spread = spreads().get(part.path) if is_wide(part) else None
                own = scaling_for(part, spread, (like or whole).within(place))
                whole.centre[place], whole.scale[place], whole.limit[place] = own
        return whole

    def misses(self, spreads: Callable[[], Mapping[Any, Spread]]) -> bool:
        """Whether its scaling leaves the mean of any wide number beyond the limit."""
        for piece, place in zip(self.pieces, self.places, strict=True):
            if self.scaling and is_wide(piece.part) and (seen := spreads().get(piece.part.path)):
                centre, scale, limit = self.scaling.within(place)
                if len(seen.mean) in (1, len(limit)) and (abs(seen.mean - centre) * scale > limit).any():
                    return True
        return False

    def scale_by(self, scaling: Scaling) -> None:
        self._shifts, self._has_limits = bool(scaling.centre.any()), bool(np.isfinite(scaling.limit).any())
        if scaling.changes.any() or self._has_limits:
            self.scaling, self.dtype = scaling, np.dtype(np.float32)
            self.is_plain &= not scaling.standardises.any()

    @property
    def hot_places(self) -> np.ndarray:
        """For each discrete dimension, the input that stands for its value 0."""
        pieces = zip(self.pieces, self.places, strict=True)
        hot = [place.start + piece.offsets for piece, place in pieces if isinstance(piece, OneHot)]
        return np.concatenate([np.zeros(0, np.int64), *hot])

    def batch(self, observations: np.ndarray) -> np.ndarray:
        if self._lone and not (self._lone.is_whole or self.images or self.scaling):
            return observations.astype(self.dtype).reshape(-1, *self.shape)
        return np.array([self(observation) for observation in observations])

    def __call__(self, observation: Any) -> np.ndarray:
        # Scaling comes before rounding, as float32 could not tell 1e9 from 1e9 + 1.
        scaling = self.scaling
        dtype = float if scaling else self.dtype
        if self._lone:
            inputs = self._lone.read(observation).astype(dtype)  # a copy: envs reuse arrays
        else:
            inputs = np.concatenate([piece(observation) for piece in self.pieces], dtype=dtype, casting="unsafe")
        if scaling:
            if self._shifts:
                inputs -= scaling.centre
            inputs *= scaling.scale
        # One quick test tells that the inputs are finite, and that none has reached a limit.
        if inputs.dtype.kind == "f" and not (size := math.hypot(*inputs.tolist())) <= LARGE:
            if not math.isfinite(size):
                require_finite(inputs)
            if scaling and self._has_limits:
                inputs = scaling.limited(inputs)
        return inputs.astype(self.dtype, copy=False).reshape(self.shape)

    def __str__(self) -> str:
        scaling = self.scaling or Scaling.none(self.size)
        described = [f"{piece}{scaling.within(place)}" for piece, place in zip(self.pieces, self.places, strict=True)]
        names = (".".join(map(str, piece.part.path)) for piece in self.pieces)
        parts = "; ".join(f"{name}: {each}" for name, each in zip(names, described, strict=True))
        return f"parts ({parts})" if self.pieces[0].part.path else described[0]


class AsItIs:
    def __init__(self, part: Part, *, is_image: bool) -> None:
        self.part, self.size, self.is_image = part, len(part.low), is_image

    def __call__(self, observation: Any) -> np.ndarray:
        return self.part.read(observation)

    def __str__(self) -> str:
        sides = "x".join(map(str, self.part.shape[-3:] if self.is_image else self.part.shape))
        if not self.is_image:
            numbers = "1 number" if self.size == 1 else f"{self.size:,} numbers"
            return f"{numbers}, flattened from {sides}" if len(self.part.shape) > 1 else numbers
        what = f"{self.part.shape[0]} stacked {sides} images" if len(self.part.shape) == 4 else f"an image of {sides}"
        return what if (most := brightest(self.part)) == 1 else f"{what}, divided by {most:g}"


class OneHot:
    is_image = False

    def __init__(self, part: Part) -> None:
        self.part = part
        self._codes = part.space.counts if isinstance(part.space, Codes) else ()
        self._counts = np.resize(self._codes, len(part.low)) if self._codes else (part.high - part.low + 1).astype(int)
        self.offsets = self._counts.cumsum() - self._counts - part.low.astype(int)
        self.size = int(self._counts.sum())

    def __call__(self, observation: Any) -> np.ndarray:
        hot = np.zeros(self.size, np.uint8)
        values = self.part.read(observation).astype(int)
        if self._codes and (values >= self._counts).any():
            raise self.part.misfit(values.max(), "it is none of MiniGrid's codes, so set detect_images=False")
        hot[self.offsets + values] = 1
        return hot

    def __str__(self) -> str:
        what = f"{'x'.join(map(str, self.part.shape))} codes in " if self._codes else ""
        return f"{what}{self.size:,} one-hot inputs"


def _piece_for(part: Part, *, codes: bool, images: bool) -> AsItIs | OneHot:
    if isinstance(part.space, spaces.Discrete | spaces.MultiDiscrete) or (codes and isinstance(part.space, Codes)):
        return OneHot(part)
    is_box, dimensions = isinstance(part.space, spaces.Box), len(part.shape)
    is_lone_image = dimensions == 3 and not part.path
    is_other_image = images and dimensions in (3, 4) and sorted(part.shape[-3:])[1] >= 3
    return AsItIs(part, is_image=is_box and (is_lone_image or is_other_image))


def brightest(image: Part | spaces.Box) -> float:
    """What its pixels are divided by."""
    return float(image.high.max()) if image.dtype == np.uint8 and image.high.max() > 0 else 1.0
