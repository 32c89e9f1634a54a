"""Methods that the user has set on rlsandbox's or Gymnasium's classes, as in `DQN.next_value = f`.

Another process imports those classes afresh, so the patches must travel with the work.
"""

import contextlib
import sys
import types
from collections.abc import Iterator

from rlsandbox.core.definitions import copy_of_function, is_library_code

Patch = tuple[type, str, types.FunctionType]


def find_patches() -> list[Patch]:
    """As copies: after `functools.wraps`, a function would be pickled as the name of the method that it replaces."""
    modules = [sys.modules[name] for name in sorted(sys.modules) if name.startswith(("rlsandbox.", "gymnasium."))]
    return [
        (cls, name, copy_of_function(member))
        for module in filter(None, modules)
        for cls in vars(module).values()
        if isinstance(cls, type) and cls.__module__ == module.__name__
        for name, member in vars(cls).items()
        if isinstance(member, types.FunctionType) and not is_library_code(member)
    ]


@contextlib.contextmanager
def applied(patches: list[Patch]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for cls, name, function in patches:
            if name in vars(cls):
                stack.callback(setattr, cls, name, vars(cls)[name])
            else:
                stack.callback(delattr, cls, name)
            setattr(cls, name, function)
        yield
