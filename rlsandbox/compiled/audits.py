"""When a compiled run is held against the reference engine."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlsandbox.training.budget import Stop
from rlsandbox.training.loop import Loop

TRIAL_STEPS = 300
AUDIT_STEPS = 20
_SHORTEST_GAP = 2_000
_TOLERANCE = 1e-9  # exp and log differ in their last bit between NumPy and Numba
_STATE_TOLERANCE = 1e-6  # and a state may be float32


class NotCompilableError(Exception):
    """Says in one line why an agent needs the reference engine."""


def next_audit(loop: Loop, steps_needed: int, first: int = 0, growth: float = 0.25) -> Stop:
    """Audits fall on the same steps wherever a run pauses. Each is `growth` further on, and one is at the end."""
    step = max(first, _SHORTEST_GAP)
    while step <= loop.step:
        step += max(_SHORTEST_GAP, int(step * growth))
    closing = loop.budget.total - (steps_needed if loop.budget.unit == "step" else 1)
    return earliest(Stop(step), loop.budget.stop_at(closing)) if loop.position < closing else Stop(step)


def earliest(*stops: Stop) -> Stop:
    return Stop(min(stop.step for stop in stops), min(stop.episode for stop in stops))


def first_difference(compiled: dict[str, Any], reference: dict[str, Any]) -> str | None:
    differing = [name for name in compiled if not _agree(compiled[name], reference[name], is_state=name == "state")]
    if not differing:
        return None
    name = "q" if "q" in differing else differing[0]
    is_narrow = any(getattr(compiled[each], "dtype", None) == np.float32 for each in compiled.keys() - {"state"})
    remedy = ". They round float32 differently, so use float64" if is_narrow else ""
    return f"compiled code gives another {name} than Python{remedy}"


def _agree(compiled: Any, reference: Any, *, is_state: bool) -> bool:
    if not isinstance(compiled, np.ndarray | float):
        return bool(np.all(compiled == reference))
    if np.shape(compiled) != np.shape(reference):
        return False
    if np.array_equal(compiled, reference):  # usual, and far quicker
        return True
    tolerance = _STATE_TOLERANCE if is_state and np.asarray(compiled).dtype == np.float32 else _TOLERANCE
    return np.allclose(compiled, reference, rtol=tolerance, atol=tolerance, equal_nan=True)


def together(*bookmarks: Callable[[], None]) -> Callable[[], None]:
    """One function that goes back to them all."""

    def come_back() -> None:
        for bookmark in bookmarks:
            bookmark()

    return come_back
