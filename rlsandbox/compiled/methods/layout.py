"""Lays an agent's or a simulator's attributes out in one block of 8-byte slots, which compiled code reads and writes.

A number takes a slot. An array stays where it is: its slots hold its address, its shape, and its owner if compiled
code has made it. A random generator stays too. Text and tuples are compiled in as constants. Anything else is left
out, so a hook that uses it does not compile, and runs on the reference engine.
"""

import contextlib
import ctypes
import functools
import inspect
import random
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlsandbox.agents.base import Agent
from rlsandbox.agents.readings import EnvReading, Reading
from rlsandbox.agents.tabular.table import TabularAgent
from rlsandbox.agents.tabular.td import TDAgent
from rlsandbox.compiled.addresses import arrays_at
from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.core.definitions import instructions, mentioned_names
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.sources_on_disk import own_source_digest
from rlsandbox.envs.simulator import Simulator

GENERATOR_SLOTS = ("state", "next_uint64", "next_uint32", "next_double")

# These properties cannot change within a run, so their values are laid out instead of their code.
_FIXED: tuple[object, ...] = (
    Agent.name,
    Agent.n_actions,
    Agent.state_shape,
    TabularAgent.n_states,
    TDAgent._draws_next_action,
    Simulator.rng,
    Simulator.np_random,
)


