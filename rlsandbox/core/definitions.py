"""What can be read off a function or a class: its instructions, what it mentions, and whose code it is."""

import abc
import dis
import functools
import sys
import types
from typing import Any

from rlsandbox.core.sources_on_disk import home_of_dependency, is_library_file


@functools.lru_cache(maxsize=1024)
def instructions(code: types.CodeType) -> tuple[dis.Instruction, ...]:
    """The bytecode of a function, and of the functions and comprehensions inside it."""
    inner = [instructions(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return sum(inner, tuple(dis.get_instructions(code)))


@functools.lru_cache(maxsize=1024)
def mentioned_names(code: types.CodeType) -> frozenset[str]:
    """Every global and attribute name in a function."""
    inner = [mentioned_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return frozenset(code.co_names).union(*inner)


@functools.lru_cache(maxsize=1024)
def global_names(code: types.CodeType) -> list[str]:
    return sorted({each.argval for each in instructions(code) if each.opname.endswith("_GLOBAL")})


@functools.lru_cache(maxsize=1024)
def meaning(code: types.CodeType) -> tuple[Any, ...]:
    """Its instructions, with constants by value and locals by number. No instruction loads a docstring."""
    by_value = {*dis.hasconst, *dis.hasname}
    steps = [(each.opname, each.argval if each.opcode in by_value else each.arg) for each in dis.get_instructions(code)]
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    inner = [value for _, value in steps if isinstance(value, types.CodeType | frozenset)]
    outline = [step[:1] if isinstance(step[1], types.CodeType | frozenset) else step for step in steps]
    return repr(outline), inner, parameters, code.co_exceptiontable


def contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that is not assigned yet
        return None


def is_library_code(definition: types.FunctionType | type) -> bool:
    """Whether it was written in a library, where a walk through the user's code may stop."""
    return is_library_module(module_of(definition))


def module_of(definition: types.FunctionType | type) -> str:
    """Where it was written. A decorator may relabel a function's `__module__`, and a class from C may have none."""
    if isinstance(definition, types.FunctionType):
        return str(definition.__globals__.get("__name__", "__main__"))
    module = str(getattr(definition, "__module__", "builtins"))
    # A class that `type()` makes from an abstract base is put down to the module that did the work.
    return "__main__" if module == "abc" and getattr(abc, definition.__name__, None) is not definition else module


def is_wholly_library(value: object) -> bool:
    """Whether neither its class, nor a patch, nor an attribute of its own gives it any of the user's functions."""
    members = [member for holder in (value, *type(value).__mro__) for member in vars(holder).values()]
    own = [each for each in members if isinstance(each, types.FunctionType | types.MethodType | functools.partial)]
    return is_library_code(type(value)) and all(
        isinstance(each, types.FunctionType) and is_library_code(each) for each in own
    )


def is_library_module(module_name: str) -> bool:
    if (package := module_name.partition(".")[0]) in sys.stdlib_module_names:
        return True
    if module_name == "__main__" or (file := getattr(sys.modules.get(module_name), "__file__", None)) is None:
        return False
    # An editable NumPy keeps its compiled modules in a build folder, outside the package.
    return is_library_file(file) or home_of_dependency(package) is not None


def copy_of_function(
    function: types.FunctionType, closure: tuple[types.CellType, ...] | None = None
) -> types.FunctionType:
    """A new function with the same code, under the name that the code itself has."""
    parts = function.__code__, function.__globals__, None, function.__defaults__, closure or function.__closure__
    duplicate = types.FunctionType(*parts)
    duplicate.__kwdefaults__ = function.__kwdefaults__
    return duplicate
