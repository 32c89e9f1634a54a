"""Methods that the user has set on rlsandbox's or Gymnasium's classes, as in `DQN.next_value = f`.

Another process imports those classes afresh, so the patches must travel with the work.
"""

import contextlib
import sys
import types
from collections.abc import Iterator

from rlsandbox.core.definitions import copy_of_function, is_library_code
from rlsandbox.core.traced import Traced

Patch = tuple[type, str, types.FunctionType | Traced]


def find_patches() -> list[Patch]:
    """As copies: after `functools.wraps`, a function would be pickled as the name of the method that it replaces."""
    modules = [sys.modules[name] for name in sorted(sys.modules) if name.startswith(("rlsandbox.", "gymnasium."))]
    return [
        (cls, name, Traced(copy_of_function(code)) if isinstance(member, Traced) else copy_of_function(code))
        for module in filter(None, modules)
        for cls in vars(module).values()
        if isinstance(cls, type) and cls.__module__ == module.__name__
        for name, member in vars(cls).items()
        if isinstance(code := member.__wrapped__ if isinstance(member, Traced) else member, types.FunctionType)
        and not is_library_code(code)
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
