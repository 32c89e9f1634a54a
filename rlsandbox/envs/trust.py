"""Decides when a table or a simulator is the whole truth about an env, and may stand in for its `step`."""

import functools
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any, Generic

import gymnasium
import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from rlsandbox.core.definitions import module_of
from rlsandbox.core.errors import InputError, whole_number
from rlsandbox.core.stock import first_changed
from rlsandbox.envs.finite import FiniteMDP
from rlsandbox.envs.gridworld import MOVES, GridWorld
from rlsandbox.envs.minigrid import is_minigrid
from rlsandbox.envs.simulator import Simulator
from rlsandbox.envs.table import TransitionTable
from rlsandbox.envs.twins import TWINS, TableTwin

Env = gymnasium.Env[Any, Any]

_TOY_TEXT = (CliffWalkingEnv, FrozenLakeEnv, TaxiEnv)
_HARMLESS_WRAPPERS = (OrderEnforcing, PassiveEnvChecker, TimeLimit)


def layers(env: Env) -> Iterator[Any]:
    """The wrappers from the outside in, and last the env itself."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def clocks(env: Env) -> list[tuple[Any, str]]:
    """Each layer that counts an episode's steps apart from a simulator, and the attribute that it counts in."""
    wrappers = [(layer, "_elapsed_steps") for layer in layers(env) if isinstance(layer, TimeLimit)]
    return [*wrappers, (env.unwrapped, "elapsed")] if isinstance(env.unwrapped, FiniteMDP) else wrappers


def time_limit(env: Env) -> int:
    """The longest that an episode can last, or 0 where no limit is declared."""
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)]
    if isinstance(env.unwrapped, FiniteMDP) and env.unwrapped.table.time_limit:
        limits.append(env.unwrapped.table.time_limit)
    if isinstance(env.unwrapped, Simulator) and env.unwrapped.time_limit is not None:
        limits.append(whole_number("time_limit", env.unwrapped.time_limit))
    if is_minigrid(env) and getattr(env.unwrapped, "fixed_max_steps", True):  # or BabyAI sets it at each reset
        limits.append(env.unwrapped.max_steps)  # type: ignore[attr-defined]
    return min(limits, default=0)


def why_no_table(env: Env) -> str | None:
    core = env.unwrapped
    if not isinstance(core, (FiniteMDP, *_TOY_TEXT)):
        return f"{type(core).__name__} has no transition table"
    if isinstance(core, _TOY_TEXT) and type(core) not in _TOY_TEXT:
        return f"{type(core).__name__} is a subclass, so its table may not be the whole truth"
    if getattr(core, "fickle_passenger", False):
        return "fickle_passenger is not in Taxi's table"
    return _why_more_than_its_dynamics(env)


def why_no_simulator(env: Env) -> str | None:
    """None where the env is a `Simulator`, or has a twin, that compiled code may step in its place."""
    core, name = env.unwrapped, type(env.unwrapped).__name__
    if isinstance(core, (FiniteMDP, *_TOY_TEXT)):
        return why_no_table(env)
    if not isinstance(core, (Simulator, *TWINS)):
        return f"{name} is no Simulator, and has no twin or transition table"
    if not (isinstance(core, Simulator) or type(core) in TWINS):
        return f"{name} is a subclass, so its twin may not be the whole truth"
    try:
        simulator_of(env, None)
    except (AttributeError, TypeError, ValueError) as error:
        return f"{name} has constants that its twin cannot take ({error})"
    return _why_more_than_its_dynamics(env)


def simulator_of(env: Env, table: TransitionTable | None) -> Simulator:
    core = env.unwrapped
    return core if isinstance(core, Simulator) else TableTwin(core, table) if table else TWINS[type(core)](core)


def _why_more_than_its_dynamics(env: Env) -> str | None:
    *wrappers, core = layers(env)
    for wrapper in wrappers:
        if type(wrapper) not in _HARMLESS_WRAPPERS:
            return f"the wrapper {type(wrapper).__name__} may change what {type(core).__name__} does"
    for layer in (*wrappers, core):
        if method := _own_dynamics(layer):
            return f"{type(layer).__name__} has its own {method}"
    return "the env renders each step" if core.render_mode == "human" else None


def is_as_shipped(env: Env) -> bool:
    """Whether only Gymnasium's default wrappers lie around it, and no method has been replaced."""
    *wrappers, _ = layers(env)
    return all(type(each) in _HARMLESS_WRAPPERS for each in wrappers) and not any(map(_own_dynamics, layers(env)))


def _own_dynamics(layer: Any) -> str | None:
    if "action_masks" in dir(layer):
        return "action_masks"
    if isinstance(layer, FiniteMDP):
        return first_changed(layer, "FiniteMDP.step", "FiniteMDP.reset", "FiniteMDP._draw", "FiniteMDP._info")
    if isinstance(layer, Simulator):
        return first_changed(layer, "Simulator.step", "Simulator.reset", "Simulator._observation")
    return _first_not_by_gymnasium(layer)


def _first_not_by_gymnasium(layer: Any) -> str | None:
    """Among all its methods and its module's functions, but for those that only draw or close it."""
    bases = [base for base in type(layer).__mro__ if base not in (Generic, object)]
    methods = [item for holder in (layer, *bases) for item in vars(holder).items()]
    in_module = getattr(inspect.getmodule(type(layer)), "__dict__", {})
    for name, member in (*methods, *(item for item in in_module.items() if not _is_plain_import(*item))):
        if "render" not in name and name != "close" and _is_foreign_code(member):
            return str(name)
    return None


def _is_plain_import(name: str, member: Any) -> bool:
    """Such as `deepcopy`, `cos`, or one of Gymnasium's functions with some arguments filled in."""
    if isinstance(member, functools.partial):
        return not _is_foreign_code(member.func)
    if not callable(member) or getattr(member, "__name__", None) != name:
        return False
    return isinstance(member, np.ufunc) or module_of(member).partition(".")[0] in sys.stdlib_module_names


def _is_foreign_code(member: Any) -> bool:
    match member:
        case property(fget=inner) | staticmethod(__func__=inner) | classmethod(__func__=inner):
            return _is_foreign_code(inner)
        case types.FunctionType():
            return not module_of(member).startswith("gymnasium.")
        case type() | types.GetSetDescriptorType():
            return False
    return callable(member) or hasattr(member, "__get__")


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
