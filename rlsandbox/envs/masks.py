"""Which actions an env allows: from its `action_masks()`, or from `info["action_mask"]`."""

import inspect
import itertools
import reprlib
from collections.abc import Iterator
from typing import Any, cast

import cloudpickle
import numpy as np
from gymnasium import ActionWrapper, Space, spaces
from gymnasium.envs.toy_text import TaxiEnv
from gymnasium.wrappers import HumanRendering, RecordVideo, RenderCollection

from rlsandbox.core.definitions import is_library_code, is_wholly_library, module_of
from rlsandbox.core.errors import EnvError
from rlsandbox.core.randomness import GlobalRandomness
from rlsandbox.envs.trust import Env, layers

_OR_IGNORE = "To ignore the env's masks, set action_masks=False."
_LEAVE_MASKS_ALONE = ("gymnasium.", "stable_baselines3.")


def mask_giver(env: Env) -> Any:
    """The outermost layer with `action_masks` as a method or a property, if there is one."""
    members = ((layer, inspect.getattr_static(layer, "action_masks", None)) for layer in layers(env))
    return next((layer for layer, member in members if callable(member) or hasattr(member, "__get__")), None)


def ask_for_mask(giver: Any) -> Any:
    found = giver.action_masks
    return found() if callable(found) else found


def doubts_about_masks(env: Env, *, has_given_any: bool) -> list[str]:
    if not has_given_any:
        is_observed = isinstance(env.observation_space, spaces.Dict) and "action_mask" in env.observation_space.spaces
        return ['its observation\'s "action_mask" is only an input. To have it hold, put it in info.'] * is_observed
    giver = mask_giver(env)
    return [
        f"the wrapper {type(layer).__name__} changes actions, and may lie above the mask, which is for the actions "
        "beneath it. Give that wrapper an action_masks() method."
        for layer in itertools.takewhile(lambda layer: layer is not giver, layers(env))
        if isinstance(layer, ActionWrapper)
    ]


def holds_by_default(env: Env) -> bool | None:
    """Taxi's own mask is only a hint, as every action is defined there. A mask that the user has put on it is not.

    None where a copy of the env cannot be made or stepped to find out.
    """
    if not isinstance(env.unwrapped, TaxiEnv) or mask_giver(env) is not None:
        return True
    if not is_library_code(cast(Any, TaxiEnv.action_mask)):
        return True
    if all(is_wholly_library(layer) and module_of(type(layer)).startswith(_LEAVE_MASKS_ALONE) for layer in layers(env)):
        return False
    try:
        with GlobalRandomness(0):
            # A deep copy would share the closures, which may hold the user's own instance.
            spare = cloudpickle.loads(cloudpickle.dumps(env))
            taxi = spare.unwrapped
            masks = (info["action_mask"] for info in _infos_in_all_states(spare) if "action_mask" in info)
            return any(not np.array_equal(mask, TaxiEnv.action_mask(taxi, taxi.s)) for mask in masks)
    except Exception:
        return None


def _infos_in_all_states(spare: Any) -> Iterator[dict[str, Any]]:
    """Takes each action in each of Taxi's states, and draws nothing on a screen or into a video."""
    taxi, space = spare.unwrapped, spare.action_space
    taxi.render_mode = None
    for layer in layers(spare):
        if isinstance(layer, HumanRendering | RecordVideo | RenderCollection):
            vars(layer).update(step=layer.env.step, reset=layer.env.reset)
    space.seed(0)
    actions = space.start + np.arange(space.n) if isinstance(space, spaces.Discrete) else [space.sample()]
    yield spare.reset(seed=0)[1]
    for state, action in itertools.product(taxi.P, actions):
        taxi.s = state
        _, _, terminated, truncated, info = spare.step(action)
        yield info
        if terminated or truncated:
            yield spare.reset()[1]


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
