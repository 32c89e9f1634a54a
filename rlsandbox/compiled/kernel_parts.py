"""What the compiled loops share: their place in Numba's disk cache, and schedules."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from rlsandbox.agents.base import Agent
from rlsandbox.agents.schedules import interpolate
from rlsandbox.compiled.caches import cached_njit
from rlsandbox.compiled.layout import Layout

_SCHEDULE = np.dtype([("slot", "i8"), ("start", "f8"), ("end", "f8"), ("fraction", "f8"), ("geometric", "i8")])
_interpolate = njit(forceinline=True)(interpolate)


def cached_kernel(function: Callable[..., Any], key: str) -> Callable[..., Any]:
    """Numba names its cache files after the function. With a name for each key, none is ever stale or shared."""
    function.__qualname__ = f"{function.__name__}_{key}"
    return cached_njit(nogil=True, error_model="numpy")(function)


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
