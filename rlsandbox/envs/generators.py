"""Seeds every random generator that an env holds, and not only the one that `reset(seed=...)` reaches."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from rlsandbox.core.fingerprints import digest, state_digest
from rlsandbox.core.randomness import Stream, derive_env_seed
from rlsandbox.core.reach import held_by
from rlsandbox.envs.trust import Env

_GLOBAL = (random.random.__self__, np.random.random.__self__)  # type: ignore[attr-defined]


@contextlib.contextmanager
def generators_seeded(env: Env, seed: int) -> Iterator[None]:
    """Afterwards each is as it was."""
    with contextlib.ExitStack() as undo:
        for index, holder in enumerate(_holders(env)):
            _seed(holder, derive_env_seed(seed, Stream.HELD_BY_ENV, index), undo)
        yield


def seeded_reset(env: Env, seed: int) -> None:
    with generators_seeded(env, seed):
        env.reset(seed=seed)


def generator_states(env: Env) -> list[tuple[str, str]]:
    """Each generator that it may draw from: a name for messages, and a digest of where it stands."""
    states = [
        ("NumPy's global generator", digest(np.random.get_state())),
        ("Python's random", digest(random.getstate())),
    ]
    if torch := sys.modules.get("torch"):
        states.append(("torch's global generator", digest(torch.get_rng_state())))
    for holder in _holders(env):
        name = "self.np_random" if holder is env.unwrapped else f"a {type(holder).__name__} that it holds"
        generator = getattr(holder, "_np_random", holder)
        states.append((name, state_digest(generator.get_state() if hasattr(generator, "manual_seed") else generator)))
    return states


def _holders(env: Env) -> list[Any]:
    spaces = [env.unwrapped.observation_space, env.unwrapped.action_space]  # they may be its class's
    return list(filter(_is_random, held_by([env, *spaces], skipping=("_np_random", "spec", "_cached_spec"))))


def _is_random(value: object) -> bool:
    kinds: tuple[type, ...] = np.random.Generator, np.random.RandomState, random.Random, gymnasium.Space, gymnasium.Env
    if torch := sys.modules.get("torch"):
        kinds += (torch.Generator,)
    is_exempt = isinstance(value, random.SystemRandom | gymnasium.Wrapper) or any(value is each for each in _GLOBAL)
    return isinstance(value, kinds) and not is_exempt


def _seed(holder: Any, seed: int, undo: contextlib.ExitStack) -> None:
    match holder:
        case gymnasium.Space() | gymnasium.Env():
            if (own := getattr(holder, "_np_random", None)) or isinstance(holder, gymnasium.Space):
                undo.callback(setattr, holder, "_np_random", own)
            holder._np_random = np.random.default_rng(seed)
        case np.random.Generator():
            bits: Any = holder.bit_generator
            undo.callback(bits.__setstate__, bits.__getstate__())  # unlike `state`, it covers what `spawn` draws on
            bits.__setstate__(type(bits)(seed).__getstate__())
        case np.random.RandomState():
            undo.callback(holder.set_state, holder.get_state(legacy=False))
            holder.seed(seed)
        case random.Random():
            undo.callback(holder.setstate, holder.getstate())
            holder.seed(seed)
        case _:
            undo.callback(holder.set_state, holder.get_state())
            holder.manual_seed(seed)
