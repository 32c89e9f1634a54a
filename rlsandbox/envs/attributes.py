"""What each layer of an env holds, as digests that tell whether two envs are alike, and what a run has changed."""

from typing import Any

import gymnasium
from gymnasium.wrappers import (
    HumanRendering,
    OrderEnforcing,
    PassiveEnvChecker,
    RecordVideo,
    RenderCollection,
    TimeLimit,
)

from rlsandbox.core.fingerprints import digest
from rlsandbox.envs.scoring import Tap, keeps_records
from rlsandbox.envs.trust import Env, layers

Digests = dict[str, str]
"""Of one layer, by attribute."""

_BOOKKEEPING = ("spec", "_cached_spec", "_np_random", "_np_random_seed")
_FOR_DRAWING = ("render_mode", "metadata", "screen", "window", "window_surface", "clock")


def attributes_of(layer: Any) -> dict[str, Any]:
    """Those that may decide what it gives."""
    if _only_watches(layer):
        return {}
    skipped = (*_BOOKKEEPING, "env") if isinstance(layer, gymnasium.Wrapper) else _BOOKKEEPING
    slots = {name: getattr(layer, name) for name in getattr(layer, "__slots__", ()) if hasattr(layer, name)}
    return {
        name: value
        for name, value in (vars(layer) | slots).items()
        if name not in skipped and not isinstance(getattr(value, "__self__", None), Tap)
    }


def digests_of(layer: Any) -> Digests:
    return {name: digest(value, _held_in_c(value)) for name, value in attributes_of(layer).items()}


def digests_by_layer(env: Env) -> list[Digests]:
    return list(map(digests_of, layers(env)))


def named_digests(env: Env) -> Digests:
    """Of each layer that decides what a step gives: its class, and its attributes under names such as "Maze.walls"."""
    named: Digests = {}
    for layer in layers(env):
        if decides_steps(layer):
            name = name_of_layer(layer)
            name += "'" * sum(each.rstrip("'") == name for each in named)
            own = {f"{name}.{key}": value for key, value in digests_of(layer).items() if key not in _FOR_DRAWING}
            named |= {name: digest(type(layer)), **own}
    return named


def decides_steps(layer: Any) -> bool:
    return not (_only_watches(layer) or type(layer) in (OrderEnforcing, TimeLimit))


def name_of_layer(layer: Any) -> str:
    """A class that a function defines is another one at each call, so layers are told apart by name."""
    return type(layer).__name__


def digest_of_env(env: Env) -> str:
    return digest([(type(each), attributes_of(each)) for each in layers(env) if type(each) is not PassiveEnvChecker])


def physics_of(env: Env) -> str:
    held = {type(value).__name__: value for value in vars(env.unwrapped).values()}
    return digest(_held_in_c(held.get("MjModel")), _held_in_c(held.get("b2World")))


def _only_watches(layer: Any) -> bool:
    return keeps_records(layer) or isinstance(
        layer, PassiveEnvChecker | RecordVideo | RenderCollection | HumanRendering
    )


def _held_in_c(value: Any) -> Any:
    """MuJoCo and Box2D keep their settings in C, where attributes do not show them."""
    kind = type(value).__name__
    return value.__getstate__() if kind == "MjModel" else tuple(value.gravity) if kind == "b2World" else None
