"""Notices when anything that compiled code took for granted has changed.

Compiled code holds addresses and frozen values, while the user's hooks go on running in Python beside it. A watch
follows some of an agent's attributes through containers and objects, and through the user's classes and functions
to their globals and closures.
"""

import itertools
import operator
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from rlsandbox.agents.base import Agent
from rlsandbox.agents.deep.dqn import DQN
from rlsandbox.agents.hooks import definitions
from rlsandbox.core.definitions import contents, instructions, is_library_module, mentioned_names
from rlsandbox.networks.shared_trunk import TaskPath

ABSENT = object()

_PLAIN = (bool, int, float, str, bytes, type(None))
_facts_of = operator.attrgetter("requires_grad", "_backward_hooks", "_post_accumulate_grad_hooks")
_CLASS_BOOKKEEPING = {"__annotations__", "__dict__", "__weakref__", "__slotnames__", "_abc_impl"}
_MODULE_TABLES = {name for name, value in vars(torch.nn.Module()).items() if isinstance(value, dict | set)}


class Opaque:
    """A watch does not look inside."""


_NOT_ENTERED = (*_PLAIN, Opaque, Agent, Space, types.ModuleType)


class Holder:
    """A container or a closure's cell, and what it held. With `keys`, only that part of a dict or of a class."""

    def __init__(self, label: str, owner: Any, keys: Iterable[str] | None = None) -> None:
        self.label, self.owner, self.keys = label, owner, None if keys is None else list(keys)
        self.is_cell = isinstance(owner, types.CellType)
        self.entries = vars(owner) if isinstance(owner, type) else owner
        self.is_mapping = isinstance(owner, dict | type)
        self.held = self.read()

    def read(self) -> dict[Any, Any]:
        if self.keys is not None:
            return {key: self.entries.get(key, ABSENT) for key in self.keys}
        if self.is_cell:
            return {"": contents(self.owner)}
        return dict(self.owner if isinstance(self.owner, dict) else enumerate(self.owner))

    def write(self, key: Any, value: Any) -> None:
        if self.is_cell:
            self.owner.cell_contents = value
        elif isinstance(self.owner, type):
            setattr(self.owner, key, value)
        elif value is ABSENT:
            self.owner.pop(key, None)
        else:
            self.owner[key] = value

    def restore(self) -> None:
        if self.is_mapping or self.is_cell:
            for key in self.read() | self.held:
                self.write(key, self.held.get(key, ABSENT))
        else:
            self.owner.clear()
            (self.owner.update if isinstance(self.owner, set) else self.owner.extend)(self.held.values())

    def name_of(self, key: Any) -> str:
        if not isinstance(key, str | int):
            return f"{self.label}.{next(index for index, each in enumerate(self.held | {key: 0}) if each is key)}"
        return self.label if key in _MODULE_TABLES else f"{self.label}.{key}".strip(".")


class Change(NamedTuple):
    holder: Holder
    key: Any
    old: Any
    new: Any

    @property
    def name(self) -> str:
        return self.holder.name_of(self.key)


