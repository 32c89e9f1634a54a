"""When a compiled run is held against the reference engine."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from rlsandbox.training.budget import Stop, earliest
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


class Restorable(Protocol):
    def values(self) -> Outcome: ...

    def restore(self) -> None: ...


class Together:
    """Several snapshots as one."""

    def __init__(self, *parts: Restorable) -> None:
        self._parts = parts

    def values(self) -> Outcome:
        return {
            f"{name}#{index}": each for index, part in enumerate(self._parts) for name, each in part.values().items()
        }

    def restore(self) -> None:
        for part in self._parts:
            part.restore()


def audit(
    snapshot: Callable[[], Restorable],
    compiled: Callable[[], Outcome],
    reference: Callable[[], Outcome],
    nudge: Callable[[], None] | None = None,
) -> str | None:
    """Runs both from the same start, and says how their results or the states that they leave differ.

    Without `nudge`, all is then as it was before. Tensor code passes one, which moves the start by its last bits to
    show how much rounding counts for. All is then as compiled code has left it.
    """

    def from_the_start(prepare: Callable[[], None]) -> Outcome:
        before.restore()
        prepare()
        return reference() | snapshot().values()

    before = end = snapshot()
    try:
        actual = compiled() | (after := snapshot()).values()
        end = after if nudge else before
        try:
            expected = from_the_start(lambda: None)
            if not nudge:
                return _first_difference(actual, expected)
            return _first_difference(actual, expected, expected) and _first_difference(
                actual, expected, from_the_start(nudge)
            )
        except Exception as error:
            return f"Python raises {type(error).__name__} where compiled code does not"
    finally:
        end.restore()


def _first_difference(compiled: Outcome, reference: Outcome, nudged: Outcome | None = None) -> str | None:
    if nudged is not None:
        compiled, reference, nudged = map(_with_gradients_as_one, (compiled, reference, nudged))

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
        tolerance = (
            _STATE_TOLERANCE if _plain_name(name) == "state" and np.asarray(one).dtype == np.float32 else _TOLERANCE
        )
        return np.allclose(one, other, rtol=tolerance, atol=tolerance, equal_nan=True)

    differing = {_plain_name(name): compiled.get(name) for name in reference | compiled if not agrees(name)}
    if not differing:
        return None
    narrow = (name for name, value in compiled.items() if getattr(value, "dtype", None) == np.float32)
    is_narrow = nudged is None and any(_plain_name(name) in differing.keys() - {"state"} for name in narrow)
    remedy = ". They round float32 differently, so use float64" if is_narrow else ""
    return f"compiled code gives another {'q' if 'q' in differing else next(iter(differing))} than Python{remedy}"


def _plain_name(label: str) -> str:
    label = label.partition("#")[0]
    return (
        label
        if " " in label
        else label.rpartition(".")[2]
        if label.startswith("loop.")
        else label.removeprefix("self.")
    )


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


def _with_gradients_as_one(outcome: Outcome) -> Outcome:
    """Small gradients may be rounding and nothing else, so all are measured as one."""
    gradients = [value for name, value in outcome.items() if name.endswith(".grad") and value is not None]
    rest = {name: value for name, value in outcome.items() if not name.endswith(".grad")}
    return {"gradient": np.concatenate([np.zeros(1), *map(np.ravel, gradients)])} | rest