@dataclass
class Layout:
    methods: dict[str, types.FunctionType] = field(default_factory=dict)
    properties: set[str] = field(default_factory=set)
    scalars: dict[str, tuple[int, type]] = field(default_factory=dict)
    arrays: dict[str, tuple[int, np.dtype[Any], int]] = field(default_factory=dict)
    generators: dict[str, int] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    assigned: set[str] = field(default_factory=set)
    size: int = 0
    key: str = ""
    """Changes with anything that the compiled code depends on, the values of globals included."""

    @classmethod
    def of(cls, owner: Any, *called: str) -> "Layout":
        layout = cls()
        for name in called:
            layout._add_method(owner, name)
        schedules = owner.follow_schedules() if isinstance(owner, Agent) else {}
        for name, method in layout.methods.items():
            layout._inspect(name, method, set(schedules))
        names = {"progress", "task", "_has_masks", "_legal"}.union(
            *(mentioned_names(m.__code__) for m in layout.methods.values())
        )
        for name in sorted(names - layout.methods.keys()):
            if hasattr(owner, name):
                layout._place(name, getattr(owner, name))
        parts = layout.methods, layout.scalars, layout.arrays, layout.generators, layout.constants
        code = [method.__code__ for method in layout.methods.values()]
        layout.key = digest(own_source_digest(), code, *parts)
        return layout

    def values(self, owner: Any) -> dict[str, Any]:
        """A copy of all that compiled code can change."""
        return (
            {name: getattr(owner, name) for name in self.scalars}
            | {name: np.array(getattr(owner, name)) for name in self.arrays}
            | {name: getattr(owner, name).bit_generator.state for name in self.generators}
        )

    def bookmark(self, owner: Any) -> Callable[[], None]:
        """A function that takes it back to now."""
        attributes, values = dict(vars(owner)), self.values(owner)

        def come_back() -> None:
            vars(owner).clear()
            vars(owner).update(attributes)
            for name in self.arrays:
                getattr(owner, name)[...] = values[name]
            for name in self.generators:
                getattr(owner, name).bit_generator.state = values[name]

        return come_back

    @contextlib.contextmanager
    def packed(self, owner: Any) -> Iterator[np.ndarray]:
        """Its slots, for a block. Afterwards it gets what compiled code has assigned."""
        slots = self._pack(owner)
        try:
            yield slots
        finally:
            self._unpack(slots, owner)

    def _pack(self, owner: Any) -> np.ndarray:
        slots = np.zeros(self.size, np.int64)
        floats = slots.view(float)
        for name, (slot, kind) in self.scalars.items():
            if kind(value := getattr(owner, name)) != value and kind is not float:
                raise NotCompilableError(f"self.{name} starts as {kind.__name__}, so start it as a float, such as 0.0")
            (floats if kind is float else slots)[slot] = value
        for name, (slot, dtype, ndim) in self.arrays.items():
            array = getattr(owner, name)
            if not (isinstance(array, np.ndarray) and array.flags.carray) or (array.dtype, array.ndim) != (dtype, ndim):
                raise NotCompilableError(f"self.{name} changes its dtype or its dimensions during the run")
            slots[slot : slot + 1 + ndim] = array.ctypes.data, *array.shape
        for name, slot in self.generators.items():
            slots[slot : slot + len(GENERATOR_SLOTS)] = _addresses_of(getattr(owner, name).bit_generator)
        return slots

    def _unpack(self, slots: np.ndarray, owner: Any) -> None:
        for name in self.assigned & self.scalars.keys():
            slot, kind = self.scalars[name]
            setattr(owner, name, kind((slots.view(float) if kind is float else slots)[slot]))
        places = {
            name: (slots[slot : slot + 2 + ndim].tolist(), dtype)
            for name, (slot, dtype, ndim) in self.arrays.items()
            if name in self.assigned
        }
        if places:
            vars(owner).update(arrays_at(places, [getattr(owner, name) for name in self.arrays]))
        generators = [getattr(owner, name) for name in self.generators]
        by_address = {_addresses_of(each.bit_generator)[0]: each for each in generators}
        for name in self.assigned & self.generators.keys():  # they may have changed places
            setattr(owner, name, by_address[slots[self.generators[name]]])

    def _add_method(self, owner: Any, name: str) -> None:
        """And with it the methods and properties that it mentions."""
        member = inspect.getattr_static(type(owner), name, None)
        is_shadowed = name in vars(owner)
        if isinstance(member, property | Reading):
            if is_shadowed or member in _FIXED:
                return
            if isinstance(member, EnvReading):
                remedy = ". self.legal_in(state) compiles" if member is Agent.action_mask else ""
                raise NotCompilableError(f"it reads self.{name}, which only the env itself gives{remedy}")
            self.properties.add(name)
            member = member.fget
        if isinstance(member, types.FunctionType) and name not in self.methods:
            if is_shadowed:
                raise NotCompilableError(f"its {name} is replaced on the instance")
            self.methods[name] = member
            for mentioned in sorted(mentioned_names(member.__code__)):
                self._add_method(owner, mentioned)

    def _place(self, name: str, value: Any) -> None:
        kind = {"b": bool, "i": int, "f": float}.get(np.asarray(value).dtype.kind) if np.isscalar(value) else None
        if name == "_has_masks":  # as a constant, it costs a run without masks nothing
            self.constants[name] = value
        elif kind and np.asarray(value).dtype in (np.bool_, np.int64, np.float64):
            self.scalars[name] = self._take(1), kind
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.flags.carray:
            self.arrays[name] = self._take(2 + value.ndim), value.dtype, value.ndim
        elif isinstance(value, np.random.Generator):
            self.generators[name] = self._take(len(GENERATOR_SLOTS))
        elif _is_constant(value) and name not in self.assigned:
            self.constants[name] = value
        else:
            self.left_out[name] = type(value).__name__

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
                if word in ("print", "super", "breakpoint"):
                    raise NotCompilableError(f"its {name} calls {word}()")
                loaded = method.__globals__.get(word)
            elif isinstance(loaded, types.ModuleType) and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                loaded = getattr(loaded, word, None)
            else:
                loaded = None
            if loaded is random or loaded is np.random:
                raise NotCompilableError(f"its {name} draws from a global generator instead of self.rng")


@functools.lru_cache(maxsize=64)
def _addresses_of(bits: np.random.BitGenerator) -> list[int]:
    return [ctypes.cast(getattr(bits.ctypes, part), ctypes.c_void_p).value or 0 for part in GENERATOR_SLOTS]


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(isinstance(item, int | float) or _is_constant(item) for item in value)
    return value is None or isinstance(value, str)
