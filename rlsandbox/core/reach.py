"""Finds what an object holds, however deep."""

import functools
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rlsandbox.core.definitions import contents

_HOLD_NOTHING = (bool, int, float, str, bytes, type(None), np.generic, type, types.ModuleType)


def held_by(root: object, skipping: Iterable[str] = (), until: Iterable[int] = ()) -> Iterator[Any]:
    """`root` and all that its attributes, containers and closures lead to, once each and in a fixed order.

    It leaves out the attributes named in `skipping`, and the objects whose ids are in `until`.
    """
    seen, skipped = set(until), frozenset(skipping)
    found = [] if id(root) in seen else [root]
    seen.add(id(root))
    for value in found:  # it grows on the way
        yield value
        for part in _parts(value, skipped):
            if not isinstance(part, _HOLD_NOTHING) and id(part) not in seen:
                seen.add(id(part))
                found.append(part)


def _parts(value: Any, skipped: frozenset[str]) -> Iterable[Any]:
    match value:
        case dict():
            return value.values()
        case list() | tuple() | deque():
            return value
        case np.ndarray():
            return value.flat if value.dtype.hasobject else ()
        case types.GeneratorType():
            return value.gi_frame.f_locals.values() if value.gi_frame else ()
        case types.FunctionType():
            return [*map(contents, value.__closure__ or ()), value.__defaults__]
        case types.MethodType() | types.BuiltinFunctionType():
            return [value.__self__]
        case functools.partial():
            return value.func, value.args, value.keywords
    package = getattr(type(value), "__module__", "builtins").partition(".")[0]
    if package in sys.stdlib_module_names and package != "types":  # a logger, say, leads to the whole process
        return ()
    slots = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())}
    return [part for name, part in {**getattr(value, "__dict__", {}), **slots}.items() if name not in skipped]
