"""Digests of code and data, so that an edit is noticed: before a run continues, and before a cache is trusted.

The user's code is followed from the live objects, which works in a notebook too, through every global,
closure and helper that it mentions. Comments and line numbers do not count.
"""

import dis
import functools
import hashlib
import importlib.util
import inspect
import itertools
import random
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlsandbox.core.tensors import as_array

_PACKAGE = Path(__file__).resolve().parents[1]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_PLAIN = (type(None), bool, int, float, complex, str, bytes, bytearray, range, slice, Path, np.generic, np.dtype)
# The standard library's objects that hold data or code, by module.
_BY_VALUE = ("array", "datetime", "decimal", "fractions", "operator", "re")
_BY_ATTRIBUTES = ("argparse", "functools", "types")


def digest(*values: Any) -> str:
    return _Walk(values).hash.hexdigest()[:16]


def state_digest(*values: Any) -> str:
    """Like `digest`, but a generator or a counter that has moved on counts as changed."""
    return _Walk(values, with_positions=True).hash.hexdigest()[:16]


def user_modules(*values: Any) -> list[types.ModuleType]:
    """The user's own modules that `values` depend on. Another machine may not have them."""
    return list(_Walk(values).user_modules)


@functools.cache
def own_source_digest(*parts: str) -> str:
    """A digest of these files and folders of rlsandbox."""
    paths = [_PACKAGE / part for part in parts]
    files = [file for path in paths for file in (sorted(path.rglob("*.py")) if path.is_dir() else [path])]
    return digest([file.read_text(encoding="utf-8") for file in files if file.exists()])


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


def is_library_code(definition: types.FunctionType | type) -> bool:
    """Whether it was written in an installed package, where a walk through the user's code may stop."""
    return is_library_module(_module_of(definition))


@functools.cache
def _is_library_file(file: str) -> bool:
    path = Path(file).resolve()
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return installed or path.is_relative_to(_STANDARD_LIBRARY) or path.is_relative_to(_PACKAGE)


def _module_of(definition: types.FunctionType | type) -> str:
    """Where it was written. A decorator may relabel a function's `__module__`, and a class from C may have none."""
    if isinstance(definition, types.FunctionType):
        return str(definition.__globals__.get("__name__", "__main__"))
    return str(getattr(definition, "__module__", "builtins"))


def is_library_module(module_name: str) -> bool:
    if module_name.partition(".")[0] in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return module_name != "__main__" and file is not None and _is_library_file(file)


