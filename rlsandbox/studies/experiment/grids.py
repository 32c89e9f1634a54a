"""Grids of settings, expanded into labelled agents."""

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from rlsandbox.agents.base import Agent
from rlsandbox.agents.names import AgentLike, as_agent, default_label
from rlsandbox.agents.storage import plain_settings
from rlsandbox.core.errors import InputError, limited_list, require_at_most
from rlsandbox.core.limits import LIMITS
from rlsandbox.core.plain import holds_object, object_name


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
        is_list = isinstance(options, Iterable) and not isinstance(options, str)
        choices[name] = limited_list(f"the grid's {name}", options, LIMITS["variants"]) if is_list else []
        if not choices[name]:
            raise InputError(f"the grid needs a list of values for {name}, not {options!r}.")
    sizes = [len(options) for options in choices.values()]
    require_at_most(f"the size of the grid, {' x '.join(map(str, sizes))},", math.prod(sizes), LIMITS["variants"])
    variants, objects = {}, dict[str, list[Any]]()
    for mix in itertools.product(*choices.values()):
        variant = base.replace(**dict(zip(choices, mix, strict=True)))
        settings = plain_settings(variant)
        point = {name: _named(settings[name], objects.setdefault(name, [])) for name in choices}
        full_label = " ".join([label, *(f"{name}={value}".replace(" ", "") for name, value in point.items())])
        if full_label in variants:
            raise InputError(f"the grid holds {full_label} twice.")
        variants[full_label] = Variant(variant, label, point)
    return variants


def _named(plain: Any, seen: list[Any]) -> Any:
    """An object or a secret goes by its name, and by a number after a namesake. Its digest would change with edits."""
    if not holds_object(plain):
        return plain
    seen += [] if plain in seen else [plain]
    namesakes = [other for other in seen if object_name(other) == object_name(plain)]
    number = namesakes.index(plain) + 1
    return (object_name(plain) or "objects") + (f"#{number}" if number > 1 else "")
