"""Decides when a transition table is the whole truth about an env, and may stand in for its `step`."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from rlsandbox.core.errors import InputError
from rlsandbox.core.stock import first_changed
from rlsandbox.envs.finite import FiniteMDP
from rlsandbox.envs.gridworld import MOVES, GridWorld
from rlsandbox.envs.minigrid import is_minigrid
from rlsandbox.envs.table import TransitionTable

Env = gymnasium.Env[Any, Any]

_TOY_TEXT = (CliffWalkingEnv, FrozenLakeEnv, TaxiEnv)
_HARMLESS_WRAPPERS = (OrderEnforcing, PassiveEnvChecker, TimeLimit)


def layers(env: Env) -> Iterator[Any]:
    """The wrappers from the outside in, and last the env itself."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def time_limit(env: Env) -> int:
    """The longest that an episode can last, or 0 where no limit is declared."""
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)]
    if isinstance(env.unwrapped, FiniteMDP) and env.unwrapped.table.time_limit:
        limits.append(env.unwrapped.table.time_limit)
    if is_minigrid(env):
        limits.append(env.unwrapped.max_steps)  # type: ignore[attr-defined]
    return min(limits, default=0)


def why_no_table(env: Env) -> str | None:
    *wrappers, core = layers(env)
    name = type(core).__name__
    if not isinstance(core, (FiniteMDP, *_TOY_TEXT)):
        return f"{name} has no transition table"
    if isinstance(core, _TOY_TEXT) and type(core) not in _TOY_TEXT:
        return f"{name} is a subclass, so its table may not be the whole truth"
    for wrapper in wrappers:
        if type(wrapper) not in _HARMLESS_WRAPPERS:
            return f"the wrapper {type(wrapper).__name__} may change what {name} does"
    for layer in (*wrappers, core):
        if method := _own_dynamics(layer):
            return f"{type(layer).__name__} has its own {method}"
    if getattr(core, "fickle_passenger", False):
        return "fickle_passenger is not in Taxi's table"
    if core.render_mode == "human":
        return "the env renders each step"
    return None


def is_as_shipped(env: Env) -> bool:
    """Whether only Gymnasium's default wrappers lie around it, and no method has been replaced."""
    *wrappers, _ = layers(env)
    return all(type(each) in _HARMLESS_WRAPPERS for each in wrappers) and not any(map(_own_dynamics, layers(env)))


def _own_dynamics(layer: Any) -> str | None:
    if "action_masks" in dir(layer):
        return "action_masks"
    if isinstance(layer, FiniteMDP):
        return first_changed(layer, "FiniteMDP.step", "FiniteMDP.reset", "FiniteMDP._draw", "FiniteMDP._info")
    homes = {method: getattr(getattr(layer, method), "__module__", None) for method in ("step", "reset")}
    return next((method for method, home in homes.items() if home != type(layer).__module__), None)


def transition_table(env: Env) -> TransitionTable | None:
    if why_no_table(env):
        return None
    core: Any = env.unwrapped
    if isinstance(core, FiniteMDP):
        return core.table._replace(time_limit=time_limit(env))
    outcomes = [[core.P[s][a] for a in range(core.action_space.n)] for s in range(core.observation_space.n)]
    table = TransitionTable.from_outcomes(outcomes, core.initial_state_distrib, time_limit(env))
    try:
        table.check()
    except InputError as error:
        raise InputError(f"{type(core).__name__} is no valid MDP with these arguments: {error}") from None
    if isinstance(core, TaxiEnv):
        table = table._replace(legal=np.array([core.action_mask(state) for state in range(len(outcomes))], bool))
    return table


def grid_layout(env: Env) -> dict[str, Any] | None:
    """For drawing values and policies: a character per cell, those never acted in, and each action's move."""
    core: Any = env.unwrapped
    if (env.observation_space, env.action_space) != (core.observation_space, core.action_space):
        return None
    if isinstance(core, GridWorld):
        return {"rows": core.rows, "closed": core.terminal + "#", "moves": MOVES}
    if isinstance(core, FrozenLakeEnv):
        rows = ["".join(row) for row in np.asarray(core.desc).astype(str)]
        return {"rows": rows, "closed": "GH", "moves": ((0, -1), (1, 0), (0, 1), (-1, 0))}
    if isinstance(core, CliffWalkingEnv):
        return {"rows": ["." * 12] * 3 + ["S" + "X" * 10 + "G"], "closed": "GX", "moves": MOVES}
    return None
