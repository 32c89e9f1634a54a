"""Digests of code and data, so that an edit is noticed: before a run continues, and before a cache is trusted.

The user's code is followed from the live objects, which works in a notebook too, through every global,
closure and helper that it mentions. Comments, docstrings, line numbers and the names of locals do not count.
"""

import contextlib
import functools
import hashlib
import inspect
import itertools
import os
import random
import sys
import types
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlsandbox.core.definitions import (
    contents,
    instructions,
    is_library_code,
    is_library_module,
    meaning,
    mentioned_names,
    module_of,
)
from rlsandbox.core.privacy import is_long_secret
from rlsandbox.core.sources_on_disk import file_digest, home_of_dependency, package_digests
from rlsandbox.core.tensors import as_array

_PLAIN = (type(None), bool, int, float, complex, str, bytes, bytearray, range, slice, Path, np.generic, np.dtype)
# The standard library's objects that hold data or code, by module.
_BY_VALUE = ("array", "datetime", "decimal", "fractions", "operator", "re")
_BY_ATTRIBUTES = ("_thread", "argparse", "functools", "types")
_BY_NAME = {"getattr", "vars", "__dict__", "globals", "eval", "modules"}
"""Code that mentions one of these may reach what it does not mention."""


def digest(*values: Any) -> str:
    return _Walk(values).hash.hexdigest()[:16]


class Fingerprint(NamedTuple):
    digest: str
    secrets: set[str]
    """Those met with on the way, which a stored message must not repeat."""
    own: str
    """Of the user's code alone, so that an upgrade of a library leaves it as it is. Empty where there is none."""


def fingerprint(*values: Any) -> Fingerprint:
    """Like `digest`, but it errs toward "differs": whole packages, patches and seeded generators count too."""
    walk = _Walk(values, is_thorough=True)
    packages, variables = package_digests(walk.imported), walk.variables()
    whole = digest(walk.hash.digest(), packages, *variables)
    own_packages = {name: found for name, found in packages.items() if home_of_dependency(name) is None}
    own = digest(walk.own_hash.digest(), own_packages, *variables) if walk.has_own_code or own_packages else ""
    return Fingerprint(whole, walk.secrets, own)


def state_digest(*values: Any) -> str:
    """Like `digest`, but a generator or a counter that has moved on counts as changed."""
    return _Walk(values, with_positions=True).hash.hexdigest()[:16]


def user_modules(*values: Any) -> list[types.ModuleType]:
    """The user's own modules that `values` depend on. Another machine may not have them."""
    return list(_Walk(values).user_modules)


def _is_own_file(module_name: str) -> bool:
    return bool(getattr(sys.modules[module_name], "__file__", None)) and not is_library_module(module_name)


