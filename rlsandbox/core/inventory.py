"""Lists all that an object can reach: through attributes and containers, and the user's classes and functions."""

import functools
import random
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium import Space

from rlsandbox.core.definitions import global_names, is_library_module, mentioned_names, module_of
from rlsandbox.core.traced import Traced

ABSENT: Any = object()
NUMBERS = (bool, int, float, np.bool_, np.integer, np.floating)
PLAIN = (*NUMBERS, str, bytes, type(None))

Reads = Mapping[type, Collection[str]]
"""For each class, the attributes of its instances that some code uses."""

_QUICK, _TABLES = frozenset({bool, int, str, type(None)}), frozenset({dict, OrderedDict, set})
_CLASS_BOOKKEEPING = ("__", "_abc_")
_MODULE_TABLES = ("_modules", "_parameters", "_buffers")


class Place(NamedTuple):
    """Where a value lies: under a key of a container, or in an attribute of anything else."""

    label: str
    holder: Any
    key: Any

    def getter(self) -> Callable[[Any, Any], Any]:
        """A function like `dict.get`."""
        holder = self.holder
        if isinstance(holder, dict | type):
            return (holder if isinstance(holder, dict) else vars(holder)).get
        if isinstance(holder, list | deque):
            return lambda index, default: holder[index] if index < len(holder) else default
        return functools.partial(getattr, holder)

    def get(self) -> Any:
        return (self.holder.get if type(self.holder) is dict else self.getter())(self.key, ABSENT)

    def set(self, value: Any) -> None:
        is_item = isinstance(self.holder, dict | list | deque)
        if value is ABSENT:
            self.holder.pop(self.key) if is_item else delattr(self.holder, self.key)
        elif is_item:
            self.holder[self.key] = value
        else:
            setattr(self.holder, self.key, value)


