"""Finds which hooks a subclass overrides, and which settings that leaves without effect."""

import inspect
import types
from collections.abc import Iterable

from rlsandbox.core.fingerprints import is_ours, mentioned_names


def overrides(cls: type, name: str) -> bool:
    """Whether the user's code supplies this hook, or this setting's default."""
    return not is_ours(next(base for base in cls.__mro__ if name in vars(base)))


def reachable_methods(cls: type, *roots: str) -> dict[str, types.FunctionType]:
    """The methods and property getters of `cls` that calling `roots` can lead to."""
    found: dict[str, types.FunctionType] = {}
    pending = list(roots)
    while pending:
        name = pending.pop()
        member = inspect.getattr_static(cls, name, None)
        function = member.fget if isinstance(member, property) else member
        if name not in found and isinstance(function, types.FunctionType):
            found[name] = function
            pending += sorted(mentioned_names(function.__code__))
    return found


def voids(cls: type, hook: str, setting: str) -> bool:
    """Whether `hook` is overridden by code that does not call the hook it replaces, and none reads `setting`."""
    if not overrides(cls, hook):
        return False
    behind_hook = reachable_methods(cls, hook).values()
    users_own = [member for base in cls.__mro__ if not is_ours(base) for member in vars(base).values()]
    return hook not in _names_in(behind_hook) and setting not in _names_in([*behind_hook, *users_own])


def _names_in(members: Iterable[object]) -> set[str]:
    """The names in the functions among `members`, and in the plain functions that they call."""
    functions = [member for member in members if isinstance(member, types.FunctionType)]
    helpers = [function.__globals__.get(name) for function in functions for name in mentioned_names(function.__code__)]
    functions += [helper for helper in helpers if isinstance(helper, types.FunctionType)]
    return set[str]().union(*(mentioned_names(function.__code__) for function in functions))
