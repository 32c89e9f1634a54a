"""Lets compiled NumPy methods call the programs of traced methods.

A call looks in a table for a program that takes its arguments. If none does, or an audit is due, it goes back to
Python, which finds or makes one and enters it. The table holds addresses, so an edit to a loss compiles no loop again.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit
from numba.core import cgutils, types
from numba.np.numpy_support import as_dtype

from rlsandbox.compiled.addresses import call_program, call_python, intrinsic, write_word
from rlsandbox.compiled.methods.slots import Slots
from rlsandbox.compiled.methods.view import nothing
from rlsandbox.compiled.tensors.graph import BAD_INDEX, DONE, GUARD_FAILED
from rlsandbox.core.inventory import NUMBERS, Place, number_kind

if TYPE_CHECKING:
    from rlsandbox.compiled.tensors.binding import Binding
    from rlsandbox.compiled.tensors.calls import CompiledMethods

_MOST_WORDS = 40
"""Of a call's arguments. A number has its kind and its bits, and an array its kind, address, shape and strides."""
_BOOL, _INT, _FLOAT = -1, -2, -3
_ENTRIES_PER_TASK = 32

# A method's first row is its header, and holds the arguments of a call that goes back to Python.
_CALLBACK, _N_ENTRIES, _LATEST, _N_GIVEN = range(4)
# Any other is an entry. Each word of a call is written to its target, or if that is 0 must be as expected.
_FUNCTION, _TABLE, _N_WORDS = range(3)
_WORDS, _TARGETS = 4, 4 + _MOST_WORDS


class _Entry(NamedTuple):
    binding: "Binding"
    table: Any
    row: np.ndarray


class ProgramCalls:
    def __init__(self, methods: "CompiledMethods", names: list[str], n_tasks: int) -> None:
        self.methods, self._names = methods, names
        self._sites = np.zeros((len(names), 1 + _ENTRIES_PER_TASK * n_tasks, _TARGETS + _MOST_WORDS), np.int64)
        self._entries: list[list[_Entry]] = [[] for _ in names]
        self._cells: dict[tuple[int, Any], tuple[Place, type, Any, Any]] = {}
        """For each number that programs or schedules use and that has no slot: also its cell, and what was loaded."""
        self._numbers: dict[tuple[int, str], int] = {}
        self._arrays: list[np.ndarray] = []

    def substitutes(self) -> dict[str, Any]:
        """For the layout."""
        return {name: _caller(index) for index, name in enumerate(self._names)} | {"_program_sites": self._sites}

    def connect(self, slots: Slots, around_python: Callable[[Callable[[], None]], None]) -> None:
        """`around_python` is handed each call that goes back to Python."""
        self._numbers, self._arrays = slots.numbers(), slots.arrays()
        calls = [functools.partial(self._call_in_python, index) for index in range(len(self._names))]
        self._callbacks = [functools.partial(around_python, call) for call in calls]
        self._sites[:, 0, _CALLBACK] = list(map(id, self._callbacks))

    def address_of(self, place: Place) -> int:
        """Of a number, for as long as compiled code runs."""
        if (key := (id(place.holder), place.key)) in self._numbers:
            return self._numbers[key]
        if key not in self._cells:
            kind = number_kind(value := place.get())
            self._cells[key] = place, kind, (ctypes.c_double if kind is float else ctypes.c_int64)(value), [value]
        return ctypes.addressof(self._cells[key][2])

    def load(self) -> None:
        """After Python has run, which may have changed anything."""
        for key, (place, kind, cell, loaded) in list(self._cells.items()):
            if isinstance(value := place.get(), NUMBERS) and number_kind(value) is kind:
                cell.value = loaded[0] = value
            else:
                del self._cells[key]
                self._entries = [[] for _ in self._names]
        for name, site, entries in zip(self._names, self._sites, self._entries, strict=True):
            entries[:] = [each for each in entries if self.methods.holds(each.binding)][1 - len(site) :]
            is_open = not (self.methods.is_due_for_audit(name) or name in self.methods.history.why_eager)
            site[0, _N_ENTRIES], site[0, _LATEST] = len(entries) * is_open, 0
            for row, entry in zip(site[1:], entries, strict=False):
                row[:] = entry.row

    def save(self) -> None:
        for place, kind, cell, loaded in self._cells.values():
            if cell.value != loaded[0] and place.key not in getattr(place.holder, "_schedules", ()):
                place.set(kind(cell.value))

    def _call_in_python(self, index: int) -> None:
        header, methods = self._sites[index, 0], self.methods
        words = header[_WORDS : _WORDS + header[_N_GIVEN]].tolist()
        places, arguments = zip(*_arguments_in(words), strict=True) if words else ((), ())
        with methods.at_work():
            getattr(methods.owner, self._names[index])(*arguments)
        if (binding := methods.latest) is None or binding.needs_python:
            return
        if any(np.may_share_memory(one, other) for one in binding.frozen_arrays for other in self._arrays):
            return  # compiled code may write to an array that the trace has frozen, and only Python would notice
        table, row = binding.copy_of_table(), np.zeros_like(header)
        for slot, (place, _) in enumerate(binding.numbers, binding.first_number):
            table[slot] = self.address_of(place)
        row[:_WORDS] = binding.trace.program.address, ctypes.addressof(table), len(words), 0
        row[_WORDS : _WORDS + len(words)] = words
        varying = [(place, each) for place, each in zip(places, arguments, strict=True) if not isinstance(each, int)]
        for slot, (place, argument) in enumerate(varying, binding.first_argument):
            row[_WORDS + place] = 0
            row[_TARGETS + place] = table[slot] if isinstance(argument, float) else ctypes.addressof(table) + 8 * slot
        others = [each for each in self._entries[index] if each.binding is not binding]
        self._entries[index] = [*others, _Entry(binding, table, row)]


