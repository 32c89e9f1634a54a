"""A trace's program, with the addresses of one owner's tensors. One trace so serves every seed and float setting."""

import ctypes
import operator
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlsandbox.compiled.tensors.graph import BAD_INDEX, GUARD_FAILED
from rlsandbox.compiled.tensors.memory import Regions, address_of, bounds_of, count_overlaps
from rlsandbox.compiled.tensors.traces import FirstStep, Trace, holders_in, roots_of
from rlsandbox.compiled.tensors.trees import Flattened, rebuilt
from rlsandbox.compiled.watch import Watch
from rlsandbox.core.errors import EnginesDisagreeError
from rlsandbox.core.inventory import NUMBERS, Inventory, Place, number_kind
from rlsandbox.core.traced import Traced

NOT_RUN: Any = object()
"""In place of a result: a guard has failed, and nothing has changed."""
_pointer_of = operator.attrgetter("_cdata")
_NO_RESULT = Flattened((None, [])).signature


class Binding:
    def __init__(self, trace: Trace, inventory: Inventory, regions: Regions, call: Flattened) -> None:
        self.trace, n_arguments = trace, len(call.leaves)
        self._objects = call.objects  # so that no others take their ids
        self.frozen_arrays = [inventory.arrays[number][1] for number in trace.frozen_arrays]
        self.watch = Watch(inventory, self.frozen_arrays, autograd=trace.uses_gradients)
        self.numbers = [(place, number_kind(place.get())) for place in inventory.numbers]
        self.first_argument, self.first_number = len(regions.addresses), len(regions.addresses) + n_arguments
        self._cells = [cell_for(kind) for _, kind in self.numbers]
        self._floats = [ctypes.c_double() for _ in range(n_arguments)]
        self._readers = [
            (p.getter(), p.key, kind, cell) for (p, kind), cell in zip(self.numbers, self._cells, strict=True)
        ]
        addresses = [*regions.addresses, *map(ctypes.addressof, self._floats + self._cells), *[0] * len(trace.outputs)]
        self.table = (ctypes.c_int64 * len(addresses))(*addresses)
        self.written = [
            (regions.addresses[each], regions.addresses[each] + regions.sizes[each]) for each in trace.written_regions
        ]
        holders = holders_in(inventory)
        self.stores = [(Place("", holders[store.holder], store.key), store) for store in trace.stores]
        self.stored_in_place = [place for place, store in self.stores if store.is_in_place]
        self.needs_python = trace.result != _NO_RESULT or len(self.stored_in_place) < len(self.stores)
        """Whether a call leaves more to do than the program does."""
        self.is_repeatable = not (self.needs_python or self.stores or float in map(type, call.leaves))
        """Whether its table, as a call leaves it, is all that the same call needs again."""

    def read_numbers(self) -> bool:
        """False where one is of another kind than the trace's."""
        for get, key, kind, cell in self._readers:
            value = get(key, None)
            if type(value) is not kind and not (isinstance(value, NUMBERS) and number_kind(value) is kind):
                return False
            cell.value = value
        return True

    def run(self, call: Flattened) -> Any:
        trace, table = self.trace, self.table
        for slot, leaf in enumerate(call.leaves, self.first_argument):
            if type(leaf) is float:
                self._floats[slot - self.first_argument].value = leaf
            else:
                table[slot] = address_of(leaf)
        outputs = self._new_outputs() if trace.outputs else []
        if not self.run_on(table):
            return NOT_RUN
        if not self.needs_python:
            return None
        for place, store in self.stores:
            if not store.is_in_place:
                place.set(store.value if store.output is None else outputs[store.output])
        values = (
            each if isinstance(each, Tensor) else kind(each.value)
            for each, kind in zip(outputs, trace.outputs, strict=True)
        )
        result, assignments = rebuilt(trace.result, values, iter(()))
        for container, key, value in assignments:
            call.containers[container][key] = value
        return result

    def run_on(self, table: Any) -> bool:
        """With its own table or a copy. False where a guard has failed."""
        if status := self.trace.program.function(table):
            if status == GUARD_FAILED:
                return False
            assert status == BAD_INDEX
            raise EnginesDisagreeError("an index is out of range in compiled code")
        for number in self.trace.stored_numbers:
            place, kind = self.numbers[number]
            place.set(kind(self._cells[number].value))
        return True

    def overlaps(self, call: Flattened) -> bool:
        """Whether an argument shares memory that is written to. A trace takes each for memory of its own."""
        if _have_owners_of_their_own(call.leaves):  # that is usual, and they can then hardly lie in a tensor
            return False
        given = [bounds_of(each) for each in call.leaves if type(each) is not float]
        written = [bounds_of(call.leaves[number]) for number in self.trace.written_arguments]
        lies_in_owner = any(count_overlaps(each, self.written) for each in given)
        return lies_in_owner or any(count_overlaps(each, given) > 1 for each in written)

    def copy_of_table(self) -> Any:
        return type(self.table).from_buffer_copy(self.table)

    def _new_outputs(self) -> list[Any]:
        outputs = list(map(_new_output, self.trace.outputs))
        for slot, output in enumerate(outputs, len(self.table) - len(outputs)):
            self.table[slot] = output.data_ptr() if isinstance(output, Tensor) else ctypes.addressof(output)
        return outputs


