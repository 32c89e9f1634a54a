"""When a compiled run is held against the reference engine."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlsandbox.core.snapshot import Snapshot
from rlsandbox.core.tensors import as_array
from rlsandbox.training.budget import Stop
from rlsandbox.training.loop import Loop

TRIAL_STEPS = 300
AUDIT_STEPS = 20
_SHORTEST_GAP = 2_000
_TOLERANCE = 1e-9  # exp and log differ in their last bit between NumPy and Numba
_STATE_TOLERANCE = 1e-6  # and a state may be float32
_TENSOR_TOLERANCE = 1e-5
_AS_GOOD_AS_ZERO = 1e-25  # a program flushes the moments of a dead unit, where PyTorch lets them fade on

Outcome = dict[str, Any]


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


def outcome_of(results: Sequence[Any], snapshot: Snapshot) -> Outcome:
    """Of a traced method. Small gradients may be rounding and nothing else, so all are measured as one."""
    values = {f"result {index}": _as_numbers(each) for index, each in enumerate(results)} | snapshot.values()
    gradients = [values.pop(name) for name in list(values) if name.endswith(".grad")]
    return {
        "gradient": np.concatenate([np.zeros(1), *(each.ravel() for each in gradients if each is not None)])
    } | values


def first_difference(compiled: Outcome, reference: Outcome, nudged: Outcome | None = None) -> str | None:
    """Tensor code is given `nudged`, the reference's outcome from a start that is off in its last bits."""

    def agrees(name: str) -> bool:
        if name not in compiled or name not in reference:
            return False
        one, other = compiled[name], reference[name]
        if not isinstance(one, np.ndarray | float) or not isinstance(other, np.ndarray | float):
            return one is other or _are_equal(one, other)
        if np.shape(one) != np.shape(other):
            return False
        if np.array_equal(one, other):  # usual, and far quicker
            return True
        if nudged is not None and np.asarray(one).dtype.kind == "f":
            return _are_close_as_a_whole(one, other, nudged.get(name, other))
        tolerance = _STATE_TOLERANCE if name == "state" and np.asarray(one).dtype == np.float32 else _TOLERANCE
        return np.allclose(one, other, rtol=tolerance, atol=tolerance, equal_nan=True)

    differing = [name.removeprefix("self.") for name in reference | compiled if not agrees(name)]
    if not differing:
        return None
    is_narrow = nudged is None and getattr(compiled.get(f"self.{differing[0]}"), "dtype", None) == np.float32
    remedy = ". They round float32 differently, so use float64" if is_narrow else ""
    return f"compiled code gives another {'q' if 'q' in differing else differing[0]} than Python{remedy}"


def _are_equal(one: Any, other: Any) -> bool:
    return (
        np.array_equal(one, other)
        if isinstance(one, np.ndarray | np.generic)
        else repr(one) == repr(other) or one == other
    )


@np.errstate(all="ignore")
def _are_close_as_a_whole(actual: Any, expected: Any, nudged: Any) -> bool:
    actual, expected, nudged = (np.asarray(each, float).ravel() for each in (actual, expected, nudged))
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True) or nudged.shape != expected.shape:
        return False
    error, size, moved = (np.linalg.norm(each[finite]) for each in (actual - expected, expected, nudged - expected))
    return bool(error <= _TENSOR_TOLERANCE * size + 10 * np.nan_to_num(moved) + _AS_GOOD_AS_ZERO)


def _as_numbers(value: Any) -> Any:
    return as_array(value).copy() if hasattr(value, "detach") else value


def together(*bookmarks: Callable[[], None]) -> Callable[[], None]:
    """One function that goes back to them all."""

    def come_back() -> None:
        for bookmark in bookmarks:
            bookmark()

    return come_back
