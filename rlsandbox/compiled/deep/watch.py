"""Notices when anything that compiled code took for granted has changed, and can put it all back.

Compiled code holds addresses and frozen values, while the user's hooks go on running in Python beside it. A watch
follows some of an agent's attributes through containers, objects, and the globals and closures of the user's functions.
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
from rlsandbox.agents.hooks import definitions
from rlsandbox.core.fingerprints import contents, instructions, is_library_code
from rlsandbox.core.randomness import GlobalRandomness

ABSENT = object()

_PLAIN = (bool, int, float, str, bytes, type(None))
_facts_of = operator.attrgetter("requires_grad", "_backward_hooks", "_post_accumulate_grad_hooks")
_MODULE_TABLES = {name for name, value in vars(torch.nn.Module()).items() if isinstance(value, dict | set)}


class Opaque:
    """A watch does not look inside."""


_NOT_ENTERED = (*_PLAIN, Opaque, Agent, Space, torch.optim.Optimizer, type, types.ModuleType)


class Holder:
    """A container or a closure's cell, and what it held. With `keys`, only that part of a dict."""

    def __init__(self, label: str, owner: Any, keys: Iterable[str] | None = None) -> None:
        self.label, self.owner, self.keys = label, owner, None if keys is None else list(keys)
        self.is_cell = isinstance(owner, types.CellType)
        self.held = self.read()

    def read(self) -> dict[Any, Any]:
        if self.keys is not None:
            return {key: self.owner.get(key, ABSENT) for key in self.keys}
        if self.is_cell:
            return {"": contents(self.owner)}
        return dict(self.owner if isinstance(self.owner, dict) else enumerate(self.owner))

    def write(self, key: Any, value: Any) -> None:
        if self.is_cell:
            self.owner.cell_contents = value
        elif value is ABSENT:
            self.owner.pop(key, None)
        else:
            self.owner[key] = value

    def restore(self) -> None:
        if isinstance(self.owner, dict | types.CellType):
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
        self._seen: dict[int, object] = {}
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
            on_class = next((vars(base)[name] for base in type(self.agent).__mro__ if name in vars(base)), None)
            for member in (on_class, *definitions(self.agent, name)):
                self._enter(f"self.{name}", member)

    def settle(self) -> None:
        """Lay out what `is_unchanged` compares, so that it takes microseconds."""
        whole = [holder for holder in self.holders if holder.keys is None and not holder.is_cell]
        self._empty = [holder.owner for holder in whole if not holder.held]
        self._filled = [holder.owner for holder in whole if holder.held]
        self._lengths = list(map(len, self._filled))
        dicts = [holder for holder in self.holders if isinstance(holder.owner, dict)]
        # A module's tables are watched for what they hold. Nobody replaces them, and they are most of its attributes.
        entries = [(each.owner, key) for each in dicts for key in each.held if key not in _MODULE_TABLES]
        self._dicts, self._keys = [owner for owner, _ in entries], [key for _, key in entries]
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
        return found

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
        return itertools.chain(map(dict.get, self._dicts, self._keys), map(contents, self._cells), *self._sequences)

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
        elif hasattr(value, "__dict__") and not _is_plumbing(value):
            self._enter(label, vars(value))
            for base in itertools.takewhile(lambda base: not is_library_code(base), type(value).__mro__):
                self._enter(label, tuple(member for member in vars(base).values() if callable(member)))

    def _enter_function(self, function: types.FunctionType) -> None:
        if not is_library_code(function):
            names = {each.argval for each in instructions(function.__code__) if each.opname.endswith("_GLOBAL")}
            self.globals_used |= names
            self._hold(Holder("", function.__globals__, sorted(names)))
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                self._hold(Holder(name, cell))

    def _found_tensor(self, label: str, tensor: Tensor) -> None:
        self.tensors.append((label, tensor))

    def _found_generator(self, label: str, generator: np.random.Generator) -> None:
        """Compiled code never draws from one, so its moving on changes nothing."""


class Backup(Watch):
    """A watch that also keeps the tensors' values and gradients, and all random state."""

    def __init__(self, agent: Agent, names: Iterable[str] = (), objects: Iterable[object] = ()) -> None:
        self.values: list[Tensor] = []
        self.gradients: list[tuple[Tensor, Tensor | None, Tensor | None]] = []
        self.generators: list[tuple[str, np.random.Generator, Any]] = []
        self.global_randomness = GlobalRandomness(0).state_dict()
        super().__init__(agent, names, objects)

    def settle(self) -> None:
        """It is never asked to be quick."""

    def restore(self) -> None:
        for holder in dict.fromkeys(change.holder for change in self.changes()):
            holder.restore()
        for (_, tensor), value in zip(self.tensors, self.values, strict=True):
            if not torch.equal(tensor, value):
                tensor.data.copy_(value)
        for tensor, gradient, kept in self.gradients:
            tensor.grad = None if gradient is None or kept is None else gradient.copy_(kept)
        for _, array, old in self.arrays:
            if array.tobytes() != old.tobytes():
                array[...] = old
        for _, generator, state in self.generators:
            generator.bit_generator.state = state
        GlobalRandomness(0).load_state_dict(self.global_randomness)

    def drawn_from(self) -> list[str]:
        """The generators that have moved on, but for torch's own."""
        now = GlobalRandomness(0).state_dict()
        moved = [name for name in ("python", "numpy") if not _are_equal(now[name], self.global_randomness[name])]
        own = [label for label, generator, state in self.generators if generator.bit_generator.state != state]
        return own + [f"{name}'s global generator" for name in moved]

    def _found_tensor(self, label: str, tensor: Tensor) -> None:
        super()._found_tensor(label, tensor)
        self.values.append(tensor.detach().clone())
        if tensor.is_leaf:
            self.gradients.append((tensor, tensor.grad, None if tensor.grad is None else tensor.grad.clone()))

    def _found_generator(self, label: str, generator: np.random.Generator) -> None:
        self.generators.append((label, generator, generator.bit_generator.state))


def _is_plumbing(value: object) -> bool:
    """Loggers, locks and files change without changing a result."""
    package = type(value).__module__.partition(".")[0]
    return package in sys.stdlib_module_names and package not in ("types", "argparse")


def _are_equal(one: tuple[Any, ...], other: tuple[Any, ...]) -> bool:
    return all(map(np.array_equal, one, other))