def inventory_for(found: Trace | FirstStep, method: Traced, owner: object, call: Flattened) -> Inventory:
    return Inventory(roots_of(method, owner, call), found.reads, gradients=found.uses_gradients)


def bound(found: Trace | FirstStep, inventory: Inventory, call: Flattened) -> Binding | FirstStep | None:
    """None unless what was found holds for the owner of that inventory."""
    if inventory.facts != found.facts:
        return None
    if isinstance(found, FirstStep):
        return found
    if (regions := Regions(inventory)).layout != found.layout:
        return None
    if any(inventory.arrays[number][1].tobytes() != old for number, old in found.frozen_arrays.items()):
        return None
    return Binding(found, inventory, regions, call)


class OwnTensors:
    """Where Python would assign a new tensor, a program writes into the old one. So no one else may hold that one."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, Any], int] = {}
        self._tensors: list[Tensor] = []
        self._storages: list[Any] = []
        self._counts: list[tuple[int, int]] = []

    def are_unshared(self) -> bool:
        return self._current_counts() == self._counts

    def claim(self, places: list[Place]) -> bool:
        """Puts a copy in each place whose tensor is not known to be ours alone. Returns whether there was any."""
        counts, shared = self._current_counts(), []
        for place in places:
            number = self._numbers.setdefault((id(place.holder), place.key), len(self._tensors))
            if (
                number >= len(counts)
                or counts[number] != self._counts[number]
                or place.get() is not self._tensors[number]
            ):
                place.set(place.get().clone())
                self._tensors[number : number + 1], self._storages[number : number + 1] = (
                    [place.get()],
                    [place.get().untyped_storage()],
                )
                shared.append(number)
        counts = self._current_counts()
        for number in shared:
            self._counts[number : number + 1] = [counts[number]]
        return bool(shared)

    def _current_counts(self) -> list[tuple[int, int]]:
        """Of references to each tensor, and to its memory, which a view holds too."""
        uses = map(torch._C._storage_Use_Count, map(_pointer_of, self._storages))
        return list(zip(map(sys.getrefcount, self._tensors), uses, strict=True))


def _have_owners_of_their_own(leaves: list[Any]) -> bool:
    """Whether all are floats, or arrays of which no two are views of one."""
    owners: list[Any] = []
    for leaf in leaves:
        if type(leaf) is np.ndarray:
            owner = leaf if leaf.base is None else leaf.base
            for other in owners:  # `id` is slow once Python has an audit hook
                if other is owner:
                    return False
            owners.append(owner)
        elif type(leaf) is not float:
            return False
    return True


def cell_for(kind: type) -> Any:
    return ctypes.c_double() if kind is float else ctypes.c_int64()


def _new_output(kind: Any) -> Any:
    return cell_for(kind) if isinstance(kind, type) else torch.empty_strided(kind[1], kind[2], dtype=kind[0])
