"""The one way to `rlsandbox.compiled`. It is found by name, so nothing depends on it, and all works without it."""

import contextlib
import functools
import importlib
import importlib.util
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import ParamSpec, TypeVar

_NAME = "rlsandbox.compiled"
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def accelerator() -> ModuleType | None:
    return None if isinstance(found := _engine_or_cause(), str) else found


def why_no_accelerator() -> str:
    """One line, which is empty where there is an accelerator."""
    return found if isinstance(found := _engine_or_cause(), str) else ""


@functools.cache
def _engine_or_cause() -> ModuleType | str:
    try:
        spec = importlib.util.find_spec(_NAME)
        return importlib.import_module(_NAME) if spec and spec.origin else f"{_NAME} is missing"
    except Exception as error:  # a Numba that does not fit NumPy or LLVM raises more than ImportError
        first_line = str(error).strip().partition("\n")[0]
        return f"{_NAME} cannot be imported ({type(error).__name__}: {first_line})"


def lazy_njit(function: Callable[_Arguments, _Result], *, checks_indices: bool = True) -> Callable[_Arguments, _Result]:
    """For plain loops over arrays: compiled as they stand at their first call, if they can be.

    A call that fails is repeated in Python, so the function must not raise once it has changed its arguments.
    """
    quickest: Callable[_Arguments, _Result] | None = None

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        nonlocal quickest
        if quickest is not function and (engine := accelerator()):
            with contextlib.suppress(Exception):  # Numba raises more than its own errors at code that it does not know
                quickest = quickest or engine.compile_loops(function, checks_indices)
                return quickest(*arguments, **keywords)
        result = function(*arguments, **keywords)
        quickest = function  # Python has managed, so the fault was the compiler's
        return result

    vars(call)["loops"] = function
    return call


def loops_of(value: object) -> Callable[..., object] | None:
    """The plain function behind one of `lazy_njit`, for compiled code that calls it."""
    return vars(value).get("loops") if isinstance(value, FunctionType) else None
