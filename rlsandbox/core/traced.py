"""Marks the methods that are pure tensor code, so that an engine may compile them."""

import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

ResultT = TypeVar("ResultT")
Runner = Callable[["Traced", Any, tuple[Any, ...], dict[str, Any]], Any]

_runner: ContextVar[Runner | None] = ContextVar("runner", default=None)


def traced(method: Callable[..., ResultT]) -> Callable[..., ResultT]:
    """Marks a method on tensors, which may include a backward pass and an optimizer's step.

    The compiled engine turns it into machine code, and the reference engine just calls it. On both, an argument that
    is a NumPy array arrives as a tensor on the same memory. An override inherits the mark.
    """
    return method if isinstance(method, Traced) else Traced(method)


class Traced:
    __name__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)

    def __set_name__(self, kind: type, name: str) -> None:
        self.__name__ = name

    def __get__(self, owner: object, kind: type | None = None) -> Any:
        return self if owner is None else types.MethodType(self, owner)

    def __call__(self, owner: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if runner := _runner.get():
            return runner(self, owner, arguments, keywords)
        return self.__wrapped__(owner, *map(_as_tensor, arguments), **{k: _as_tensor(v) for k, v in keywords.items()})


@contextlib.contextmanager
def run_by(runner: Runner | None) -> Iterator[None]:
    """In this block and on this thread, `runner` gets every call of a traced method. With None, they run eagerly."""
    token = _runner.set(runner)
    try:
        yield
    finally:
        _runner.reset(token)


def traced_names(kind: type) -> set[str]:
    """The methods that are marked in a class or in any of its bases."""
    return {name for base in kind.__mro__ for name, member in vars(base).items() if isinstance(member, Traced)}


def mark_overrides(kind: type) -> None:
    for name in traced_names(kind):
        if isinstance(override := getattr(kind, name), types.FunctionType):
            setattr(kind, name, marked := Traced(override))
            marked.__set_name__(kind, name)


def _as_tensor(value: Any) -> Any:
    return sys.modules["torch"].from_numpy(value) if isinstance(value, np.ndarray) else value
