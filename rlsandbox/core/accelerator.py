"""The one way to `rlsandbox.compiled`. It is found by name, so nothing depends on it, and all works without it."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from types import ModuleType
from typing import ParamSpec, TypeVar

_NAME = "rlsandbox.compiled"
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def accelerator() -> ModuleType | None:
    spec = importlib.util.find_spec(_NAME)
    return importlib.import_module(_NAME) if spec and spec.origin else None


def lazy_njit(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For plain loops over arrays: compiled as they stand at their first call, if they can be."""

    @functools.cache
    def quickest() -> Callable[_Arguments, _Result]:
        return engine.compile_loops(function) if (engine := accelerator()) else function

    return functools.wraps(function)(lambda *arguments, **keywords: quickest()(*arguments, **keywords))
