"""Carries what training has changed in an env over to a newly built one, so that evaluation meets the same world.

A plain copy of the training env would not do. An `EzPickle` env comes out built anew, a closure stays shared, and a
file or a physics engine cannot be copied. So the new env keeps what it was built with, and gets copies of the rest.
"""

import copy
import types
from collections.abc import Iterator
from typing import Any

from gymnasium.utils import EzPickle

from rlsandbox.core.definitions import contents, copy_of_function, is_library_code
from rlsandbox.core.reach import held_by
from rlsandbox.envs.attributes import Digests, attributes_of, digests_of, name_of_layer
from rlsandbox.envs.trust import Env, layers


def carry_over(trained: Env, as_built: list[Digests], new: Env) -> list[str]:
    """`as_built` is of `trained` before its first reset. Returns the user's attributes that could not be copied.

    Where `new` is another env, each wrapper takes from one of its class what both were built with alike. The env
    itself takes nothing, unless it was built just as the trained one was.
    """
    pairs = list(_pairs(trained, as_built, new))
    # What all builds share, such as a table of data, stays shared.
    copies: dict[int, Any] = {id(each): each for each in held_by(new)}
    changes = []
    for old, built, layer in pairs:
        copies[id(old)], now, own = layer, digests_of(old), digests_of(layer)
        for name, value in attributes_of(old).items():
            if built.get(name) != own.get(name):
                continue
            if now[name] != built.get(name):
                changes.append((layer, name, value))
            else:  # a copy that refers to it must get the new env's own
                copies[id(value)] = vars(layer)[name]
    found, lost = [], []
    for layer, name, value in changes:
        try:
            found.append((layer, name, _copy(value, trial := dict(copies))))
            copies = trial
        except Exception:
            lost.append((layer, name))
    if lost:
        new.reset(seed=0)  # so that it has its own of whatever a first reset opens
    for layer, name, value in found:
        vars(layer)[name] = value
    return [f"{name_of_layer(layer)}.{name}" for layer, name in lost if not is_library_code(type(layer))]


def _pairs(trained: Env, as_built: list[Digests], new: Env) -> Iterator[tuple[Any, Digests, Any]]:
    *wrappers, (core, built) = zip(layers(trained), as_built, strict=True)
    if name_of_layer(core) == name_of_layer(new.unwrapped) and built == digests_of(new.unwrapped):
        yield core, built, new.unwrapped
    for layer in reversed(list(layers(new))[:-1]):
        alike = [index for index, (old, _) in enumerate(wrappers) if name_of_layer(old) == name_of_layer(layer)]
        if alike:
            yield *wrappers.pop(alike[-1]), layer


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    """A deep copy that also reaches into closures and `EzPickle` objects."""
    closures, pickled_by_arguments = [], []
    for held in held_by(value, until=copies):
        if isinstance(held, EzPickle):
            pickled_by_arguments.append(held)
            copies[id(held)] = object.__new__(type(held))
        elif isinstance(held, types.FunctionType) and held.__closure__ and not is_library_code(held):
            closures.append(held)
            cells = (copies.setdefault(id(cell), types.CellType()) for cell in held.__closure__)
            copies[id(held)] = copy_of_function(held, tuple(cells))
    for held in pickled_by_arguments:
        vars(copies[id(held)]).update({name: copy.deepcopy(each, copies) for name, each in vars(held).items()})
    for cell in (cell for function in closures for cell in function.__closure__ or ()):
        copies[id(cell)].cell_contents = copy.deepcopy(contents(cell), copies)
    return copy.deepcopy(value, copies)