class Inventory:
    """With `reads`, it lists only those attributes of the user's and our own objects, and their numbers apart.

    Two inventories with equal `facts` differ only in those numbers, and in the values of tensors and arrays.
    """

    def __init__(
        self,
        roots: Mapping[str, object],
        reads: Reads | None = None,
        *,
        gradients: bool = True,
        skipping: Iterable[object] = (),
    ) -> None:
        self.places: list[Place] = []
        self.values: list[Any] = []
        """What lay in each place."""
        self.containers: list[tuple[str, Any]] = []
        """Those of which every entry is listed."""
        self.empty: list[Any] = []
        """Layers' tables, which are too many to label."""
        self.numbers: list[Place] = []
        self.objects: list[Any] = []
        """The user's and our own, whose attributes `reads` can tell apart."""
        self.optimizers: list[Any] = []
        self.tensors: list[tuple[str, Any]] = []
        self.arrays: list[tuple[str, np.ndarray]] = []
        self.generators: list[tuple[str, Any]] = []
        self.facts: list[Any] = []
        self._reads, self._gradients, self._torch = reads, gradients, sys.modules.get("torch")
        self._seen: dict[int, tuple[int, object]] = {id(each): (-1, each) for each in skipping}
        # An agent from an installed package is followed as the user's own is.
        kinds = [root if isinstance(root, type) else type(root) for root in roots.values()]
        self._homes = {
            base.__module__ for kind in kinds for base in kind.__mro__ if not _is_foundation(base.__module__)
        }
        for label, root in roots.items():
            self._enter(label, root)

    def _hold(self, label: str, holder: Any, key: Any, value: Any) -> None:
        self.places.append(Place(label, holder, key))
        self.values.append(value)
        self._enter(label, value)

    def _enter(self, label: str, value: Any) -> None:
        if type(value) in _QUICK or isinstance(value, PLAIN):
            self.facts.append(repr(value))
        elif isinstance(value, tuple):
            self.facts.append(len(value))
            for index, item in enumerate(value):
                self._enter(f"{label}.{index}", item)
        elif id(value) in self._seen:
            self.facts.append(self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self.facts.append(type(value))
            self._enter_new(label, value)

    def _enter_new(self, label: str, value: Any) -> None:
        if isinstance(value, dict):
            self._enter_entries(label, value, value.items())
        elif isinstance(value, list | deque):
            self._enter_entries(label, value, enumerate(value))
        elif self._torch and isinstance(value, self._torch.nn.Module):
            self._enter_object(label, value)
        elif isinstance(value, set):
            self.containers.append((label, value))
            self.facts.append(set(value))
        elif self._torch and isinstance(value, self._torch.Tensor):
            self._enter_tensor(label, value)
        elif isinstance(value, np.ndarray):
            self.arrays.append((label, value))
            self.facts.append(f"{value.dtype.str} {value.shape} {value.strides}")
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self.generators.append((label, value))
        elif isinstance(value, types.FunctionType):
            self._enter_function(value)
        elif isinstance(value, type):
            self._enter_class(value)
        elif (parts := _parts_of_wrapper(value)) is not None:
            self._enter(label, parts)
        elif isinstance(value, Space | types.ModuleType) or _is_plumbing(cast(type, type(value))):
            self.facts.append(value)
        else:
            self._enter_object(label, value)

    def _enter_entries(self, label: str, container: Any, entries: Iterable[tuple[Any, Any]]) -> None:
        self.containers.append((label, container))
        self.facts.append(len(container))
        is_optimizer_group = self._reads is not None and isinstance(container, dict) and "params" in container
        for index, (key, value) in enumerate(entries):
            name = label if type(key) is str and key in _MODULE_TABLES else f"{label}.{_written(key, index)}"
            self.facts.append(key) if type(key) in _QUICK else self._enter(name, key)
            if is_optimizer_group and isinstance(value, float):
                self._count_number(Place(name, container, key), value)
            else:
                self._hold(name, container, key, value)

    def _enter_layer(self, label: str, attributes: dict[str, Any]) -> None:
        """Most of its attributes are tables for hooks, which are empty and which nobody replaces."""
        empty = {
            name: each for name, each in attributes.items() if type(each) in _TABLES and name[0] == "_" and not each
        }
        self.empty += empty.values()
        self._enter_entries(label, attributes, [entry for entry in attributes.items() if entry[0] not in empty])

    def _count_number(self, place: Place, value: Any) -> None:
        self.numbers.append(place)
        self.facts.append(number_kind(value).__name__)

    def _enter_tensor(self, label: str, tensor: Any) -> None:
        self.tensors.append((label, tensor))
        self.facts.append((*tensor_signature(tensor), tensor.requires_grad))
        if any(hooks := (tensor._backward_hooks, tensor._post_accumulate_grad_hooks)):
            self._enter(label, hooks)
        if self._gradients and tensor.is_leaf and (tensor.requires_grad or tensor.grad is not None):
            self._hold(f"{label}.grad", tensor, "grad", tensor.grad)

    def _enter_object(self, label: str, value: Any) -> None:
        kind = type(value)
        is_optimizer = self._torch is not None and isinstance(value, self._torch.optim.Optimizer)
        is_layer = self._torch is not None and isinstance(value, self._torch.nn.Module)
        is_own = not (is_optimizer or is_layer) and (kind.__module__.startswith("rlsandbox.") or self._follows(kind))
        self.optimizers += [value] * is_optimizer
        self.objects += [value] * is_own
        if is_own and self._reads is not None:
            self._enter_class(kind, methods=False)
            for name in sorted(self._reads.get(kind, ()), key=lambda name: (name[0] == "_", name)):
                self._enter_attribute(f"{label}.{name}", value, name)
            return
        self._enter(label, kind)
        if is_layer:
            self._enter_layer(label, vars(value))
        elif hasattr(value, "__dict__"):
            # What has several names is labelled by its first, so private ones come last.
            self._enter_entries(label, vars(value), sorted(vars(value).items(), key=lambda entry: entry[0][0] == "_"))
        elif not hasattr(kind, "__slots__"):
            self.facts.append(value)
        for name in _slots(kind):
            self._hold(f"{label}.{name}", value, name, getattr(value, name, ABSENT))

    def _enter_attribute(self, label: str, owner: Any, name: str) -> None:
        own = getattr(owner, "__dict__", {})
        definers = [base for base in type(owner).__mro__ if name in vars(base)]
        is_slot = name in _slots(type(owner))
        value = getattr(owner, name, ABSENT) if is_slot else own.get(name, ABSENT)
        if isinstance(found := vars(definers[0])[name] if value is ABSENT and definers else value, NUMBERS):
            self._count_number(Place(label, owner, name), found)
            return
        self._hold(label, owner if is_slot else own, name, value)
        for base in definers if value is ABSENT else ():  # `super()` may lead to any of them
            self._hold(label, base, name, vars(base)[name])

    def _enter_class(self, kind: type, *, methods: bool = True) -> None:
        self._seen.setdefault(id(kind), (len(self._seen), kind))
        self.facts.append(kind)
        for base in filter(self._follows, kind.__mro__):
            for name, member in list(vars(base).items()):
                is_code = callable(member) or hasattr(member, "__get__")
                if methods if is_code else not name.startswith(_CLASS_BOOKKEEPING):
                    self._hold(f"{base.__name__}.{name}", base, name, member)

    def _enter_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        self.facts.append(code)
        found = [function.__defaults__]
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__" and cell != types.CellType():  # an empty one is a variable not yet assigned
                self._hold(name, cell, "cell_contents", cell.cell_contents)
                found.append(cell.cell_contents)
        self._enter(code.co_name, found[0])
        if self._follows(function):
            for name in global_names(code):
                found.append(function.__globals__.get(name, ABSENT))
                self._hold(name, function.__globals__, name, found[-1])
            for value in found:
                self._enter_module(value, mentioned_names(code))

    def _enter_module(self, module: object, names: frozenset[str]) -> None:
        """As in `config.beta`: the attributes of a module of the user's that a function mentions."""
        if isinstance(module, types.ModuleType) and not is_library_module(module.__name__):
            for name in sorted(names & vars(module).keys()):
                self._hold(f"{module.__name__}.{name}", vars(module), name, vars(module)[name])
                self._enter_module(vars(module)[name], names - {name})

    def _follows(self, definition: types.FunctionType | type) -> bool:
        return (module := module_of(definition)) in self._homes or not is_library_module(module)


def _is_foundation(module: str) -> bool:
    package = module.partition(".")[0]
    return package in ("rlsandbox", "torch", "gymnasium") or package in sys.stdlib_module_names


def number_kind(value: object) -> type:
    return bool if isinstance(value, bool | np.bool_) else int if isinstance(value, int | np.integer) else float


def tensor_signature(tensor: Any) -> tuple[Any, ...]:
    """All about a tensor that compiled code takes for granted, but for its address."""
    return tensor.dtype, tensor.shape, None if tensor.is_sparse else tensor.stride()


def _written(key: object, index: int) -> object:
    return key if isinstance(key, str | int) else index


def _parts_of_wrapper(value: object) -> tuple[Any, ...] | None:
    match value:
        case types.MethodType():
            return value.__func__, value.__self__
        case functools.partial():
            return value.func, value.args, value.keywords
        case staticmethod() | classmethod() | Traced():
            return (value.__wrapped__,)
        case property(fget=function) | functools.cached_property(func=function):
            return (function,)
    return (value.py_func,) if hasattr(type(value), "inspect_llvm") else None  # type: ignore[attr-defined]


@functools.cache
def _is_plumbing(kind: type) -> bool:
    """Loggers, locks and files change without changing a result."""
    package = module_of(kind).partition(".")[0]
    return package in sys.stdlib_module_names and package not in ("types", "argparse")


def _slots(kind: type) -> list[str]:
    return [name for name in getattr(kind, "__slots__", ()) if not name.startswith("__")]
