"""Which actions an env allows: from its `action_masks()`, or from `info["action_mask"]`."""

import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.envs.toy_text import TaxiEnv

from rlsandbox.core.errors import EnvError
from rlsandbox.core.fingerprints import is_library_code
from rlsandbox.envs.trust import Env, layers

_OR_IGNORE = "To ignore the env's masks, set action_masks=False."


def mask_method(env: Env) -> Callable[[], Any] | None:
    methods = (getattr(layer, "action_masks", None) for layer in layers(env))
    return next(filter(callable, methods), None)


def holds_by_default(env: Env) -> bool:
    """Taxi's own mask is only a hint, as every action is defined there. A mask that the user has put on it is not."""
    if not isinstance(env.unwrapped, TaxiEnv) or mask_method(env):
        return True
    kinds = [kind for layer in layers(env) for kind in type(layer).__mro__ if not is_library_code(kind)]
    functions = [member.__code__ for kind in kinds for member in vars(kind).values() if hasattr(member, "__code__")]
    return any(code.co_name == "action_mask" or "action_mask" in code.co_consts for code in functions)


def mask_size(actions: Space[Any]) -> int:
    """An entry for each value of each part of an action. 0 where actions cannot be masked."""
    if isinstance(actions, spaces.Discrete | spaces.MultiDiscrete):
        return spaces.flatdim(actions)
    return 2 * spaces.flatdim(actions) if isinstance(actions, spaces.MultiBinary) else 0


def checked_mask(given: Any, size: int, *, has_ended: bool = False) -> np.ndarray | None:
    """A copy, as envs may reuse their array. None where all is allowed."""
    if given is None:
        return None
    has_parts = isinstance(given, tuple | list) and len(given) > 0 and np.ndim(given[0]) > 0
    values = np.concatenate(given) if has_parts else np.ravel(given)
    entries = values.tolist()
    if len(entries) != size or not set(entries) <= {0, 1}:
        raise EnvError(
            f"the action mask is {reprlib.repr(entries)}",
            f"It must hold a 1 or a 0, or True or False, for each of the {size} actions. {_OR_IGNORE}",
        )
    if not any(entries):
        if has_ended:
            return None
        raise EnvError(
            "no action is legal, though the episode has not ended",
            f"Let the env terminate there, or allow an action. {_OR_IGNORE}",
        )
    return values.astype(bool)