class _Walk:
    def __init__(self, root: Any, *, with_positions: bool = False) -> None:
        self._with_positions = with_positions
        self.hash = hashlib.sha256()
        self.user_modules: dict[types.ModuleType, None] = {}
        self._open: list[int] = []
        self._numbers: dict[int, int] = {}
        self._queue: list[Any] = []
        self._visit(root)
        for value in self._queue:  # it grows on the way
            if isinstance(value, types.FunctionType | type):
                self._visit_definition(value)
            else:
                self._visit_object(value)

    def _note(self, *facts: Any) -> None:
        self.hash.update(repr(facts).encode())

    def _visit(self, value: Any) -> None:
        if isinstance(value, _PLAIN):
            self._note(value)
        elif id(value) in self._open:
            self._note("cycle")
        else:
            self._open.append(id(value))
            self._visit_compound(value)
            self._open.pop()

    def _visit_compound(self, value: Any) -> None:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            self._visit(as_array(value))
        elif isinstance(value, np.ndarray):
            self._note(value.dtype.str, value.shape)
            self._visit(value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).digest())
        elif isinstance(value, list | tuple | deque):
            self._note("sequence", len(value))
            for item in value:
                self._visit(item)
        elif isinstance(value, Mapping) and not _is_environment(value):
            self._visit((getattr(value, "default_factory", None), list(value.items())))
        elif isinstance(value, set | frozenset):
            self._note(sorted(digest(item) for item in value))
        elif isinstance(value, types.CodeType):
            self._visit((value.co_code, value.co_names, value.co_varnames, value.co_consts))
        elif isinstance(value, types.FunctionType | type):
            self._enqueue(value)
        elif isinstance(value, types.MethodType):
            self._visit((value.__func__, value.__self__))
        elif isinstance(value, functools.partial):
            self._visit((value.func, value.args, value.keywords))
        elif isinstance(value, property):
            self._visit((value.fget, value.fset))
        elif isinstance(value, types.ModuleType | types.BuiltinFunctionType | np.ufunc):
            self._note(value.__name__)
        elif wrapped := inspect.getattr_static(value, "__wrapped__", None):  # staticmethod, njit, cache
            self._visit(value.__wrapped__ if inspect.isdatadescriptor(wrapped) else wrapped)
        else:
            self._enqueue(value)

    def _enqueue(self, value: Any) -> None:
        """Objects are visited once each and in turn, since they may refer to one another in long chains."""
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._queue)
            self._queue.append(value)
        self._note("object", self._numbers[id(value)])

    def _visit_object(self, value: Any) -> None:
        kind = type(value)
        self._visit(kind)
        package = _module_of(kind).partition(".")[0]
        if self._with_positions:
            self._visit(_position(value))
        if package == "pandas" and not hasattr(value, "__len__"):  # a time, a span or a dtype
            self._note(value)
        elif package == "pandas" and hasattr(value, "to_numpy"):
            pandas = sys.modules["pandas"]
            table = value if isinstance(value, pandas.DataFrame | pandas.Series) else pandas.Series(value)
            self._visit((list(getattr(value, "columns", ())), pandas.util.hash_pandas_object(table).to_numpy()))
        elif isinstance(value, np.random.Generator):
            seed = getattr(value.bit_generator.seed_seq, "entropy", None)
            self._visit("unseeded" if isinstance(seed, int) and seed.bit_length() > 100 else seed)
        elif package in _BY_VALUE:
            self._note(getattr(value, "pattern", value))
        # Loggers, locks and files change from launch to launch without changing a result.
        elif package not in sys.stdlib_module_names or package in _BY_ATTRIBUTES:
            slots = {name: getattr(value, name, None) for name in getattr(kind, "__slots__", ())}
            attributes = getattr(value, "__dict__", {}) | slots
            if "_np_random" in attributes:  # Gymnasium makes it at the first draw, and every run seeds it
                attributes["_np_random"] = None
            self._visit(sorted(attributes.items()))

    def _visit_definition(self, definition: types.FunctionType | type) -> None:
        module = _module_of(definition)
        if isinstance(definition, types.FunctionType):
            self._visit((definition.__defaults__, definition.__kwdefaults__))
            self._visit([contents(cell) for cell in definition.__closure__ or ()])
        if is_library_module(module):
            self._note(module, definition.__qualname__)
            self._visit_source_of(module)
            return
        self._remember(sys.modules.get(module))
        if isinstance(definition, types.FunctionType):
            self._visit_function(definition)
        else:
            self._visit(definition.__bases__)
            self._visit(sorted(item for item in vars(definition).items() if _is_authored(*item)))

    def _visit_function(self, function: types.FunctionType) -> None:
        self._visit(function.__code__)
        names, imported = mentioned_names(function.__code__), ""
        for instruction in instructions(function.__code__):
            if instruction.opname == "IMPORT_NAME":
                self._visit_source_of(imported := instruction.argval)
            elif instruction.opname == "IMPORT_FROM":
                self._visit_source_of(f"{imported}.{instruction.argval}")
            elif instruction.opname == "LOAD_GLOBAL" and instruction.argval in function.__globals__:
                self._visit_global(function.__globals__[instruction.argval], names)
        for cell in function.__closure__ or ():
            if isinstance(contents(cell), types.ModuleType):
                self._visit_global(cell.cell_contents, names)

    def _visit_global(self, value: Any, names: frozenset[str]) -> None:
        self._visit(value)
        if isinstance(value, types.ModuleType) and not is_library_module(value.__name__):
            self._remember(value)
            for name in sorted(names & vars(value).keys()):
                self._visit_global(vars(value)[name], names - {name})

    def _visit_source_of(self, module_name: str) -> None:
        """For code that is not followed object by object: an installed package, or a late import."""
        if module_name.partition(".")[0] in {*sys.stdlib_module_names, "rlsandbox", ""}:
            return
        try:
            spec = importlib.util.find_spec(module_name)
        except (ImportError, ValueError, AttributeError):  # not a module
            return
        if spec and spec.origin and spec.origin.endswith(".py"):
            self.hash.update(Path(spec.origin).read_bytes())

    def _remember(self, module: types.ModuleType | None) -> None:
        if module is not None and module.__name__ != "__main__":
            self.user_modules[module] = None


def contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that is not assigned yet
        return None


def _position(value: object) -> object:
    match value:
        case np.random.Generator():
            return value.bit_generator.state
        case np.random.RandomState():
            return value.get_state()
        case random.Random() if not isinstance(value, random.SystemRandom):
            return value.getstate()
        case itertools.count():
            return repr(value)
    return None


def _is_environment(mapping: Mapping[Any, Any]) -> bool:
    return type(mapping).__module__ == "os"


def _is_authored(name: str, value: Any) -> bool:
    """False for what Python adds to a class by itself, such as its line number."""
    return isinstance(value, types.FunctionType) or not name.startswith(("__", "_abc_"))
