"""Tells whether a method is still the library's own, so that a short cut that was written for it holds."""

import types

from rlsandbox.core.definitions import module_of


def is_stock(owner: object, *methods: str) -> bool:
    """`is_stock(agent, "DQN.choose")`: whether `agent.choose` is DQN's, and neither overridden nor patched."""
    return first_changed(owner, *methods) is None


def first_changed(owner: object, *methods: str) -> str | None:
    for method in methods:
        name = method.rpartition(".")[2]
        member = _definition(owner, name)
        function = member.fget if isinstance(member, property) else member
        is_ours = isinstance(function, types.FunctionType) and module_of(function).startswith("rlsandbox.")
        if not is_ours or function.__code__.co_qualname != method:  # type: ignore[attr-defined]
            return name
    return None


def _definition(owner: object, name: str) -> object:
    """DQN asks at each update, where `inspect.getattr_static` would take a twentieth of the run."""
    for holder in owner.__mro__ if isinstance(owner, type) else (owner, *type(owner).__mro__):
        if name in (members := getattr(holder, "__dict__", {})):
            return members[name]
    return None
