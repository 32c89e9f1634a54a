"""Carries what training has changed in an env over to a newly built one, so that evaluation meets the same world.

A plain copy of the training env would not do. An `EzPickle` env comes out built anew, and a file or a physics engine
cannot be copied. So the new env keeps what it was built with, and gets copies of the rest.
"""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rlsandbox.core.definitions import is_library_code
from rlsandbox.core.reach import held_by
from rlsandbox.envs.attributes import Digests, attributes_of, decides_steps, digests_of, name_of_layer
from rlsandbox.envs.copying import deep_copy
from rlsandbox.envs.generators import seeded_reset
from rlsandbox.envs.simulator import Simulator
from rlsandbox.envs.trust import Env, layers


class _Pair(NamedTuple):
    trained: Any
    new: Any
    changed: list[str]
    """The attributes to carry over."""


def carry_over(trained: Env, as_built: list[Digests], new: Env, new_as_built: list[Digests], seed: int) -> list[str]:
    """Each env comes with its digests from before its first reset. Returns a note for each thing that stays behind.

    Each layer of `new` takes from a layer of `trained` that was built just as it was. `seed` is for any early reset.
    """
    pairs, strangers = _pairs(trained, as_built, new, new_as_built)
    if not isinstance(new.unwrapped, Simulator):  # it declares that its world is its own
        pairs = _without_what_wrappers_did(pairs, trained, new, seed)
    names = {name_of_layer(layer) for layer in layers(trained)}
    notes = [
        f"the eval_env's {name_of_layer(layer)} is built otherwise than in training, so it takes over no state."
        for layer in strangers
        if layer is not new.unwrapped and name_of_layer(layer) in names and not is_library_code(type(layer))
    ]
    lost = _copy_over(pairs, new, seed)
    return notes + [
        f"{name} cannot be copied, so evaluation has it anew, and not as training left it." for name in lost
    ]


def _pairs(
    trained: Env, as_built: list[Digests], new: Env, new_as_built: list[Digests]
) -> tuple[list[_Pair], list[Any]]:
    """From the inside out. Also gives the layers of `new` that have no like."""
    left, pairs, strangers = list(zip(layers(trained), as_built, strict=True)), [], []
    for layer, digests in reversed(list(zip(layers(new), new_as_built, strict=True))):
        own = name_of_layer(layer), digests
        if alike := [index for index, (old, built) in enumerate(left) if (name_of_layer(old), built) == own]:
            old, built = left.pop(alike[-1])
            pairs.append(_Pair(old, layer, _changed(old, built)))
        else:
            strangers.append(layer)
    return pairs, strangers


def _changed(layer: Any, built: Digests) -> list[str]:
    now, attributes = digests_of(layer), attributes_of(layer)
    changed = {id(value) for name, value in attributes.items() if now[name] != built.get(name) and _can_change(value)}

    def moves_unseen(held: Any) -> bool:
        """No digest tells where an iterator stands, or that a view or a bound method belongs to what has changed."""
        is_read = isinstance(held, Iterator) and not (isinstance(held, io.IOBase) and (held.closed or held.writable()))
        return is_read or id(held.base if isinstance(held, np.ndarray) else held) in changed

    return [
        name
        for name, value in attributes.items()
        if now[name] != built.get(name) or any(map(moves_unseen, held_by(value, until=[id(layer)])))
    ]


def _can_change(value: object) -> bool:
    return not isinstance(value, int | float | str | tuple | np.generic | None)


def _without_what_wrappers_did(pairs: list[_Pair], trained: Env, new: Env, seed: int) -> list[_Pair]:
    """Wrappers may edit the env beneath them, as by drawing its gravity. An `eval_env` without them must not get that.

    Where it only lacks some, the env takes over what its own first reset would set. Under other wrappers, nothing.
    """
    if not pairs or (core := pairs[0]).new is not new.unwrapped:
        return pairs
    paired = {id(layer) for pair in pairs for layer in pair[:2]}
    extra, lacking = (
        any(decides_steps(each) and id(each) not in paired for each in layers(env)) for env in (new, trained)
    )
    if extra:
        return pairs[1:]
    if lacking:
        built = digests_of(core.new)
        seeded_reset(new, seed)
        core = core._replace(changed=[name for name in _changed(core.new, built) if name in core.changed])
    return [core, *pairs[1:]]


def _copy_over(pairs: list[_Pair], new: Env, seed: int) -> list[str]:
    """Returns the user's attributes that cannot be copied."""
    copies: dict[int, Any] = {id(each): each for each in held_by(new)}  # what all builds share stays shared
    found, lost = [], []
    for trained, layer, changed in pairs:
        copies[id(trained)], own = layer, attributes_of(layer)
        # A copy that refers to something unchanged must get the new env's own.
        kept = {name: value for name, value in attributes_of(trained).items() if name in own and name not in changed}
        copies |= {id(value): own[name] for name, value in kept.items() if _can_change(value)}
        # Its plain values are put back after any early reset.
        found += [(layer, name, own[name]) for name, value in kept.items() if not _can_change(value)]
    for trained, layer, changed in pairs:
        for name in changed:
            more = dict(copies)  # a copy that fails must leave no half-made parts behind
            try:
                value = deep_copy(getattr(trained, name), more, past_ez_pickle=True)
            except Exception:
                lost.append((layer, name))
            else:
                found.append((layer, name, value))
                copies = more
    # A first reset may open what cannot be copied. And a wrapper in the middle of a game may not pass a reset on.
    if lost or any(changed and layer is not new.unwrapped and decides_steps(layer) for _, layer, changed in pairs):
        seeded_reset(new, seed)
    for layer, name, value in found:
        object.__setattr__(layer, name, value)
    return [f"{name_of_layer(layer)}.{name}" for layer, name in lost if not is_library_code(type(layer))]
