"""Finds the user's code in an agent, and lets it run on a throwaway copy without leaving a mark."""

import contextlib
import functools
import types
import warnings
from collections.abc import Iterator

from rlsandbox.core.definitions import module_of
from rlsandbox.core.inventory import Inventory
from rlsandbox.core.randomness import GlobalRandomness
from rlsandbox.core.snapshot import Snapshot
from rlsandbox.core.traced import Traced

_FUNCTIONS = (types.FunctionType, types.MethodType, functools.partial)


def is_built_in(definition: types.FunctionType | type) -> bool:
    return module_of(definition).startswith(("rlsandbox.agents.", "builtins"))


def assigned_hooks(agent: object) -> dict[str, object]:
    return {name: value for name, value in vars(agent).items() if isinstance(value, _FUNCTIONS)}


def own_code(agent: object) -> dict[str, object]:
    """The user's methods and properties by name: those of a subclass, and those assigned to the agent or a class."""
    found = {}
    for base in reversed(type(agent).__mro__[:-1]):
        for name, member in vars(base).items():
            is_decorated = isinstance(member, Traced) or module_of(member) == "contextlib"
            code = getattr(member, "__wrapped__", member) if is_decorated else member
            if isinstance(code, types.FunctionType):
                is_own = not is_built_in(code)
            else:
                is_code = (callable(code) or hasattr(code, "__get__")) and not name.startswith("__")
                is_own = isinstance(code, _FUNCTIONS) or (is_code and not is_built_in(base))
            if is_own:
                found[name] = member
    return found | assigned_hooks(agent)


@contextlib.contextmanager
def leaving_no_mark(agent: object, *more_code: object) -> Iterator[None]:
    """Afterwards the global generators, and the globals, closures and class attributes of its code, are as before."""
    with GlobalRandomness(0), warnings.catch_warnings(action="ignore"):
        before = Snapshot(Inventory({"class": type(agent), "more": more_code} | own_code(agent)), draws=False)
        try:
            yield
        finally:
            before.restore()