class _Walk:
    def __init__(self, root: Any, *, with_positions: bool = False, is_thorough: bool = False) -> None:
        self._with_positions, self._is_thorough = with_positions, is_thorough
        self.imported: set[str] = set()
        """The modules that are not followed object by object: libraries, and those that a function imports."""
        self.secrets: set[str] = set()
        self.hash, self.own_hash = hashlib.sha256(), hashlib.sha256()
        self.has_own_code = self._is_in_own_code = self._reads_variables = False
        self._texts: set[str] = set()
        self.user_modules: dict[types.ModuleType, None] = {}
        self._open: list[int] = []
        self._numbers: dict[int, int] = {}
        self._queue: list[Any] = []
        self._visit(root)
        for value in self._queue:  # it grows on the way
            self._is_in_own_code = is_thorough and _is_own(value)
            self.has_own_code |= self._is_in_own_code
            if isinstance(value, types.FunctionType | type):
                self._visit_definition(value)
            elif isinstance(value, types.ModuleType):
                self._visit_namespace(vars(value))
            else:
                self._visit_object(value)

    def variables(self) -> list[tuple[str, str]]:
        """Those of the environment that are named anywhere, if any of the user's code reads such variables."""
        named = sorted(item for item in os.environ.items() if item[0] in self._texts) if self._reads_variables else []
        for name, value in named:
            self._look_for_secret(name, value)
        return named

    def _note(self, *facts: Any) -> None:
        self.hash.update(text := repr(facts).encode())
        if self._is_in_own_code:
            self.own_hash.update(text)

    def _visit(self, value: Any) -> None:
        if isinstance(value, _PLAIN):
            self._note(value)
            if self._is_thorough and isinstance(value, str):
                self._texts.add(value)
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
            if self._is_thorough and len(value) == 2:  # any named value comes by as such a pair
                self._look_for_secret(*value)
            for item in value:
                self._visit(item)
        elif isinstance(value, Mapping) and not _is_environment(value):
            self._visit((getattr(value, "default_factory", None), list(value.items())))
        elif isinstance(value, set | frozenset):
            self._note(sorted(item if isinstance(item, str) else digest(item) for item in value))
        elif isinstance(value, types.CodeType):
            self._visit(meaning(value))
        elif isinstance(value, types.FunctionType | type):
            self._enqueue(value)
        elif isinstance(value, types.MethodType):
            self._visit((value.__func__, value.__self__))
        elif isinstance(value, functools.partial):
            self._visit((value.func, value.args, value.keywords))
        elif isinstance(value, property):
            self._visit((value.fget, value.fset))
        elif isinstance(value, types.ModuleType):
            self._visit_module(value)
        elif isinstance(value, types.BuiltinFunctionType | np.ufunc):
            self._note(value.__name__)
        elif wrapped := inspect.getattr_static(value, "__wrapped__", None):  # staticmethod, njit, cache
            self._visit(value.__wrapped__ if inspect.isdatadescriptor(wrapped) else wrapped)
        else:
            self._enqueue(value)

    def _look_for_secret(self, name: Any, value: Any) -> None:
        if isinstance(name, str) and is_long_secret(name, value):
            self.secrets.add(value)

    def _enqueue(self, value: Any) -> None:
        """Objects are visited once each and in turn, since they may refer to one another in long chains."""
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._queue)
            self._queue.append(value)
        self._note("object", self._numbers[id(value)])

    def _visit_object(self, value: Any) -> None:
        kind = type(value)
        self._visit(kind)
        package = module_of(kind).partition(".")[0]
        if self._with_positions or (self._is_thorough and _hides_its_seed(value)):
            self._visit(_position(value))
        if self._is_thorough and package == "torch" and hasattr(value, "_c"):  # TorchScript keeps its weights in C++
            self._visit(value.state_dict())
        elif package == "pandas" and not hasattr(value, "__len__"):  # a time, a span or a dtype
            self._note(value)
        elif package == "pandas" and hasattr(value, "to_numpy"):
            pandas = sys.modules["pandas"]
            table = value if isinstance(value, pandas.DataFrame | pandas.Series) else pandas.Series(value)
            self._visit((list(getattr(value, "columns", ())), pandas.util.hash_pandas_object(table).to_numpy()))
        elif isinstance(value, np.random.Generator):
            seed = getattr(value.bit_generator.seed_seq, "entropy", None)
            self._visit("unseeded" if isinstance(seed, int) and seed.bit_length() > 100 else seed)
        elif self._is_thorough and package == "sqlite3" and hasattr(value, "backup"):  # a connection made at import
            with contextlib.suppress(value.Error):
                self._visit([file_digest(Path(file)) for *_, file in value.execute("PRAGMA database_list") if file])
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
        module = module_of(definition)
        if isinstance(definition, types.FunctionType):
            self._visit((definition.__defaults__, definition.__kwdefaults__))
            self._visit([contents(cell) for cell in definition.__closure__ or ()])
        if is_library_module(module):
            self._note(module, definition.__qualname__)
            self._visit_source_of(module)
            if self._is_thorough and isinstance(definition, type) and module not in sys.stdlib_module_names:
                self._visit((definition.__bases__, sorted(filter(_may_be_a_patch, vars(definition).items()))))
            return
        self._remember(sys.modules.get(module))
        if isinstance(definition, types.FunctionType):
            self._visit_function(definition)
        else:
            self._visit(definition.__bases__)
            self._visit(sorted(item for item in vars(definition).items() if _is_authored(*item)))

    def _visit_function(self, function: types.FunctionType) -> None:
        self._visit(function.__code__)
        names, namespace = mentioned_names(function.__code__), function.__globals__
        self._reads_variables |= not names.isdisjoint({"environ", "getenv"})
        self._texts |= {each.argval for each in instructions(function.__code__) if isinstance(each.argval, str)}
        for instruction, following in itertools.pairwise(instructions(function.__code__)):
            if instruction.opname == "IMPORT_NAME":  # a relative import leads into its own package
                self.imported |= {instruction.argval, namespace.get("__package__") or ""} - {""}
                if self._is_thorough and instruction.argval in sys.modules:  # the script may have set its values
                    self._visit_global(sys.modules[instruction.argval], names)
            elif instruction.opname == "LOAD_GLOBAL" and instruction.argval in namespace:
                takes_a_member = following.opname in ("LOAD_ATTR", "LOAD_METHOD") and _BY_NAME.isdisjoint(names)
                self._visit_global(namespace[instruction.argval], names if takes_a_member else None)
                self._look_for_secret(instruction.argval, namespace[instruction.argval])
        if not names.isdisjoint({"import_module", "__import__"}):
            self.imported |= {name for name in list(sys.modules) if name != "__main__" and _is_own_file(name)}
            self.imported |= {text for text in function.__code__.co_consts if isinstance(text, str) and text}
        if not names.isdisjoint({"globals", "eval", "modules"}):
            self._visit_namespace(namespace, (types.FunctionType, *_PLAIN))

    def _visit_global(self, value: Any, names: frozenset[str] | None) -> None:
        """Of the user's module only what is named counts, so that adding an agent to it changes no other."""
        if names is None or not isinstance(value, types.ModuleType) or is_library_module(value.__name__):
            self._visit(value)
            return
        self._remember(value)
        for name in sorted(names & vars(value).keys()):
            self._visit_global(vars(value)[name], names - {name})

    def _visit_module(self, module: types.ModuleType) -> None:
        if is_library_module(module.__name__):
            self._note(module.__name__)
            self.imported.add(module.__name__)
        else:
            self._remember(module)
            self._enqueue(module)

    def _visit_namespace(self, namespace: dict[str, Any], kinds: tuple[type, ...] = (object,)) -> None:
        members = [item for item in namespace.items() if not item[0].startswith("__") and isinstance(item[1], kinds)]
        self._visit(sorted(members))

    def _visit_source_of(self, module_name: str) -> None:
        """The one file of an installed package in which a class or a function was written."""
        if module_name.partition(".")[0] not in {*sys.stdlib_module_names, "rlsandbox"}:
            self.imported.add(module_name)
            if (file := Path(sys.modules[module_name].__file__ or "")).suffix == ".py" and file.is_file():
                self.hash.update(file.read_bytes())

    def _remember(self, module: types.ModuleType | None) -> None:
        if module is not None and module.__name__ != "__main__" and module.__name__ in sys.modules:
            self.user_modules[module] = None


def _is_own(value: object) -> bool:
    """Whether it is the user's module, function or class, or an object of such a class."""
    if isinstance(value, types.ModuleType):
        return True  # only the user's are visited
    return not is_library_code(value if isinstance(value, types.FunctionType | type) else type(value))


def _hides_its_seed(value: object) -> bool:
    """Whether only its state tells which seed a generator was given. The global ones are seeded for each run."""
    if isinstance(value, np.random.RandomState):
        return value is not np.random.mtrand._rand and value._bit_generator.seed_seq is None
    return isinstance(value, random.Random) and value is not getattr(random.random, "__self__", None)


def _may_be_a_patch(member: tuple[str, Any]) -> bool:
    name, value = member
    if isinstance(value, types.FunctionType):
        return not is_library_code(value)
    return isinstance(value, int | float) and not name.startswith("_")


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
    if name.startswith("__annotate"):  # from Python 3.14, a function that holds line numbers
        return False
    is_defaults = name in ("__pydantic_fields__", "__attrs_attrs__")
    return is_defaults or isinstance(value, types.FunctionType) or not name.startswith(("__", "_abc_"))