class Watch:
    """`names` are attributes and methods of the agent. Of `bare_names` it only notices an assignment."""

    def __init__(
        self, agent: Agent, names: Iterable[str] = (), objects: Iterable[object] = (), bare_names: Iterable[str] = ()
    ) -> None:
        self.agent, self.names, self.objects = agent, list[str](), list(objects)
        self.holders = [Holder("self", vars(agent), bare_names)] if bare_names else []
        self.tensors: list[tuple[str, Tensor]] = []
        self.arrays: list[tuple[str, np.ndarray, np.ndarray]] = []
        self.globals_used: set[str] = set()
        self._homes = {base.__module__ for base in type(agent).__mro__ if base not in DQN.__mro__}
        self._ignored: set[tuple[Holder, Any]] = set()
        # The library's optimizer changes with each step, and only its own stand-in looks into it.
        self._seen: dict[int, object] = {id(agent.learner.optimizer): None} if "learner" in vars(agent) else {}  # type: ignore[attr-defined]
        for each in self.objects:
            self._enter(type(each).__name__, vars(each))
        for name in names:
            self.add(name)
        self.settle()

    def add(self, name: str) -> None:
        """Also watch an attribute or a method of the agent. Call `settle` after the last."""
        if name not in self.names:
            self.names.append(name)
            self._hold(Holder("self", vars(self.agent), [name]))
            if name not in vars(self.agent):
                for base in [base for base in type(self.agent).__mro__ if name in vars(base)][:1]:
                    self._hold(Holder("self", base, [name]))
            self._enter(f"self.{name}", tuple(definitions(self.agent, name)))

    def settle(self) -> None:
        """Lay out what `is_unchanged` compares, so that it takes microseconds."""
        whole = [holder for holder in self.holders if holder.keys is None and not holder.is_cell]
        self._empty = [holder.owner for holder in whole if not holder.held]
        self._filled = [holder.owner for holder in whole if holder.held]
        self._lengths = list(map(len, self._filled))
        # A module's tables are watched for what they hold. Nobody replaces them, and they are most of its attributes.
        mappings = [holder for holder in self.holders if holder.is_mapping]
        places = [(each, key) for each in mappings for key in each.held if key not in _MODULE_TABLES]
        places = [place for place in places if place not in self._ignored]
        self._getters, self._keys = [holder.entries.get for holder, _ in places], [key for _, key in places]
        self._cells = [holder.owner for holder in self.holders if holder.is_cell]
        self._sequences = [holder.owner for holder in whole if not isinstance(holder.owner, dict)]
        self._values = list(self._current_values())
        self._tensors = [tensor for _, tensor in self.tensors if tensor.layout == torch.strided]
        self._facts, self._addresses = list(map(_facts_of, self._tensors)), list(map(Tensor.data_ptr, self._tensors))
        self._storages = list(map(Tensor.untyped_storage, self._tensors))  # so that no other takes their addresses

    def is_unchanged(self) -> bool:
        return self.holds_same_objects() and self.has_same_facts() and self.has_same_addresses()

    def holds_same_objects(self) -> bool:
        if any(self._empty) or list(map(len, self._filled)) != self._lengths:
            return False
        return all(map(operator.is_, self._current_values(), self._values)) and not (
            self.arrays and self.changed_arrays()
        )

    def has_same_facts(self) -> bool:
        return list(map(_facts_of, self._tensors)) == self._facts

    def has_same_addresses(self) -> bool:
        return list(map(Tensor.data_ptr, self._tensors)) == self._addresses

    def changed_arrays(self) -> list[str]:
        return [label for label, array, old in self.arrays if array.tobytes() != old.tobytes()]

    def changes(self) -> list[Change]:
        found = []
        for holder in (each for each in self.holders if each.held or each.owner):
            now = holder.read()
            for key in holder.held | now:
                old, new = holder.held.get(key, ABSENT), now.get(key, ABSENT)
                if old is not new and not (type(old) is type(new) and isinstance(old, _PLAIN) and old == new):
                    found.append(Change(holder, key, old, new))
        return [change for change in found if (change.holder, change.key) not in self._ignored]

    def ignore_tensors_but(self, used: Iterable[Tensor]) -> None:
        """One that a graph never reads, such as one that it only stores, may be replaced at will."""
        kept = set(used)
        self.tensors = [(label, tensor) for label, tensor in self.tensors if tensor in kept]
        for holder in (each for each in self.holders if each.is_mapping):
            unused = [key for key, value in holder.held.items() if isinstance(value, Tensor) and value not in kept]
            self._ignored |= {(holder, key) for key in unused}
        self.settle()

    def count(self, value: object) -> int:
        """In how many places it lies."""
        return sum(map(operator.is_, self._values, itertools.repeat(value)))

    def accept(self, swaps: dict[int, Tensor]) -> None:
        """Take things as they are now, where nothing has changed but tensors: each new one by the old one's id."""
        for holder in self.holders:
            if holder.held:
                holder.held = holder.read()
        self.tensors = [(label, swaps.get(id(tensor), tensor)) for label, tensor in self.tensors]
        self.settle()

    def _current_values(self) -> Iterator[Any]:
        return itertools.chain(
            map(operator.call, self._getters, self._keys), map(contents, self._cells), *self._sequences
        )

    def _hold(self, holder: Holder) -> None:
        self.holders.append(holder)
        for key, value in holder.held.items():
            if type(value) in (dict, OrderedDict, set) and not value:  # a module has a dozen such
                self.holders.append(Holder(holder.label if key in _MODULE_TABLES else holder.name_of(key), value))
            elif not isinstance(value, _NOT_ENTERED):
                self._enter(holder.name_of(key), value)

    def _enter(self, label: str, value: Any) -> None:
        if isinstance(value, _NOT_ENTERED) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, Tensor):
            self._found_tensor(label, value)
            self._enter(label, value._backward_hooks)
        elif isinstance(value, np.ndarray):
            self.arrays.append((label, value, value.copy()))
        elif isinstance(value, np.random.Generator):
            self._found_generator(label, value)
        elif isinstance(value, dict | list | set | deque):
            self._hold(Holder(label, value))
        elif isinstance(value, tuple):
            for index, item in enumerate(value):
                self._enter(f"{label}.{index}", item)
        elif isinstance(value, types.MethodType):
            self._enter(label, (value.__func__, value.__self__))
        elif isinstance(value, types.FunctionType):
            self._enter_function(value)
        elif isinstance(value, staticmethod | classmethod | property):
            self._enter(label, value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, type):
            self._enter_class(value)
        elif hasattr(value, "__dict__") and not _is_plumbing(value):
            if isinstance(value, TaskPath):
                label = "self.online" if value.network is vars(self.agent).get("network") else "self.target"
            self._enter(label, vars(value))
            self._enter(label, type(value))

    def _is_followed(self, module: str) -> bool:
        """The walk stops at libraries, but for the modules that the agent's own classes come from."""
        return module in self._homes or not is_library_module(module)

    def _enter_class(self, kind: type) -> None:
        if self._is_followed(kind.__module__):
            # Of an agent's methods, only those that were called count.
            is_skipped = callable if issubclass(kind, Agent) else lambda _: False
            names = [name for name, member in vars(kind).items() if not is_skipped(member)]
            self._hold(Holder(kind.__name__, kind, [name for name in names if name not in _CLASS_BOOKKEEPING]))
            for base in kind.__bases__:
                self._enter(base.__name__, base)

    def _enter_function(self, function: types.FunctionType) -> None:
        if self._is_followed(function.__globals__.get("__name__", "__main__")):
            names = {each.argval for each in instructions(function.__code__) if each.opname.endswith("_GLOBAL")}
            self.globals_used |= names
            self._hold(Holder("", function.__globals__, sorted(names)))
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                self._hold(Holder(name, cell))
            for value in (*map(function.__globals__.get, names), *map(contents, function.__closure__ or ())):
                self._enter_module(value, mentioned_names(function.__code__))

    def _enter_module(self, module: object, names: frozenset[str]) -> None:
        """As in `config.beta`: the attributes of a module of the user's that a function mentions."""
        if isinstance(module, types.ModuleType) and self._is_followed(module.__name__):
            self._hold(Holder(module.__name__, vars(module), sorted(names & vars(module).keys())))
            for name in names:
                self._enter_module(vars(module).get(name), names - {name})

    def _found_tensor(self, label: str, tensor: Tensor) -> None:
        self.tensors.append((label, tensor))

    def _found_generator(self, label: str, generator: np.random.Generator) -> None:
        """Compiled code never draws from one, so its moving on changes nothing."""


def _is_plumbing(value: object) -> bool:
    """Loggers, locks and files change without changing a result."""
    package = type(value).__module__.partition(".")[0]
    return package in sys.stdlib_module_names and package not in ("types", "argparse")
