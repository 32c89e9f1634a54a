"""Finds which attributes an agent's code can come to read, and so which settings an override leaves without effect."""

import functools
import inspect
import types
from collections.abc import Iterator
from typing import Literal

from rlsandbox.core.definitions import contents, instructions, is_library_code, mentioned_names


def names_reached(owner: object, *methods: str) -> set[str]:
    """The names that `methods` of a class or an instance mention, and those that the methods so named do, and so on.

    It errs toward more: any `.update` counts as a call of the agent's own.
    """
    reached = {"check_settings"}  # to check a setting is not to give it effect
    pending = list(methods)
    defined = set[str]().union(*map(vars, _holders(owner)))
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            for function in definitions(owner, name) if name in defined else ():
                pending += (
                    mentioned := _names_in_library(function) if is_library_code(function) else _names_in(function)
                )
                if name not in mentioned:  # it never calls the method that it overrides
                    break
    return reached


def definitions(owner: object, name: str) -> Iterator[types.FunctionType]:
    """The function behind a method or a property, and then those that it overrides."""
    for holder in _holders(owner):
        if name in vars(holder) and (function := _function_behind(vars(holder)[name])):
            yield function


def _holders(owner: object) -> tuple[object, ...]:
    return owner.__mro__ if isinstance(owner, type) else (owner, *type(owner).__mro__)


def reads_second_argument(owner: object, method: str) -> bool:
    """Merely to hand it on to `super()` is not to read it. True also wherever that cannot be told."""
    hook = getattr(owner, method)
    if isinstance(hook, types.FunctionType):  # set on the instance, so without a self
        return _use_of_argument(hook.__code__, 1, method) != "none"
    if not isinstance(getattr(hook, "__func__", None), types.FunctionType):
        return True
    uses = (_use_of_argument(function.__code__, 2, method) for function in definitions(owner, method))
    return next((use for use in uses if use != "handed on"), "read") == "read"


@functools.lru_cache(maxsize=256)
def _use_of_argument(code: types.CodeType, position: int, method: str) -> Literal["none", "handed on", "read"]:
    if position >= code.co_argcount:  # it is among *arguments
        return "read"
    words: list[str] = []
    for each in instructions(code):
        names = each.argval if isinstance(each.argval, tuple) else [each.argval]  # an instruction may name two
        words += ["()"] if "CALL" in each.opname else [name if isinstance(name, str) else "" for name in names]
    first, second = code.co_varnames[position - 1 : position + 1]
    call_of_super = [method, first, second, "()"] if "super" in words else None
    handed_on = sum(words[index : index + 4] == call_of_super for index in range(len(words)))
    if words.count(second) > handed_on or "locals" in words:
        return "read"
    return "handed on" if handed_on else "none"


def _function_behind(member: object) -> types.FunctionType | None:
    match member:
        case types.FunctionType():
            return member
        case property(fget=inner) | functools.cached_property(func=inner) | functools.partial(func=inner):
            return _function_behind(inner)
        case types.MethodType(__func__=inner) | staticmethod(__func__=inner) | classmethod(__func__=inner):
            return _function_behind(inner)
    return None


def _names_in(function: types.FunctionType) -> set[str]:
    """With those in the user's helper functions and classes, which may be handed the agent."""
    names: set[str] = set()
    functions = [function]
    for each in functions:  # it grows on the way
        names |= (mentioned := mentioned_names(each.__code__))
        closed_over = [contents(cell) for cell in each.__closure__ or ()]
        functions += [inner for inner in closed_over if inspect.isfunction(inner) and inner not in functions]
        for helper in filter(callable, map(each.__globals__.get, mentioned)):
            if isinstance(helper, type) and is_library_code(helper):
                continue
            members = map(_function_behind, vars(helper).values() if isinstance(helper, type) else [helper])
            functions += [found for found in members if found and found not in functions and not is_library_code(found)]
    return names


_names_in_library = functools.lru_cache(maxsize=1024)(_names_in)
