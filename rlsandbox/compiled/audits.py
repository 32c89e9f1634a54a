"""When a compiled run is held against the reference engine."""

from rlsandbox.training.budget import Stop
from rlsandbox.training.loop import Loop

_SHORTEST_GAP = 2_000


class NotCompilableError(Exception):
    """Says in one line why an agent needs the reference engine."""


def next_audit(loop: Loop, steps_needed: int) -> Stop:
    """Audits fall on the same steps wherever a run pauses. Each is a quarter further on, and one is at the end."""
    step = _SHORTEST_GAP
    while step <= loop.step:
        step += max(_SHORTEST_GAP, step // 4)
    closing = loop.budget.total - (steps_needed if loop.budget.unit == "step" else 1)
    return earliest(Stop(step), loop.budget.stop_at(closing)) if loop.position < closing else Stop(step)


def earliest(*stops: Stop) -> Stop:
    return Stop(min(stop.step for stop in stops), min(stop.episode for stop in stops))
