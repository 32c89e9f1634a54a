"""What the compiled loops share: their place in Numba's disk cache, and schedules."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import from_dtype, njit, typeof
from numba.core import types
from numba.core.errors import NumbaWarning

from rlsandbox.agents.base import Agent
from rlsandbox.agents.schedules import interpolate
from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.caches import cached_njit
from rlsandbox.compiled.methods.layout import Layout
from rlsandbox.compiled.methods.view import Program, first_reason
from rlsandbox.core.fingerprints import digest

_SCHEDULE = np.dtype([("slot", "i8"), ("start", "f8"), ("end", "f8"), ("fraction", "f8"), ("geometric", "i8")])
_interpolate = njit(forceinline=True)(interpolate)


_kernels: dict[tuple[Any, ...], Any] = {}


def kernel_for(make: Callable[..., Callable[..., Any]], layouts: Sequence[Layout], signature: Any) -> Any:
    """`make` gives a function for the layouts' keys. It is compiled once, and kept on disk."""
    keys = [layout.key for layout in layouts]
    if (entry := (make, *keys, signature)) not in _kernels:
        programs, function = [Program(layout) for layout in layouts], make(*keys)
        # Numba names its cache files after the function. With a name for each key, none is ever stale or shared.
        function.__qualname__ = "_".join([function.__name__, digest(keys, str(signature))])
        kernel: Any = cached_njit(nogil=True, error_model="numpy")(function)
        try:
            with warnings.catch_warnings(action="ignore", category=NumbaWarning):
                kernel.compile(signature)
            kernel.disable_compile()
            _kernels[entry] = kernel
        except OSError:
            raise
        except Exception as error:  # Numba raises more than its own errors at code that it does not know
            failures = [program.failure for program in programs] + [f"Numba cannot compile it ({first_reason(error)})"]
            _kernels[entry] = next(filter(None, failures))
    if isinstance(found := _kernels[entry], str):
        raise NotCompilableError(found)
    return found


def types_of(*arguments: Any) -> tuple[Any, ...]:
    """Arrays must be contiguous and writable."""
    return tuple(
        _array_type(each.dtype, each.ndim) if isinstance(each, np.ndarray) else typeof(each) for each in arguments
    )


@functools.cache
def _array_type(dtype: np.dtype[Any], ndim: int) -> Any:
    return types.Array(from_dtype(dtype), ndim, "C")


def schedule_table(agent: Agent, layout: Layout) -> np.ndarray:
    rows = [
        (layout.scalars[name][0], plan.start, plan.end, plan.fraction, plan.geometric)
        for name, plan in agent.follow_schedules().items()
        if name in layout.scalars
    ]
    return np.array(rows, _SCHEDULE)


@njit(forceinline=True, error_model="numpy")
def follow_schedules(slots: np.ndarray, schedules: np.ndarray, progress: float) -> None:
    for index in range(len(schedules)):
        plan = schedules[index]
        value = _interpolate(plan.start, plan.end, plan.fraction, plan.geometric != 0, progress)
        slots[plan.slot] = np.float64(value).view(np.int64)
