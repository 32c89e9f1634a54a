"""Finds out which attributes code uses, by running it."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

OnRead = Callable[[Any, str, Any], Any]
"""From an object, a name and its value to the value that the reader gets."""
OnWrite = Callable[[Any, str], None]


@contextlib.contextmanager
def spying(objects: Iterable[object], on_read: OnRead, on_write: OnWrite = lambda *_: None) -> Iterator[None]:
    """Reports what this thread does with the objects' attributes. A class stands for all its instances."""
    targets = list(objects)
    watched, thread = set(map(id, targets)), threading.get_ident()
    kinds = {each if isinstance(each, type) else type(each) for each in targets}

    def is_watched(instance: object) -> bool:
        return (id(instance) in watched or id(type(instance)) in watched) and threading.get_ident() == thread

    def spies_for(kind: Any) -> dict[str, Any]:
        get, assign = kind.__getattribute__, kind.__setattr__

        def read(instance: object, name: str) -> Any:
            if not is_watched(instance):
                return get(instance, name)
            try:
                value = get(instance, name)
            except AttributeError:  # to find it absent is to depend on it too
                on_read(instance, name, None)
                raise
            return on_read(instance, name, value)

        def write(instance: object, name: str, value: Any) -> None:
            if is_watched(instance):
                on_write(instance, name)
            assign(instance, name, value)

        return {"__getattribute__": read, "__setattr__": write}

    with contextlib.ExitStack() as stack:
        for kind, spies in [(kind, spies_for(kind)) for kind in kinds]:
            for name, spy in spies.items():
                stack.enter_context(replaced(kind, name, spy))
        yield


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Gives a class or a module another attribute for a block."""
    own = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if own is None else setattr(owner, name, own)
