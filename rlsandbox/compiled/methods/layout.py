"""Lays an object's attributes out in one block of 8-byte slots, which compiled code reads and writes.

A number takes a slot. An array stays where it is: its slots hold its address, its shape, and its owner if compiled
code has made it. A random generator stays too. A part such as a replay, a list of like parts and a dict of arrays get
blocks of their own. Text and tuples are compiled in as constants. Anything else is left out, so a method that uses it
does not compile.
"""

import inspect
import random
import types
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlsandbox.agents.base import Agent
from rlsandbox.agents.readings import EnvReading, Fixed, Reading
from rlsandbox.agents.tabular.table import TabularAgent
from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.core.definitions import instructions, is_library_code, is_library_module, mentioned_names, module_of
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.sources_on_disk import own_source_digest
from rlsandbox.envs.simulator import Simulator

GENERATOR_SLOTS = ("state", "next_uint64", "next_uint32", "next_double")

# These properties cannot change within a run, so their values are laid out instead of their code.
_FIXED: Any = (
    Agent.name,
    Agent.n_actions,
    Agent.state_shape,
    TabularAgent.n_states,
    Simulator.rng,
    Simulator.np_random,
)


@dataclass
class Layout:
    kind: type
    substitutes: Mapping[str, Any] = field(default_factory=dict)
    """Methods, properties and arrays that take the place of the object's own."""
    keeps_arrays: bool = False
    """Whether other code holds its arrays' addresses, so that none may be replaced."""
    methods: dict[str, types.FunctionType] = field(default_factory=dict)
    """An overridden one is named as `overridden` names it."""
    properties: set[str] = field(default_factory=set)
    scalars: dict[str, tuple[int, type]] = field(default_factory=dict)
    arrays: dict[str, tuple[int, np.dtype[Any], int]] = field(default_factory=dict)
    generators: dict[str, int] = field(default_factory=dict)
    parts: dict[str, tuple[int, "Layout", bool]] = field(default_factory=dict)
    """With whether it is a list of them."""
    constants: dict[str, Any] = field(default_factory=dict)
    left_out: dict[str, type] = field(default_factory=dict)
    assigned: set[str] = field(default_factory=set)
    size: int = 0
    key: str = ""
    """Changes with anything that the compiled code depends on, the values of globals included."""

    @classmethod
    def of(cls, owner: Any, *called: str, substitutes: Mapping[str, Any] = {}, keeps_arrays: bool = False) -> "Layout":
        layout = cls(type(owner), substitutes, keeps_arrays)
        layout._fill(owner, called, {"progress", "task"}, set(), [])
        return layout

    def value_of(self, owner: Any, name: str) -> Any:
        if name in self.substitutes:
            return self.substitutes[name]
        return owner[name] if isinstance(owner, dict) else getattr(owner, name)

    def with_parts(self) -> Iterator["Layout"]:
        yield self
        for _, part, _ in self.parts.values():
            yield from part.with_parts()

    def reads(self, *, with_code: bool = False) -> dict[type, set[str]]:
        """For an inventory of all that compiled code can change, or `with_code` of all that it takes for granted."""
        reads: dict[type, set[str]] = defaultdict(set)
        for each in self.with_parts():
            reads[each.kind] |= {*each.scalars, *each.arrays, *each.generators, *each.parts}
            reads[each.kind] |= {*each.methods, *each.constants} if with_code else set()
        return reads

    @property
    def has_users_code(self) -> bool:
        return not all(is_library_code(method) for each in self.with_parts() for method in each.methods.values())

    def overridden(self, name: str, after: type | None = None, start: type | None = None) -> str | None:
        """The name here of what `super().name` finds in a method of the class `after`, or `start.name` does."""
        bases = self.kind.__mro__[self.kind.__mro__.index(after) + 1 :] if after else (start or self.kind).__mro__
        return next((f"{name}__{self.kind.__mro__.index(base)}" for base in bases if name in vars(base)), None)

    def _fill(self, owner: Any, called: Collection[str], names: set[str], assigned: set[str], above: list[Any]) -> None:
        """The objects `above` hold it, and their methods mention `names` and assign to `assigned`."""
        for name in sorted(called) if not isinstance(owner, dict) else ():
            self._add_method(owner, name)
        schedules = owner.follow_schedules() if isinstance(owner, Agent) else {}
        self.assigned = set(assigned)
        for name, method in self.methods.items():
            self._inspect(name.partition("__")[0] or name, method, set(schedules))
        mentioned = names.union(*(mentioned_names(method.__code__) for method in self.methods.values()))
        for name in sorted(owner if isinstance(owner, dict) else mentioned - self.methods.keys()):
            if name in self.substitutes or isinstance(owner, dict) or hasattr(owner, name):
                self._place(owner, name, mentioned, [*above, owner])
        parts = {name: (slot, part.key, is_list) for name, (slot, part, is_list) in self.parts.items()}
        held = self.methods, self.scalars, self.arrays, self.generators, parts, self.constants
        code = [method.__code__ for method in self.methods.values()]
        self.key = digest(own_source_digest(), code, *held, self.assigned & self.arrays.keys(), self.keeps_arrays)

    def _add_method(self, owner: Any, name: str) -> None:
        """And with it the methods and properties that it mentions."""
        member = self.substitutes.get(name, inspect.getattr_static(self.kind, name, None))
        is_shadowed = name in vars(owner)
        if isinstance(member, property | Reading):
            if is_shadowed or isinstance(member, Fixed) or member in _FIXED:
                return
            if isinstance(member, EnvReading):
                raise NotCompilableError(f"it reads self.{name}, which only the env itself gives")
            self.properties.add(name)
            member = member.fget
        if isinstance(member, types.FunctionType) and name not in self.methods:
            if is_shadowed:
                raise NotCompilableError(f"its {name} is replaced on the instance")
            self._add_function(owner, name, member)

    def _add_function(self, owner: Any, name: str, function: types.FunctionType) -> None:
        self.methods[name], mentioned = function, mentioned_names(function.__code__)
        for each in sorted(mentioned):
            self._add_method(owner, each)
        if "super" in mentioned or any(base.__name__ in mentioned for base in self.kind.__mro__):
            for depth, base in enumerate(self.kind.__mro__):
                for each in sorted(mentioned & vars(base).keys()):
                    if isinstance(vars(base)[each], types.FunctionType) and f"{each}__{depth}" not in self.methods:
                        self._add_function(owner, f"{each}__{depth}", vars(base)[each])

    def _place(self, owner: Any, name: str, mentioned: set[str], above: list[Any]) -> None:
        value = self.value_of(owner, name)
        kind = {"b": bool, "i": int, "f": float}.get(np.asarray(value).dtype.kind) if np.isscalar(value) else None
        # As a constant, a flag costs nothing, and the branch that it rules out need not compile.
        if name == "_has_masks" or isinstance(inspect.getattr_static(self.kind, name, None), Fixed):
            self.constants[name] = value
        elif kind and np.asarray(value).dtype in (np.bool_, np.int64, np.float64):
            self.scalars[name] = self._take(1), kind
        elif _is_array(value):
            self.arrays[name] = self._take(2 + value.ndim), value.dtype, value.ndim
        elif isinstance(value, np.random.Generator):
            self.generators[name] = self._take(len(GENERATOR_SLOTS))
        elif _is_constant(value) and (value is None or name not in self.assigned):
            self.constants[name] = value
        elif part := self._part_for(value, mentioned, above):
            self.parts[name] = self._take(1), part, isinstance(value, list)
        else:
            self.left_out[name] = type(value)

    def _part_for(self, value: Any, mentioned: set[str], above: list[Any]) -> "Layout | None":
        items = value if isinstance(value, list) else [value]
        are_apart = len({id(each) for each in (*items, *above)}) == len(items) + len(above)
        if not (items and are_apart and all(map(_is_part, items))):
            return None
        layouts = [Layout(type(item), keeps_arrays=self.keeps_arrays) for item in items]
        for layout, item in zip(layouts, items, strict=True):
            if layout is layouts[0] or _outline(item) != _outline(items[0]):
                layout._fill(item, mentioned | {"__len__"}, mentioned, self.assigned, above)
        return layouts[0] if {layout.key for layout in layouts} <= {layouts[0].key, ""} else None

    def _take(self, count: int) -> int:
        self.size += count
        return self.size - count

    def _inspect(self, name: str, method: types.FunctionType, scheduled: set[str]) -> None:
        """Refuse what Numba would accept but do differently, and what it would explain badly."""
        loaded: Any = None
        for instruction in instructions(method.__code__):
            word = instruction.argval
            if instruction.opname == "STORE_ATTR":
                if word in scheduled:
                    raise NotCompilableError(f"its {name} assigns to {word}, which has a schedule")
                self.assigned.add(word)
            if instruction.opname == "LOAD_GLOBAL":
                if word in ("print", "breakpoint"):
                    raise NotCompilableError(f"its {name} calls {word}()")
                loaded = method.__globals__.get(word)
            elif isinstance(loaded, types.ModuleType) and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                loaded = getattr(loaded, word, None)
            else:
                loaded = None
            if loaded is random or loaded is np.random:
                raise NotCompilableError(f"its {name} draws from a global generator instead of self.rng")


def _is_array(value: Any) -> bool:
    return (
        isinstance(value, np.ndarray)
        and value.dtype.kind in "biuf"
        and value.dtype != np.float16
        and value.flags.carray
    )


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(isinstance(item, int | float) or _is_constant(item) for item in value)
    return value is None or isinstance(value, str)


def _is_part(value: Any) -> bool:
    """A dict of arrays, or a plain object of the user's or of ours."""
    if type(value) is dict:
        return bool(value) and all(isinstance(name, str) and _is_array(array) for name, array in value.items())
    homes = map(module_of, type(value).__mro__[:-1])
    is_plain = all(home.startswith("rlsandbox.") or not is_library_module(home) for home in homes)
    return is_plain and hasattr(value, "__dict__") and not (callable(value) or isinstance(value, Agent))


def _outline(value: Any) -> Any:
    """Equal for two values that get the same layout. It is far quicker to find than the layout."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.carray
    if _is_part(value):
        return type(value), {name: _outline(each) for name, each in getattr(value, "__dict__", value).items()}
    return type(value) if isinstance(value, int | float) else value if _is_constant(value) else id(value)
