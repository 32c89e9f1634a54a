"""Finds which hooks a subclass overrides, and which settings that leaves without effect."""

import inspect
import types
from collections.abc import Iterator

from rlsandbox.records.digests import is_ours, mentioned_names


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
    """Whether `hook` is overridden by code that neither reads `setting` nor calls the hook it replaces."""
    if not overrides(cls, hook):
        return False
    names = {name for function in _users_functions(cls, hook) for name in mentioned_names(function.__code__)}
    return not names & {hook, setting}


def _users_functions(cls: type, hook: str) -> Iterator[types.FunctionType]:
    for method in reachable_methods(cls, hook).values():
        yield method
        helpers = (method.__globals__.get(name) for name in mentioned_names(method.__code__))
        yield from (helper for helper in helpers if isinstance(helper, types.FunctionType))
