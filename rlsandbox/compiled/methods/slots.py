"""Carries an object's attributes into the slots of its layout, and back."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlsandbox.compiled.addresses import arrays_at
from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.methods.layout import GENERATOR_SLOTS, Layout


class Slots:
    """They stay at one address. The object's parts must stay the same objects."""

    def __init__(self, layout: Layout, owner: Any) -> None:
        self.layout, self.owner = layout, owner
        self.words = np.zeros(layout.size, np.int64)
        self.address: int = self.words.ctypes.data
        self._floats, self._loaded = self.words.view(float), list[int]()
        self._parts: list[Slots] = []
        self._lists = []
        for name, (slot, part, is_list) in layout.parts.items():
            value = layout.value_of(owner, name)
            self._parts += (items := [Slots(part, item) for item in (value if is_list else [value])])
            self._lists.append(np.array([len(items), *(item.address for item in items)]))
            self.words[slot] = self._lists[-1].ctypes.data if is_list else items[0].address

    def with_parts(self) -> Iterator["Slots"]:
        yield self
        for part in self._parts:
            yield from part.with_parts()

    def arrays(self) -> list[np.ndarray]:
        return [each.layout.value_of(each.owner, name) for each in self.with_parts() for name in each.layout.arrays]

    def numbers(self) -> dict[tuple[int, str], int]:
        """The address of each number, by the id of the object that holds it and by its name."""
        scalars = ((each, name, slot) for each in self.with_parts() for name, (slot, _) in each.layout.scalars.items())
        return {(id(each.owner), name): each.address + 8 * slot for each, name, slot in scalars}

    @contextlib.contextmanager
    def loaded(self) -> Iterator[None]:
        """Afterwards the object gets what compiled code has assigned."""
        self.load()
        try:
            yield
        finally:
            self.save()

    def load(self) -> None:
        layout, owner, words = self.layout, self.owner, self.words
        for name, (slot, kind) in layout.scalars.items():
            if kind(value := getattr(owner, name)) != value and kind is not float:
                raise NotCompilableError(f"self.{name} starts as {kind.__name__}, so start it as a float, such as 0.0")
            (self._floats if kind is float else words)[slot] = value
        for name, (slot, dtype, ndim) in layout.arrays.items():
            array = layout.value_of(owner, name)
            if not (isinstance(array, np.ndarray) and array.flags.carray) or (array.dtype, array.ndim) != (dtype, ndim):
                raise NotCompilableError(f"self.{name} changes its dtype or its dimensions during the run")
            words[slot : slot + 2 + ndim] = array.ctypes.data, *array.shape, 0
        for name, slot in layout.generators.items():
            words[slot : slot + len(GENERATOR_SLOTS)] = _addresses_of(getattr(owner, name).bit_generator)
        self._loaded = words.tolist()
        for part in self._parts:
            part.load()

    def save(self) -> None:
        layout, owner, words = self.layout, self.owner, self.words.tolist()
        scheduled = getattr(owner, "_schedules", ())
        for name, (slot, kind) in layout.scalars.items():
            if words[slot] != self._loaded[slot] and name not in scheduled:
                setattr(owner, name, kind(self._floats[slot] if kind is float else words[slot]))
        places = {
            name: (words[slot : slot + 2 + ndim], dtype)
            for name, (slot, dtype, ndim) in layout.arrays.items()
            if words[slot : slot + 2 + ndim] != self._loaded[slot : slot + 2 + ndim]
        }
        if places:
            vars(owner).update(arrays_at(places, [layout.value_of(owner, name) for name in layout.arrays]))
        moved = {name: words[slot] for name, slot in layout.generators.items() if words[slot] != self._loaded[slot]}
        if moved:  # they may have changed places
            by_address = {self._loaded[slot]: getattr(owner, name) for name, slot in layout.generators.items()}
            vars(owner).update({name: by_address[address] for name, address in moved.items()})
        for part in self._parts:
            part.save()


@functools.lru_cache(maxsize=64)
def _addresses_of(bits: np.random.BitGenerator) -> list[int]:
    return [ctypes.cast(getattr(bits.ctypes, part), ctypes.c_void_p).value or 0 for part in GENERATOR_SLOTS]
