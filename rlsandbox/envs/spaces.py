"""Spaces as plain data for saved agents, and which spaces mean the same to an agent."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlsandbox.core.errors import InputError
from rlsandbox.envs.parts import Codes, Texts


def space_to_tree(space: Space[Any]) -> dict[str, Any]:
    match space:
        case Texts():
            return {"texts": space.texts}
        case Codes():
            return {"low": space.low, "high": space.high, "codes": list(space.counts)}
        case spaces.Discrete():
            return {"discrete": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"multi_discrete": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"multi_binary": list(space.shape)}
        case spaces.Box():
            return {"low": space.low, "high": space.high}
        case spaces.Tuple():
            return {"tuple": [space_to_tree(inner) for inner in space.spaces]}
        case spaces.Dict():
            return {"dict": [[key, space_to_tree(inner)] for key, inner in space.spaces.items()]}
    raise InputError(f"cannot save the space {space}.")


def space_from_tree(tree: dict[str, Any]) -> Space[Any]:
    match tree:
        case {"texts": texts}:
            return Texts(texts)
        case {"low": low, "high": high, "codes": counts}:
            return Codes(spaces.Box(low, high, dtype=low.dtype), counts)
        case {"discrete": size, "start": start}:
            return spaces.Discrete(size, start=start)
        case {"multi_discrete": sizes, "start": start}:
            return spaces.MultiDiscrete(sizes, start=start)
        case {"multi_binary": shape}:
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        case {"low": low, "high": high}:
            return spaces.Box(low, high, dtype=low.dtype)
        case {"tuple": inner}:
            return spaces.Tuple([space_from_tree(part) for part in inner])
    return spaces.Dict([(key, space_from_tree(part)) for key, part in tree["dict"]])


def means_the_same(known: Any, given: Any, *, are_actions: bool) -> bool:
    """Whether values of `given` mean to an agent what it learned in `known`. Bounds of observed floats may differ."""
    match known, given:
        case spaces.Box(), spaces.Box():
            if (known.shape, known.dtype.kind == "f") != (given.shape, given.dtype.kind == "f"):
                return False
            if are_actions:
                return np.allclose(known.low, given.low) and np.allclose(known.high, given.high)
            return bool(np.can_cast(given.dtype, known.dtype) or known.dtype not in (np.uint8, np.bool_))
        case spaces.Tuple(), spaces.Tuple():
            keys: Any = range(len(known)) if len(known) == len(given) else None
        case spaces.Dict(), spaces.Dict():
            keys = known.keys() if known.keys() == given.keys() else None
        case Texts(), Texts():
            return len(known.texts) == len(given.texts) == 1 or set(given.texts) <= set(known.texts)
        case spaces.Discrete(), spaces.Discrete():
            return bool((known.n, known.start) == (given.n, given.start))
        case spaces.MultiDiscrete(), spaces.MultiDiscrete():
            return np.array_equal(known.nvec, given.nvec) and np.array_equal(known.start, given.start)
        case spaces.MultiBinary(), spaces.MultiBinary():
            return known.shape == given.shape
        case _:
            return bool(known == given)
    return keys is not None and all(means_the_same(known[key], given[key], are_actions=are_actions) for key in keys)
