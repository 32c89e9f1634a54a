"""NumPy methods that hooks often call, and that Numba lacks or is slow at."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numba.core import types
from numba.extending import overload, overload_method


@njit(forceinline=True)
def _integers(rng: np.random.Generator, high: int) -> Any:
    return rng.integers(0, high)


def _extreme(general: Callable[[Any], Any], beats: Callable[[Any, Any], bool]) -> Callable[[Any], Any]:
    """On a row of a few values, Numba's own `max` takes a tenth of a whole step."""

    def of_row(values: Any) -> Any:
        best = values[0]
        for value in values:
            best = value if beats(value, best) or math.isnan(value) else best
        return best

    def choose(values: Any) -> Any:
        is_row = isinstance(values, types.Array) and values.ndim == 1 and isinstance(values.dtype, types.Float)
        return of_row if is_row else general

    options: Any = {"forceinline": True, "boundscheck": True}
    overload(general, jit_options=options)(choose)
    return general


REPLACEMENTS = {
    ("integers", 1): _integers,
    ("max", 0): _extreme(lambda values: values.max(), operator.gt),
    ("min", 0): _extreme(lambda values: values.min(), operator.lt),
}
"""By a method's name and its number of arguments: the function to call in its place, on the same object."""


DTYPES = {"int": np.int64, "bool": np.bool_, "float": np.float64}
"""What Python's types stand for as arguments, as in `astype(int)`."""


@overload(np.clip)
def _clip_a_number(a: Any, a_min: Any, a_max: Any) -> Any:
    def clip(a: Any, a_min: Any, a_max: Any) -> Any:
        raised = a_min if a < a_min else a
        return a_max if raised > a_max else raised

    return clip if all(isinstance(each, types.Integer | types.Float) for each in (a, a_min, a_max)) else None


@overload_method(types.NumPyRandomGeneratorType, "choice")
def _choice(rng: Any, a: Any, p: Any = None) -> Any:
    """One draw, made as NumPy makes it. Numba has none."""
    is_uniform = p is None or isinstance(p, types.NoneType | types.Omitted)

    def of_options(rng: Any, a: Any, p: Any = None) -> Any:
        return a[rng.choice(len(a), p=p)]

    def uniform(rng: Any, a: Any, p: Any = None) -> Any:
        return rng.integers(0, a)

    def weighted(rng: Any, a: Any, p: Any = None) -> Any:
        ends = np.cumsum(p)
        if len(p) != a or not (p.min() >= 0 and abs(ends[-1] - 1) < 1e-8):
            raise ValueError("p is not a probability for each option")
        return np.searchsorted(ends / ends[-1], rng.random(), side="right")

    if is_uniform or isinstance(p, types.Array):
        return of_options if not isinstance(a, types.Integer) else uniform if is_uniform else weighted
    return None
