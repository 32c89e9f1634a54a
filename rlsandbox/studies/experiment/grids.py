"""Grids of settings, expanded into labelled agents."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

from rlsandbox.agents.base import Agent
from rlsandbox.agents.names import AgentLike, as_agent, default_label
from rlsandbox.agents.storage import plain_settings
from rlsandbox.core.errors import InputError


class Variant(NamedTuple):
    """An agent that knows its place in a grid, for the report's sensitivity plot."""

    agent: Agent
    base: str
    point: dict[str, Any]


def grid(agent: AgentLike, label: str | None = None, /, **values: Iterable[Any]) -> dict[str, Variant]:
    """Every mix of `values`, by label, for an Experiment's agents: `grid(QLearning(), gamma=[0.9, 0.99])`."""
    base, label = as_agent(agent), label or default_label(agent)
    if base.spaces:
        raise InputError("a grid starts from an untrained agent. Pass agent.replace().")
    if not values:
        raise InputError("a grid needs a setting and its values, such as learning_rate=[0.1, 0.5].")
    choices = {}
    for name, options in values.items():
        choices[name] = list(options) if isinstance(options, Iterable) and not isinstance(options, str) else []
        if not choices[name]:
            raise InputError(f"the grid needs a list of values for {name}, not {options!r}.")
    variants = {}
    for mix in itertools.product(*choices.values()):
        variant = base.replace(**dict(zip(choices, mix, strict=True)))
        point = {name: plain_settings(variant)[name] for name in choices}
        full_label = " ".join([label, *(f"{name}={value}".replace(" ", "") for name, value in point.items())])
        if full_label in variants:
            raise InputError(f"the grid holds {full_label} twice.")
        variants[full_label] = Variant(variant, label, point)
    return variants
