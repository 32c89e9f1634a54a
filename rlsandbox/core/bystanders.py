"""Keeps other threads off the global generators while a run has them, so that neither moves the other's stream."""

import contextlib
import importlib
import random
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np


@contextlib.contextmanager
def diverted(python: random.Random, numpy: np.random.RandomState) -> Iterator[None]:
    """In this block, the threads that are running already find these generators behind `random` and `np.random`."""
    threads = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}
    with contextlib.ExitStack() as stack:
        for module, spare in ((random, python), (np.random, numpy)):
            if threads and type(module) is ModuleType:
                module.__class__ = _diverting(threads, spare)
                stack.callback(setattr, module, "__class__", ModuleType)
        yield


def _diverting(threads: set[int | None], spare: object) -> type[ModuleType]:
    methods = {name for name in dir(spare) if not name.startswith("_")}

    class Diverting(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if name in methods and threading.get_ident() in threads:
                return getattr(spare, name)
            return super().__getattribute__(name)

        def __reduce__(self) -> tuple[Any, ...]:
            return importlib.import_module, (self.__name__,)

    return Diverting
