"""The running statistics of `NormalizeObservation`. They are part of what an agent has learned."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from rlsandbox.core.errors import InputError
from rlsandbox.envs.protocol import name_of
from rlsandbox.envs.trust import Env, layers

Statistics = list[dict[str, Any]]
"""For each such wrapper of an env, from the outside in."""

_MOMENTS = ("mean", "var", "count")


def statistics_of(env: Env) -> Statistics:
    return [
        {name: copy.copy(getattr(layer.obs_rms, name)) for name in _MOMENTS}
        | {"epsilon": layer.epsilon, "wrappers": _observation_wrappers(env)}
        for layer in _normalisers(env)
    ]


def go_on_from(env: Env, statistics: Statistics) -> Env:
    """The env for more training. Statistics that it has gathered itself stay."""
    env = with_normalisers(env, statistics)
    for layer, known in zip(_normalisers(env), statistics, strict=False):
        if _is_fresh(layer):
            _adopt(layer, known)
    return env


@contextlib.contextmanager
def frozen(env: Env, statistics: Statistics) -> Iterator[Env]:
    """The env as an agent with these statistics must see it. Afterwards its own are as they were."""
    env = with_normalisers(env, statistics)
    with contextlib.ExitStack() as undo:
        for layer in layers(env):
            if isinstance(layer, NormalizeObservation | NormalizeReward):
                own = {name: value for name, value in vars(layer).items() if name in _running(layer)}
                undo.callback(vars(layer).update, own)
                vars(layer).update(copy.deepcopy(own))
        for layer, known in zip(_normalisers(env), statistics, strict=False):
            if layer.update_running_mean or _is_fresh(layer):  # or else the user has frozen statistics of their own
                _adopt(layer, known)
        for layer in _normalisers(env):
            layer.update_running_mean = False
        yield env


def with_normalisers(env: Env, statistics: Statistics) -> Env:
    """Adds the wrapper that an agent was trained under, where it is clear how."""
    present = len(_normalisers(env))
    if not statistics or present == len(statistics):
        return env
    if present == 0 and statistics[0]["wrappers"] == ["NormalizeObservation", *_observation_wrappers(env)]:
        return NormalizeObservation(env, statistics[0]["epsilon"])
    raise InputError(
        f"the agent learned from observations that NormalizeObservation had scaled, and {name_of(env)} lacks it. "
        "Give this env the same observation wrappers. The agent's statistics are then put in."
    )


def lacks_statistics(env: Env, statistics: Statistics) -> bool:
    return not statistics and any(map(_is_fresh, _normalisers(env)))


def _normalisers(env: Env) -> list[Any]:
    return [layer for layer in layers(env) if isinstance(layer, NormalizeObservation)]


def _observation_wrappers(env: Env) -> list[str]:
    return [
        "NormalizeObservation" if isinstance(each, NormalizeObservation) else type(each).__name__
        for each in list(layers(env))[:-1]
        if isinstance(each, gymnasium.ObservationWrapper) or each.observation_space != each.env.observation_space
    ]


def _running(layer: Any) -> tuple[str, ...]:
    own = ("obs_rms",) if isinstance(layer, NormalizeObservation) else ("return_rms", "discounted_reward")
    return *own, "_update_running_mean"


def _is_fresh(layer: Any) -> bool:
    return bool(layer.obs_rms.count < 1)


def _adopt(layer: Any, known: dict[str, Any]) -> None:
    vars(layer.obs_rms).update({name: copy.copy(known[name]) for name in _MOMENTS})
