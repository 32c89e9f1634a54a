"""Refuses what only looks like a Gymnasium env: vector envs, and those written for the old gym."""

import contextlib
import copy
import inspect
import math
from typing import Any

import gymnasium

from rlsandbox.core.errors import InputError, NonFiniteError, as_number
from rlsandbox.core.randomness import GlobalRandomness
from rlsandbox.envs.trust import Env

_USE_GYMNASIUM = "Port it to Gymnasium, or wrap it with Shimmy's GymV21CompatibilityV0 or GymV26CompatibilityV0."


def name_of(env: Env) -> str:
    spec = env.unwrapped.spec
    return spec.id if spec else type(env.unwrapped).__name__


def checked_env(env: Any) -> Env:
    if isinstance(env, gymnasium.vector.VectorEnv) or hasattr(env, "num_envs"):
        raise InputError("a vector env cannot be used. Pass a single env, and run in parallel with workers.")
    if not isinstance(env, gymnasium.Env):
        if hasattr(env, "step") and hasattr(env, "reset"):
            raise InputError(f"{type(env).__name__} is not a gymnasium.Env. Is it an old gym env? {_USE_GYMNASIUM}")
        raise InputError(f"an env is a Gymnasium id, a function that makes one, or an instance, not {env!r}.")
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), gymnasium.Space):
            raise InputError(f"{name_of(env)} needs an {space} from gymnasium.spaces.")
    try:
        inspect.signature(env.unwrapped.reset).bind(seed=0)
    except TypeError:
        raise _old_protocol(env) from None
    return env


def first_reset(env: Env, seed: int) -> tuple[Any, dict[str, Any]]:
    first: Any = env.reset(seed=seed)
    if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
        raise _old_protocol(env)
    return first


def checked_reward(reward: Any) -> float:
    number: float = reward if type(reward) is float else as_number(reward, "the reward")
    if not math.isfinite(number):
        raise NonFiniteError(f"the reward is {number}")
    return number


def try_out(spare: Env) -> None:
    """Take one step on a copy that is thrown away."""
    with GlobalRandomness(0), contextlib.closing(spare):
        try:
            first_reset(spare, 0)
            actions = copy.deepcopy(spare.unwrapped.action_space)
            actions.seed(0)
            step = spare.unwrapped.step(actions.sample())
        except InputError:
            raise
        except Exception:
            return  # any other fault is for the run to report, with its traceback
    if len(step) != 5:
        raise _old_protocol(spare)


def _old_protocol(env: Env) -> InputError:
    return InputError(
        f"{name_of(env)} follows the old gym protocol: reset(seed=...) must return (observation, info), and "
        f"step (observation, reward, terminated, truncated, info). {_USE_GYMNASIUM}"
    )
