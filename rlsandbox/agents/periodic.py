"""Marks the methods that a loop calls every so many steps."""

import numbers
from collections.abc import Callable
from typing import Any, TypeVar

from rlsandbox.core.errors import InputError, whole_number

MethodT = TypeVar("MethodT", bound=Callable[..., Any])


def every(steps: int | float | str) -> Callable[[MethodT], MethodT]:
    """Has the loop call a method whenever the agent has taken so many more steps, just before its next one.

    `steps` is a number, or the name of a setting that holds it. The method may be any Python, and costs the steps in
    between no speed. An override inherits the mark.
    """
    if not isinstance(steps, str | numbers.Real):
        raise InputError('every takes a number of steps or the name of a setting, as in @every("reset_interval").')
    interval = steps if isinstance(steps, str) else whole_number("every's interval", steps)

    def mark(method: MethodT) -> MethodT:
        vars(method)["every_interval"] = interval
        return method

    return mark


def periodic_methods(kind: type) -> dict[str, int | str]:
    """Each marked method's interval, in the order of their definition."""
    members = [item for base in reversed(kind.__mro__) for item in vars(base).items() if callable(item[1])]
    return {name: each.every_interval for name, each in members if "every_interval" in getattr(each, "__dict__", ())}


def interval_of(agent: Any, interval: int | str) -> int | None:
    """None where its setting is, which turns the method off."""
    if isinstance(interval, str) and not hasattr(agent, interval):
        raise InputError(f"{agent.name}: @every({interval!r}) names no setting. Declare it: `{interval}: int = ...`.")
    steps = getattr(agent, interval) if isinstance(interval, str) else interval
    return None if steps is None else whole_number(f"{agent.name}: {interval}", steps)