def _arguments_in(words: list[int]) -> Iterator[tuple[int, Any]]:
    """Each with the place of the word that holds its value or its address."""
    place = 0
    while place < len(words):
        kind, bits = words[place : place + 2]
        if kind < 0:
            yield (
                place + 1,
                np.int64(bits).view(float).item() if kind == _FLOAT else bool(bits) if kind == _BOOL else bits,
            )
            place += 2
            continue
        letter, rank = divmod(kind, 64)
        shape, strides = words[place + 2 : place + 2 + rank], words[place + 2 + rank : place + 2 + 2 * rank]
        yield place + 1, np.asarray(_Memory(bits, np.dtype(chr(letter)), shape, strides))
        place += 2 + 2 * rank


class _Memory:
    def __init__(self, address: int, dtype: np.dtype[Any], shape: list[int], strides: list[int]) -> None:
        layout = {"shape": tuple(shape), "strides": tuple(strides), "typestr": dtype.str}
        self.__array_interface__ = layout | {"data": (address, False), "version": 3}


@functools.cache
def _caller(index: int) -> Callable[..., Any]:
    def call(self: Any, *arguments: Any) -> Any:
        _call(self._program_sites[index], _words_of(arguments))
        return nothing()

    return call


@njit(no_cpython_wrapper=True)  # type: ignore[call-overload, untyped-decorator]
def _call(site: np.ndarray, given: tuple[int, ...]) -> None:
    """`given` ends with a spare word, since Numba cannot index an empty tuple."""
    header, count = site[0], len(given) - 1
    for turn in range(header[_N_ENTRIES]):
        index = (header[_LATEST] + turn) % header[_N_ENTRIES]
        entry = site[1 + index]
        fits = entry[_N_WORDS] == count
        for place in range(count):
            fits &= (entry[_TARGETS + place] != 0) | (entry[_WORDS + place] == given[place])
        if fits:
            for place in range(count):
                if entry[_TARGETS + place]:
                    write_word(entry[_TARGETS + place], given[place])
            status = call_program(entry[_FUNCTION], entry[_TABLE])
            if status == DONE:
                header[_LATEST] = index
                return
            if status == BAD_INDEX:
                raise IndexError("an index is out of range")
            assert status == GUARD_FAILED
    header[_N_GIVEN] = count
    for place in range(count):
        header[_WORDS + place] = given[place]
    call_python(header[_CALLBACK])


@intrinsic
def _words_of(typing_context: Any, arguments: Any) -> Any:
    kinds = list(map(types.unliteral, arguments))
    count = sum(2 + 2 * getattr(kind, "ndim", 0) for kind in kinds)
    word, result = ir.IntType(64), types.UniTuple(types.int64, count + 1)

    def lower(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        words = []
        for kind, value in zip(kinds, cgutils.unpack_tuple(builder, packed[0], len(kinds)), strict=True):
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, value)
                words += [word(64 * ord(as_dtype(kind.dtype).char) + kind.ndim), builder.ptrtoint(array.data, word)]
                words += [*cgutils.unpack_tuple(builder, array.shape), *cgutils.unpack_tuple(builder, array.strides)]
            elif isinstance(kind, types.Float):
                words += [word(_FLOAT), builder.bitcast(context.cast(builder, value, kind, types.float64), word)]
            else:
                words += [
                    word(_BOOL if kind == types.boolean else _INT),
                    context.cast(builder, value, kind, types.int64),
                ]
        return context.make_tuple(builder, result, [*words, word(0)])

    are_plain = all(isinstance(kind, types.Array | types.Float | types.Integer | types.Boolean) for kind in kinds)
    return (result(arguments), lower) if are_plain and count <= _MOST_WORDS else None
